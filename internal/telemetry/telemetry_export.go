package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
)

// collector is an OTLP client that knows whether its last export was taken.
type collector struct {
	otlptrace.Client
	answers atomic.Bool
}

func (c *collector) UploadTraces(ctx context.Context, spans []*tracepb.ResourceSpans) error {
	err := c.Client.UploadTraces(ctx, spans)
	c.answers.Store(err == nil)
	return err
}

// connect has the provider export to the collector. It sends an empty export
// in the background, so that by the exit it is known whether to wait for one.
func (c *collector) connect(ctx context.Context, provider *sdktrace.TracerProvider) error {
	switch protocol := otlpVariable("PROTOCOL"); protocol {
	case "", "http/protobuf":
		c.Client = otlptracehttp.NewClient(otlptracehttp.WithRetry(otlptracehttp.RetryConfig{Enabled: false}))
	case "grpc":
		c.Client = otlptracegrpc.NewClient(otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig{Enabled: false}))
	default:
		return fmt.Errorf("the OTLP protocol %q is not supported: use http/protobuf or grpc", protocol)
	}
	exporter, err := otlptrace.New(ctx, c)
	if err != nil {
		return err
	}
	provider.RegisterSpanProcessor(sdktrace.NewBatchSpanProcessor(exporter))
	go func() {
		if err := c.UploadTraces(ctx, nil); err != nil && ctx.Err() == nil {
			otel.Handle(err)
		}
	}()
	return nil
}

func exporting() bool {
	return otlpVariable("ENDPOINT") != "" &&
		!strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") &&
		os.Getenv("OTEL_TRACES_EXPORTER") != "none"
}

func otlpVariable(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}
