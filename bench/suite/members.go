package suite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/requorum/requorum/bench/results"
	"github.com/requorum/requorum/bench/system"
)

// busiest finds the node that leads the most queues, so that no system is spared a failover by luck.
func (c *chain) busiest(ctx context.Context) (node system.Node, led int, err error) {
	placements, err := c.placements(ctx, c.live[0], c.book.Queues)
	leading := map[system.Node]int{}
	for _, placement := range placements {
		leading[placement.Leader]++
	}
	node = slices.MaxFunc(c.live, func(a, b system.Node) int { return leading[a] - leading[b] })
	return node, leading[node], err
}

// strike kills or freezes nodes.
func (c *chain) strike(signal syscall.Signal, nodes ...system.Node) error {
	for _, node := range nodes {
		pid := c.cluster.PID(node)
		if pid <= 1 { // These would reach other processes.
			return fmt.Errorf("node %d has the process ID %d", node, pid)
		}
		if err := syscall.Kill(pid, signal); err != nil {
			return fmt.Errorf("signal node %d: %w", node, err)
		}
	}
	c.live = slices.DeleteFunc(c.live, func(node system.Node) bool { return slices.Contains(nodes, node) })
	return nil
}

// shrink times taking a node out of every queue, and kills it if it was only frozen.
func (c *chain) shrink(ctx context.Context, row results.Row, limit time.Duration, gone system.Node) error {
	err := c.timed(ctx, row, limit, func(ctx context.Context) error { return c.cluster.Shrink(ctx, c.live[0], gone) })
	if row == results.ShrinkFrozen {
		err = errors.Join(err, c.strike(syscall.SIGKILL, gone))
	}
	if err != nil {
		return err
	}
	return c.confirm(ctx, row)
}

// withSpare readies a spare, and has measure run the regrow onto it.
func (c *chain) withSpare(ctx context.Context, row results.Row, measure func(regrow func(context.Context) error) error) error {
	var spare system.Node
	err := c.prepare(ctx, "add a spare", func(ctx context.Context) (err error) {
		spare, err = c.cluster.AddSpare(ctx, c.live[0])
		return err
	})
	if err != nil {
		return err
	}
	if err := c.checkMembers(ctx); err != nil {
		return fmt.Errorf("before the regrow: %w", err)
	}
	if err := measure(func(ctx context.Context) error { return c.cluster.Regrow(ctx, c.live[0], spare) }); err != nil {
		return err
	}
	c.live = append(c.live, spare)
	return c.confirm(ctx, row)
}

// confirm fails the row's sample if the work that it timed turns out not to be done.
func (c *chain) confirm(ctx context.Context, row results.Row) error {
	err := c.checkMembers(ctx)
	if i := slices.IndexFunc(c.unchecked, func(s results.Sample) bool { return s.Row == row.ID }); err != nil && i >= 0 {
		c.unchecked[i].Outcome, c.unchecked[i].Value, c.unchecked[i].Note = results.Failed, 0, err.Error()
	}
	return err
}

// checkMembers requires every queue to be on live nodes only, and on all of them if there are no more than three.
func (c *chain) checkMembers(ctx context.Context) error {
	placements, err := c.placements(ctx, c.live[0], c.book.Queues)
	for i, placement := range placements {
		stray := slices.ContainsFunc(placement.Members, func(node system.Node) bool { return !slices.Contains(c.live, node) })
		if stray || len(c.live) <= system.Founders && len(placement.Members) != len(c.live) {
			return fmt.Errorf("%s is on the nodes %v, and should be on %v", c.book.Queues[i], placement.Members, c.live)
		}
	}
	return err
}
