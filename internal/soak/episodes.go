package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/localstack"
)

// Fault is a kind of harm that a soak does.
type Fault string

// The faults.
const (
	NodesKilled         Fault = "nodes killed"
	NodesFrozen         Fault = "nodes frozen"
	NodesCutOff         Fault = "nodes cut off"
	ControlPlaneDown    Fault = "control plane down"
	Disaster            Fault = "disaster"
	FalseDisaster       Fault = "false disaster"
	LossyDisaster       Fault = "disaster with loss"
	NodeKilledInRun     Fault = "node killed in a run"
	WorkerKilledInRun   Fault = "worker killed in a run"
	TemporalKilledInRun Fault = "Temporal killed in a run"
	RedisKilledInRun    Fault = "Redis killed in a run"
)

// longestHold is beyond a lease, so that some faults outlast every timeout of a node and others none.
const longestHold = 4 * time.Second

// episode starts from a healthy cluster, does harm, and leaves every process running.
type episode = func(context.Context) error

func (s *Soak) episodes() []episode {
	episodes := []episode{s.killNodes, s.freezeNodes, s.killControlPlane, s.disaster, s.lossyDisaster}
	if s.network != nil {
		episodes = append(episodes, s.cutOffNodes, s.falseDisaster)
	}
	return episodes
}

func (s *Soak) announce(fault Fault, format string, values ...any) {
	s.result.Faults[fault]++
	s.Sayf(format, values...)
}

// pick chooses from one to that many of the nodes.
func (s *Soak) pick(nodes []*localstack.Node, most int) []*localstack.Node {
	return shuffled(s.random, nodes)[:1+s.random.IntN(most)]
}

func (s *Soak) mortalNodes() []*localstack.Node { return s.Nodes[1:] }

func (s *Soak) killNodes(ctx context.Context) error {
	victims := s.pick(s.mortalNodes(), nodeCount-1)
	s.announce(NodesKilled, "Killing %s with SIGKILL.", names(s.serversOf(victims)))
	s.kill(s.serversOf(victims)...)
	if err := s.endure(ctx, victims); err != nil {
		return err
	}
	s.Sayf("Starting %s again. That needs no recovery.", names(s.serversOf(victims)))
	return s.revive(ctx)
}

func (s *Soak) freezeNodes(ctx context.Context) error {
	victims := s.pick(s.Nodes, 2)
	frozen := s.serversOf(victims)
	s.announce(NodesFrozen, "Freezing %s with SIGSTOP.", names(frozen))
	signal(syscall.SIGSTOP, frozen)
	defer signal(syscall.SIGCONT, frozen)
	if err := s.endure(ctx, victims); err != nil {
		return err
	}
	s.Sayf("Thawing %s.", names(frozen))
	return nil
}

func (s *Soak) cutOffNodes(ctx context.Context) error {
	victims := s.pick(s.Nodes, 2)
	s.announce(NodesCutOff, "Cutting %s off from everything but Redis clients.", names(s.serversOf(victims)))
	s.isolate(victims...)
	defer s.isolate()
	if err := s.endure(ctx, victims); err != nil {
		return err
	}
	s.Sayf("Healing the partition.")
	return nil
}

// endure keeps nodes out for a while. Status must own up to it, and the loss of one node must stop no queue.
func (s *Soak) endure(ctx context.Context, out []*localstack.Node) error {
	held := time.After(s.holdFor())
	if len(out) == 1 && out[0] != s.sparedNode() {
		if err := s.requireService(ctx); err != nil {
			return err
		}
	}
	if _, err := s.expect(ctx, cli.ExitFailed, "status"); err != nil {
		return err
	}
	return wait(ctx, held)
}

func (s *Soak) holdFor() time.Duration { return time.Duration(s.random.Int64N(int64(longestHold))) }

func wait(ctx context.Context, until <-chan time.Time) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-until:
		return nil
	}
}

func (s *Soak) killControlPlane(ctx context.Context) error {
	victims := slices.DeleteFunc([]*server{s.temporal, s.redis, s.workers[1]}, func(victim *server) bool { return victim == nil })
	s.announce(ControlPlaneDown, "Killing %s with SIGKILL. Queues must not notice, and a repair must say that it cannot start.", names(victims))
	s.kill(victims...)
	refusal, err := s.expect(ctx, cli.ExitFailed, "rebalance", "--confirm", "y")
	if err == nil && !refusal.said("cannot reach Temporal") {
		err = fmt.Errorf("the cause is not named: %s", refusal)
	}
	if err := errors.Join(err, s.requireService(ctx)); err != nil {
		return err
	}
	s.Sayf("Starting %s again.", names(victims))
	return s.revive(ctx)
}
