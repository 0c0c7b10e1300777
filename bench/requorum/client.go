package requorum

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/bench/system"
)

// A read-back asks so many queues at once, each for about so many bytes.
const (
	pageQueues = 500
	pageBytes  = 1 << 20
)

type client struct{ redis *redis.Client }

func (c *cluster) connect(node system.Node) *redis.Client {
	return redis.NewClient(&redis.Options{
		Addr: c.nodes[node].RESP, TLSConfig: c.tls, PoolSize: 1, MaxRetries: -1, ReadTimeout: -1, ContextTimeoutEnabled: true,
	})
}

func (c *cluster) Client(ctx context.Context, node system.Node) (system.Client, error) {
	connected := c.connect(node)
	if err := connected.Ping(ctx).Err(); err != nil {
		return nil, errors.Join(err, connected.Close())
	}
	return client{connected}, nil
}

func (c client) Publish(ctx context.Context, message system.Message) error {
	return c.redis.XAdd(ctx, &redis.XAddArgs{Stream: message.Queue, Values: []any{field, message.Body}}).Err()
}

func (c client) Close() { _ = c.redis.Close() } // Nothing is in flight.

// Consume sends the XACK of one batch together with the XREADGROUP of the next.
func (c *cluster) Consume(ctx context.Context, node system.Node, queue string, count, window int, each system.Receiver) error {
	const group = "bench"
	connected := c.connect(node)
	defer client{connected}.Close()
	if err := connected.XGroupCreate(ctx, queue, group, "0").Err(); err != nil {
		return err
	}
	next := &redis.XReadGroupArgs{Group: group, Consumer: group, Streams: []string{queue, ">"}, Count: int64(window), Block: -1}
	var ids []string
	for ; count > 0; count -= len(ids) {
		pipe := connected.Pipeline()
		if len(ids) > 0 {
			pipe.XAck(ctx, queue, group, ids...)
		}
		read := pipe.XReadGroup(ctx, next)
		if _, err := pipe.Exec(ctx); errors.Is(err, redis.Nil) {
			return nil // The ledger will tell what is missing.
		} else if err != nil {
			return err
		}
		ids = deliver(queue, read.Val()[0].Messages, each)
	}
	return connected.XAck(ctx, queue, group, ids...).Err()
}

func deliver(queue string, entries []redis.XMessage, each system.Receiver) (ids []string) {
	for _, entry := range entries {
		body, _ := entry.Values[field].(string) // An entry without it counts as lost.
		each(queue, []byte(body))
		ids = append(ids, entry.ID)
	}
	return ids
}

func (c *cluster) ReadBack(ctx context.Context, node system.Node, queues []string, _ bool, each system.Receiver) error {
	const connections = 4
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(connections)
	for batch := range slices.Chunk(queues, pageQueues) {
		group.Go(func() error {
			connected := c.connect(node)
			defer client{connected}.Close()
			return system.Poll(ctx, func() error { return readAll(ctx, connected, batch, each) })
		})
	}
	return group.Wait()
}

// readAll pages through the queues together. The first page is short, and later ones are sized by it.
func readAll(ctx context.Context, connected *redis.Client, queues []string, each system.Receiver) error {
	from := map[string]string{}
	for _, queue := range queues {
		from[queue] = "-"
	}
	for count := 16; len(from) > 0; {
		pipe, pages := connected.Pipeline(), map[string]*redis.XMessageSliceCmd{}
		for queue, start := range from {
			pages[queue] = pipe.XRangeN(ctx, queue, start, "+", int64(count))
		}
		if _, err := pipe.Exec(ctx); err != nil {
			return fmt.Errorf("XRANGE: %w", err)
		}
		asked := count
		for queue, read := range pages {
			if ids := deliver(queue, read.Val(), each); len(ids) < asked {
				delete(from, queue)
			} else {
				from[queue] = "(" + ids[asked-1]
				body, _ := read.Val()[0].Values[field].(string)
				count = pageBytes/(len(body)+1) + 1
			}
		}
	}
	return nil
}
