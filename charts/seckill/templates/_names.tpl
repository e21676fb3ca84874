{{/*
Starts every object's name. It is short enough for a StatefulSet's revision label, and valid as a Service's name,
which a release's name need not be.
*/}}
{{- define "seckill.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (and (contains "seckill" $name) (regexMatch "^[a-z]" $name)) -}}
{{- $name = printf "seckill-%s" $name -}}
{{- end -}}
{{- $name | trunc 36 | trimAll "-" -}}
{{- end -}}

{{/* A namespace has no dots, so no two releases in a cluster share a prefix. */}}
{{- define "seckill.prefix" -}}
{{- .Values.prefix | default (printf "%s.%s" .Release.Namespace .Release.Name) -}}
{{- end -}}

{{- define "seckill.image" -}}
{{- with .Values.image -}}
{{- $repository := required "Set image.repository to where you pushed Seckill's image." .repository -}}
{{- if regexMatch "[:@][^/]*$" $repository -}}
{{- fail "image.repository must not have a tag or a digest: use image.tag or image.digest." -}}
{{- end -}}
{{- $repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion | toJson | trimAll "\"" }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* The rest take (list $ COMPONENT). */}}

{{- define "seckill.selector" -}}
app.kubernetes.io/name: seckill
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end -}}

{{- define "seckill.labels" -}}
{{- $ := first . -}}
{{ include "seckill.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" | trunc 63 | trimAll "-._" }}
{{- end -}}

{{/* A third item replaces the component at the end of the name. */}}
{{- define "seckill.metadata" -}}
name: {{ include "seckill.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "seckill.labels" . | nindent 2 }}
{{- end -}}

{{- define "seckill.host" -}}
{{ include "seckill.name" (first .) }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end -}}

{{/* The section of the values that configures a component. */}}
{{- define "seckill.section" -}}
{{ get (dict "image" "images") (last .) | default (last .) }}
{{- end -}}

{{/* The Secret with a section's credentials. Takes (list $ SECTION). */}}
{{- define "seckill.secret" -}}
{{ (get (first .).Values (last .)).existingSecret | default (printf "%s-generated" (include "seckill.name" (first .))) }}
{{- end -}}
