package workflows

import (
	"encoding/json"
	"errors"
	"fmt"

	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// The phases of Recover, after PhasePlan and PhaseApprove.
const (
	PhaseFence  = "fence"
	PhaseForce  = "force"
	PhaseLift   = "lift seals"
	PhaseRegrow = "regrow"
	PhaseVerify = "verify"
)

// maxRounds bounds how often a run puts up a new plan because verdicts have worsened.
const maxRounds = 3

// RecoverInput starts a recovery. Consents are no part of it: they come with the approval.
type RecoverInput struct {
	plan.Disaster
	Reason string `json:"reason,omitempty"`
	Options
}

// recoveryState is what Recover keeps besides the shared state.
type recoveryState struct {
	Plan activities.RecoveryPlan `json:"plan"`
	// Seal is the one in force, if any. Seals lists all that the run has used.
	Seal     api.Seal   `json:"seal,omitempty"`
	Seals    []api.Seal `json:"seals,omitempty"`
	Worsened bool       `json:"worsened,omitempty"`
	// Fenced: the run may have sealed queues.
	Fenced bool `json:"fenced,omitempty"`
}

type recovery struct {
	*run
	*recoveryState
	input RecoverInput
}

// Recover brings back the queues that have lost their quorum. It takes a
// RecoverInput, and changes nothing until its plan is approved.
func Recover(ctx workflow.Context, raw json.RawMessage, checkpoint Checkpoint[recoveryState]) (Result, error) {
	input, err := decodeRecovery(raw)
	if err != nil {
		return Result{}, err
	}
	started, err := begin(ctx, input.Options, &checkpoint)
	if err != nil {
		return Result{}, err
	}
	ctx = bindPlannedCluster(ctx, &checkpoint.Own.Plan.Cluster)
	r := recovery{started, &checkpoint.Own, input}
	err = r.through(ctx,
		phase{PhasePlan, r.plan},
		phase{PhaseApprove, r.awaitApproval},
		phase{PhaseFence, r.fence},
		phase{PhaseForce, r.force},
		phase{PhaseLift, r.lift},
		phase{PhaseRegrow, r.regrow},
		phase{PhaseVerify, r.verify},
	)
	return conclude(ctx, r.run, raw, &checkpoint, err, func() {
		r.cleanUp(ctx)
		r.reportUnresolved(ctx)
	})
}

// plan makes the first plan, the next after verdicts have worsened, or the same again after the run store has lost it.
func (r recovery) plan(ctx workflow.Context) error {
	request := activities.RecoveryRequest{Scope: r.scope(), Disaster: r.input.Disaster, Seal: r.Seal}
	var planned activities.RecoveryPlan
	if err := start(ctx, "Survey and plan", act.PlanRecovery, request).Get(ctx, &planned); err != nil {
		return err
	}
	approved := r.Seal != 0 && planned.QueuesDigest == r.Plan.QueuesDigest && !planned.Summary.Risks.ForcesCatalog
	if r.Plan = planned; approved {
		r.next = PhaseForce
		return nil
	}
	if planned.Summary.Idle && len(r.Seals) > 0 {
		r.next = PhaseLift // What has been decided still has to regrow.
		return nil
	}
	r.Result.fail(planned.Stuck)
	return r.propose(planned.Summary)
}

func (r recovery) fence(ctx workflow.Context) error {
	r.Seal = plan.NextSeal(max(r.Seal, r.Plan.HighestSeal), workflow.Now(ctx), r.Chain)
	r.Seals = append(r.Seals, r.Seal)
	request := activities.FenceRequest{
		Warrant: r.warrant(), Nodes: r.Plan.ToFence, ForceCatalog: r.Plan.Summary.Risks.ForcesCatalog, Calls: r.Progress.MaxConcurrency,
	}
	summary := "Fence the dead"
	if request.ForceCatalog {
		summary = "Force the catalog, and fence the dead"
	}
	err := start(ctx, summary, act.Fence, request).Get(ctx, nil)
	r.Fenced = r.Fenced || err == nil
	return err
}

func (r recovery) warrant() activities.Warrant {
	return activities.Warrant{
		Cluster: r.Plan.Cluster, Seal: r.Seal, Dead: r.Plan.Dead,
		Who: r.Approval.Who, Reason: r.input.Reason, Consents: r.Approval.Consents,
	}
}

func (r recovery) force(ctx workflow.Context) error {
	outcome, err := r.fanOut(ctx, r.Plan.Work, func(ctx workflow.Context, summary string, batch activities.Batch) workflow.Future {
		return start(ctx, summary, act.Force, batch, r.warrant())
	})
	if errors.Is(err, errContinue) {
		return err
	}
	r.Result.Done += outcome.Done
	if r.Fan = nil; r.planLost(err) {
		r.next = PhasePlan
		return nil
	}
	// These queues are listed as failed if they still have no quorum at the end.
	const causesShown = 5
	for _, group := range outcome.Failed.Groups[:min(len(outcome.Failed.Groups), causesShown)] {
		r.Result.warn(fmt.Sprintf("Queues such as %q were not forced under plan %s: %s.", group.Queues[0], r.Approval.Digest, group.Cause))
	}
	r.Worsened = outcome.Replan > 0 && !r.Approval.OnlyLossless && len(r.Seals) < maxRounds
	return err
}

func (r recovery) lift(ctx workflow.Context) error {
	if r.Seal == 0 {
		return nil
	}
	err := start(ctx, "Lift the seals", act.Lift, r.Seal, r.Fenced, r.Progress.MaxConcurrency).Get(ctx, nil)
	if err == nil {
		r.Seal = 0
	}
	return err
}

// regrow comes before any second approval, so that what was forced is not left on one replica meanwhile.
func (r recovery) regrow(ctx workflow.Context) error {
	outcome, err := r.converge(ctx, func(ctx workflow.Context, check bool) workflow.Future {
		order := plan.RegrowOrder{Pattern: r.input.Pattern, Seals: r.Seals, Verify: !check}
		return start(ctx, "Survey, and plan the regrowth", act.PlanRegrowth, activities.RegrowthRequest{Scope: r.scope(), Dead: r.Plan.Dead, Order: order})
	})
	if err != nil {
		return err
	}
	r.Result.Done, r.Result.Mended = outcome.Verified, r.Result.Mended+outcome.Done-outcome.Verified
	if r.Passes = (passes{}); r.Worsened {
		r.Result.Failed, r.Result.FailedCount, r.Worsened, r.next = nil, 0, false, PhasePlan
	}
	return nil
}

func (r recovery) verify(ctx workflow.Context) error {
	var warnings []string
	err := start(ctx, "Verify the catalog's seats", act.VerifyCatalog, r.Plan.Dead).Get(ctx, &warnings)
	r.Result.Warnings = append(r.Result.Warnings, warnings...)
	return err
}

// cleanUp lifts the seal of a run that has stopped early.
func (r recovery) cleanUp(ctx workflow.Context) {
	undo, _ := workflow.NewDisconnectedContext(ctx)
	if err := r.lift(undo); err != nil {
		r.Result.warn("The seals could not be lifted: " + Explain(err) + ". Run `requorum recover unseal`.")
	}
	if r.Progress.Phase != PhaseEnd && (r.Fenced || r.Progress.Phase == PhaseFence && ctx.Err() != nil) {
		r.Result.warn("What the run had fenced or forced stays so: `requorum audit` lists it. " +
			"A forced queue serves clients, but may have a single replica until the same recovery is run again.")
	}
}

// reportUnresolved puts the cluster's unresolved recoveries into the result, however the run ended.
// A run that had nothing left to do reports them too, since it may repeat one that lost messages.
func (r recovery) reportUnresolved(ctx workflow.Context) {
	if len(r.Seals) == 0 && r.Progress.Phase != PhaseEnd || r.Result.DryRun {
		return // The run has changed nothing, and its result says so.
	}
	if workflow.GetVersion(ctx, "report-unresolved-recoveries", workflow.DefaultVersion, 1) == workflow.DefaultVersion {
		return
	}
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	err := start(ctx, "Read what may be missing", act.ListUnresolvedRecoveries, r.scope()).Get(ctx, &r.Result.UnresolvedRecoveries)
	if err != nil {
		r.Result.warn("Messages may be missing, but the audit could not be read: " + Explain(err) + ". See `requorum status`.")
	}
}
