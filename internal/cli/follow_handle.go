package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/cenkalti/backoff/v5"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	temporal "go.temporal.io/sdk/client"
	failure "go.temporal.io/sdk/temporal"

	"github.com/requorum/requorum/worker"
	"github.com/requorum/requorum/workflows"
)

// runHandle is one run in Temporal. It follows the run when that continues as new.
type runHandle struct {
	temporal *TemporalClient
	id       string
}

func (r runHandle) describe(ctx context.Context) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, temporalDialTimeout)
	defer cancel()
	described, err := r.temporal.DescribeWorkflowExecution(ctx, r.id, "")
	if errors.As(err, new(*serviceerror.NotFound)) {
		return nil, fmt.Errorf("there is no run %q in namespace %q of Temporal at %s; `requorum runs list` shows those that it has",
			r.id, r.temporal.Namespace, r.temporal.Address)
	} else if err != nil {
		return nil, fmt.Errorf("cannot ask Temporal at %s: %w", r.temporal.Address, err)
	}
	return described, nil
}

func (r runHandle) progress(ctx context.Context) (progress workflows.Progress, err error) {
	if progress, err = worker.ProgressOf(ctx, r.temporal, r.id); err != nil {
		return progress, r.unanswered(err)
	}
	return progress, nil
}

// update sends an Update, and waits until the run has applied it.
func (r runHandle) update(ctx context.Context, name string, arguments ...any) error {
	ctx, cancel := context.WithTimeout(ctx, 2*temporalCallTimeout)
	defer cancel()
	options := temporal.UpdateWorkflowOptions{WorkflowID: r.id, UpdateName: name, Args: arguments, WaitForStage: temporal.WorkflowUpdateStageCompleted}
	_, err := backoff.Retry(ctx, func() (temporal.WorkflowUpdateHandle, error) {
		handle, err := r.temporal.UpdateWorkflow(ctx, options)
		if err == nil {
			err = handle.Get(ctx, nil)
		}
		if refusal, refused := errors.AsType[*failure.ApplicationError](err); refused && refusal.Type() == workflows.StillPlanning {
			return handle, err
		}
		return handle, backoff.Permanent(err)
	}, backoff.WithBackOff(backoff.NewConstantBackOff(progressInterval)), backoff.WithMaxElapsedTime(temporalCallTimeout))
	switch {
	case err == nil:
		return nil
	case failure.IsApplicationError(err):
		return errors.New(workflows.Explain(err))
	case errors.As(err, new(*serviceerror.NotFound)):
		return fmt.Errorf("run %s has ended", r.id)
	}
	return r.unanswered(err)
}

func (r runHandle) unanswered(err error) error {
	return fmt.Errorf("no worker answered for run %s through Temporal at %s (%w); check that `requorum worker` is running", r.id, r.temporal.Address, err)
}

// result waits for the run to end. An error means that the end is not known.
func (r runHandle) result(ctx context.Context) (result workflows.Result, err error) {
	err = r.temporal.GetWorkflow(ctx, r.id, "").Get(ctx, &result)
	if errors.As(err, new(*failure.WorkflowExecutionError)) {
		return workflows.ResultOf(r.id, err), nil
	}
	return result, err
}
