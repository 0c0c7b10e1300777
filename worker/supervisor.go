package worker

import (
	"context"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/workflows"
)

const heartbeatInterval = workflows.HeartbeatTimeout / 5

// supervisor stands around every activity. It refuses those that a Reset has started, binds the others
// to their run's cluster, gives them a heartbeat, and sorts their errors into those to retry and the rest.
type supervisor struct {
	interceptor.WorkerInterceptorBase
}

func (*supervisor) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &stampingWorkflow{interceptor.WorkflowInboundInterceptorBase{Next: next}}
}

func (*supervisor) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &supervised{interceptor.ActivityInboundInterceptorBase{Next: next}}
}

type supervised struct {
	interceptor.ActivityInboundInterceptorBase
}

func (s *supervised) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	if err := refuseAfterReset(ctx); err != nil {
		return nil, err
	}
	ctx, err := bindActivity(ctx)
	if err != nil {
		return nil, err
	}
	beating, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		ticker := time.NewTicker(heartbeatInterval)
		defer ticker.Stop()
		for {
			select {
			case <-beating.Done():
				return
			case <-ticker.C:
				activity.RecordHeartbeat(ctx)
			}
		}
	}()
	result, err := s.Next.ExecuteActivity(ctx, in)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return result, activities.Classify(err)
}
