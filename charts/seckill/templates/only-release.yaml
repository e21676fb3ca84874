# Two operators in a namespace would fight over its events. This name is the same in every release, so Helm refuses
# to install the second.
apiVersion: v1
kind: ConfigMap
metadata:
  name: seckill-one-release-per-namespace
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "seckill.labels" (list $ "operator") | nindent 4 }}
data:
  prefix: {{ include "seckill.prefix" . | quote }}
