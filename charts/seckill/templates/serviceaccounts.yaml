{{- range $role := list "gateway" "inventory" "order" "image" "worker" "operator" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "seckill.metadata" (list $ $role) | nindent 2 }}
  {{- with (get $.Values (include "seckill.section" (list $ $role))).serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
