package activities

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/display"
)

// RunLister lists the runs that operators have approved, and that have not ended.
type RunLister func(ctx context.Context) ([]plan.Run, error)

// ReshapeRequest asks for a plan of changes to members.
type ReshapeRequest struct {
	Scope Scope      `json:"scope"`
	Verb  plan.Verb  `json:"verb"`
	Order plan.Order `json:"order"`
	// Approved, unless nil, restricts the plan to what the run's approved plan covers.
	Approved *ApprovedWork `json:"approved,omitempty"`
}

// ReshapePlan is what a workflow keeps of such a plan.
type ReshapePlan struct {
	Changes
	Summary Summary `json:"summary"`
	// Fingerprint is what later plans are checked against, if this one is approved.
	Fingerprint plan.Fingerprint `json:"fingerprint,omitzero"`
	// IsRestricted says that the plan has been restricted to the request's Approved.
	IsRestricted bool `json:"is_restricted,omitempty"`
	// Again asks for the same order, on the same cluster and nodes.
	Again ReshapeRequest `json:"again"`
	// Leaving is the node that the plan empties, if any. Present says that it answered.
	Leaving api.NodeID `json:"leaving,omitempty"`
	Present bool       `json:"present,omitempty"`
}

// Reshape plans an order on a view. Reconcile asks for the other runs only if it has something to do.
func Reshape(ctx context.Context, view *plan.View, verb plan.Verb, order plan.Order, runs RunLister) (*plan.Reshaping, error) {
	circumstances := plan.Circumstances{Now: time.Now(), Random: rand.Uint64}
	reshaping, err := view.Reshape(verb, order, circumstances)
	if err != nil {
		return nil, Refusef("%s", err)
	}
	if verb != plan.Reconcile || len(reshaping.Moves) == 0 {
		return reshaping, nil
	}
	if circumstances.Runs, err = runs(ctx); err != nil || len(circumstances.Runs) == 0 {
		return reshaping, err
	}
	return view.Reshape(verb, order, circumstances)
}

// PlanReshaping surveys the cluster, and stores the changes that an order still calls for.
func (a *Activities) PlanReshaping(ctx context.Context, request ReshapeRequest) (ReshapePlan, error) {
	survey, err := a.survey(ctx, request.Scope)
	if err != nil {
		return ReshapePlan{}, err
	}
	reshaping, err := Reshape(ctx, survey.View(), request.Verb, request.Order, a.Runs)
	if err != nil {
		return ReshapePlan{}, err
	}
	if request.Approved != nil && len(reshaping.Moves) > 0 {
		approved, err := loadApprovedPlan(ctx, a.Store, *request.Approved)
		if err != nil {
			return ReshapePlan{}, err
		}
		reshaping.RestrictTo(approved)
	}
	planned := ReshapePlan{Summary: SummarizeReshaping(reshaping), IsRestricted: request.Approved != nil}
	if !planned.IsRestricted {
		planned.Fingerprint = reshaping.ComputeFingerprint()
	}
	request.Order, request.Scope.Cluster, request.Approved = reshaping.Order, survey.Cluster.String(), nil
	planned.Again = request
	if reshaping.Empties() {
		planned.Leaving, planned.Present = reshaping.Node.Id, reshaping.View.Usable(reshaping.Node.Id)
	}
	planned.Changes, err = a.storeChanges(ctx, reshaping.Steps(), reshaping.Refused)
	planned.Warnings = remainingWarnings(reshaping)
	return planned, err
}

// Cordon keeps new replicas off a node.
func (a *Activities) Cordon(ctx context.Context, node api.NodeID) error {
	return a.setNodeState(ctx, node, api.SetNodeState_CORDON)
}

func (a *Activities) setNodeState(ctx context.Context, node api.NodeID, action api.SetNodeState_Action) error {
	_, err := a.Cluster.Commit(ctx, &api.Command{Change: &api.Command_SetNodeState{SetNodeState: &api.SetNodeState{Node: node, Action: action}}})
	return err
}

// ReleaseRequest asks for the last steps with a node that a run has emptied.
type ReleaseRequest struct {
	Scope  Scope      `json:"scope"`
	Node   api.NodeID `json:"node"`
	Retire bool       `json:"retire,omitempty"`
}

// Release waits until a node that answers has deleted the replicas that were
// removed. If asked to, it then retires the node, and waits for its catalog seat to move.
func (a *Activities) Release(ctx context.Context, request ReleaseRequest) (warnings []string, err error) {
	survey, err := a.survey(ctx, request.Scope)
	if err != nil {
		return nil, err
	}
	view := survey.View()
	node, label := view.Nodes.Get(request.Node), view.Nodes.Argument(request.Node)
	if node == nil {
		return nil, Refusef("node %s is no longer known to the cluster; see `requorum status`", request.Node)
	}
	const patience, perReplica = 15 * time.Second, time.Millisecond
	if view.Usable(node.Id) {
		_, err = await(ctx, a.Cluster, nil, patience+time.Duration(node.Answer.Counted())*perReplica, func(v *plan.View) bool {
			return v.Usable(node.Id) && v.Answer(node.Id).Counted() <= node.Replicas
		})
	}
	if errors.Is(err, errNotYet) {
		warnings, err = []string{fmt.Sprintf("%s has not been seen to delete all the replicas that were removed. It does so by itself.", label)}, nil
	}
	if err != nil || !request.Retire {
		return warnings, err
	}
	if node.Replicas > 0 {
		return nil, Refusef("%s was not retired, because it still holds %s. Run this again: requorum replace %s", label, display.Count(node.Replicas, "replica"), label)
	}
	if salvage := view.Salvage(node); salvage != nil && node.Fenced {
		for _, step := range salvage {
			warnings = append(warnings, step.Problem+"\n  "+step.Command)
		}
		return warnings, nil
	}
	return warnings, a.retire(ctx, node.Id, label)
}

func (a *Activities) retire(ctx context.Context, node api.NodeID, label string) error {
	const patience = 20 * time.Second
	if err := a.setNodeState(ctx, node, api.SetNodeState_RETIRE); err != nil {
		return err
	}
	view, err := await(ctx, a.Cluster, nil, patience, func(v *plan.View) bool { return !v.Seated(node) })
	if errors.Is(err, errNotYet) {
		return Refusef("%s is empty and retired, but still has its seat in the catalog after %s (the catalog is %s). Keep it as it is, and see `requorum status`",
			label, patience, view.Status().Catalog.Health)
	}
	return err
}
