package runtrace_test

import (
	"bytes"
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/activities"
	"github.com/requorum/requorum/cluster/plan"
	"github.com/requorum/requorum/internal/runtrace"
)

func failOneQueue(context.Context, activities.Batch) (outcome activities.Outcome, _ error) {
	outcome.Failed.Add(plan.Failure{Queue: "a\nb", Cause: "no room"})
	return outcome, nil
}

func oneBatch(ctx workflow.Context) error {
	ctx, end := runtrace.Phase(workflow.WithStartToCloseTimeout(ctx, time.Minute), "work")
	err := workflow.ExecuteActivity(ctx, failOneQueue, activities.Batch{Index: 4}).Get(ctx, nil)
	end(err)
	return err
}

func TestABatchWithAFailedQueueIsMarkedAndLogged(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder)))
	var log bytes.Buffer
	tracing, err := runtrace.NewInterceptor("", slog.New(slog.NewTextHandler(&log, nil)))
	require.NoError(t, err)
	environment := new(testsuite.WorkflowTestSuite).NewTestWorkflowEnvironment()
	environment.SetWorkerOptions(worker.Options{Interceptors: []interceptor.WorkerInterceptor{tracing}})
	environment.RegisterActivity(failOneQueue)
	environment.ExecuteWorkflow(oneBatch)
	require.NoError(t, environment.GetWorkflowError())

	require.Len(t, recorder.Ended(), 3)
	batch, phase := recorder.Ended()[0], recorder.Ended()[1]
	require.Equal(t, phase.SpanContext().SpanID(), batch.Parent().SpanID())
	require.Equal(t, sdktrace.Status{Code: codes.Error, Description: `1 queue failed, such as "a\nb": no room`}, batch.Status())
	require.Subset(t, batch.Attributes(), []attribute.KeyValue{attribute.Int("batch", 5), attribute.Int("queues.failed", 1)})
	require.Contains(t, log.String(), "trace_id="+batch.SpanContext().TraceID().String()+" step=failOneQueue")
}
