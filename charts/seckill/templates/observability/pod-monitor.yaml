{{- if .Values.monitoring.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "seckill.monitoringMetadata" (list $ "metrics" .Values.monitoring.labels) | nindent 2 }}
spec:
  selector:
    {{- include "seckill.scraped" $ | nindent 4 }}
  podMetricsEndpoints:
    - port: admin
      interval: {{ .Values.monitoring.podMonitor.interval }}
      # The alerts and dashboards need these two, and the label namespace, which the Prometheus Operator adds.
      relabelings:
        - {action: replace, targetLabel: job, replacement: seckill}
        - {action: replace, targetLabel: component, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]}
{{- end }}
