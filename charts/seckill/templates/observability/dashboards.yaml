{{- with .Values.monitoring }}
{{- if or .dashboards.enabled .bundled.enabled }}
{{- $values := .dashboards }}
{{- $namespace := $.Release.Namespace }}
{{- range $name := list "sale" "platform" }}
{{- /* Releases may share one Grafana, so each gets its own uid, title and file name. */}}
{{- $board := $.Files.Get (printf "files/observability/%s.json" $name) | fromJson }}
{{- $_ := set $board "uid" (printf "%s-%s" $board.uid (sha256sum $namespace | trunc 12)) }}
{{- $_ := set $board "title" (printf "%s: %s" $board.title $namespace) }}
{{- $variables := list }}
{{- range $board.templating.list }}
  {{- if eq .name "namespace" }}
    {{- $variables = append $variables (dict "name" .name "type" "constant" "hide" 2 "query" $namespace) }}
  {{- else if eq .name "jaeger" }}
    {{- $variables = append $variables (set . "current" (dict "text" "Jaeger" "value" $values.jaegerUid)) }}
  {{- else }}
    {{- $variables = append $variables . }}
  {{- end }}
{{- end }}
{{- $_ := set $board.templating "list" $variables }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "seckill.monitoringMetadata" (list $ (printf "dashboard-%s" $name) (ternary $values.labels dict $values.enabled)) | nindent 2 }}
  annotations: {{ toJson $values.annotations }}
data:
  seckill-{{ $namespace }}-{{ $name }}.json: {{ toJson $board | quote }}
{{- end }}
{{- end }}
{{- end }}
