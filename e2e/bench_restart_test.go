package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
)

// stopAll sends SIGTERM to every node at once, and waits until all have exited with status 0.
func stopAll(b *testing.B, c *testcluster.Cluster) time.Duration {
	began := time.Now()
	var stopping sync.WaitGroup
	for _, n := range c.Nodes {
		stopping.Go(func() { assert.NoError(b, n.Terminate()) })
	}
	stopping.Wait()
	return time.Since(began)
}

// startAll returns once one of the queues, drawn at random, has acknowledged a write.
func startAll(b *testing.B, c *testcluster.Cluster, queues int) time.Duration {
	began := time.Now()
	c.Restart(c.Names()...)
	awaitWritable(b, c, "n1", []string{fmt.Sprint("q", rand.IntN(queues))})
	return time.Since(began)
}

func BenchmarkRestart(b *testing.B) {
	atSizes(b, func(b *testing.B, queues int) {
		c := testcluster.Start(b, testcluster.Options{})
		var stops, starts []time.Duration
		for range 5 {
			filled(b, c, queues, 1)
			stops, starts = append(stops, stopAll(b, c)), append(starts, startAll(b, c, queues))
		}
		b.ReportMetric(slices.Min(stops).Seconds(), "s-stop-fastest")
		b.ReportMetric(slices.Max(stops).Seconds(), "s-stop-slowest")
		b.ReportMetric(slices.Max(starts).Seconds(), "s-start-slowest")
		filled(b, c, queues, 1)
		c.Kill(c.Names()...)
		b.ReportMetric(startAll(b, c, queues).Seconds(), "s-start-after-kill")
		stopAll(b, c)
		removeRecoveryFiles(b, c)
		b.ReportMetric(startAll(b, c, queues).Seconds(), "s-start-without-files")
	})
}

func removeRecoveryFiles(b *testing.B, c *testcluster.Cluster) {
	for _, n := range c.Nodes {
		require.NoError(b, os.RemoveAll(filepath.Join(n.Stores[0], "recovery")))
	}
}

// withBacklog spreads that many bytes over the queues, in messages of 64 KiB.
func withBacklog(b *testing.B, c *testcluster.Cluster, queues, bytes int) {
	const size = 64 << 10
	c.MustRun("queues", "create", "--prefix", "q", "--count", fmt.Sprint(queues))
	newPublisher(b, c.Nodes[0].RESP, numbered(queues), size).publish(bytes/size, 64)
}

func BenchmarkRestartWithBacklog(b *testing.B) {
	for _, bytes := range []int{64 << 20, 10 << 30} {
		b.Run(fmt.Sprintf("MiB=%d", bytes>>20), func(b *testing.B) {
			const queues = 1000
			c := testcluster.Start(b, testcluster.Options{})
			withBacklog(b, c, queues, bytes)
			b.ReportMetric(stopAll(b, c).Seconds(), "s-stop")
			b.ReportMetric(startAll(b, c, queues).Seconds(), "s-start")
			stopAll(b, c)
			removeRecoveryFiles(b, c)
			b.ReportMetric(startAll(b, c, queues).Seconds(), "s-start-without-files")
		})
	}
}
