{{- $name := include "seckill.name" . }}
{{- $worker := include "seckill.pod" (list $ "worker" dict dict) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "seckill.metadata" (list $ "operator" "worker-template") | nindent 2 }}
data:
  worker.yaml: |
    {{- $worker | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "seckill.metadata" (list $ "operator") | nindent 2 }}
rules:
  {{- .Files.Get "files/operator-rules.yaml" | nindent 2 }}
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [{{ $name }}-gateway-surge, {{ $name }}-inventory-surge]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "seckill.metadata" (list $ "operator") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-operator}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-operator, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "seckill.metadata" (list $ "operator") | nindent 2 }}
spec:
  replicas: 1
  revisionHistoryLimit: 3
  # Two versions would undo each other's worker templates, and a sale does not need the operator meanwhile.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "seckill.selector" (list $ "operator") | nindent 6 }}
  template:
    {{- include "seckill.pod" (list $ "operator" dict (dict "checksum/worker-template" (sha256sum $worker))) | nindent 4 }}
