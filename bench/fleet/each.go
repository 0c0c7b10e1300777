package fleet

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// EachQueue works on that many queues at a time, and stops at the first failure.
func EachQueue(ctx context.Context, queues []string, limit int, work func(ctx context.Context, i int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i, queue := range queues {
		if running.Err() != nil {
			break
		}
		group.Go(func() error {
			if err := work(running, i); err != nil {
				return fmt.Errorf("queue %s: %w", queue, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
