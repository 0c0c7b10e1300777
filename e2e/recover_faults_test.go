package e2e

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	temporal "go.temporal.io/sdk/client"
	"google.golang.org/protobuf/proto"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

func TestARunOutlivesAWorkerKilledAfterEachCall(t *testing.T) {
	t.Parallel()
	for nodes, calls := range map[int][]string{
		5: {"survey", "fence", "seal", "freeze", "decide", "lift", "change"},
		3: {"seal", "force catalog", "adopt"},
	} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			t.Parallel()
			d := prepareDisaster(t, testcluster.Options{Nodes: nodes})
			stuck, connection := d.stuck(d.Queues()), d.Temporal()
			d.Kill("n1", "n2")
			runFirst := d.readyDoomedWorker(calls[0])
			command := d.Launch(recoverArgs("--accept-loss", "--confirm-powered-off")...)
			id := runID(command)
			runFirst()
			for _, call := range calls[1:] {
				skipHeartbeatTimeout(t, connection, d.Namespace, id)
				d.readyDoomedWorker(call)()
			}
			d.StartWorker()
			result := command.Result()
			require.Zero(t, result.Status, result.String())
			require.Equal(t, len(stuck), testcluster.Decode[workflows.Result](t, result).Done)
			d.requireWhole(stuck)
		})
	}
}

// skipHeartbeatTimeout fails a dead worker's activities now, as Temporal would some seconds later.
func skipHeartbeatTimeout(t *testing.T, connection temporal.Client, namespace, id string) {
	described, err := connection.DescribeWorkflowExecution(t.Context(), id, "")
	require.NoError(t, err)
	require.NotEmpty(t, described.PendingActivities)
	for _, pending := range described.PendingActivities {
		require.NoError(t, connection.CompleteActivityByID(t.Context(), namespace, id, "", pending.ActivityId, nil, errors.New("the worker died")))
	}
}

func TestARunOutlivesTheRunStoreAndARestartOfTemporal(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5, PrivateTemporal: true})
	d.recoverDespite(func() {
		require.NoError(t, os.RemoveAll(d.RunStore))
		d.StopTemporal()
		d.StartTemporal()
	})
}

func TestARunOutlivesAFlushOfRedis(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5})
	server := startRedis(t, d.FreeAddress())
	d.RunStore = "redis://" + server.Options().Addr
	d.recoverDespite(func() {
		require.Positive(t, server.DBSize(t.Context()).Val())
		require.NoError(t, server.FlushAll(t.Context()).Err())
	})
}

// recoverDespite has something go wrong just after the fence.
func (d *disaster) recoverDespite(mishap func()) {
	t := d.t
	stuck := d.stuck(d.Queues())
	d.Kill("n1", "n2")
	awaitHeld, release := d.holdWorker("fence")
	command := d.Launch(recoverArgs()...)
	awaitHeld()
	mishap()
	release()

	result := command.Result()
	require.Zero(t, result.Status, result.String())
	require.NotContains(t, result.Stderr, "made another", "the same plan needs no second approval")
	d.requireWhole(stuck)
}

func TestSealsOutliveNeitherACancelNorTheNextRun(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5})
	stuck := d.stuck(d.Queues())
	d.Kill("n1", "n2")
	awaitHeld, release := d.holdWorker("freeze")
	first := d.Launch(recoverArgs()...)
	awaitHeld()
	require.Equal(t, len(stuck), d.Status().Queues.Sealed)
	d.MustRun("runs", "cancel", runID(first))
	requireFailure(t, first.Result(), "cancelled")
	d.AwaitStatus(func(status plan.Status) bool { return status.Queues.Sealed == 0 })
	release()
	require.Empty(t, d.audit("audit"), "a late call of the cancelled run was accepted")

	rivals := []*testcluster.Command{d.Launch(recoverArgs()...), d.Launch(recoverArgs()...)}
	require.Contains(t, []int{rivals[0].Result().Status, rivals[1].Result().Status}, 0, "%s\n%s", rivals[0].Result(), rivals[1].Result())
	d.requireWhole(stuck)
}

func TestARunTerminatedAfterSealingIsTakenOver(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5})
	stuck := d.stuck(d.Queues())
	d.Kill("n1", "n2")
	terminateAfterSealing := func() {
		runDoomed := d.readyDoomedWorker("freeze")
		command := d.Launch(recoverArgs()...)
		runDoomed()
		require.NoError(t, d.Temporal().TerminateWorkflow(t.Context(), runID(command), "", "test"))
		requireFailure(t, command.Result(), "terminated")
		status := d.Status()
		require.Equal(t, len(stuck), status.Queues.Sealed)
		require.Contains(t, status.Advice[0].Command, "recover unseal")
	}
	terminateAfterSealing()
	d.MustRun("recover", "unseal")
	d.AwaitStatus(func(status plan.Status) bool { return status.Queues.Sealed == 0 })
	terminateAfterSealing()
	d.StartWorker()
	require.Equal(t, len(stuck), d.recover().Done)
	d.requireWhole(stuck)
}

func TestASurvivorThatFreezesBlocksOnlyUntilItThaws(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5})
	stuck := d.stuck(d.Queues())
	d.Kill("n1", "n2")
	awaitHeld, release := d.holdWorker("fence")
	first := d.Launch(recoverArgs()...)
	awaitHeld()
	d.Stop("n3")
	release()
	require.NoError(t, d.Temporal().CancelWorkflow(t.Context(), runID(first), ""))
	d.AwaitDown("n3")
	requireFailure(t, d.Run(recoverArgs()...), "n3")
	d.Continue("n3")
	requireFailure(t, first.Result(), "cancelled")
	d.AwaitReady("n3", "n4", "n5")
	d.AwaitConnected()
	d.recover()
	d.requireWhole(stuck)
}

func TestWithNoWorkerARecoverySaysSoAndLeavesNoRun(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	command := c.Launch("recover", "--confirm", "y")
	requireFailure(t, command.Result(), "no worker", "requorum worker")
	require.Equal(t, "terminated", testcluster.Decode[waitingRun](t, c.MustRun("runs", "show", runID(command), "--json")).Status)

	c.StartWorker()
	run, err := c.Temporal().ExecuteWorkflow(t.Context(), temporal.StartWorkflowOptions{TaskQueue: workflows.TaskQueue}, "Status")
	require.NoError(t, err)
	var status plan.Status
	require.NoError(t, run.Get(t.Context(), &status))
	require.Equal(t, c.Status().Cluster, status.Cluster)
}

// spanSink is an OTLP collector that notes "trace service span" for each span.
type spanSink struct{ seen sync.Map }

func (s *spanSink) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	var export collector.ExportTraceServiceRequest
	body, err := io.ReadAll(request.Body)
	if err != nil || proto.Unmarshal(body, &export) != nil {
		response.WriteHeader(http.StatusBadRequest)
	}
	for _, resource := range export.ResourceSpans {
		var service string
		for _, attribute := range resource.Resource.Attributes {
			if attribute.Key == "service.name" {
				service = attribute.Value.GetStringValue()
			}
		}
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				s.seen.Store(hex.EncodeToString(span.TraceId)+" "+service+" "+span.Name, true)
			}
		}
	}
}

func TestOneTraceRunsFromTheCommandIntoTheNodes(t *testing.T) {
	t.Parallel()
	sink := new(spanSink)
	server := httptest.NewServer(sink)
	t.Cleanup(server.Close)
	d := prepareDisaster(t, testcluster.Options{Env: []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + server.URL, "OTEL_BSP_SCHEDULE_DELAY=50"}})
	d.StartWorker()
	d.Kill("n1", "n2")
	trace := d.recover("--accept-loss", "--confirm-powered-off").TraceID
	for _, span := range []string{
		"requorum StartWorkflow:Recover",
		"requorum-worker RunWorkflow:Recover",
		"requorum-worker RunActivity:Force",
		"requorum-worker requorum.v1.Admin/SealReplicas",
		"requorum-node requorum.v1.Admin/SealReplicas",
	} {
		testcluster.Await(t, func() error {
			if _, seen := sink.seen.Load(trace + " " + span); !seen {
				return fmt.Errorf("trace %s has no span %q", trace, span)
			}
			return nil
		})
	}
}

func TestARegrowthIsSteeredWhileItRuns(t *testing.T) {
	t.Parallel()
	d := prepareDisaster(t, testcluster.Options{Nodes: 5})
	d.StartWorker()
	stuck := d.stuck(d.Queues())
	d.Kill("n1", "n2")
	hasLearners := func() bool {
		return slices.ContainsFunc(d.Queues(), func(q plan.QueueHealth) bool { return len(q.Learners) > 0 })
	}
	crawl := func() string {
		id := testcluster.Decode[waitingRun](t, d.MustRun(recoverArgs("--max-rate", "1", "--detach")...)).RunID
		d.AwaitStatus(func(plan.Status) bool { return hasLearners() })
		return id
	}
	cancelled := crawl()
	require.NoError(t, d.book.Fill(t.Context(), d.Redis("n3"), 1), "forced queues serve before they have regrown")
	d.MustRun("runs", "cancel", cancelled)
	require.False(t, hasLearners())

	id := crawl()
	require.True(t, testcluster.Decode[waitingRun](t, d.MustRun("runs", "pause", id, "--json")).Progress.Paused)
	d.MustRun("runs", "limit", id, "--max-rate", "0")
	d.MustRun("runs", "resume", id)
	require.NoError(t, d.Temporal().GetWorkflow(t.Context(), id, "").Get(t.Context(), nil))
	d.requireWhole(stuck)
}
