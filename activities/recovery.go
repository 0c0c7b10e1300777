package activities

import (
	"context"
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
)

// forceBatchSize is how many queues one catalog commit decides.
const forceBatchSize = 2000

// RecoveryRequest asks for a recovery plan.
type RecoveryRequest struct {
	Scope    Scope         `json:"scope"`
	Disaster plan.Disaster `json:"disaster"`
	// Seal is the run's own, when it plans again halfway through.
	Seal api.Seal `json:"seal,omitempty"`
}

// RecoveryPlan is what a workflow keeps of a plan.
type RecoveryPlan struct {
	Summary Summary `json:"summary"`
	// QueuesDigest stays the same while the plan is carried out.
	QueuesDigest string       `json:"queues_digest"`
	Cluster      string       `json:"cluster"`
	Dead         []api.NodeID `json:"dead,omitempty"`
	// ToFence adds to the dead those whose leases may not be over.
	ToFence     []api.NodeID `json:"to_fence,omitempty"`
	HighestSeal api.Seal     `json:"highest_seal,omitempty"`
	Work        Work         `json:"work"`
	// Stuck lists the queues of a plan that is idle.
	Stuck Failures `json:"stuck,omitzero"`
}

// PlanRecovery surveys the cluster, and stores a verdict for each queue that has no quorum.
func (a *Activities) PlanRecovery(ctx context.Context, request RecoveryRequest) (RecoveryPlan, error) {
	survey, err := a.survey(ctx, request.Scope)
	if err != nil {
		return RecoveryPlan{}, err
	}
	recovery, err := survey.Recover(request.Disaster, request.Seal)
	if err != nil {
		return RecoveryPlan{}, Refusef("%s", err)
	}
	planned := RecoveryPlan{
		Summary: SummarizeRecovery(recovery), QueuesDigest: recovery.QueuesDigest(), Cluster: survey.Cluster.String(),
		Dead: recovery.Dead, ToFence: recovery.View.ToFence(), HighestSeal: recovery.View.HighestSeal(),
	}
	if planned.Summary.Idle {
		for _, rescue := range recovery.Queues {
			planned.Stuck.Add(recovery.View.LeftAlone(rescue))
		}
	}
	open := slices.DeleteFunc(recovery.Queues, func(r plan.Rescue) bool { return r.Decided || r.Verdict == plan.Blocked })
	planned.Work, err = storeWork(ctx, a.Store, slices.Collect(slices.Chunk(open, forceBatchSize)))
	return planned, err
}
