package workflows

import (
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

// Result is how a run ended. A run that did not do everything fails in Temporal
// too, with its Result as the failure's details; ResultOf reads either.
type Result struct {
	RunID   string `json:"run_id"`
	TraceID string `json:"trace_id"`
	// TraceLink is the trace's page in Jaeger, if the worker knew where that is.
	TraceLink string `json:"trace_link,omitempty"`
	Done      int    `json:"done"`
	// Mended counts the queues that a recovery changed without forcing them.
	Mended int `json:"mended,omitempty"`
	// Failed names as many as fit. FailedCount counts them all.
	Failed      []plan.Failure      `json:"failed"`
	FailedCount int                 `json:"failed_count"`
	Warnings    []string            `json:"warnings,omitempty"`
	Plan        *activities.Summary `json:"plan,omitempty"`
	DryRun      bool                `json:"dry_run,omitempty"`
	// UnresolvedRecoveries are the cluster's when a recovery ended, whichever run left them.
	UnresolvedRecoveries []plan.UnresolvedRecovery `json:"unresolved_recoveries,omitempty"`
	// Error says why the run stopped early.
	Error string `json:"error,omitempty"`
}

// Succeeded reports whether the run did everything.
func (r Result) Succeeded() bool { return r.Error == "" && r.FailedCount == 0 }

// FormatDone says how many queues the run finished. It is never a plain "Done" while messages may be missing.
func (r Result) FormatDone() string {
	if len(r.UnresolvedRecoveries) > 0 {
		return fmt.Sprintf("Recovered %s, but messages may be missing.", display.Count(r.Done, "queue"))
	}
	return fmt.Sprintf("Done: %s.", display.Count(r.Done, "queue"))
}

func (r *Result) fail(failures activities.Failures) {
	r.Failed, r.FailedCount = append(r.Failed, failures.List()...), r.FailedCount+failures.Count
}

func (r *Result) warn(warning string) {
	if !slices.Contains(r.Warnings, warning) {
		r.Warnings = append(r.Warnings, warning)
	}
}

// end turns the error that stopped a run's phases, if any, into what its workflow returns.
func (r *run) end(ctx workflow.Context, err error) (Result, error) {
	r.Progress.Phase, r.Progress.AwaitingApproval = PhaseEnd, false
	defer r.publish(ctx)
	if r.Result.TraceID, r.Result.TraceLink = r.Progress.TraceID, r.Progress.TraceLink; r.Result.Failed == nil {
		r.Result.Failed = []plan.Failure{}
	}
	switch {
	case temporal.IsCanceledError(err):
		r.Result.Error = "the run was cancelled"
		return r.Result, temporal.NewCanceledError(r.Result)
	case err != nil:
		r.Result.Error = Explain(err)
		return r.Result, temporal.NewNonRetryableApplicationError(r.Result.Error, "Stopped", nil, r.Result)
	case r.Result.FailedCount > 0:
		message := fmt.Sprintf("done: %d queues; failed: %d", r.Result.Done, r.Result.FailedCount)
		return r.Result, temporal.NewNonRetryableApplicationError(message, "PartlyDone", nil, r.Result)
	}
	return r.Result, nil
}

// ResultOf reads the Result out of the error that a run ended with.
func ResultOf(runID string, err error) Result {
	var result Result
	failure, cancellation := new(temporal.ApplicationError), new(temporal.CanceledError)
	if errors.As(err, &failure) && failure.Details(&result) == nil || errors.As(err, &cancellation) && cancellation.Details(&result) == nil {
		return result
	}
	result = Result{RunID: runID, Failed: []plan.Failure{}, Error: Explain(err)}
	if temporal.IsTerminatedError(err) {
		result.Error = "the run was terminated or reset, so it could not clean up; `requorum status` shows what it left, and `requorum runs list` whether it has started again"
	}
	return result
}

// Explain is an error's own message, without Temporal's wrapping.
func Explain(err error) string {
	if failure := new(temporal.ApplicationError); errors.As(err, &failure) {
		return failure.Message()
	}
	if temporal.IsTimeoutError(err) {
		return "a step timed out on every attempt, so the workers may be dying or overloaded: " + err.Error()
	}
	return err.Error()
}
