// Package monitor is what nodes and workers have in common on --http: /livez, /readyz and /metrics.
package monitor

import (
	"context"
	"io"
	"net"
	"net/http"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/trace"

	"github.com/requorum/requorum/cluster/secure"
)

// maxScrapes bounds the scrapes in progress. More are answered 503.
const maxScrapes = 16

// Server is one process's HTTP server.
type Server struct {
	// Metrics puts "requorum_" before every name.
	Metrics prometheus.Registerer
	Routes  *http.ServeMux

	server *http.Server
}

// Serve starts to answer on listener, behind web's guard. Ready says why the process cannot do its work, or is nil.
func Serve(listener net.Listener, web secure.Web, ready func() error) *Server {
	registry := prometheus.NewRegistry()
	s := &Server{Metrics: prometheus.WrapRegistererWithPrefix("requorum_", registry), Routes: http.NewServeMux()}
	s.Metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s.Routes.HandleFunc("GET /livez", probe(func() error { return nil }))
	s.Routes.HandleFunc("GET /readyz", probe(ready))
	s.Routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	s.server = &http.Server{
		Handler: s.Routes, MaxHeaderBytes: 64 << 10,
		ReadTimeout: 5 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
	}
	web.Protect(s.server)
	go func() { _ = s.server.Serve(listener) }() // It ends when it is closed.
	return s
}

func probe(obstacle func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := obstacle(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	}
}

// Announce adds the metrics that say what the process is. The role is "node" or "worker". Identity may be nil.
func (s *Server) Announce(role, version string, identity *secure.Identity) {
	if identity != nil {
		s.Metrics.MustRegister(prometheus.NewGaugeFunc(
			prometheus.GaugeOpts{Name: "certificate_expiry_timestamp_seconds", Help: "When the certificate in --certs expires."},
			func() float64 { return float64(identity.Certificate().NotAfter.Unix()) }))
	}
	s.Metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "build_info", Help: "Always 1. The labels say what this process is.",
		ConstLabels: prometheus.Labels{"role": role, "version": version, "go_version": runtime.Version()},
	}, func() float64 { return 1 }))
}

// Close closes the listener and every connection.
func (s *Server) Close() { _ = s.server.Close() }

// Flag is a truth value as a metric.
func Flag(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

// Untraced returns a context whose calls leave no traces, for looks that are repeated all day.
func Untraced(ctx context.Context) context.Context {
	return trace.ContextWithSpanContext(ctx, trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}}))
}
