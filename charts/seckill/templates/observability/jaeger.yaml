{{- define "seckill.jaeger" -}}
args: [--config, /config/jaeger.yaml]
env:
  - {name: LISTEN, value: {{ printf (contains ":" .Values.listenAddress | ternary "[%s]" "%s") .Values.listenAddress | quote }}}
{{- end -}}

{{- if .Values.monitoring.bundled.enabled }}
{{ include "seckill.observer" (dict "root" $ "name" "jaeger" "uid" 10001 "ready" "/" "scratch" (list "/tmp")
  "files" (dict "jaeger.yaml" (.Files.Get "files/observability/jaeger.yaml")) "ports" (dict "ui" 16686 "otlp" 4317)
  "callers" (dict "ui" (list "grafana") "otlp" (list "gateway" "inventory" "order" "image" "worker" "operator"))
  "container" (include "seckill.jaeger" $)) }}
{{- end }}
