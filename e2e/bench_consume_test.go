package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/requorum/requorum/internal/testcluster"
)

// consumeInBatches reads and acknowledges messages of q0, 100 at a time, until all consumers together have taken them all.
func consumeInBatches(ctx context.Context, server *redis.Client, name string, left *atomic.Int64) error {
	for left.Load() > 0 {
		read, err := server.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "g", Consumer: name, Streams: []string{"q0", ">"}, Count: 100, Block: 10 * time.Millisecond}).Result()
		if errors.Is(err, redis.Nil) {
			continue
		} else if err != nil {
			return err
		}
		var ids []string
		for _, message := range read[0].Messages {
			ids = append(ids, message.ID)
		}
		acknowledged, err := server.XAck(ctx, "q0", "g", ids...).Result()
		if left.Add(-acknowledged); err != nil {
			return err
		}
	}
	return nil
}

// BenchmarkConsume has go-redis consumers follow a publisher that sends as fast as it can. They keep up if the backlog at its end is small.
func BenchmarkConsume(b *testing.B) {
	for _, consumers := range []int{1, 4, 8} {
		b.Run(fmt.Sprint("consumers=", consumers), func(b *testing.B) {
			const messages = 400_000
			c := testcluster.Start(b, testcluster.Options{})
			p, server := filled(b, c, 1, 100), c.Redis("n1")
			require.NoError(b, server.XGroupCreate(b.Context(), "q0", "g", "$").Err())
			for b.Loop() {
				var left atomic.Int64
				left.Store(messages)
				group, ctx := errgroup.WithContext(b.Context())
				for i := range consumers {
					group.Go(func() error { return consumeInBatches(ctx, server, fmt.Sprint("c", i), &left) })
				}
				began := time.Now()
				p.publish(messages, 256)
				b.ReportMetric(messages/time.Since(began).Seconds(), "published/s")
				b.ReportMetric(float64(left.Load()), "backlog-at-end")
				require.NoError(b, group.Wait())
				b.ReportMetric(messages/time.Since(began).Seconds(), "consumed/s")
			}
		})
	}
}

// BenchmarkGreedyClients reports a node's memory while clients ask for all of a 256 MiB stream, again and again, and read nothing.
func BenchmarkGreedyClients(b *testing.B) {
	c := testcluster.Start(b, testcluster.Options{Nodes: 1})
	n := c.Node("n1")
	newPublisher(b, n.RESP, []string{"q0"}, 64<<10).publish(4<<10, 16)
	for b.Loop() {
		before, _ := usage(b, n.PID())
		for i := range 40 {
			conn, err := net.Dial("tcp", n.RESP)
			require.NoError(b, err)
			b.Cleanup(func() { _ = conn.Close() })
			_, err = conn.Write([]byte(strings.Repeat([]string{"XRANGE q0 - +\r\n", "XRANGE q0 - + COUNT 100\r\n"}[i%2], 16)))
			require.NoError(b, err)
		}
		for range 8 { // Each waits its turn behind the ranges.
			testcluster.Await(b, func() error { return c.Redis("n1").XLen(b.Context(), "q0").Err() })
		}
		_, peak := usage(b, n.PID())
		b.ReportMetric(before, "MiB-before")
		b.ReportMetric(peak, "MiB-peak")
		require.Less(b, peak-before, 4.5*1024, "clients may hold 1 GiB, and the collector lets the heap triple")
	}
}
