{{- range $role := list "gateway" "inventory" "order" "image" }}
{{- $section := include "seckill.section" (list $ $role) }}
{{- $own := get $.Values $section }}
{{- if $own.autoscaling.enabled }}
{{- if lt (int $own.autoscaling.maxReplicas) (int $own.replicas) }}
{{- fail (printf "%s.autoscaling.maxReplicas must be at least %s.replicas." $section $section) }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "seckill.metadata" (list $ $role) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "seckill.name" $ }}-{{ $role }}}
  minReplicas: {{ int $own.replicas }}
  maxReplicas: {{ int $own.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int $own.autoscaling.cpuPercent }}}
{{- end }}
{{- end }}
