package suite

import (
	"context"
	"syscall"

	"github.com/requorum/requorum/bench/results"
	"github.com/requorum/requorum/bench/system"
)

// surveyor is a cluster that can collect the state of every replica from every node.
type surveyor interface {
	Survey(ctx context.Context) error
}

// FanOut times a survey and a shrink on a system whose clusters start with that many nodes.
func (r *Runner) FanOut(ctx context.Context, broker system.System, nodes, queues int) {
	r.try(ctx, broker, system.Options{}, queues, results.RowsOf(results.FanOut), func(t *trial) error {
		cluster, able := t.cluster.(surveyor)
		if !able {
			return system.ErrNotApplicable
		}
		c := newChain(t, queues, nodes)
		if err := c.create(ctx); err != nil {
			return err
		}
		return c.checked(ctx, func(ctx context.Context) error {
			if err := c.timed(ctx, results.SurveyOverDelay, c.Limit, cluster.Survey); err != nil || !r.wants(results.ShrinkOverDelay) {
				return err
			}
			victim := c.live[nodes-1]
			if err := c.strike(syscall.SIGKILL, victim); err != nil {
				return err
			}
			pause(ctx, c.Reaction)
			return c.shrink(ctx, results.ShrinkOverDelay, c.Limit, victim)
		})
	})
}
