package worker

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	temporal "go.temporal.io/sdk/client"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/workflows"
)

// ActingRuns lists the runs that operators have approved, and that have not
// ended. One that does not say where it is counts among them.
func ActingRuns(connection temporal.Client) activities.RunLister {
	return func(ctx context.Context) ([]plan.Run, error) {
		const most = 100
		query := fmt.Sprintf("TaskQueue = '%s' AND ExecutionStatus = 'Running' AND WorkflowType != '%s' AND WorkflowType != 'Status'", workflows.TaskQueue, plan.Reconcile)
		listed, err := connection.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{PageSize: most, Query: query})
		if err != nil {
			return nil, fmt.Errorf("list the runs in progress: %w", err)
		}
		runs := make([]plan.Run, len(listed.Executions))
		var queries sync.WaitGroup
		for i, info := range listed.Executions {
			queries.Go(func() {
				if id := info.Execution.WorkflowId; acting(ctx, connection, id) {
					runs[i] = plan.Run{ID: id, Recovery: info.Type.Name == "Recover"}
				}
			})
		}
		queries.Wait()
		return slices.DeleteFunc(runs, func(run plan.Run) bool { return run.ID == "" }), nil
	}
}

func acting(ctx context.Context, connection temporal.Client, id string) bool {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	progress, err := ProgressOf(ctx, connection, id)
	return err != nil || progress.Plan != nil && !progress.AwaitingApproval && progress.Phase != workflows.PhaseEnd
}

// ProgressOf asks a run where it has got to. A worker must answer, so the wait outlasts one that has died.
func ProgressOf(ctx context.Context, connection temporal.Client, id string) (progress workflows.Progress, err error) {
	ctx, cancel := context.WithTimeout(ctx, workflows.HeartbeatTimeout)
	defer cancel()
	answer, err := connection.QueryWorkflow(ctx, id, "", workflows.QueryProgress)
	if err == nil {
		err = answer.Get(&progress)
	}
	return progress, err
}
