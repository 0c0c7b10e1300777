# A Jaeger that keeps traces in memory, and listens only where the test says.
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
  telemetry:
    metrics: {level: none}
extensions:
  jaeger_storage:
    backends:
      memory: {memory: {max_traces: 100000}}
  jaeger_query:
    storage: {traces: memory}
    http: {endpoint: "${env:QUERY_HTTP}"}
    grpc: {endpoint: "${env:QUERY_GRPC}"}
receivers:
  otlp:
    protocols:
      http: {endpoint: "${env:OTLP_HTTP}"}
exporters:
  jaeger_storage_exporter: {trace_storage: memory}
