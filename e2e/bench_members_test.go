package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/testcluster"
)

// timeRun runs a workflow's command to its end.
func timeRun(b *testing.B, c *testcluster.Cluster, unit string, args ...string) testcluster.Result {
	began := time.Now()
	run := c.Launch(append(args, "--json")...)
	<-run.Exited()
	seconds(b, unit, began)
	require.Zero(b, run.Result().Status, run.Result().String())
	return run.Result()
}

func BenchmarkMoveLargeQueue(b *testing.B) {
	c := testcluster.Start(b, testcluster.Options{})
	withBacklog(b, c, 1, 2<<30)
	other := newPublisher(b, c.Nodes[0].RESP, []string{"other"}, messageBytes)
	other.publish(1, 1)
	c.StartWorker()
	c.AddNode("")
	time.Sleep(reactionTime)
	var before []float64
	for _, n := range c.Nodes {
		resident, _ := usage(b, n.PID())
		before = append(before, resident)
	}
	began, growth := time.Now(), 0.0
	var took []time.Duration
	run := c.Launch("replace", "n3", "--confirm", "y")
	for ; run.Running(); time.Sleep(5 * time.Millisecond) {
		sent := time.Now()
		other.publish(1, 1)
		took = append(took, time.Since(sent))
		for i, n := range c.Nodes {
			resident, _ := usage(b, n.PID())
			growth = max(growth, resident-before[i])
		}
	}
	seconds(b, "moved", began)
	require.Zero(b, run.Result().Status, run.Result().String())
	slices.Sort(took)
	b.ReportMetric(growth, "MiB-growth")
	b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "ms-publish-p99")
	b.ReportMetric(slices.Max(took).Seconds()*1000, "ms-publish-max")
}

func BenchmarkMakePlan(b *testing.B) {
	const queues = 200_000
	c := testcluster.Start(b, testcluster.Options{Nodes: 16, Stores: 4})
	filled(b, c, queues, 1)
	c.StartWorker()
	timeRun(b, c, "churn", "replace", "n16", "--confirm", "y")
	c.StartLoad(c.Fill("load", 100, 1))
	c.Kill("n14", "n15")
	time.Sleep(reactionTime)
	file := filepath.Join(c.Dir, "plan.json")
	for _, unit := range []string{"first", "second", "third"} {
		began := time.Now()
		c.MustRun("recover", "make-plan", "--dead-nodes", "n14,n15", "-o", file)
		seconds(b, unit, began)
	}
	written, err := os.ReadFile(file)
	require.NoError(b, err)
	require.Contains(b, string(written), "lossless")
}

func BenchmarkReconcileDeadNode(b *testing.B) {
	c := testcluster.Start(b, testcluster.Options{Nodes: 4})
	c.MustRun("reconcile", "set", "replace_after=3s", "trigger_interval=1s")
	c.MustRun("policy", "set", "jobs", "--pattern", "q*1", "--kind", "queue")
	c.StartWorker()
	c.StartLoad(c.Fill("q", 1000, 10))
	time.Sleep(reactionTime)
	began := time.Now()
	c.Kill("n4")
	for slices.ContainsFunc(c.Queues(), func(q plan.QueueHealth) bool { return !wholeWithout("n4")(q) }) {
		require.Less(b, time.Since(began), time.Minute)
		time.Sleep(100 * time.Millisecond)
	}
	seconds(b, "whole", began)
}

func BenchmarkReconcileHealthy(b *testing.B) {
	c := loaded(b, 3, 100_000)
	c.Terminate(c.Names()...)
	c.Restart(c.Names()...)
	c.AwaitHealthy()
	c.StartWorker()
	time.Sleep(reactionTime)
	before := loadedGroups(b, c)
	reportHistory(b, c, timeRun(b, c, "pass", "reconcile", "run"))
	b.ReportMetric(float64(loadedGroups(b, c))-float64(before), "woken")
}
