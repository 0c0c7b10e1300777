package load

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/bench/ledger"
	"github.com/requorum/requorum/bench/system"
)

// Crowd is many connections to one node, each with one message in flight.
type Crowd []system.Client

// Gather connects that many clients.
func Gather(ctx context.Context, cluster system.Queues, node system.Node, count int) (crowd Crowd, err error) {
	for range count {
		client, err := cluster.Client(ctx, node)
		if err != nil {
			crowd.Close()
			return nil, err
		}
		crowd = append(crowd, client)
	}
	return crowd, nil
}

// Publish has all of them publish to the ledger's first queue for that long, and returns messages a second.
func (c Crowd) Publish(ctx context.Context, book *ledger.Ledger, duration time.Duration) (float64, error) {
	var acknowledged atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for _, client := range c {
		group.Go(func() error {
			for message := (system.Message{}); time.Since(began) < duration; acknowledged.Add(1) {
				message = book.Next(0, message)
				if err := client.Publish(ctx, message); err != nil {
					return err
				}
				book.Acknowledge(message.ID)
			}
			return nil
		})
	}
	err := group.Wait()
	return float64(acknowledged.Load()) / time.Since(began).Seconds(), err
}

// Close ends every connection.
func (c Crowd) Close() {
	for _, client := range c {
		client.Close()
	}
}
