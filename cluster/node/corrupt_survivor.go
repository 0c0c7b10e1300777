package node

import (
	"context"
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/multiraft"
)

// findUnreplicatedSurvivor returns the command that lowers a verdict, if the group's damaged replica here is the
// survivor of a recovery and no other replica is known to have received its contents. Otherwise it returns nil.
func (n *Node) findUnreplicatedSurvivor(e multiraft.Editor, id api.GroupID) *api.LowerVerdict {
	q, replica := n.catalog.Queue(id), e.Replica(id)
	decision := q.GetDecision()
	// A corrupt survivor is forced all the same, so it has the successor's ID.
	if decision.GetSuccessor() != replica.Id || decision.Lowering != nil || decision.Verdict == api.Verdict_VERDICT_LOST || replica.IsRolledBack() {
		return nil
	}
	// A learner is promoted only after it has read the whole state.
	if slices.ContainsFunc(replica.Members.Voters(), func(voter api.ReplicaID) bool { return voter != replica.Id }) {
		return nil
	}
	return &api.LowerVerdict{Queue: id, Epoch: decision.Epoch, Cause: replica.Damage}
}

// lowerVerdictsOfCorruptSurvivors corrects the audit of each recovery that kept a copy which cannot be read.
func (n *Node) lowerVerdictsOfCorruptSurvivors(ctx context.Context) {
	for _, host := range n.queueHosts() {
		// An error is the end of the node or of a store, and either is reported elsewhere.
		orders, _ := look(ctx, host, func(e multiraft.Editor) (orders []*api.LowerVerdict) {
			for _, id := range e.Damaged() {
				if order := n.findUnreplicatedSurvivor(e, id); order != nil {
					orders = append(orders, order)
				}
			}
			return orders
		})
		for _, order := range orders {
			if _, err := n.gateway.Commit(ctx, &api.Command{Change: &api.Command_LowerVerdict{LowerVerdict: order}}); err != nil {
				n.config.Log.Warn("cannot lower the verdict of a corrupt survivor yet", "group", order.Queue, "cause", err)
			}
		}
	}
}
