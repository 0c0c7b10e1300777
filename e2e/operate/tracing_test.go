package operate

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/worker"
	"github.com/requorum/requorum/workflows"
)

// toNode is the path from a run's span to that of a call in a node.
func toNode(phase, activity, call string) string {
	return fmt.Sprintf("requorum-worker Phase:%s > requorum-worker RunActivity:%s > requorum-worker requorum.v1.Admin/%s > requorum-node requorum.v1.Admin/%[3]s", phase, activity, call)
}

func (r *rig) workerLog() string {
	log, err := os.ReadFile(filepath.Join(r.Dir, "worker.log"))
	require.NoError(r.t, err)
	return string(log)
}

func TestARecoveryIsOneTraceThatDoesNotGrowWithItsQueues(t *testing.T) {
	t.Parallel()
	j := startJaeger(t)
	few, many := traceRecovery(t, j, 10), traceRecovery(t, j, 900)
	t.Logf("10 queues: %d spans, %v\n900 queues: %d spans, %v", len(few), few.counts(), len(many), many.counts())
	require.Equal(t, few.named("Phase:").counts(), many.named("Phase:").counts())
	require.Len(t, many.named("RunActivity:Force"), 1)
	require.Equal(t, "900", many.named("RunActivity:Force")[0].tag("queues.done"))
	require.Equal(t, "1", many.named("RunActivity:Force")[0].tag("batch"))
	require.Less(t, len(many), len(few)+890/2, "waits poll, so the counts differ, but by far less than the queues")
}

func traceRecovery(t *testing.T, j jaeger, queues int) trace {
	r := startRig(t, testcluster.Options{Env: j.env()})
	r.StartWorker()
	r.MustRun("queues", "create", "--prefix", "q", "--count", strconv.Itoa(queues))
	r.AwaitSeated()
	r.Kill("n1", "n2")
	command := r.MustRun("recover", "--dead-nodes", "n1,n2", "--confirm", "y", "--accept-loss", "--confirm-powered-off", "--json", "--jaeger-ui", j.query+"/")
	result := testcluster.Decode[workflows.Result](t, command)
	require.Equal(t, j.query+"/trace/"+result.TraceID, result.TraceLink)
	require.Contains(t, command.Stderr, result.TraceLink)
	require.Contains(t, r.workerLog(), fmt.Sprintf(`msg="a phase begins" run_id=%s trace_id=%s phase=force`, result.RunID, result.TraceID))

	const run = "requorum StartWorkflow:Recover > requorum-worker RunWorkflow:Recover > "
	whole := j.await(result.TraceID, "requorum requorum recover",
		run+toNode("fence", "Fence", "ForceCatalog"), run+toNode("force", "Force", "SealReplicas"),
		run+toNode("regrow", "ChangeMembers", "ChangeMembers"), run+"requorum-worker Phase:verify")
	require.Len(t, whole.named("Phase:"), 7)
	for _, s := range append(whole.named("Phase:"), whole.named("RunWorkflow:")...) {
		require.Empty(t, s.tag("error"), s.path)
	}
	return whole
}

func TestARunWithNoTraceToJoinKeepsItsOwnThroughAChangeOfWorker(t *testing.T) {
	t.Parallel()
	j := startJaeger(t)
	r := startRig(t, testcluster.Options{Env: j.env()})
	first := r.StartWorker()
	r.Fill("q", 4, 1)
	r.AwaitSeated()
	run := r.start("Shrink", `{"node": "n3"}`)
	id := run.awaitPlan().TraceID
	testcluster.Await(t, func() error { // A worker that stops waits only briefly for its collector.
		if sofar, err := j.fetch(id); err != nil || len(sofar.named("Phase:plan")) > 0 {
			return err
		}
		return errors.New("the first worker's spans have not arrived")
	})
	require.NoError(t, first.Terminate())
	r.StartWorker("--jaeger-ui", j.query)
	require.Equal(t, id, run.approve().succeed().TraceID)
	require.Contains(t, r.MustRun("runs", "show", run.id).Stdout, j.query+"/trace/"+id)

	// A query replays the run. A later trace from the same worker shows that any spans from that would have arrived.
	run.awaitProgress(func(workflows.Progress) bool { return true })
	j.await(r.start("Rebalance", `{"dry_run": true}`).result().TraceID, "requorum-worker RunWorkflow:Rebalance")
	whole := j.await(id, "requorum-worker RunWorkflow:Shrink",
		"requorum-worker Phase:plan > requorum-worker RunActivity:PlanReshaping", toNode("change members", "ChangeMembers", "ChangeMembers"))
	require.Equal(t, map[string]int{"Phase:plan": 1, "Phase:approve": 1, "Phase:cordon": 1, "Phase:change members": 1, "Phase:verify": 1}, whole.named("Phase:").counts())
	require.Equal(t, 1, strings.Count(r.workerLog(), `msg="a run is done" run_id=`+run.id))
}

func TestEachScheduledRunIsATraceAndErrorsAreMarked(t *testing.T) {
	t.Parallel()
	j := startJaeger(t)
	r := startRig(t, testcluster.Options{Nodes: 1, Env: j.env()})
	r.StartWorker()
	r.MustRun("reconcile", "set", "enabled=true", "interval=1s")
	traces := map[string]string{}
	testcluster.Await(t, func() error {
		schedule, err := worker.DescribeSchedule(r.patiently(), r.client)
		if err == nil && schedule.LastRunID != "" {
			traces[schedule.LastRunID] = run{r, schedule.LastRunID}.succeed().TraceID
		}
		if len(traces) < 2 {
			return errors.Join(err, errors.New("two passes have not run"))
		}
		return nil
	})
	for runID, id := range traces {
		whole := j.await(id, "requorum-worker RunWorkflow:Reconcile", toNode("plan", "PlanReshaping", "Survey"))
		require.Len(t, whole.named("RunWorkflow:"), 1)
		require.Equal(t, strconv.Quote(runID), whole.named("RunWorkflow:")[0].tag("run_id"))
	}

	failed := r.start("Replace", `{"node": "nobody"}`).result()
	whole := j.await(failed.TraceID, "requorum-worker RunWorkflow:Replace", "requorum-worker Phase:plan > requorum-worker RunActivity:PlanReshaping")
	for _, name := range []string{"RunWorkflow:", "Phase:", "RunActivity:"} {
		require.Equal(t, "true", whole.named(name)[0].tag("error"), name)
		require.Contains(t, whole.named(name)[0].tag("otel.status_description"), "nobody", name)
	}
	require.Contains(t, r.workerLog(), fmt.Sprintf(`msg="a step has failed" run_id=%s trace_id=%s step=PlanReshaping`, failed.RunID, failed.TraceID))
}

func TestACollectorThatIsDownOrHangsSlowsNoCommand(t *testing.T) {
	t.Parallel()
	hanging, err := net.Listen("tcp", "127.0.0.1:0") // The system accepts for it, and nothing ever answers.
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, hanging.Close()) })
	endpoint := "OTEL_EXPORTER_OTLP_ENDPOINT=http://" + hanging.Addr().String()
	r := startRig(t, testcluster.Options{Env: []string{endpoint, "OTEL_BSP_SCHEDULE_DELAY=10"}})
	r.StartWorker()
	r.Fill("q", 4, 1)
	r.AwaitSeated()
	require.Equal(t, 4, testcluster.Decode[workflows.Result](t, r.MustRun("shrink", "n3", "--confirm", "y", "--json")).Done)

	// The quickest of several tries is the one that the machine's other work has not held up.
	quickest := map[string]time.Duration{}
	tries := 0
	testcluster.Await(t, func() error {
		tries++
		require.Less(t, tries, 30, "the quickest runs: %v", quickest)
		for name, env := range map[string][]string{
			"off": {"OTEL_SDK_DISABLED=true"}, "down": {"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + r.FreeAddress()},
			"hanging": nil, "hanging grpc": {"OTEL_EXPORTER_OTLP_PROTOCOL=grpc"},
		} {
			result := testcluster.Launch(t, "requorum", append(r.Env(), env...), "queues", "list").Result()
			require.Zero(t, result.Status, result.String())
			if best, tried := quickest[name]; !tried || result.Took < best {
				quickest[name] = result.Took
			}
		}
		if tries < 5 || max(quickest["down"], quickest["hanging"], quickest["hanging grpc"]) > quickest["off"]+100*time.Millisecond {
			return fmt.Errorf("the quickest runs: %v", quickest)
		}
		return nil
	})
	t.Log(quickest)
}
