package workerwatch

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/opentelemetry"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/requorum/requorum/workflows"
)

// Instrument has a Temporal client, and the workers made from it, report to /metrics.
func (w *Watch) Instrument(options *client.Options) {
	options.MetricsHandler = w.sdk
	options.Interceptors = append(options.Interceptors, &runCounter{})
}

func sdkMetrics(registry prometheus.Registerer) (client.MetricsHandler, error) {
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, fmt.Errorf("export the SDK's metrics: %w", err)
	}
	// The SDK times in seconds, and OpenTelemetry's own buckets are made for milliseconds.
	seconds := metric.NewView(metric.Instrument{Kind: metric.InstrumentKindHistogram}, metric.Stream{
		Aggregation: metric.AggregationExplicitBucketHistogram{Boundaries: []float64{0.005, 0.025, 0.1, 0.5, 2, 10, 60, 300, 3600}},
	})
	meter := metric.NewMeterProvider(metric.WithReader(reader), metric.WithView(seconds)).Meter("temporal-sdk-go")
	return opentelemetry.NewMetricsHandler(opentelemetry.MetricsHandlerOptions{Meter: meter, UseMonotonicCounters: true}), nil
}

// runCounter counts runs as they end. A workflow's metrics handler is silent during a replay.
type runCounter struct{ interceptor.InterceptorBase }

type countedRun struct {
	interceptor.WorkflowInboundInterceptorBase
}

func (*runCounter) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &countedRun{interceptor.WorkflowInboundInterceptorBase{Next: next}}
}

func (c *countedRun) ExecuteWorkflow(ctx workflow.Context, input *interceptor.ExecuteWorkflowInput) (any, error) {
	result, err := c.Next.ExecuteWorkflow(ctx, input)
	if !workflow.IsContinueAsNewError(err) {
		workflow.GetMetricsHandler(ctx).WithTags(map[string]string{"outcome": outcome(err)}).Counter("runs").Inc(1)
	}
	return result, err
}

func outcome(err error) string {
	switch {
	case err == nil:
		return "succeeded"
	case temporal.IsCanceledError(err):
		return "cancelled"
	case workflows.ResultOf("", err).Error == "":
		return "partly_done"
	}
	return "failed"
}
