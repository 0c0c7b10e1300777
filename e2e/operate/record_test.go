package operate

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/api/taskqueue/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

var recordTo = flag.String("record", "", "write the histories of real runs to this `folder`, for the replay test")

func TestRecordHistories(t *testing.T) {
	if *recordTo == "" {
		t.Skip("this runs with -record")
	}
	r := startRig(t, testcluster.Options{})
	r.StartWorker()
	r.Fill("q", 4, 1)
	r.AwaitSeated()
	r.start("Status", `{}`).record("status")
	r.recordReshaping()
	r.recordRecovery()
}

func (r *rig) recordReshaping() {
	cancelled := r.start("Shrink", `{"node": "n3"}`)
	cancelled.awaitPlan()
	cancelled.cancel()
	cancelled.save("shrink-cancelled", cancelled.execution())
	r.start("Shrink", `{"node": "n3"}`).approve().record("shrink")
	r.MustRun("nodes", "uncordon", "n3")
	r.start("Grow", `{}`).lengthen().approve().record("grow-continued")
	r.AddNode("")
	r.AwaitSeated()
	r.start("Rebalance", `{}`).approve().record("rebalance")
	r.start("Replace", `{"node": "n4"}`).approve().record("replace")
	for _, repair := range []func(){
		func() { r.start("Grow", `{}`).approve().record("grow") },
		func() {
			r.MustRun("reconcile", "set", "enabled=true", "interval=24h", "trigger_interval=1h")
			r.start("Reconcile", `{}`).record("reconcile")
			r.MustRun("reconcile", "set", "enabled=false")
		},
	} {
		r.start("Shrink", `{"node": "n3"}`).approve().succeed()
		r.MustRun("nodes", "uncordon", "n3")
		repair()
	}
}

func (r *rig) recordRecovery() {
	r.Kill("n1", "n2")
	recovery := r.start("Recover", `{"dead_nodes": ["n1", "n2"], "reason": "a drill"}`)
	recovery.awaitPlan()
	require.NoError(r.t, recovery.update(workflows.UpdatePause))
	require.NoError(r.t, recovery.approve().update(workflows.UpdateResume))
	recovery.record("recover")
	first := recovery.execution()
	points := resetPoints(recovery.history(first))
	recovery.save("recover-reset", recovery.reset(first, points[len(points)/2+1]))
}

// lengthen fills a waiting run's history, so that it continues as new once it is approved.
func (r run) lengthen() run {
	r.awaitPlan()
	for range 650 {
		require.NoError(r.t, r.update(workflows.UpdateResume))
	}
	return r
}

func (r run) record(name string) {
	r.succeed()
	r.save(name, r.execution())
}

// save writes a history in Temporal's JSON, one event to a line.
func (r run) save(name, execution string) {
	host, err := os.Hostname()
	require.NoError(r.t, err)
	var lines []string
	for _, event := range r.history(execution) {
		scrub(r.t, event)
		binary, err := proto.Marshal(event) // JSON would hide payloads in base64.
		require.NoError(r.t, err)
		for _, private := range []string{"@" + host, host + ":", os.TempDir(), ".go:"} {
			require.NotContains(r.t, string(binary), private)
		}
		var line bytes.Buffer
		require.NoError(r.t, json.Compact(&line, []byte(protojson.Format(event))))
		lines = append(lines, line.String())
	}
	require.Less(r.t, len(lines), 150, name)
	require.NoError(r.t, os.MkdirAll(*recordTo, 0o750))
	require.NoError(r.t, os.WriteFile(filepath.Join(*recordTo, name+".json"), []byte("{\"events\":[\n"+strings.Join(lines, ",\n")+"\n]}\n"), 0o600))
}

// scrub drops what names the machine, and bulk that a replay does not read.
func scrub(t *testing.T, event *history.HistoryEvent) {
	dropped := []protoreflect.Name{
		"identity", "stack_trace", "binary_checksum", "worker_version", "prev_auto_reset_points",
		"task_id", "request_id", "history_size_bytes", "metering_metadata",
	}
	require.NoError(t, protorange.Range(event.ProtoReflect(), func(path protopath.Values) error {
		message, isMessage := path.Index(-1).Value.Interface().(protoreflect.Message)
		if !isMessage {
			return nil
		}
		if queue, isQueue := message.Interface().(*taskqueue.TaskQueue); isQueue && queue.Kind == enums.TASK_QUEUE_KIND_STICKY {
			queue.Name = "sticky"
		}
		for _, name := range dropped {
			if field := message.Descriptor().Fields().ByName(name); field != nil {
				message.Clear(field)
			}
		}
		return nil
	}))
}
