package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/simulation/check"
	"github.com/requorum/requorum/workflows"
)

// defaultTargetSize is that of the queues that no policy matches.
const defaultTargetSize = 3

func newNodeStateCommand(node api.NodeID, action api.SetNodeState_Action) *api.Command {
	return &api.Command{Change: &api.Command_SetNodeState{SetNodeState: &api.SetNodeState{Node: node, Action: action}}}
}

// createQueueOnOneNode cordons all nodes but one, and has a client delete a queue and create it again.
func (s *simulator) createQueueOnOneNode(random *rand.Rand) {
	if s.isCordoning {
		return
	}
	s.isCordoning = true
	defer func() { s.isCordoning = false }()
	err := s.withView(func(ctx context.Context, cluster *client.Client, _ *plan.View) error {
		uncordoned, name := pick(random, s.machines...), pick(random, s.passing...)
		before, err := cluster.ReadCatalog(ctx, &api.ReadCatalogRequest{Current: true})
		if err != nil {
			return err
		}
		s.recordFault("all nodes but one cordoned", uncordoned)
		for _, node := range before.Head.Nodes {
			if node.Name == string(uncordoned.name) || node.Cordoned {
				continue
			}
			// Healing uncordons any node for which this fails.
			defer func() { _, _ = cluster.Commit(ctx, newNodeStateCommand(node.Id, api.SetNodeState_UNCORDON)) }()
			if _, err := cluster.Commit(ctx, newNodeStateCommand(node.Id, api.SetNodeState_CORDON)); err != nil {
				return err
			}
		}
		u := s.newClient(cordonClient)
		defer func() { _ = u.redis.Close() }()
		u.reconnect(uncordoned, shortClientTimeout)
		_ = u.send(name, check.Delete, check.Publish) // The history has the outcomes.
		after, err := cluster.ReadCatalog(ctx, &api.ReadCatalogRequest{Current: true})
		for _, q := range after.Queues {
			isNew := !slices.ContainsFunc(before.Queues, func(old *api.Queue) bool { return old.Id == q.Id })
			if err == nil && isNew && before.Head.Epoch == after.Head.Epoch {
				s.reportViolation(check.VerifyInitialVoters(q, defaultTargetSize, before.Head, after.Head))
			}
		}
		return err
	})
	s.logf("create a queue on one node: %v", err)
}

// lowerTargetAfterApproval has a shrink approved for one target size, and lowers the target again before the run acts.
func (s *simulator) lowerTargetAfterApproval(random *rand.Rand) {
	setTargetSize := func(size int) error {
		err := s.withView(func(ctx context.Context, cluster *client.Client, _ *plan.View) error {
			_, err := cluster.Commit(ctx, &api.Command{Change: &api.Command_SetPolicy{SetPolicy: newSizePolicy(size)}})
			return err
		})
		s.logf("POLICY target size %d: %v", size, err)
		return err
	}
	const minTargetSize = 2 // A failure may leave the lowest size in force, and healing cannot repair a queue of one replica.
	if s.lastingVoters-2 < minTargetSize {
		return
	}
	defer func() { _ = setTargetSize(s.lastingVoters) }() // Healing converges on any target.
	if setTargetSize(s.lastingVoters-1) != nil {
		return
	}
	shrink := order{workflow: string(plan.Shrink), input: inputOf(workflows.ReshapeInput{Order: plan.Order{ToTarget: true}}), unlucky: oneIn(random, 2)}
	shrink.beforeApproval = func() {
		s.recordFault("target lowered after a plan")
		_ = setTargetSize(s.lastingVoters - 2)
	}
	s.run(shrink, random)
}

// checkOperatorGuards sends a healed cluster the commands that it must reject, and resolves its recoveries.
func (s *simulator) checkOperatorGuards() error {
	return s.withView(func(ctx context.Context, cluster *client.Client, view *plan.View) error {
		var hiddenLoss error
		if !s.report.RolledBack { // The audit may have gone back too.
			hiddenLoss = s.history.VerifyLossIsVisible(s.lasting, len(view.Status().UnresolvedRecoveries))
		}
		return errors.Join(hiddenLoss, s.checkAudit(ctx, cluster), s.resolveRecoveries(ctx, cluster, view.Head), checkRejections(ctx, cluster, view))
	})
}

func (s *simulator) resolveRecoveries(ctx context.Context, cluster *client.Client, head *api.Head) error {
	for _, recovery := range head.UnresolvedRecoveries {
		resolve := &api.Resolve{RunId: recovery.RunId, Revision: recovery.Revision, Resolution: &api.Resolution{Who: "simulation", Reason: "checked"}}
		if _, err := cluster.Commit(ctx, &api.Command{Change: &api.Command_Resolve{Resolve: resolve}}); err != nil {
			return fmt.Errorf("resolve recovery %s: %w", recovery.RunId, err)
		}
		s.report.Operations["recover resolve"]++
	}
	catalog, err := cluster.ReadCatalog(ctx, &api.ReadCatalogRequest{Current: true})
	if err == nil && len(catalog.Head.UnresolvedRecoveries) > 0 {
		return fmt.Errorf("resolve recoveries: %v are still unresolved", catalog.Head.UnresolvedRecoveries)
	}
	return err
}

// checkRejections tries to retire a live node that holds a replica, and to cordon it on behalf of another cluster.
func checkRejections(ctx context.Context, cluster *client.Client, view *plan.View) (violations error) {
	node := slices.Collect(view.Catalog.Queues[0].Members.All())[0].Node
	if _, err := cluster.CommitOn(ctx, node, newNodeStateCommand(node, api.SetNodeState_RETIRE)); !client.Refused(err) {
		violations = errors.Join(fmt.Errorf("retire guard: the command for live node %s, which holds replicas, was not rejected", view.Label(node)), err)
	}
	otherCluster := client.BindCluster(ctx, view.Cluster+1)
	if _, err := cluster.CommitOn(otherCluster, node, newNodeStateCommand(node, api.SetNodeState_CORDON)); err == nil {
		violations = errors.Join(violations, fmt.Errorf("cluster ID: node %s accepted a command for another cluster", view.Label(node)))
	}
	return violations
}
