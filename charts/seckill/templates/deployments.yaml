{{- /*
A surge Deployment is a second set of pods behind the same Service. Its manifest has no replica count, so the operator
can set one without a fight with Helm, GitOps or the autoscaler, which all deal with the base.
*/ -}}
{{- range $role := list "gateway" "inventory" "order" "image" }}
{{- $own := get $.Values (include "seckill.section" (list $ $role)) }}
{{- range $pool := $own.surgeReplicas | empty | ternary (list "base") (list "base" "surge") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "seckill.metadata" (list $ $role (eq $pool "base" | ternary $role (printf "%s-surge" $role))) | nindent 2 }}
spec:
  {{- if and (eq $pool "base") (not $own.autoscaling.enabled) }}
  replicas: {{ int $own.replicas }}
  {{- end }}
  revisionHistoryLimit: 3
  strategy:
    type: RollingUpdate
    {{- if and (eq $role "image") (include "seckill.imagesOnOneNode" $) }}
    # The new pod may land on another node, and cannot attach the volume until the old one has gone.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
    {{- end }}
  selector:
    matchLabels:
      {{- include "seckill.selector" (list $ $role) | nindent 6 }}
      seckill.dev/pool: {{ $pool }}
  template:
    {{- include "seckill.pod" (list $ $role (dict "seckill.dev/pool" $pool) dict) | nindent 4 }}
{{- end }}
{{- end }}
