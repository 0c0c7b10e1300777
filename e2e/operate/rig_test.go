package operate

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/worker"
	"github.com/requorum/requorum/workflows"
)

// rig is a cluster that nothing repairs unasked, and a client that knows no more of Requorum than the UI does.
type rig struct {
	*testcluster.Cluster
	t      *testing.T
	client temporal.Client
}

func startRig(t *testing.T, options testcluster.Options) *rig {
	r := &rig{Cluster: testcluster.Start(t, options), t: t}
	r.client = r.Temporal()
	r.MustRun("reconcile", "set", "enabled=false")
	return r
}

func (r *rig) patiently() context.Context {
	ctx, cancel := context.WithTimeout(r.t.Context(), testcluster.Patience)
	r.t.Cleanup(cancel)
	return ctx
}

// run is the latest execution of one workflow ID.
type run struct {
	*rig
	id string
}

func (r *rig) start(workflow, input string) run {
	r.t.Helper()
	options := temporal.StartWorkflowOptions{ID: workflow + "-" + rand.Text()[:6], TaskQueue: workflows.TaskQueue}
	_, err := r.client.ExecuteWorkflow(r.patiently(), options, workflow, json.RawMessage(input))
	require.NoError(r.t, err)
	return run{r, options.ID}
}

func (r run) awaitProgress(wanted func(workflows.Progress) bool) (progress workflows.Progress) {
	r.t.Helper()
	testcluster.Await(r.t, func() (err error) {
		if progress, err = worker.ProgressOf(r.t.Context(), r.client, r.id); err != nil {
			return err
		}
		if !wanted(progress) {
			return fmt.Errorf("run %s is at %s", r.id, progress)
		}
		return nil
	})
	return progress
}

// awaitPlan returns once the run waits for approval. It fails if the run ends instead.
func (r run) awaitPlan() workflows.Progress {
	r.t.Helper()
	progress := r.awaitProgress(func(p workflows.Progress) bool { return p.AwaitingApproval || p.Phase == workflows.PhaseEnd })
	if !progress.AwaitingApproval {
		require.FailNow(r.t, "the run has ended", "%+v", r.result())
	}
	return progress
}

func (r run) update(name string, arguments ...any) error {
	handle, err := r.client.UpdateWorkflow(r.patiently(), temporal.UpdateWorkflowOptions{
		WorkflowID: r.id, UpdateName: name, Args: arguments, WaitForStage: temporal.WorkflowUpdateStageCompleted,
	})
	if err != nil {
		return err
	}
	return handle.Get(r.patiently(), nil)
}

// approve waits for the plan, and gives it every consent that it may need.
func (r run) approve() run {
	r.t.Helper()
	approval := workflows.Approval{Digest: r.awaitPlan().Plan.Digest, Who: "ada", Consents: plan.Consents{AcceptLoss: true, ConfirmPoweredOff: true}}
	testcluster.Await(r.t, func() error { return r.update(workflows.UpdateApprove, approval) }) // The first may meet StillPlanning.
	return r
}

func (r run) result() (result workflows.Result) {
	if err := r.client.GetWorkflow(r.patiently(), r.id, "").Get(r.patiently(), &result); err != nil {
		return workflows.ResultOf(r.id, err)
	}
	return result
}

func (r run) succeed() workflows.Result {
	r.t.Helper()
	result := r.result()
	require.True(r.t, result.Succeeded(), "%+v", result)
	return result
}

func (r run) cancel() {
	r.t.Helper()
	require.NoError(r.t, r.client.CancelWorkflow(r.patiently(), r.id, ""))
	require.Contains(r.t, r.result().Error, "cancelled")
}

// execution is the ID of the latest one.
func (r run) execution() string {
	described, err := r.client.DescribeWorkflowExecution(r.patiently(), r.id, "")
	require.NoError(r.t, err)
	return described.WorkflowExecutionInfo.Execution.RunId
}

func (r run) history(execution string) (events []*history.HistoryEvent) {
	for all := r.client.GetWorkflowHistory(r.patiently(), r.id, execution, false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); all.HasNext(); {
		event, err := all.Next()
		require.NoError(r.t, err)
		events = append(events, event)
	}
	return events
}
