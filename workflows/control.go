package workflows

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/plan"
)

// The query and the Updates that every run takes.
const (
	// QueryProgress returns Progress.
	QueryProgress = "progress"
	// UpdateApprove takes an Approval.
	UpdateApprove = "approve"
	// UpdatePause stops the run from starting more work, until UpdateResume.
	UpdatePause  = "pause"
	UpdateResume = "resume"
	// UpdateLimit takes a LimitChange, and returns the Limits.
	UpdateLimit = "limit"
)

// StillPlanning is the type of the error for an approval that comes too soon. A
// query can show a plan one workflow task before an Update sees it, so ask again.
const StillPlanning = "StillPlanning"

// approvalTimeout is how long a plan waits. After that it is too old to trust.
const approvalTimeout = 24 * time.Hour

// Progress is where a run has got to.
type Progress struct {
	TraceID string `json:"trace_id"`
	// TraceLink is the trace's page in Jaeger, if the worker knows where that is.
	TraceLink string `json:"trace_link,omitempty"`
	Phase     string `json:"phase"`
	// Done and Total count the queues of this phase.
	Done   int  `json:"done"`
	Total  int  `json:"total"`
	Paused bool `json:"paused"`
	Limits
	Plan *activities.Summary `json:"plan,omitempty"`
	// Plans counts the plans that have been put up for approval.
	Plans            int  `json:"plans"`
	AwaitingApproval bool `json:"awaiting_approval"`
}

// Approval is an operator's yes to one plan of one run.
type Approval struct {
	Digest string `json:"digest"`
	// Who names the approver, and is required.
	Who string `json:"who,omitempty"`
	plan.Consents
}

// LimitChange changes the limits that it names.
type LimitChange struct {
	MaxConcurrency *int    `json:"max_concurrency,omitempty"`
	MaxRate        *uint64 `json:"max_rate,omitempty"`
}

func (r *run) listen(ctx workflow.Context) error {
	pause := func(paused bool) func(workflow.Context) error {
		return func(ctx workflow.Context) error {
			r.Progress.Paused = paused
			r.publish(ctx)
			return nil
		}
	}
	return errors.Join(
		workflow.SetQueryHandler(ctx, QueryProgress, func() (Progress, error) { return r.Progress, nil }),
		workflow.SetUpdateHandlerWithOptions(ctx, UpdatePause, pause(true), workflow.UpdateHandlerOptions{Description: "Starts no more work. Takes nothing."}),
		workflow.SetUpdateHandlerWithOptions(ctx, UpdateResume, pause(false), workflow.UpdateHandlerOptions{Description: "Ends a pause. Takes nothing."}),
		onUpdate(ctx, r, UpdateApprove, `Takes {"digest", "who"} and the consents that the plan needs.`, r.checkApproval, func(approval Approval) {
			r.Approval, r.Progress.AwaitingApproval = &approval, false
		}),
		onUpdate(ctx, r, UpdateLimit, `Takes {"max_concurrency", "max_rate"}.`, r.checkLimits, func(limits Limits) { r.Progress.Limits = limits }),
	)
}

// onUpdate registers an Update. Its check runs in the handler too, since a reset replays Updates without their validators.
func onUpdate[Checked any](ctx workflow.Context, r *run, name, help string, check func(json.RawMessage) (Checked, error), apply func(Checked)) error {
	handle := func(ctx workflow.Context, raw json.RawMessage) (Checked, error) {
		checked, err := check(raw)
		if err == nil {
			apply(checked)
			r.publish(ctx)
		}
		return checked, err
	}
	validate := func(raw json.RawMessage) error {
		if madeByReset(ctx) { // Validators take no part in a replay.
			return activities.Refusef("%s", errReset)
		}
		if _, err := check(raw); err != nil || name != UpdateApprove {
			return err
		}
		return checkApprover(raw)
	}
	return workflow.SetUpdateHandlerWithOptions(ctx, name, handle, workflow.UpdateHandlerOptions{Validator: validate, Description: help})
}

// checkApprover rejects an approval whose "who" has no letter or digit. Only the validator
// calls it, because histories that hold an approval without "who" must still replay.
func checkApprover(raw json.RawMessage) error {
	approval, err := decode[Approval](raw, approvalFields)
	if err == nil && !strings.ContainsFunc(approval.Who, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }) {
		return activities.Refusef(`"who" must name the approver, and %.60q does not; put your name in it, as in "who": "ada", and send the approval again`, approval.Who)
	}
	return err
}

func (r *run) checkApproval(raw json.RawMessage) (Approval, error) {
	approval, err := decode[Approval](raw, approvalFields)
	switch {
	case err != nil:
		return approval, err
	case r.Progress.Phase == PhasePlan && (r.Approval == nil || r.Approval.Digest != approval.Digest):
		return approval, temporal.NewApplicationError("the run is still making its plan", StillPlanning)
	case !r.Progress.AwaitingApproval:
		if r.Approval != nil && r.Approval.Digest == approval.Digest && r.Approval.Consents == approval.Consents {
			return *r.Approval, nil // Approving twice is harmless.
		}
		return approval, activities.Refusef("the run is not waiting for approval: it is in phase %q", r.Progress.Phase)
	case approval.Digest != r.Progress.Plan.Digest:
		return approval, activities.Refusef("the run's plan has digest %s, not %q; read that plan before approving it", r.Progress.Plan.Digest, approval.Digest)
	}
	if err := approval.Cover(r.Progress.Plan.Risks); err != nil {
		return approval, activities.Refusef("%s", flagsAsFields(err.Error()))
	}
	approval.Who = cmp.Or(approval.Who, "someone using Temporal directly") // See checkApprover.
	return approval, nil
}

func (r *run) checkLimits(raw json.RawMessage) (Limits, error) {
	change, err := decode[LimitChange](raw, limitFields)
	if err != nil {
		return Limits{}, err
	}
	limits := Limits{
		MaxConcurrency: *cmp.Or(change.MaxConcurrency, &r.Progress.MaxConcurrency),
		MaxRate:        *cmp.Or(change.MaxRate, &r.Progress.MaxRate),
	}
	if limits.MaxConcurrency == 0 || limits.Validate() != nil {
		return limits, activities.Refusef(`"max_concurrency" must be from 1 to %d; to stop the run for a while, pause it`, ConcurrencyLimit)
	}
	return limits, nil
}

// propose puts a plan up for approval. The run ends here if it is a dry run, or has nothing to do.
func (r *run) propose(summary activities.Summary) error {
	r.Progress.Plan, r.Result.Plan, r.Approval = &summary, &summary, nil
	r.Progress.Plans++
	if summary.Refusal != "" {
		return activities.Refusef("%s", summary.Refusal)
	}
	if r.Result.DryRun = r.options.DryRun; summary.Idle || r.options.DryRun {
		r.next = PhaseEnd
	} else {
		r.Progress.AwaitingApproval = true
	}
	return nil
}

// awaitApproval is the phase that follows propose.
func (r *run) awaitApproval(ctx workflow.Context) error {
	options := workflow.AwaitOptions{Timeout: approvalTimeout, TimerOptions: workflow.TimerOptions{Summary: "Time limit for approval"}}
	approved, err := workflow.AwaitWithOptions(ctx, options, func() bool { return r.Approval != nil || r.wasReset(ctx) })
	if r.Progress.AwaitingApproval = false; err == nil && !approved {
		return activities.Refusef("nobody approved the plan in %s; start again for a fresh one", approvalTimeout)
	}
	return err
}

// String says in a few words where the run is.
func (p Progress) String() string {
	text := p.Phase
	if p.AwaitingApproval {
		text = "waiting for approval"
	}
	if p.Total > 0 {
		text += fmt.Sprintf(": %d of %d queues", p.Done, p.Total)
	}
	if p.Paused {
		text += " (paused)"
	}
	return text
}
