package workflows

import (
	"encoding/json"
	"errors"
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/plan"
)

// The phases of the workflows that change members, between PhaseApprove and PhaseVerify.
const (
	PhaseCordon = "cordon"
	PhaseChange = "change members"
)

// planShelfLife is how long a plan may wait for approval before the run checks that it still holds.
const planShelfLife = time.Minute

// ReshapeInput starts Shrink, Grow, Replace, Rebalance or Reconcile.
type ReshapeInput struct {
	plan.Order
	// AwaitApproval has Reconcile wait for approval, as the others always do.
	AwaitApproval bool `json:"await_approval,omitempty"`
	Options
}

// reshapeState is what those workflows keep besides the shared state.
type reshapeState struct {
	Plan      activities.ReshapePlan `json:"plan"`
	PlannedAt time.Time              `json:"planned_at"`
}

type reshaping struct {
	*run
	*reshapeState
	verb  plan.Verb
	input ReshapeInput
}

// Shrink takes a node out of every queue, given {"node"}, or lowers queues to their target, given {"to_target": true}.
func Shrink(ctx workflow.Context, raw json.RawMessage, checkpoint Checkpoint[reshapeState]) (Result, error) {
	return reshape(ctx, plan.Shrink, raw, checkpoint)
}

// Grow adds voters to the queues that have too few. It takes {"node", "pattern", "to_size"}, all optional.
func Grow(ctx workflow.Context, raw json.RawMessage, checkpoint Checkpoint[reshapeState]) (Result, error) {
	return reshape(ctx, plan.Grow, raw, checkpoint)
}

// Replace moves everything off a node, and retires it. It takes {"node"}, and optionally "with".
func Replace(ctx workflow.Context, raw json.RawMessage, checkpoint Checkpoint[reshapeState]) (Result, error) {
	return reshape(ctx, plan.Replace, raw, checkpoint)
}

// Rebalance evens out replicas and leaders.
func Rebalance(ctx workflow.Context, raw json.RawMessage, checkpoint Checkpoint[reshapeState]) (Result, error) {
	return reshape(ctx, plan.Rebalance, raw, checkpoint)
}

// Reconcile is one pass of automatic repair, under the cluster's settings. It needs no approval.
func Reconcile(ctx workflow.Context, raw json.RawMessage, checkpoint Checkpoint[reshapeState]) (Result, error) {
	return reshape(ctx, plan.Reconcile, raw, checkpoint)
}

func reshape(ctx workflow.Context, verb plan.Verb, raw json.RawMessage, checkpoint Checkpoint[reshapeState]) (Result, error) {
	input, err := decodeReshaping(raw, verb)
	if err != nil {
		return Result{}, err
	}
	started, err := begin(ctx, input.Options, &checkpoint)
	if err != nil {
		return Result{}, err
	}
	ctx = bindPlannedCluster(ctx, &checkpoint.Own.Plan.Again.Scope.Cluster)
	r := reshaping{started, &checkpoint.Own, verb, input}
	err = r.through(ctx,
		phase{PhasePlan, r.plan},
		phase{PhaseApprove, r.approve},
		phase{PhaseCordon, r.cordon},
		phase{PhaseChange, r.change},
		phase{PhaseVerify, r.release},
	)
	return conclude(ctx, r.run, raw, &checkpoint, err, func() { r.cleanUp(ctx, err) })
}

// survey starts a plan. After the first, it is for the same cluster and nodes, whatever their names have come to mean.
func (r reshaping) survey(ctx workflow.Context, approved *activities.ApprovedWork) workflow.Future {
	request := r.Plan.Again
	if request.Verb == "" {
		request = activities.ReshapeRequest{Scope: r.scope(), Verb: r.verb, Order: r.input.Order}
	}
	request.Scope.MaxConcurrency, request.Approved = r.Progress.MaxConcurrency, approved
	return start(ctx, "Survey and plan", act.PlanReshaping, request)
}

func (r reshaping) plan(ctx workflow.Context) error {
	var planned activities.ReshapePlan
	if err := r.survey(ctx, nil).Get(ctx, &planned); err != nil {
		return err
	}
	approved := r.Approval != nil && r.Approval.Digest == planned.Summary.Digest
	r.Plan, r.PlannedAt, r.Passes.Changes = planned, workflow.Now(ctx), &planned.Changes
	if planned.Summary.Idle {
		r.Result.fail(planned.Refused)
	}
	if !approved {
		if err := r.propose(planned.Summary); err != nil || r.next == PhaseEnd {
			return err
		}
	}
	if approved || r.verb == plan.Reconcile && !r.input.AwaitApproval {
		r.Progress.AwaitingApproval, r.next = false, PhaseCordon
	}
	return nil
}

func (r reshaping) approve(ctx workflow.Context) error {
	err := r.awaitApproval(ctx)
	if workflow.Now(ctx).Sub(r.PlannedAt) > planShelfLife {
		r.next = PhasePlan
	}
	return err
}

func (r reshaping) cordon(ctx workflow.Context) error {
	if r.Plan.Leaving == 0 {
		return nil
	}
	if r.Passes.Changes.Work.Queues == 0 {
		r.Passes.Changes = nil // A queue may have been placed there since the plan.
	}
	return start(ctx, "Cordon the node", act.Cordon, r.Plan.Leaving).Get(ctx, nil)
}

// startLaterPlan is the planner of the passes after the first. Only a Reconcile that needs no approval has none to stay within.
func (r reshaping) startLaterPlan(ctx workflow.Context, _ bool) workflow.Future {
	if r.Approval == nil {
		return r.survey(ctx, nil)
	}
	future, result := workflow.NewFuture(ctx)
	result.Set(r.planWithinApproval(ctx))
	return future
}

func (r reshaping) planWithinApproval(ctx workflow.Context) (*activities.Changes, error) {
	var planned activities.ReshapePlan
	if err := r.survey(ctx, &activities.ApprovedWork{Fingerprint: r.Plan.Fingerprint, Work: r.Plan.Work}).Get(ctx, &planned); err != nil {
		return nil, err
	}
	switch {
	case planned.Summary.Digest == r.Approval.Digest:
		r.Plan.Work = planned.Work // The run store may have lost the earlier copy.
	case planned.IsRestricted || planned.Work.Queues == 0:
	case workflow.GetVersion(ctx, "restrict-later-plans", workflow.DefaultVersion, 1) != workflow.DefaultVersion:
		return nil, activities.Refusef("a worker made plan %s without checking it against the approved plan %s, so it was not executed; "+
			"upgrade every worker, and run this again", planned.Summary.Digest, r.Approval.Digest)
	}
	return &planned.Changes, nil
}

func (r reshaping) change(ctx workflow.Context) error {
	outcome, err := r.converge(ctx, r.startLaterPlan)
	r.Result.Done = outcome.Done
	return err
}

// release sees to the node that has been emptied. There is nothing to see of one that is away and stays a member.
func (r reshaping) release(ctx workflow.Context) error {
	request := activities.ReleaseRequest{Scope: r.Plan.Again.Scope, Node: r.Plan.Leaving, Retire: r.verb == plan.Replace && r.Result.FailedCount == 0}
	if !request.Retire && !r.Plan.Present {
		return nil
	}
	var warnings []string
	err := start(ctx, "Verify that the node is free", act.Release, request).Get(ctx, &warnings)
	r.Result.Warnings = append(r.Result.Warnings, warnings...)
	return err
}

// cleanUp frees partial copies that a cancellation has left, and says what a run that fell short leaves behind.
func (r reshaping) cleanUp(ctx workflow.Context, err error) {
	if errors.Is(err, errContinue) {
		r.abandon(ctx)
	}
	if r.Plan.Leaving != 0 && r.Approval != nil && (err != nil || r.Result.FailedCount > 0) {
		r.Result.warn("The node may still hold replicas, and stays cordoned. Run the same command again to finish, or undo that with `requorum nodes uncordon`.")
	}
}
