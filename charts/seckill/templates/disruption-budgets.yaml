{{- if .Values.disruptionBudget.enabled }}
{{- range $role := list "gateway" "inventory" "order" "image" "worker" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "seckill.metadata" (list $ $role) | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $.Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "seckill.selector" (list $ $role) | nindent 6 }}
{{- end }}
{{- end }}
