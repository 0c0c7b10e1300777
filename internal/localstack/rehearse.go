package localstack

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
)

// Patience bounds each step of a demo or a drill, with room for the most queues on a slow machine.
const Patience = 2 * time.Minute

// Await returns once there is no obstacle, or with the last one after Patience.
func Await(ctx context.Context, obstacle func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, obstacle() },
		backoff.WithBackOff(backoff.NewConstantBackOff(25*time.Millisecond)), backoff.WithMaxElapsedTime(Patience))
	return err
}

// AwaitDown returns once the survivors see exactly that many nodes as down.
func AwaitDown(ctx context.Context, cluster *client.Client, count int) error {
	return Await(ctx, func() error {
		survey, err := cluster.Probe(ctx)
		if err != nil {
			return err
		}
		if down := survey.Nodes().Where(func(n *plan.Node) bool { return n.State == plan.NodeDown }); len(down) != count {
			return fmt.Errorf("the survivors see %d nodes as down, not %d", len(down), count)
		}
		return nil
	})
}

// WorstPair finds the two nodes that share the most queues.
func WorstPair(nodes []*Node, queues []plan.QueueHealth) (pair []*Node) {
	most := -1
	for i, second := range nodes {
		for _, first := range nodes[:i] {
			shared := 0
			for _, queue := range queues {
				if slices.Contains(queue.Voters, first.Name) && slices.Contains(queue.Voters, second.Name) {
					shared++
				}
			}
			if shared > most {
				most, pair = shared, []*Node{first, second}
			}
		}
	}
	return pair
}
