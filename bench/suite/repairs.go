package suite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/bench/ledger"
	"github.com/requorum/requorum/bench/load"
	"github.com/requorum/requorum/bench/machine"
	"github.com/requorum/requorum/bench/results"
	"github.com/requorum/requorum/bench/system"
)

const (
	// frozenLimit cuts short a shrink that waits out a timeout for each queue, up to MaxPeerQueues.
	frozenLimit = 30 * time.Second
	// MaxPeerQueues is the most queues that a peer is asked to hold.
	MaxPeerQueues = 10_000
	// During a repair a message is due every trafficInterval, up to trafficPerQueue for each queue.
	trafficInterval = 2 * time.Millisecond
	trafficPerQueue = 500
)

// chain is a cluster that goes through one repair after another. Each stage leaves it with three nodes and whole queues.
type chain struct {
	*trial
	set  system.Set
	book *ledger.Ledger
	// live lists the nodes that run. Clients and commands use the first.
	live []system.Node
}

func newChain(t *trial, queues, nodes int) *chain {
	set := system.Set{Prefix: "q", Count: queues}
	c := &chain{trial: t, set: set, book: ledger.New(set.Names(), messageBytes)}
	for node := range system.Node(nodes) {
		c.live = append(c.live, node)
	}
	return c
}

// Repairs runs the rows of operating a cluster with that many queues.
func (r *Runner) Repairs(ctx context.Context, broker system.System, queues int) {
	r.try(ctx, broker, system.Options{}, queues, results.RowsOf(results.Repairs), func(t *trial) error {
		c := newChain(t, queues, system.Founders)
		for _, stage := range []struct {
			run    func(context.Context) error
			wanted bool
		}{
			{c.create, true},
			{c.idle, r.wants(results.IdleMemory, results.IdleCPU)},
			{c.restart, r.wants(results.Stop, results.Start)},
			{c.replaceKilled, r.wants(results.Failover, results.Shrink, results.Regrow)},
			{c.replaceFrozen, r.wants(results.ShrinkFrozen, results.LatencyInRepair)},
			{c.recover, r.wants(results.Recover)},
		} {
			if stage.wanted {
				if err := c.checked(ctx, stage.run); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// checked reads everything back after a stage. After one that failed, it does so only if a measurement waits for it.
func (c *chain) checked(ctx context.Context, stage func(context.Context) error) error {
	err := stage(ctx)
	if err != nil && !slices.ContainsFunc(c.unchecked, func(s results.Sample) bool { return s.Outcome == results.Measured }) {
		return err
	}
	return errors.Join(err, c.readBack(ctx, c.live[0], c.book, true))
}

func (c *chain) probeAll(ctx context.Context) error { return c.probe(ctx, c.live[0], c.book) }

// create leaves 10 messages in each queue, or one in each of more than 1,000.
func (c *chain) create(ctx context.Context) error {
	err := c.timed(ctx, results.CreateAndWrite, c.Limit, func(ctx context.Context) error {
		if err := c.timed(ctx, results.Create, c.Limit, func(ctx context.Context) error { return c.cluster.Create(ctx, c.set) }); err != nil {
			return err
		}
		return c.probeAll(ctx)
	})
	if err != nil || c.set.Count > results.TargetQueues {
		return err
	}
	return c.fill(ctx, c.live[0], c.book, 9)
}

// idle lets the nodes settle, watches them as long again, and reports the hungriest.
func (c *chain) idle(ctx context.Context) error {
	window := min(3*time.Second+time.Duration(c.set.Count)*time.Millisecond, 30*time.Second)
	pause(ctx, window)
	before, beforeErr := c.usage()
	pause(ctx, window)
	after, afterErr := c.usage()
	var memory, cpu float64
	for i := range after {
		memory, cpu = max(memory, after[i].MiB), max(cpu, 100*(after[i].CPUSeconds-before[i].CPUSeconds)/window.Seconds())
	}
	err := errors.Join(beforeErr, afterErr)
	c.note(results.IdleMemory, memory, err)
	c.note(results.IdleCPU, cpu, err)
	return err
}

func (c *chain) usage() (all []machine.Usage, err error) {
	for _, node := range c.live {
		usage, usageErr := machine.UsageOf(c.cluster.PID(node))
		all, err = append(all, usage), errors.Join(err, usageErr)
	}
	return all, err
}

func (c *chain) restart(ctx context.Context) error {
	if err := c.timed(ctx, results.Stop, c.Limit, c.cluster.Stop); err != nil {
		return err
	}
	return c.untilWritable(ctx, results.Start, c.cluster.Restart)
}

// untilWritable times from the start of an action until every queue has taken a write, and lets the action finish.
func (c *chain) untilWritable(ctx context.Context, row results.Row, action func(context.Context) error) error {
	var writable time.Duration // If the probe fails, it is how long that had tried.
	took, err := within(ctx, c.Limit, func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		began := time.Now()
		group.Go(func() error { return action(ctx) })
		group.Go(func() error {
			err := c.probeAll(ctx)
			writable = time.Since(began)
			return err
		})
		return group.Wait()
	})
	c.note(row, min(took, writable.Seconds()), err)
	return err
}

func (c *chain) replaceKilled(ctx context.Context) error {
	victim, led, err := c.busiest(ctx)
	if err != nil {
		return err
	}
	fault := time.Now()
	took, err := within(ctx, c.Limit, func(ctx context.Context) error {
		if err := c.strike(syscall.SIGKILL, victim); err != nil {
			return err
		}
		return c.probeAll(ctx)
	})
	sample := c.note(results.Failover, took, err)
	if err != nil {
		return err
	}
	sample.Note = fmt.Sprintf("the node led %d queues", led)
	pause(ctx, c.Reaction-time.Since(fault))
	err = c.checked(ctx, func(ctx context.Context) error { return c.shrink(ctx, results.Shrink, c.Limit, victim) })
	if err != nil {
		return err
	}
	return c.withSpare(ctx, results.Regrow, func(regrow func(context.Context) error) error { return c.timed(ctx, results.Regrow, c.Limit, regrow) })
}

func (c *chain) replaceFrozen(ctx context.Context) error {
	victim, _, err := c.busiest(ctx)
	if err != nil {
		return err
	}
	if err := c.strike(syscall.SIGSTOP, victim); err != nil {
		return err
	}
	pause(ctx, c.Reaction)
	limit := c.Limit
	if c.set.Count <= MaxPeerQueues {
		limit = min(limit, frozenLimit)
	}
	if err := c.shrink(ctx, results.ShrinkFrozen, limit, victim); err != nil {
		// Its sample says so. Without the frozen node, the chain may yet go on.
		err = c.prepare(ctx, "shrink the frozen node after killing it", func(ctx context.Context) error {
			return system.Poll(ctx, func() error { return c.cluster.Shrink(ctx, c.live[0], victim) })
		})
		if err != nil {
			return err
		}
	}
	return c.withSpare(ctx, results.LatencyInRepair, func(regrow func(context.Context) error) error {
		return c.measure(ctx, results.LatencyInRepair, func(ctx context.Context) (float64, error) { return c.latencyDuring(ctx, regrow) })
	})
}

func (c *chain) latencyDuring(ctx context.Context, repair func(context.Context) error) (float64, error) {
	group, ctx := errgroup.WithContext(ctx)
	repaired := make(chan struct{})
	var timing load.Timing
	group.Go(func() (err error) {
		timing, err = load.Load{
			Node: c.live[0], Window: wideWindow, Count: trafficPerQueue * c.set.Count,
			Until: repaired, Interval: trafficInterval, Patience: probePatience(c.book),
		}.Run(ctx, c.cluster, c.book)
		return err
	})
	group.Go(func() error {
		defer close(repaired)
		return repair(ctx)
	})
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return results.P99(timing.Latencies), nil
}

func (c *chain) recover(ctx context.Context) error {
	dead := slices.Clone(c.live[1:])
	if err := c.strike(syscall.SIGKILL, dead...); err != nil {
		return err
	}
	pause(ctx, c.Reaction)
	return c.untilWritable(ctx, results.Recover, func(ctx context.Context) error { return c.cluster.Recover(ctx, c.live[0], dead) })
}
