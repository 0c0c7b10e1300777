package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/api/enums/v1"
	schedulepb "go.temporal.io/api/schedule/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	temporal "go.temporal.io/sdk/client"
	failure "go.temporal.io/sdk/temporal"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/workflows"
)

// ScheduleID names the Schedule of Reconcile. Being fixed, it is one however many workers there are.
const ScheduleID = "reconcile"

// ErrNoSchedule means that no worker has created the Schedule yet.
var ErrNoSchedule = errors.New("there is no schedule")

// Schedule is the state of the Schedule of Reconcile.
type Schedule struct {
	Paused bool `json:"paused"`
	// Interval is 0 while reconciliation is not enabled.
	Interval  time.Duration `json:"-"`
	NextPass  time.Time     `json:"next_pass,omitzero"`
	LastPass  time.Time     `json:"last_pass,omitzero"`
	LastRunID string        `json:"last_run_id,omitempty"`
}

// DescribeSchedule reads the Schedule of Reconcile.
func DescribeSchedule(ctx context.Context, connection temporal.Client) (schedule Schedule, err error) {
	described, err := connection.ScheduleClient().GetHandle(ctx, ScheduleID).Describe(ctx)
	if errors.As(err, new(*serviceerror.NotFound)) {
		return schedule, ErrNoSchedule
	} else if err != nil {
		return schedule, fmt.Errorf("read the schedule: %w", err)
	}
	schedule.Paused = described.Schedule.State.Paused
	if intervals := described.Schedule.Spec.Intervals; len(intervals) > 0 {
		schedule.Interval = intervals[0].Every
	}
	if next := described.Info.NextActionTimes; len(next) > 0 && !schedule.Paused {
		schedule.NextPass = next[0]
	}
	for _, action := range described.Info.RecentActions {
		if action.StartWorkflowResult != nil && action.ActualTime.After(schedule.LastPass) {
			schedule.LastPass, schedule.LastRunID = action.ActualTime, action.StartWorkflowResult.WorkflowID
		}
	}
	return schedule, nil
}

// Passes may overlap, so that one which is stuck holds up no other.
const overlap = enums.SCHEDULE_OVERLAP_POLICY_ALLOW_ALL

// syncSchedule creates the Schedule, or gives it that interval. It returns the Schedule as it found it.
func syncSchedule(ctx context.Context, config Config, interval time.Duration) (Schedule, error) {
	schedule, err := DescribeSchedule(ctx, config.Temporal)
	if errors.Is(err, ErrNoSchedule) {
		_, err = config.Temporal.ScheduleClient().Create(ctx, temporal.ScheduleOptions{
			ID: ScheduleID, Overlap: overlap, CatchupWindow: 10 * time.Second,
			Action: &temporal.ScheduleWorkflowAction{
				ID: ScheduleID, Workflow: string(plan.Reconcile), Args: []any{workflows.ReshapeInput{}},
				TaskQueue: workflows.TaskQueue, WorkflowTaskTimeout: workflows.HeartbeatTimeout,
			},
			Note: "Workers keep this in step with `requorum reconcile set`. Pausing it also stops the passes that events start.",
		})
	} else if schedule.Interval == interval {
		return schedule, err
	}
	if err != nil && !errors.Is(err, failure.ErrScheduleAlreadyRunning) {
		return schedule, err
	}
	return schedule, setInterval(ctx, config, interval)
}

// setInterval sends a conflict token, which the SDK's own Update does not, so that it
// cannot undo a pause made meanwhile. The server drops an update that conflicts in silence.
func setInterval(ctx context.Context, config Config, interval time.Duration) error {
	service := config.Temporal.WorkflowService()
	described, err := service.DescribeSchedule(ctx, &workflowservice.DescribeScheduleRequest{Namespace: config.Namespace, ScheduleId: ScheduleID})
	if err != nil {
		return fmt.Errorf("read the schedule: %w", err)
	}
	wanted, pass := described.Schedule, described.Schedule.GetAction().GetStartWorkflow()
	if pass == nil {
		return fmt.Errorf("the schedule %q starts no workflow; delete it, and a worker makes it again", ScheduleID)
	}
	if wanted.Spec = (&schedulepb.ScheduleSpec{}); interval > 0 {
		wanted.Spec.Interval = []*schedulepb.IntervalSpec{{Interval: durationpb.New(interval)}}
	}
	pass.Header = nil // It has the trace of the call that created the schedule, which every pass would share.
	// This bounds how many pile up with no worker. The next pass takes up the copies of one that is cut short.
	pass.WorkflowExecutionTimeout = durationpb.New(max(3*interval, time.Minute))
	_, err = service.UpdateSchedule(ctx, &workflowservice.UpdateScheduleRequest{
		Namespace: config.Namespace, ScheduleId: ScheduleID, Schedule: wanted, ConflictToken: described.ConflictToken, RequestId: rand.Text(),
	})
	return err
}
