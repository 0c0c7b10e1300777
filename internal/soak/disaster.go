package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/requorum/requorum/cluster/api"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/ledger"
	"github.com/requorum/requorum/internal/localstack"
	"github.com/requorum/requorum/workflows"
)

// The phases in which a mishap may strike each kind of run.
var (
	recoverPhases   = []string{workflows.PhasePlan, workflows.PhaseApprove, workflows.PhaseFence, workflows.PhaseForce, workflows.PhaseLift, workflows.PhaseRegrow}
	rebalancePhases = []string{workflows.PhasePlan, workflows.PhaseApprove, workflows.PhaseChange}
)

func (s *Soak) disaster(ctx context.Context) error {
	return s.losePair(ctx, func(dead []*localstack.Node) {
		s.announce(Disaster, "Disaster: killing %s with SIGKILL, as if for good.", names(s.serversOf(dead)))
		s.kill(s.serversOf(dead)...)
	})
}

func (s *Soak) falseDisaster(ctx context.Context) error {
	return s.losePair(ctx, func(dead []*localstack.Node) {
		s.announce(FalseDisaster, "False disaster: cutting off %s. They run on and clients reach them, but the operator takes them for dead.", names(s.serversOf(dead)))
		s.isolate(dead...)
	})
}

// losePair silences two nodes that share queues, and writes them off.
func (s *Soak) losePair(ctx context.Context, silence func(dead []*localstack.Node)) error {
	view, err := s.look(ctx)
	if err != nil {
		return err
	}
	dead := localstack.WorstPair(shuffled(s.random, s.mortalNodes())[:3], view.QueueHealth(""))
	silence(dead)
	_, err = s.writeOff(ctx, dead)
	return err
}

// lossyDisaster leaves some queues with only a copy that is known to lack acknowledged messages.
func (s *Soak) lossyDisaster(ctx context.Context) error {
	view, err := s.look(ctx)
	if err != nil {
		return err
	}
	queues, holders := shuffled(s.random, view.QueueHealth("")), shuffled(s.random, s.mortalNodes())
	i := slices.IndexFunc(queues, func(q plan.QueueHealth) bool { return !slices.Contains(q.Voters, s.sparedNode().Name) })
	if i < 0 {
		return fmt.Errorf("%s holds every queue, so the cluster is not balanced", s.sparedNode().Name)
	}
	holders = slices.DeleteFunc(holders, func(n *localstack.Node) bool { return !slices.Contains(queues[i].Voters, n.Name) })
	laggard, dead := s.nodes[holders[0]], holders[1:]

	s.announce(LossyDisaster, "Disaster with loss: killing %s first, so that it misses some writes.", laggard.name)
	s.kill(laggard)
	if err := s.requireService(ctx); err != nil {
		return err
	}
	s.Sayf("Killing %s as if for good, and starting %s again. The recovery must not call its copies of their queues lossless.", names(s.serversOf(dead)), laggard.name)
	s.kill(s.serversOf(dead)...)
	if err := s.start(ctx, laggard); err != nil {
		return err
	}
	unproven, err := s.writeOff(ctx, dead)
	if _, owned := unproven[queues[i].Name]; err == nil && !owned {
		return fmt.Errorf("queue %s lost an acknowledged message, and its verdict is not unproven", queues[i].Name)
	}
	return err
}

// writeOff recovers without two nodes that have fallen silent, and takes them back.
func (s *Soak) writeOff(ctx context.Context, dead []*localstack.Node) (ledger.Unproven, error) {
	if err := s.recover(ctx, dead); err != nil {
		return nil, err
	}
	unproven, err := s.countVerdicts(ctx)
	if err != nil {
		return nil, err
	}
	return unproven, s.readmit(ctx, dead)
}

func (s *Soak) recover(ctx context.Context, dead []*localstack.Node) error {
	if err := localstack.AwaitDown(ctx, s.cluster, len(dead)); err != nil {
		return err
	}
	if _, err := s.expect(ctx, cli.ExitFailed, "status"); err != nil {
		return err
	}
	survivors := slices.DeleteFunc(slices.Clone(s.mortalNodes()), func(n *localstack.Node) bool { return slices.Contains(dead, n) })
	if err := s.complete(ctx, recoverPhases, survivors, "recover", "--dead-nodes", dead[0].Name+","+dead[1].Name, "--reason", "drill", "--confirm", "y"); err != nil {
		return err
	}
	if err := s.requireService(ctx); err != nil {
		return err
	}
	return s.insist(ctx, "recover", "verify")
}

func (s *Soak) readmit(ctx context.Context, dead []*localstack.Node) error {
	s.Sayf("Bringing back %s, which are fenced and serve nothing until they are readmitted.", names(s.serversOf(dead)))
	if s.network != nil {
		s.isolate()
	}
	if err := s.revive(ctx); err != nil {
		return err
	}
	for _, n := range dead {
		if err := s.insist(ctx, "recover", "unfence", n.Name); err != nil {
			return err
		}
	}
	if err := s.rebalance(ctx); err != nil {
		return err
	}
	return s.insist(ctx, "quarantine", "purge", "--all", "--confirm", "y")
}

// rebalance leaves out an empty node that is down, so one during which a node was killed is followed by another.
func (s *Soak) rebalance(ctx context.Context) error {
	for kills := -1; kills != s.result.Faults[NodeKilledInRun]; {
		kills = s.result.Faults[NodeKilledInRun]
		if err := s.awaitHealth(ctx); err != nil {
			return err
		}
		if err := s.complete(ctx, rebalancePhases, s.mortalNodes(), "rebalance", "--confirm", "y"); err != nil {
			return err
		}
	}
	return s.requireBalance(ctx)
}

// requireBalance holds a rebalance that exited 0 to its word.
func (s *Soak) requireBalance(ctx context.Context) error {
	if err := s.awaitHealth(ctx); err != nil {
		return err
	}
	view, err := s.look(ctx)
	if err != nil {
		return err
	}
	var counts []int
	for _, node := range view.Status().Nodes {
		counts = append(counts, node.Replicas)
	}
	if slices.Max(counts)-slices.Min(counts) > 1 {
		return fmt.Errorf("rebalance exited 0, but the nodes hold %v replicas", counts)
	}
	return nil
}

// countVerdicts tells the ledger of the latest disaster's unproven queues.
func (s *Soak) countVerdicts(ctx context.Context) (ledger.Unproven, error) {
	var queues []*api.Queue
	err := localstack.Await(ctx, func() error {
		catalog, err := s.cluster.ReadCatalog(ctx, &api.ReadCatalogRequest{Current: true})
		if err == nil {
			queues = catalog.Queues
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	forced := slices.DeleteFunc(queues, func(q *api.Queue) bool { return q.Decision == nil || q.Epoch == s.decided[q.Id] })
	if len(forced) == 0 {
		return nil, errors.New("the recovery forced no queue")
	}
	for _, queue := range forced {
		if s.decided[queue.Id] = queue.Epoch; queue.Decision.Verdict == api.Verdict_VERDICT_LOSSLESS {
			s.result.Lossless++
		}
	}
	unproven := ledger.UnprovenOf(forced)
	s.result.Unproven += len(unproven)
	s.book.Excuse(unproven)
	return unproven, nil
}
