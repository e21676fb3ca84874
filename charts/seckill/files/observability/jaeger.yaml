# Jaeger 2, with its traces in memory. LISTEN is an address such as 0.0.0.0 or [::].
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
  telemetry: {metrics: {level: none}}
extensions:
  jaeger_storage: {backends: {memory: {memory: {max_traces: 30000}}}}
  jaeger_query:
    storage: {traces: memory}
    http: {endpoint: "${env:LISTEN}:${env:UI_PORT:-16686}"}
    grpc: {endpoint: "127.0.0.1:${env:QUERY_PORT:-16685}"}
receivers:
  otlp: {protocols: {grpc: {endpoint: "${env:LISTEN}:${env:OTLP_PORT:-4317}"}}}
exporters:
  jaeger_storage_exporter: {trace_storage: memory}
