{{- define "seckill.imagesOnOneNode" -}}
{{- with .Values.images.storage }}{{ if and (not .url) (ne .accessMode "ReadWriteMany") }}true{{ end }}{{ end -}}
{{- end -}}

{{- if and (include "seckill.imagesOnOneNode" .) (or (gt (int .Values.images.replicas) 1) .Values.images.autoscaling.enabled) }}
{{- fail "Several image replicas need shared storage: set images.storage.url, or images.storage.accessMode to ReadWriteMany." }}
{{- end }}
{{- with .Values.images.storage }}
{{- if not (or .url .existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "seckill.metadata" (list $ "image" "images") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [{{ .accessMode }}]
  {{- with .storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .size }}}
{{- end }}
{{- end }}
