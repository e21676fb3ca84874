{{- /* A rule that admits the release's own components. Takes (list $ PORT COMPONENTS). */ -}}
{{- define "seckill.admit" -}}
- ports: [{port: {{ index . 1 }}}]
  from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: seckill
          app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
        matchExpressions:
          - {key: app.kubernetes.io/component, operator: In, values: {{ toJson (last .) }}}
{{- end -}}

{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $policy := . }}
{{- $callers := dict "inventory" (list "gateway" "operator") "order" (list "gateway" "inventory" "operator") "image" (list "gateway" "operator") }}
{{- range $role := list "gateway" "inventory" "order" "image" "worker" "operator" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "seckill.metadata" (list $ $role) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "seckill.selector" (list $ $role) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- /* To Kubernetes an empty list of peers means everyone, so an empty value leaves its rule out. */}}
    {{- with $policy.metricsFrom }}
    - {ports: [{port: admin}], from: {{ toJson . }}}
    {{- end }}
    {{- with get $callers $role }}
    {{- include "seckill.admit" (list $ "grpc" .) | nindent 4 }}
    {{- end }}
    {{- if eq $role "gateway" }}
    - {ports: [{port: http}]}
    {{- include "seckill.admit" (list $ "shop" (list "test")) | nindent 4 }}
    {{- end }}
    {{- if and $policy.shopFrom (has $role (list "gateway" "order")) }}
    - {ports: [{port: {{ eq $role "gateway" | ternary "shop" "grpc" }}}], from: {{ toJson $policy.shopFrom }}}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
