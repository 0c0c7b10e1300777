package runtrace

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/contrib/opentelemetry"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/internal/telemetry"
)

// headerKey is where every Temporal SDK puts a span's context.
const headerKey = "_tracer-data"

// tracing is the SDK's own tracing of clients and activities, with that of workflows replaced.
type tracing struct {
	interceptor.Interceptor
	jaeger telemetry.JaegerUI
	logs   *slog.Logger
}

// NewInterceptor traces a Temporal client, and the workers that are made from it.
func NewInterceptor(jaeger telemetry.JaegerUI, log *slog.Logger) (interceptor.Interceptor, error) {
	standard, err := opentelemetry.NewTracingInterceptor(opentelemetry.TracerOptions{
		HeaderKey:               headerKey,
		AllowInvalidParentSpans: true,
		DisableQueryTracing:     true, // Following a run polls it, which would bury its spans.
	})
	if err != nil {
		return nil, fmt.Errorf("trace Temporal: %w", err)
	}
	return &tracing{standard, jaeger, log}, nil
}

func (t *tracing) logger(runID string, span trace.SpanContext) *slog.Logger {
	return t.logs.With(RunKey, runID, TraceKey, span.TraceID().String())
}

func (t *tracing) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &tracedWorkflow{interceptor.WorkflowInboundInterceptorBase{Next: next}, &execution{tracing: t}}
}

type tracedWorkflow struct {
	interceptor.WorkflowInboundInterceptorBase
	execution *execution
}

func (w *tracedWorkflow) Init(next interceptor.WorkflowOutboundInterceptor) error {
	return w.Next.Init(&tracedCommands{interceptor.WorkflowOutboundInterceptorBase{Next: next}})
}

func (w *tracedWorkflow) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	e, info := w.execution, workflow.GetInfo(ctx)
	ctx = workflow.WithValue(workflow.WithValue(ctx, executionKey{}, e), spanKey{}, readSpan(interceptor.WorkflowHeader(ctx)))
	ctx, end := e.start(ctx, "RunWorkflow:"+info.WorkflowType.Name, info.WorkflowStartTime)
	e.log(ctx, slog.LevelInfo, "a run begins", "workflow", info.WorkflowType.Name, "continued", info.ContinuedExecutionRunID != "")
	result, err := w.Next.ExecuteWorkflow(ctx, in)
	if end(err); err == nil {
		e.log(ctx, slog.LevelInfo, "a run is done")
	} else if !workflow.IsContinueAsNewError(err) {
		e.log(ctx, slog.LevelWarn, "a run has stopped", "cause", err)
	}
	return result, err
}

// tracedCommands passes the current span on to whatever a workflow starts.
type tracedCommands struct {
	interceptor.WorkflowOutboundInterceptorBase
}

func (c *tracedCommands) ExecuteActivity(ctx workflow.Context, name string, arguments ...any) workflow.Future {
	writeSpan(ctx)
	return c.Next.ExecuteActivity(ctx, name, arguments...)
}

func (c *tracedCommands) NewContinueAsNewError(ctx workflow.Context, next any, arguments ...any) error {
	writeSpan(ctx)
	return c.Next.NewContinueAsNewError(ctx, next, arguments...)
}

// readSpan gives no span for a header that is absent or damaged, so the run starts a trace of its own.
func readSpan(header map[string]*common.Payload) trace.SpanContext {
	carrier := propagation.MapCarrier{}
	_ = converter.GetDefaultDataConverter().FromPayload(header[headerKey], &carrier)
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier))
}

func writeSpan(ctx workflow.Context) {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpanContext(context.Background(), currentSpan(ctx)), carrier)
	interceptor.WorkflowHeader(ctx)[headerKey], _ = converter.GetDefaultDataConverter().ToPayload(carrier) // Plain strings cannot fail.
}

func (t *tracing) InterceptActivity(ctx context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return t.Interceptor.InterceptActivity(ctx, &tracedActivity{interceptor.ActivityInboundInterceptorBase{Next: next}, t})
}

// Described is an activity's argument or result that has something to add to its span.
type Described interface {
	// Describe's error is a failure that does not fail the activity.
	Describe() ([]attribute.KeyValue, error)
}

// tracedActivity runs within the span that the SDK's tracing has started.
type tracedActivity struct {
	interceptor.ActivityInboundInterceptorBase
	tracing *tracing
}

func (a *tracedActivity) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	span, info := trace.SpanFromContext(ctx), activity.GetInfo(ctx)
	span.SetAttributes(attribute.String(RunKey, info.WorkflowExecution.ID), attribute.Int("attempt", int(info.Attempt)))
	result, err := a.Next.ExecuteActivity(ctx, in)
	trouble := err
	for _, value := range append([]any{result}, in.Args...) {
		if described, is := value.(Described); is {
			attributes, failure := described.Describe()
			span.SetAttributes(attributes...)
			trouble = errors.Join(trouble, failure)
		}
	}
	if trouble != nil {
		span.SetStatus(codes.Error, trouble.Error())
		a.tracing.logger(info.WorkflowExecution.ID, span.SpanContext()).
			Warn("a step has failed", "step", info.ActivityType.Name, "attempt", info.Attempt, "cause", trouble)
	}
	return result, err
}

// RenameIDs is a ReplaceAttr for the SDK's own logs. It gives their IDs the keys that Requorum's have.
func RenameIDs(_ []string, attribute slog.Attr) slog.Attr {
	switch attribute.Key {
	case "WorkflowID":
		attribute.Key = RunKey
	case "RunID":
		attribute.Key = "execution_id"
	}
	return attribute
}
