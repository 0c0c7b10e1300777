# Traces are kept in memory, and are lost at a restart.
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], processors: [batch], exporters: [jaeger_storage_exporter]}
  telemetry:
    metrics: {level: none}

receivers:
  otlp:
    protocols:
      http: {endpoint: "0.0.0.0:4318"}

processors:
  batch:

exporters:
  jaeger_storage_exporter: {trace_storage: recent}

extensions:
  jaeger_storage:
    backends:
      recent:
        memory: {max_traces: 10000}
  jaeger_query:
    storage: {traces: recent}
    http: {endpoint: "0.0.0.0:16686"}
    grpc: {endpoint: "127.0.0.1:16685"}
