{{/* The OTEL_* variables of every process. Spans go to the bundled Jaeger unless they have somewhere else to go. */}}
{{- define "seckill.otel" -}}
{{- $bundled := dict -}}
{{- if .Values.monitoring.bundled.enabled -}}
{{- $_ := set $bundled "OTEL_EXPORTER_OTLP_ENDPOINT" (printf "http://%s:4317" (include "seckill.host" (list . "jaeger"))) -}}
{{- end -}}
{{- merge (dict) .Values.telemetry.otel $bundled | toYaml -}}
{{- end -}}
