package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
)

// These are run once each, with -benchtime=1x, since every round needs a new cluster.

// reactionTime is how long after a fault the operator gives the command.
const reactionTime = 10 * time.Second

func atSizes(b *testing.B, run func(b *testing.B, queues int)) {
	for _, queues := range []int{1000, 100_000} {
		b.Run(fmt.Sprint("queues=", queues), func(b *testing.B) { run(b, queues) })
	}
}

// loaded starts a cluster and a worker, with 10 messages in each queue, or 1 if there are very many.
func loaded(b *testing.B, nodes, queues int) *testcluster.Cluster {
	c := testcluster.Start(b, testcluster.Options{Nodes: nodes})
	filled(b, c, queues, max(1, 10_000/queues))
	return c
}

func seconds(b *testing.B, unit string, since time.Time) {
	b.ReportMetric(time.Since(since).Seconds(), "s-"+unit)
}

// awaitWritable writes to each queue until it has acknowledged once.
func awaitWritable(b *testing.B, c *testcluster.Cluster, through string, queues []string) {
	connected := c.Redis(through)
	for deadline := time.Now().Add(5 * time.Minute); len(queues) > 0; {
		require.True(b, time.Now().Before(deadline), "%d queues take no write", len(queues))
		batch, pipe := queues[:min(len(queues), 1000)], connected.Pipeline()
		for _, queue := range batch {
			pipe.Do(b.Context(), "XADD", queue, "*", "m", "probe")
		}
		replies, _ := pipe.Exec(b.Context())
		queues = queues[len(batch):]
		for i, reply := range replies {
			if reply.Err() != nil {
				queues = append(queues, batch[i])
			}
		}
	}
}

func usage(b *testing.B, pid int) (resident, peak float64) {
	process, err := procfs.NewProc(pid)
	require.NoError(b, err)
	status, err := process.NewStatus()
	require.NoError(b, err)
	return float64(status.VmRSS) / (1 << 20), float64(status.VmHWM) / (1 << 20)
}

// BenchmarkRecoveryFootprint reports what a recovery asks of the worker and of Temporal.
func BenchmarkRecoveryFootprint(b *testing.B) {
	atSizes(b, func(b *testing.B, queues int) {
		c := loaded(b, 3, queues)
		worker := c.StartWorker()
		c.Kill("n2", "n3")
		time.Sleep(reactionTime)
		reportHistory(b, c, timeRun(b, c, "run", "recover", "--dead-nodes", "n2,n3", "--accept-loss", "--confirm-powered-off", "--confirm", "y"))
		_, peak := usage(b, worker.PID())
		b.ReportMetric(peak, "MiB-worker")
	})
}

func reportHistory(b *testing.B, c *testcluster.Cluster, result testcluster.Result) {
	type run struct {
		ID string `json:"run_id"`
	}
	described, err := c.Temporal().DescribeWorkflowExecution(b.Context(), testcluster.Decode[run](b, result).ID, "")
	require.NoError(b, err)
	b.ReportMetric(float64(described.WorkflowExecutionInfo.HistoryLength), "events")
}
