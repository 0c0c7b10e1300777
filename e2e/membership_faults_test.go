package e2e

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/cli"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

func TestShrinkOutlivesItsWorkerTheRunStoreAndTheCatalogsLeader(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{Nodes: 5})
	d.MustRun("reconcile", "set", "target_group_size=5")
	d.book = d.Fill("q", 100, 2)
	stopLoad, connection := d.StartLoad(d.book), d.Temporal()
	leader := d.AwaitStatus(func(s plan.Status) bool { return s.Catalog.Leader != "" }).Catalog.Leader
	others := slices.DeleteFunc(d.Names(), func(name string) bool { return name == leader })
	doomed := []func(){d.readyDoomedWorker("set_node_state"), d.readyDoomedWorker("change")}
	command := d.Launch(confirmed("shrink", others[0], "--max-concurrency", "1")...)
	id := runID(command)
	for _, run := range doomed {
		run()
		skipHeartbeatTimeout(t, connection, d.Namespace, id)
	}
	halfway := countQueues(d.Queues(), votingOn(others[0]))
	require.True(t, halfway > 0 && halfway < 100, "%d queues still have it", halfway)
	require.NoError(t, os.RemoveAll(d.RunStore))

	d.StartWorker()
	d.awaitQueues(votingOn(others[0]), func(count, _ int) bool { return count < halfway })
	d.Kill(leader)
	require.Zero(t, command.Result().Status, command.Result().String())
	require.Zero(t, countQueues(d.Queues(), votingOn(others[0])))
	d.Restart(leader)
	stopLoad()
	d.requireAgreement(others[1])
}

// Scheduled passes may overlap. If each takes longer than the interval, they accumulate and starve the
// Temporal server that all tests share. So this test runs alone, with an interval that a slow machine keeps up with.
func TestRunsThatCollideEachFinishOrSayWhyNot(t *testing.T) {
	d := startDisaster(t, testcluster.Options{Nodes: 6})
	d.StartWorker()
	d.book = d.Fill("q", 100, 2)
	stopLoad := d.StartLoad(d.book)
	d.MustRun("reconcile", "set", "enabled=true", "trigger_interval=0s", "interval=4s", "target_group_size=4")
	var commands []*testcluster.Command
	for _, args := range [][]string{{"shrink", "n5"}, {"shrink", "n6"}, {"grow"}, {"reconcile", "run"}} {
		commands = append(commands, d.Launch(confirmed(args...)...))
	}
	for _, command := range commands {
		ended := command.Result()
		result := testcluster.Decode[workflows.Result](t, ended)
		require.Empty(t, result.Error, ended.String())
		require.Equal(t, len(result.Failed) > 0, ended.Status == 1, ended.String())
		for _, failure := range result.Failed {
			require.True(t, failure.Cause != "" && failure.NextStep != "", ended.String())
		}
		t.Log(ended.Args, "took", ended.Took, "and failed for", len(result.Failed))
	}
	d.awaitQueues(inSyncOn(4), everyOne)
	d.order("shrink", "n5")
	d.order("shrink", "n6")
	queues := d.awaitQueues(inSyncOn(4), everyOne)
	require.Zero(t, countQueues(queues, votingOn("n5"))+countQueues(queues, votingOn("n6")))
	stopLoad()
	d.requireAgreement("n1")
}

func TestStalledCopyIsCancelledOrOutlivesItsSource(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{Nodes: 5})
	d.StartWorker()
	d.MustRun("queues", "create", "large")
	d.addBacklog([]string{"large"}, 256, 16<<10)
	d.book = d.Fill("q", 10, 2)
	stopLoad := d.StartLoad(d.book)
	crawl := func() string {
		id := d.detach("grow", "--pattern", "large", "--to-size", "5", "--max-rate", "64KiB")
		d.awaitQueues(func(q plan.QueueHealth) bool { return len(q.Learners) == 2 }, anyOne)
		return id
	}
	d.MustRun("runs", "cancel", crawl())
	require.Zero(t, countQueues(d.Queues(), hasLearner))
	d.awaitView(func(v *plan.View) error { return errorIf(v.Leftovers() > 0, "the partial copies are still there") })

	id := crawl()
	source := d.Queues("--pattern", "large")[0].Leader
	d.Kill(source)
	d.MustRun("runs", "limit", id, "--max-rate", "0")
	require.Equal(t, 1, d.awaitResult(id).Done)
	d.Restart(source)
	stopLoad()
	d.AwaitReady(source)
	d.requireAgreement(source)
	require.Len(t, d.Queues("--pattern", "large")[0].InSync, 5)
	require.EqualValues(t, 256, d.Redis(source).XLen(t.Context(), "large").Val())
}

func TestGrowthKeepsToItsLimitsAndStartsWithTheMostExposed(t *testing.T) {
	t.Parallel()
	const backlog, rate = 4 << 10, 128 << 10
	d := startDisaster(t, testcluster.Options{Nodes: 4})
	d.StartWorker()
	d.book = d.Fill("q", 20, 1)
	d.MustRun("queues", "create", "--prefix", "safe", "--count", "900")
	d.MustRun("policy", "set", "few", "--pattern", "weak*", "--target-group-size", "2")
	d.MustRun("queues", "create", "--prefix", "weak", "--count", "80")
	d.addBacklog(slices.Concat(cli.NumberedNames("safe", 900), cli.NumberedNames("weak", 80)), 1, backlog)
	stopLoad := d.StartLoad(d.book)
	grown := func(q plan.QueueHealth) bool { return len(q.Voters) == 4 }

	began := time.Now()
	id := d.detach("grow", "--to-size", "4", "--max-rate", "128KiB", "--max-concurrency", "1")
	queues := d.awaitQueues(grown, func(count, _ int) bool { return count >= 25 })
	copied := float64(countQueues(queues, grown) * 2 * backlog)
	require.Less(t, copied, (time.Since(began)+time.Second).Seconds()*rate, "two batches may each run half a second ahead")
	require.Zero(t, countQueues(queues, func(q plan.QueueHealth) bool { return grown(q) && q.Name < "weak" }))

	d.MustRun("runs", "pause", id)
	d.MustRun("runs", "limit", id, "--max-rate", "0", "--max-concurrency", "4")
	connection := d.Temporal()
	testcluster.Await(t, func() error {
		described, err := connection.DescribeWorkflowExecution(t.Context(), id, "")
		require.NoError(t, err)
		return errorIf(len(described.PendingActivities) > 0, "a batch is still in flight")
	})
	require.Less(t, countQueues(d.Queues(), grown), 500, "with no bound on its rate, only the pause holds it")
	d.MustRun("runs", "resume", id)
	require.Equal(t, 1000, d.awaitResult(id).Done)
	stopLoad()
	d.requireAgreement("n1")
}
