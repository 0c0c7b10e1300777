package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/client"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/worker"
	"github.com/requorum/requorum/workflows"
)

type reconcileSettings struct {
	Enabled      bool
	ReplaceAfter string `json:"replace_after"`
}

type reconcileStatus struct {
	Settings map[string]reconcileSettings `json:"continuous_membership_reconciliation"`
	Problem  string
	ToChange int `json:"to_change"`
	Held     []plan.Hold
}

func (d *disaster) reconcileStatus() reconcileStatus {
	d.t.Helper()
	return testcluster.Decode[reconcileStatus](d.t, d.MustRun("reconcile", "status", "--json"))
}

// awaitHold returns once that is the only reason for holding back.
func (d *disaster) awaitHold(reason plan.HoldReason) (hold plan.Hold) {
	d.t.Helper()
	testcluster.Await(d.t, func() error {
		status := d.reconcileStatus()
		if len(status.Held) != 1 || status.Held[0].Reason != reason || status.ToChange > 0 {
			return fmt.Errorf("the status is %+v", status)
		}
		hold = status.Held[0]
		return nil
	})
	return hold
}

func (d *disaster) awaitSchedule(wanted func(worker.Schedule) bool) (schedule worker.Schedule) {
	d.t.Helper()
	connection := d.Temporal()
	testcluster.Await(d.t, func() (err error) {
		if schedule, err = worker.DescribeSchedule(d.t.Context(), connection); err == nil && !wanted(schedule) {
			err = fmt.Errorf("the schedule is %+v", schedule)
		}
		return err
	})
	return schedule
}

func hasPassed(schedule worker.Schedule) bool { return schedule.LastRunID != "" }

func wholeWithout(node string) func(plan.QueueHealth) bool {
	return func(q plan.QueueHealth) bool { return inSyncOn(3)(q) && !votingOn(node)(q) }
}

func TestDeadNodeIsReplacedWithNobodyAwake(t *testing.T) {
	t.Parallel()
	d := &disaster{Cluster: testcluster.Start(t, testcluster.Options{Nodes: 4}), t: t}
	d.MustRun("reconcile", "set", "replace_after=1h", "trigger_interval=1s", "interval=24h")
	d.StartWorker()
	d.MustRun("policy", "set", "jobs", "--pattern", "job*", "--kind", "queue")
	d.MustRun("queues", "create", "--prefix", "job", "--count", "500")
	d.addBacklog([]string{"job0", "job1", "job2", "job3"}, 10, 256)
	d.book = d.Fill("q", 500, 2)
	d.awaitSchedule(hasPassed)
	stopLoad := d.StartLoad(d.book)

	killed := time.Now()
	d.Kill("n4")
	grace := d.awaitHold(plan.HeldForGrace)
	require.WithinRange(t, grace.Until, killed.Add(time.Hour-time.Minute), time.Now().Add(time.Hour))
	require.NotEmpty(t, grace.Queues)
	// The pass that this change starts comes too early, so it is the expiry that starts the repair.
	replaceAfter := time.Since(killed).Round(time.Second) + 4*time.Second
	d.MustRun("reconcile", "set", "replace_after="+replaceAfter.String())
	d.awaitQueues(wholeWithout("n4"), everyOne)
	require.Greater(t, time.Since(killed), replaceAfter)
	stopLoad()
	d.requireAgreement("n1")
	require.EqualValues(t, 10, d.Redis("n1").XLen(t.Context(), "job3").Val())
}

func TestPassOverHealthyQueuesWakesNone(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	c.MustRun("queues", "create", "--prefix", "q", "--count", "200")
	c.AwaitHealthy()
	c.StartWorker()
	c.MustRun("reconcile", "run")
	require.Zero(t, loadedGroups(t, c))
}

// loadedGroups counts the replicas that have a Raft instance in memory.
func loadedGroups(t testing.TB, c *testcluster.Cluster) (loaded uint64) {
	survey, err := c.Admin().Probe(t.Context())
	require.NoError(t, err)
	require.Len(t, survey.Answers, len(c.Nodes))
	for _, answer := range survey.Answers {
		for _, store := range answer.Status.Stores {
			loaded += store.Loaded
		}
	}
	return loaded
}

func TestZoneIsLostAndCapacityComesLater(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 4, Zones: []string{"a", "b", "c"}})
	d.MustRun("reconcile", "set", "enabled=true", "replace_after=1s", "trigger_interval=0s", "interval=24h")
	d.MustRun("reconcile", "hold", "1h")
	d.StartWorker()
	stopLoad := d.StartLoad(d.book)
	d.Kill("n3")
	d.AwaitDown("n3")
	testcluster.Await(t, func() error {
		held := d.reconcileStatus().Held
		return errorIf(len(held) != 1 || len(held[0].Queues) != 30, "the grace period is not over")
	})
	require.Zero(t, d.order("reconcile", "run").Done)
	require.False(t, d.awaitHold(plan.HeldForMaintenance).Until.IsZero())
	require.Equal(t, 30, countQueues(d.Queues(), votingOn("n3")))

	d.MustRun("reconcile", "hold", "1s") // Its end alone starts the pass.
	d.awaitQueues(wholeWithout("n3"), everyOne)
	d.MustRun("policy", "set", "wide", "--pattern", "q0", "--target-group-size", "4")
	require.Equal(t, []string{"q0"}, d.awaitHold(plan.HeldForSpare).Queues)

	d.AddNode("c")
	spread := d.awaitQueues(func(q plan.QueueHealth) bool { return votingOn("n5")(q) && inSyncOn(q.Target)(q) }, everyOne)
	require.Equal(t, 30, countQueues(spread, votingOn("n2")), "each queue is in all three zones")
	stopLoad()
	d.requireAgreement("n1")
	require.True(t, d.order("reconcile", "run").Plan.Idle, "nothing flaps")
}

func TestNothingIsRemovedWhileANodeCannotBeSurveyed(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{Nodes: 5})
	d.MustRun("reconcile", "set", "target_group_size=5", "auto_remove=true", "trigger_interval=0s", "interval=24h")
	d.book = d.Fill("q", 20, 2)
	d.Kill("n5")
	d.AwaitDown("n5")
	d.setNodes("retire", "n5")
	d.MustRun("reconcile", "set", "enabled=true")

	stopWorker := d.startBlinkeredWorker("n2")
	result := d.order("reconcile", "run")
	require.Contains(t, result.Plan.Warnings[0], "the survey is incomplete: no answer from n2")
	d.awaitResult(d.awaitSchedule(hasPassed).LastRunID)
	require.Equal(t, 20, countQueues(d.Queues(), votingOn("n5")))

	stopWorker()
	d.StartWorker() // It catches up with the events that it has missed.
	d.awaitQueues(inSyncOn(4), everyOne)
	d.requireAgreement("n1")
	require.Len(t, d.awaitHold(plan.HeldForSpare).Queues, 20)

	d.Kill(d.Names()...)
	requireFailure(t, d.Run("reconcile", "status"), "cannot be surveyed")
}

func TestScheduleFollowsTheSettingsAndCanBePaused(t *testing.T) {
	t.Parallel()
	d := startDisaster(t, testcluster.Options{})
	d.book = d.Fill("q", 10, 1)
	d.StartWorker()
	d.StartWorker()
	d.awaitSchedule(func(s worker.Schedule) bool { return s.Interval == 0 })
	connection := d.Temporal()
	handle := connection.ScheduleClient().GetHandle(t.Context(), worker.ScheduleID)
	require.NoError(t, handle.Pause(t.Context(), temporal.SchedulePauseOptions{}))
	d.MustRun("reconcile", "set", "enabled=true", "interval=1h", "trigger_interval=0s")
	d.MustRun("reconcile", "set", "--kind", "queue", "interval=1s")
	require.False(t, hasPassed(d.awaitSchedule(func(s worker.Schedule) bool { return s.Interval == time.Second && s.Paused })))
	require.Contains(t, d.reconcileStatus().Problem, "paused")

	require.NoError(t, handle.Trigger(t.Context(), temporal.ScheduleTriggerOptions{}))
	id := d.awaitSchedule(hasPassed).LastRunID
	require.True(t, d.awaitResult(id).Plan.Idle)
	described, err := connection.DescribeWorkflowExecution(t.Context(), id, "")
	require.NoError(t, err)
	require.Less(t, described.WorkflowExecutionInfo.HistoryLength, int64(50))

	d.AddNode("")
	d.MustRun("reconcile", "set", "target_group_size=4")
	stuck := testcluster.Decode[waitingRun](t, d.MustRun("reconcile", "run", "--detach", "--json"))
	require.NoError(t, handle.Unpause(t.Context(), temporal.ScheduleUnpauseOptions{}))
	d.awaitQueues(inSyncOn(4), everyOne)
	require.Equal(t, "running", testcluster.Decode[waitingRun](t, d.MustRun("runs", "show", stuck.RunID, "--json")).Status)
	later := d.awaitSchedule(func(s worker.Schedule) bool { return s.LastRunID != id }).LastRunID
	var result workflows.Result
	if err := connection.GetWorkflow(t.Context(), later, "").Get(t.Context(), &result); err != nil {
		result = workflows.ResultOf(later, err) // Passes overlap, and one may lose a queue to another.
	}
	require.NotEmpty(t, result.TraceID)
	require.NotEqual(t, d.awaitResult(id).TraceID, result.TraceID, "each pass has a trace of its own")
}

// blinkered is a real cluster, one of whose nodes never gets its part of a survey through.
type blinkered struct {
	activities.Cluster
	unseen string
}

func (b blinkered) Survey(ctx context.Context, options client.SurveyOptions) (*plan.Survey, error) {
	survey, err := b.Cluster.Survey(ctx, options)
	if err == nil {
		survey.Answers = slices.DeleteFunc(survey.Answers, func(a *plan.Answer) bool { return a.Status.Node.Name == b.unseen })
	}
	return survey, err
}

func (d *disaster) startBlinkeredWorker(unseen string) (stop func()) {
	ctx, cancel := context.WithCancel(d.t.Context())
	connection, cluster, ended := d.Temporal(), blinkered{d.Admin(), unseen}, make(chan error, 1)
	go func() { ended <- runWatchedWorker(ctx, connection, cluster, d.Namespace, d.RunStore, "", func() {}) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(d.t, <-ended)
	})
	d.t.Cleanup(stop)
	return stop
}
