// Package runtrace gives each run one trace, and log lines that name it.
//
// Temporal runs workflow code again whenever a worker takes a run up or answers
// a query. So the IDs of a workflow's spans are derived from its execution, and
// a span is sent only by the worker that sees it end for the first time.
package runtrace

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/internal/telemetry"
)

// The keys of the IDs in spans and logs.
const (
	RunKey   = "run_id"
	TraceKey = "trace_id"
)

// execution is the tracing of one execution of a workflow.
type execution struct {
	*tracing
	spans int
}

type (
	executionKey struct{}
	spanKey      struct{}
)

// Trace returns the ID of the run's trace, and its page in Jaeger. Either may be empty.
func Trace(ctx workflow.Context) (id, link string) {
	e, traced := ctx.Value(executionKey{}).(*execution)
	if !traced || !currentSpan(ctx).HasTraceID() {
		return "", ""
	}
	id = currentSpan(ctx).TraceID().String()
	return id, e.jaeger.Link(id)
}

func currentSpan(ctx workflow.Context) trace.SpanContext {
	span, _ := ctx.Value(spanKey{}).(trace.SpanContext)
	return span
}

// Phase starts the span of a phase, which is the parent of the activities
// started with the context that it returns. It leaves nothing in the history.
func Phase(ctx workflow.Context, name string) (_ workflow.Context, end func(error)) {
	e, traced := ctx.Value(executionKey{}).(*execution)
	if !traced {
		return ctx, func(error) {}
	}
	ctx, end = e.start(ctx, "Phase:"+name, workflow.Now(ctx))
	e.log(ctx, slog.LevelInfo, "a phase begins", "phase", name)
	return ctx, end
}

// start's end must not be deferred: deferred calls also run when a worker drops a workflow from its cache.
func (e *execution) start(ctx workflow.Context, name string, began time.Time) (_ workflow.Context, end func(error)) {
	info := workflow.GetInfo(ctx)
	e.spans++
	parent := trace.ContextWithSpanContext(context.Background(), currentSpan(ctx))
	_, span := telemetry.Tracer().Start(telemetry.WithSeeds(parent, info.FirstRunID, fmt.Sprint(info.WorkflowExecution.RunID, "/", e.spans)),
		name, trace.WithTimestamp(began), trace.WithAttributes(attribute.String(RunKey, info.WorkflowExecution.ID)))
	return workflow.WithValue(ctx, spanKey{}, span.SpanContext()), func(err error) {
		if workflow.IsReplaying(ctx) {
			return
		}
		if err != nil && !workflow.IsContinueAsNewError(err) {
			span.SetStatus(codes.Error, err.Error())
		}
		span.End(trace.WithTimestamp(workflow.Now(ctx)))
	}
}

func (e *execution) log(ctx workflow.Context, level slog.Level, text string, attributes ...any) {
	if info := workflow.GetInfo(ctx); !workflow.IsReplaying(ctx) {
		e.logger(info.WorkflowExecution.ID, currentSpan(ctx)).Log(context.Background(), level, text, attributes...)
	}
}
