{{- if .Values.monitoring.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "seckill.monitoringMetadata" (list $ "alerts" .Values.monitoring.labels) | nindent 2 }}
spec:
  {{- include "seckill.alerts" $ | nindent 2 }}
{{- end }}
