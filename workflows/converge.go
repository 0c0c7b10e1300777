package workflows

import (
	"errors"

	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
)

// passes is a convergence in progress. It survives continuing as new.
type passes struct {
	Count int `json:"count"`
	// Changes is the plan in hand. A workflow sets it to start from the one that was approved.
	Changes *activities.Changes `json:"changes,omitempty"`
	// Clean: the last pass did all that it had planned.
	Clean bool `json:"clean"`
	// Outcome counts what all passes did. Its failures are those of the last pass, and of the plan.
	Outcome activities.Outcome `json:"outcome"`
}

// planner starts an activity that surveys and returns activities.Changes, which the run's approval
// must cover. With check set, the last pass did all that it planned, so nothing should be left.
type planner func(ctx workflow.Context, check bool) workflow.Future

// converge changes members until a fresh plan finds nothing left to do, or more
// passes would not help. It adds the failures and warnings to the run's result.
func (r *run) converge(ctx workflow.Context, plan planner) (activities.Outcome, error) {
	const maxPasses = 4
	p := &r.Passes
	for {
		if p.Changes == nil {
			if err := plan(ctx, p.Clean).Get(ctx, &p.Changes); err != nil {
				return p.Outcome, err
			}
		}
		changes := *p.Changes
		outcome, err := r.fanOut(ctx, changes.Work, changeMembers)
		if errors.Is(err, errContinue) {
			return p.Outcome, err
		}
		p.note(outcome, err)
		if r.planLost(err) {
			continue
		}
		p.Count++
		if err != nil || changes.Work.Queues == 0 || p.Count >= maxPasses || !p.Clean && outcome.Replan == 0 {
			p.Outcome.Failed.Merge(changes.Refused)
			r.Result.fail(p.Outcome.Failed)
			r.Result.Warnings = append(r.Result.Warnings, changes.Warnings...)
			r.abandon(ctx)
			return p.Outcome, err
		}
	}
}

// note takes in a pass. One that is not a check does everything again, so it replaces what was verified.
func (p *passes) note(outcome activities.Outcome, err error) {
	if !p.Clean {
		p.Outcome.Done, p.Outcome.Verified = p.Outcome.Done-p.Outcome.Verified, 0
	}
	p.Outcome.Failed = activities.Failures{}
	p.Outcome.Add(outcome)
	p.Changes, p.Clean = nil, err == nil && outcome.Failed.Count == 0
}

func changeMembers(ctx workflow.Context, summary string, batch activities.Batch) workflow.Future {
	return start(ctx, summary, act.ChangeMembers, batch)
}

// abandon frees the partial copies of the batches that a cancellation has left open.
func (r *run) abandon(ctx workflow.Context) {
	if ctx.Err() == nil || r.Fan == nil {
		return
	}
	undo, _ := workflow.NewDisconnectedContext(ctx)
	var futures []workflow.Future
	for _, batch := range r.Fan.Open {
		futures = append(futures, start(undo, "Remove unfinished learners", act.AbandonChanges, batch))
	}
	for _, future := range futures {
		var outcome activities.Outcome
		if err := future.Get(undo, &outcome); err != nil || outcome.Failed.Count+outcome.Pending > 0 {
			r.Result.warn("Some half-filled learners could not be removed; `requorum reconcile run` deals with them.")
		}
	}
}
