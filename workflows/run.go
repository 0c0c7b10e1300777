// Package workflows holds the Temporal workflows. All have one shape: survey,
// plan, approve, act in batches, and verify. A workflow is a list of phases
// over a run, which gives it approval, pausing, limits, progress and results.
package workflows

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/internal/runtrace"
)

// TaskQueue is where workers take their work.
const TaskQueue = "requorum"

// maxHistoryEvents is when a run continues as new. Replaying it stays quick.
const maxHistoryEvents = 3000

// Registry is a worker, or anything else that can run workflows.
type Registry interface{ RegisterWorkflow(workflow any) }

// Register registers every workflow, under the name of its function.
func Register(registry Registry) {
	for _, each := range []any{Recover, Shrink, Grow, Replace, Rebalance, Reconcile, Status} {
		registry.RegisterWorkflow(each)
	}
}

// act names the activities. It is never called.
var act *activities.Activities

// Options are the part of its input that every workflow has.
type Options struct {
	// Cluster, unless empty, is the ID of the only cluster that the run may touch.
	Cluster string `json:"cluster,omitempty"`
	Limits
	// DryRun ends the run once it has a plan.
	DryRun bool `json:"dry_run,omitempty"`
}

// Limits bound the load that a run puts on the cluster.
type Limits struct {
	// MaxConcurrency bounds the calls in flight. 0 means twice the worker's CPUs.
	MaxConcurrency int `json:"max_concurrency,omitempty"`
	// MaxRate bounds the bytes of catch-up a second. 0 means no bound.
	MaxRate uint64 `json:"max_rate,omitempty"`
}

// ConcurrencyLimit is the highest MaxConcurrency. Temporal allows 2,000 pending activities.
const ConcurrencyLimit = 500

// Validate refuses limits that make no sense.
func (l Limits) Validate() error {
	if l.MaxConcurrency < 0 || l.MaxConcurrency > ConcurrencyLimit {
		return fmt.Errorf(`"max_concurrency" must be from 1 to %d, not %d`, ConcurrencyLimit, l.MaxConcurrency)
	}
	return nil
}

// Checkpoint is what a run hands to itself when it continues as new. Own is the state of its workflow.
type Checkpoint[Own any] struct {
	Shared shared `json:"shared"`
	Own    Own    `json:"own"`
}

// shared is the state that every workflow has.
type shared struct {
	// Chain is the first run's ID. It keeps a checkpoint, with the consents in it, from being copied into another run.
	Chain    string    `json:"chain"`
	Progress Progress  `json:"progress"`
	Approval *Approval `json:"approval,omitempty"`
	Fan      *fan      `json:"fan,omitempty"`
	Passes   passes    `json:"passes,omitzero"`
	// Replans counts the times that the run store has lost a plan.
	Replans int    `json:"replans,omitempty"`
	Result  Result `json:"result"`
}

// run is one workflow in progress.
type run struct {
	*shared
	options Options
	// next is the phase that a phase has asked for, if not the one after it.
	next string
	// reset: see wasReset.
	reset bool
}

// phase is one step of a workflow. After continuing as new, it starts again from the state that it left.
type phase struct {
	name string
	do   func(workflow.Context) error
}

func (p phase) traced(ctx workflow.Context) error {
	ctx, end := runtrace.Phase(ctx, p.name)
	err := p.do(ctx)
	if errors.Is(err, errContinue) {
		end(nil)
	} else {
		end(err)
	}
	return err
}

// The phases that every workflow has, and the end that follows the last.
const (
	PhasePlan    = "plan"
	PhaseApprove = "approve"
	PhaseEnd     = "end"
)

// errContinue asks for the run to continue as new.
var errContinue = errors.New("the history is long")

// begin starts a run, or takes it up from its checkpoint.
func begin[Own any](ctx workflow.Context, options Options, checkpoint *Checkpoint[Own]) (*run, error) {
	info := workflow.GetInfo(ctx)
	r := &run{shared: &checkpoint.Shared, options: options}
	if err := options.Validate(); err != nil {
		return nil, activities.Refusef("%s", err)
	}
	if info.ContinuedExecutionRunID == "" || r.Chain != info.FirstRunID {
		if r.Chain != "" {
			return nil, activities.Refusef("the second input belongs to another run; start this one with the first input alone")
		}
		*checkpoint = Checkpoint[Own]{Shared: shared{Chain: info.FirstRunID, Progress: Progress{Phase: PhasePlan, Limits: options.Limits}}}
		r.Result.RunID = info.WorkflowExecution.ID
	}
	r.Progress.TraceID, r.Progress.TraceLink = runtrace.Trace(ctx)
	if r.Progress.MaxConcurrency == 0 {
		concurrency := workflow.SideEffect(ctx, func(workflow.Context) any { return client.DefaultConcurrency() })
		if err := concurrency.Get(&r.Progress.MaxConcurrency); err != nil {
			return nil, err
		}
	}
	return r, r.listen(ctx)
}

func (r *run) scope() activities.Scope {
	return activities.Scope{Cluster: r.options.Cluster, MaxConcurrency: r.Progress.MaxConcurrency}
}

// through runs the phases in order, from the one that the run is in.
func (r *run) through(ctx workflow.Context, phases ...phase) error {
	for {
		at := slices.IndexFunc(phases, func(p phase) bool { return p.name == r.Progress.Phase })
		if at < 0 {
			return nil
		}
		if r.next = PhaseEnd; at+1 < len(phases) {
			r.next = phases[at+1].name
		}
		r.publish(ctx)
		if err := r.yield(ctx); err != nil {
			return err
		}
		if err := phases[at].traced(ctx); err != nil {
			return err
		}
		r.Progress.Phase, r.Progress.Done, r.Progress.Total = r.next, 0, 0
	}
}

// conclude turns the error that ended the phases, if any, into what the workflow returns.
func conclude[Own any](ctx workflow.Context, r *run, raw json.RawMessage, checkpoint *Checkpoint[Own], err error, cleanUp func()) (Result, error) {
	name := workflow.GetInfo(ctx).WorkflowType.Name
	if errors.Is(err, errContinue) && ctx.Err() == nil && !r.wasReset(ctx) {
		return Result{}, workflow.NewContinueAsNewError(ctx, name, raw, *checkpoint)
	}
	if cleanUp(); ctx.Err() == nil && r.wasReset(ctx) {
		return Result{}, workflow.NewContinueAsNewError(ctx, name, raw)
	}
	return r.end(ctx, errors.Join(ctx.Err(), err))
}

// yield waits while the run is paused, and returns errContinue if its history has grown long.
func (r *run) yield(ctx workflow.Context) error {
	if err := workflow.Await(ctx, func() bool { return !r.Progress.Paused || historyIsLong(ctx) || r.wasReset(ctx) }); err != nil {
		return err
	}
	if r.wasReset(ctx) {
		return errReset
	}
	if historyIsLong(ctx) {
		return errContinue
	}
	return ctx.Err()
}

func historyIsLong(ctx workflow.Context) bool {
	info := workflow.GetInfo(ctx)
	return info.GetContinueAsNewSuggested() || info.GetCurrentHistoryLength() > maxHistoryEvents
}

// planLost reports whether an error is the run store's loss of a plan, and planning again is worth it.
func (r *run) planLost(err error) bool {
	const maxReplans = 5
	if failure := new(temporal.ApplicationError); !errors.As(err, &failure) || failure.Type() != activities.PlanLost {
		return false
	}
	r.Replans++
	return r.Replans <= maxReplans
}

// start starts an activity, with a summary for Temporal's UI. Its retries last about ten seconds.
func start(ctx workflow.Context, summary string, activity any, arguments ...any) workflow.Future {
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		Summary:             summary,
		StartToCloseTimeout: 10 * time.Minute,
		HeartbeatTimeout:    HeartbeatTimeout,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: 200 * time.Millisecond, MaximumInterval: 4 * time.Second, MaximumAttempts: 7},
	}), activity, arguments...)
}

// HeartbeatTimeout is how long a dead worker holds an activity up.
const HeartbeatTimeout = 5 * time.Second
