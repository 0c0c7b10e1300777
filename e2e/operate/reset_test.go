package operate

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/testcluster"
	"github.com/requorum/requorum/workflows"
)

// reset resets an execution to that event, reapplying its Updates as the UI does by default.
// It returns the execution that the Reset made, once that has ended.
func (r run) reset(execution string, event int64) string {
	r.t.Helper()
	made, err := r.client.ResetWorkflowExecution(r.patiently(), &workflowservice.ResetWorkflowExecutionRequest{
		Namespace: r.Namespace, WorkflowExecution: &common.WorkflowExecution{WorkflowId: r.id, RunId: execution},
		WorkflowTaskFinishEventId: event, Reason: "test", RequestId: rand.Text(),
	})
	require.NoError(r.t, err)
	testcluster.Await(r.t, func() error {
		described, err := r.client.DescribeWorkflowExecution(r.patiently(), r.id, made.RunId)
		require.NoError(r.t, err)
		status := described.WorkflowExecutionInfo.Status
		if status == enums.WORKFLOW_EXECUTION_STATUS_RUNNING {
			return fmt.Errorf("the execution that was reset to event %d goes on", event)
		}
		require.Equal(r.t, enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW, status, "after a Reset to event %d", event)
		return nil
	})
	return made.RunId
}

// resetPoints lists the events that the UI offers to reset to.
func resetPoints(events []*history.HistoryEvent) (points []int64) {
	for _, event := range events {
		if event.EventType == enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED {
			points = append(points, event.EventId)
		}
	}
	return points
}

func has(events []*history.HistoryEvent, kind enums.EventType) bool {
	return slices.ContainsFunc(events, func(event *history.HistoryEvent) bool { return event.EventType == kind })
}

func schedules(activity string) func(*history.HistoryEvent) bool {
	return func(event *history.HistoryEvent) bool {
		return event.GetActivityTaskScheduledEventAttributes().GetActivityType().GetName() == activity
	}
}

// The node is given its replicas back, so that the old approval would fit the new plan's order.
func TestAResetToAnyPointWaitsForANewApproval(t *testing.T) {
	t.Parallel()
	r := startRig(t, testcluster.Options{})
	r.StartWorker()
	r.Fill("q", 4, 1)
	r.AwaitSeated()
	shrink := r.start("Shrink", `{"node": "n3"}`)
	traceID := shrink.approve().succeed().TraceID
	require.NotEmpty(t, traceID)
	r.MustRun("nodes", "uncordon", "n3")
	r.start("Grow", `{}`).approve().succeed()

	first, reapplied := shrink.execution(), 0
	points := resetPoints(shrink.history(first))
	for _, point := range points {
		if has(shrink.history(shrink.reset(first, point)), enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ADMITTED) {
			reapplied++
		}
		require.Equal(t, 4, shrink.awaitPlan().Plan.Counts["change"], "after a Reset to event %d", point)
		require.Equal(t, traceID, shrink.awaitPlan().TraceID)
		require.False(t, slices.ContainsFunc(r.Status().Nodes, func(n plan.NodeHealth) bool { return n.Cordoned }), "after a Reset to event %d", point)
	}
	require.Positive(t, reapplied, "no Reset sent the approval again")
	require.Less(t, reapplied, len(points), "no Reset kept the approval in its history")
	require.Equal(t, 4, shrink.approve().succeed().Done)
}

func TestAResetDoesNotFinishARecoveryThatWasUnderWay(t *testing.T) {
	t.Parallel()
	r := startRig(t, testcluster.Options{})
	worker := r.StartWorker()
	book := r.Fill("q", 4, 1)
	r.AwaitSeated()
	r.Kill("n1", "n2")
	recovery := r.start("Recover", `{"dead_nodes": ["n1", "n2"]}`)
	recovery.awaitPlan()

	// With n3 frozen the fence cannot end, so the pause makes a point at which it is in flight.
	r.Stop("n3")
	require.NoError(t, recovery.approve().update(workflows.UpdatePause))
	worker.Kill()
	r.Continue("n3")
	first := recovery.execution()
	points := resetPoints(recovery.history(first))
	require.NoError(t, r.client.TerminateWorkflow(r.patiently(), recovery.id, "", "test"))
	r.StartWorker()

	made := recovery.history(recovery.reset(first, points[len(points)-1]))
	require.True(t, has(made, enums.EVENT_TYPE_ACTIVITY_TASK_FAILED), "the fence that Temporal started again was not refused")
	require.True(t, recovery.awaitPlan().Plan.Risks.ForcesCatalog)
	require.EqualValues(t, 1, r.Status().Catalog.Epoch)
	require.Equal(t, 4, recovery.approve().succeed().Done)
	r.Check(book, "n3")

	finished := recovery.execution()
	events := recovery.history(finished)
	whileSealed := resetPoints(events[slices.IndexFunc(events, schedules("Force"))-1:])[0]
	made = recovery.history(recovery.reset(finished, whileSealed))
	require.True(t, slices.ContainsFunc(made, schedules("Lift")), "the seal was not lifted")
	require.False(t, slices.ContainsFunc(made, schedules("Force")), "it went on under the old approval")
}
