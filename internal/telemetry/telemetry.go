// Package telemetry sets up OpenTelemetry tracing from the standard variables.
package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/time/rate"
)

// flushTimeout is the longest that an exit waits for a collector which took the last export. It waits for no other.
const flushTimeout = 250 * time.Millisecond

// Start installs the global tracer provider and W3C propagation. Spans are
// exported only if an OTLP endpoint is set, but always have real IDs, so that
// processes which do export share one trace. Tracing never stops a repair:
// whatever goes wrong with it is a warning. Call stop before exiting.
func Start(service, version string, log *slog.Logger) (stop func()) {
	return start(service, version, log, new(collector))
}

func start(service, version string, log *slog.Logger, destination *collector) (stop func()) {
	warnings := rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		warnings.Do(func() { log.Warn("traces are being dropped", "cause", err) })
	}))

	ctx, abandon := context.WithCancel(context.Background())
	identity, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", service), attribute.String("service.version", version)),
		resource.WithFromEnv())
	if err != nil {
		otel.Handle(err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(identity), sdktrace.WithIDGenerator(seededIDs{}))
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}))
	if !exporting() {
		return abandon
	}
	if err := destination.connect(ctx, provider); err != nil {
		otel.Handle(err)
		return abandon
	}
	began := time.Now()
	return func() {
		defer abandon()
		if !destination.answers.Load() {
			if time.Since(began) > flushTimeout { // A quicker command has given it no chance.
				otel.Handle(errors.New("the collector has not answered"))
			}
			return
		}
		ctx, cancel := context.WithTimeout(ctx, flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			otel.Handle(err)
		}
	}
}

// Tracer makes Requorum's own spans.
func Tracer() trace.Tracer { return otel.Tracer("github.com/requorum/requorum") }
