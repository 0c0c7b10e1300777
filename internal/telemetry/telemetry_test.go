package telemetry

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	otlp "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
)

// traceOnce plays a command, and returns the traceparent header that it would pass on.
// Given a collector, the command lasts until that has answered.
func traceOnce(t *testing.T, awaited *collector) string {
	defer start("the-service", "v1", slog.New(slog.DiscardHandler), cmp.Or(awaited, new(collector)))()
	if awaited != nil {
		require.Eventually(t, awaited.answers.Load, 10*time.Second, time.Millisecond)
	}
	ctx, span := Tracer().Start(t.Context(), "the-span")
	defer span.End()
	headers := propagation.MapCarrier{}
	otel.GetTextMapPropagator().Inject(ctx, headers)
	return headers["traceparent"]
}

func httpCollector(t *testing.T) <-chan string {
	received := make(chan string, 2)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		received <- string(body)
	}))
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	return received
}

type grpcCollector struct {
	otlp.UnimplementedTraceServiceServer
	received chan string
}

func (c grpcCollector) Export(_ context.Context, request *otlp.ExportTraceServiceRequest) (*otlp.ExportTraceServiceResponse, error) {
	c.received <- request.String()
	return &otlp.ExportTraceServiceResponse{}, nil
}

func listen(t *testing.T, protocol string) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+listener.Addr().String())
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	return listener
}

func requireSpan(t *testing.T, received <-chan string) {
	require.Empty(t, <-received, "the first export only asks whether the collector answers")
	select {
	case export := <-received:
		require.Contains(t, export, "the-service")
		require.Contains(t, export, "the-span")
	case <-time.After(10 * time.Second):
		require.Fail(t, "no span arrived")
	}
}

func TestWithoutExportTracesAreStillRealAndSampled(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "")
	first, second := traceOnce(t, nil), traceOnce(t, nil)
	require.Regexp(t, `^00-[0-9a-f]{32}-[0-9a-f]{16}-0[13]$`, first)
	require.NotEqual(t, first[:35], second[:35])
}

func TestExportsOverHTTP(t *testing.T) {
	received := httpCollector(t)
	traceOnce(t, new(collector))
	requireSpan(t, received)
}

func TestExportsOverGRPC(t *testing.T) {
	listener, server, received := listen(t, "grpc"), grpc.NewServer(), make(chan string, 2)
	otlp.RegisterTraceServiceServer(server, grpcCollector{received: received})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	traceOnce(t, new(collector))
	requireSpan(t, received)
}

func TestStandardSwitchesTurnExportOff(t *testing.T) {
	for variable, value := range map[string]string{"OTEL_SDK_DISABLED": "TRUE", "OTEL_TRACES_EXPORTER": "none"} {
		t.Run(variable, func(t *testing.T) {
			received := httpCollector(t)
			t.Setenv(variable, value)
			traceOnce(t, nil)
			require.Never(t, func() bool { return len(received) > 0 }, 100*time.Millisecond, time.Millisecond)
		})
	}
}

func TestCollectorThatIsDownDoesNotHoldUpExit(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		listener := listen(t, protocol)
		for _, state := range []string{"silent", "refusing"} {
			quickest := time.Hour // Of several tries, so that a busy machine does not count.
			for range 5 {
				began := time.Now()
				traceOnce(t, nil)
				quickest = min(quickest, time.Since(began))
			}
			require.Less(t, quickest, flushTimeout/5, "%s, %s", protocol, state)
			_ = listener.Close()
		}
	}
}

func TestSeedsDecideIDs(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "")
	defer Start("the-service", "v1", slog.New(slog.DiscardHandler))()
	seeded := func(traceSeed, spanSeed string) trace.SpanContext {
		_, span := Tracer().Start(WithSeeds(t.Context(), traceSeed, spanSeed), "the-span")
		return span.SpanContext()
	}
	require.Equal(t, seeded("a", "1"), seeded("a", "1"))
	require.Equal(t, seeded("a", "1").TraceID(), seeded("a", "2").TraceID())
	require.NotEqual(t, seeded("a", "1").SpanID(), seeded("a", "2").SpanID())
	require.NotEqual(t, seeded("a", "1").TraceID(), seeded("b", "1").TraceID())
}

func TestJaegersAddressIsAPlainURL(t *testing.T) {
	var ui JaegerUI
	require.Empty(t, ui.Link("ab"))
	require.NoError(t, ui.Set("https://ops.example/jaeger/"))
	require.Equal(t, "https://ops.example/jaeger/trace/ab", ui.Link("ab"))
	for _, bad := range []string{"jaeger:16686", "javascript:x", "http://", "http://ada:secret@jaeger", "http://j/?a=b", "http://j/a)b", "http://j/\n"} {
		require.Error(t, ui.Set(bad), bad)
	}
}
