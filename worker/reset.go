package worker

import (
	"context"
	"slices"

	"go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/workflows"
)

// originHeader names the execution whose history an activity's order comes from.
const originHeader = "requorum-origin"

// safeAfterReset are the activities that need no approval, and that a run which was reset still needs.
var safeAfterReset = []string{"Lift", "AbandonChanges", "Status"}

// stampingWorkflow puts originHeader and clusterHeader on each of its activities.
type stampingWorkflow struct {
	interceptor.WorkflowInboundInterceptorBase
}

func (w *stampingWorkflow) Init(next interceptor.WorkflowOutboundInterceptor) error {
	return w.Next.Init(&stamper{interceptor.WorkflowOutboundInterceptorBase{Next: next}})
}

type stamper struct {
	interceptor.WorkflowOutboundInterceptorBase
}

func (s *stamper) ExecuteActivity(ctx workflow.Context, name string, arguments ...any) workflow.Future {
	header := interceptor.WorkflowHeader(ctx)
	header[originHeader] = encodeHeader(workflow.GetInfo(ctx).OriginalRunID)
	header[clusterHeader] = encodeHeader(workflows.GetPlannedCluster(ctx))
	return s.Next.ExecuteActivity(ctx, name, arguments...)
}

func encodeHeader(value string) *common.Payload {
	return &common.Payload{Metadata: map[string][]byte{"encoding": []byte("binary/plain")}, Data: []byte(value)}
}

// refuseAfterReset refuses the activities of an execution that a Reset has made, since
// that has copied its approval. The workflow could not do so alone: Temporal starts
// again, unasked, the activities that were in flight at the point of the Reset.
func refuseAfterReset(ctx context.Context) error {
	info, origin := activity.GetInfo(ctx), string(interceptor.Header(ctx)[originHeader].GetData())
	if origin != "" && origin != info.WorkflowExecution.RunID && !slices.Contains(safeAfterReset, info.ActivityType.Name) {
		return activities.Refusef("the run was reset, so this step is left out; the run starts again with a new plan")
	}
	return nil
}
