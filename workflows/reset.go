package workflows

import (
	"errors"
	"fmt"

	"go.temporal.io/sdk/workflow"
)

// errReset stops an execution that a Reset has made. It has copied its plan and
// approval, or will be sent that again, so it only cleans up and continues as a fresh
// run. Until it gets that far, the worker refuses its activities.
var errReset = errors.New("the run was reset, and starts again with a new plan")

// madeByReset is true even while the history before the Reset is replayed, so it must not steer the workflow.
func madeByReset(ctx workflow.Context) bool {
	info := workflow.GetInfo(ctx)
	return info.OriginalRunID != "" && info.OriginalRunID != info.WorkflowExecution.RunID
}

// wasReset turns true at the point of a Reset, on every replay alike: GetVersion
// gives the default in the copied history, and records a marker when first asked after it.
func (r *run) wasReset(ctx workflow.Context) bool {
	if !r.reset && madeByReset(ctx) {
		point := fmt.Sprint("reset-", workflow.GetInfo(ctx).GetCurrentHistoryLength())
		r.reset = workflow.GetVersion(ctx, point, workflow.DefaultVersion, 1) != workflow.DefaultVersion
	}
	return r.reset
}
