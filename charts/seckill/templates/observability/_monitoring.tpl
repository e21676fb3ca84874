{{/* The OTEL_* variables of every process. Spans go to the bundled Jaeger unless they have somewhere else to go. */}}
{{- define "seckill.otel" -}}
{{- $bundled := dict -}}
{{- if .Values.monitoring.bundled.enabled -}}
{{- $_ := set $bundled "OTEL_EXPORTER_OTLP_ENDPOINT" (printf "http://%s:4317" (include "seckill.host" (list . "jaeger"))) -}}
{{- end -}}
{{- merge (dict) .Values.telemetry.otel $bundled | toYaml -}}
{{- end -}}

{{/* The release's alert rules, as YAML with the key "groups". */}}
{{- define "seckill.alerts" -}}
{{- $scope := printf "job=\"seckill\", namespace=%q" .Release.Namespace -}}
{{- $text := .Files.Get "files/observability/alerts.yaml" | replace "<<scope>>" $scope -}}
{{- $text = $text | replace "<<namespace>>" .Release.Namespace | replace "<<runbookUrl>>" .Values.monitoring.runbookUrl -}}
{{- with .Values.monitoring.thresholds -}}
{{- if or (gt (float64 .backlogInfo) (float64 .backlogWarning)) (gt (float64 .backlogWarning) (float64 .backlogCritical)) -}}
{{- fail "monitoring.thresholds must rise from backlogInfo through backlogWarning to backlogCritical." -}}
{{- end -}}
{{- range $name, $value := . }}{{ $text = replace (printf "<<%s>>" $name) (toJson $value) $text }}{{ end -}}
{{- end -}}
{{- fromYaml $text | toYaml -}}
{{- end -}}

{{/* Selects the pods that have /metrics. */}}
{{- define "seckill.scraped" -}}
matchLabels:
  app.kubernetes.io/name: seckill
  app.kubernetes.io/instance: {{ .Release.Name | quote }}
matchExpressions:
  - {key: app.kubernetes.io/component, operator: In, values: [gateway, inventory, order, image, worker, operator]}
{{- end -}}

{{/* Metadata with more labels. Takes (list $ NAME LABELS). */}}
{{- define "seckill.monitoringMetadata" -}}
{{- $metadata := include "seckill.metadata" (list (first .) "monitoring" (index . 1)) | fromYaml -}}
{{- set $metadata "labels" (merge (dict) (last .) $metadata.labels) | toYaml -}}
{{- end -}}
