{{- /*
The id that marks the database as this release's. It is made in the cluster, so it is the same after every render, and
differs from that of a namesake in another cluster. The Job runs as the one in secrets-job.yaml does.
*/ -}}
{{- $name := printf "%s-release-id" (include "seckill.name" .) }}
{{- $label := printf "%s/%s" .Release.Namespace .Release.Name }}
{{- $container := dict "command" (list "python" "-m" "seckill.migrations.make_release_id" .Release.Namespace $name $label) }}
{{- $pod := dict "serviceAccountName" $name "automountServiceAccountToken" true }}
{{- $spec := include "seckill.job" (list $ "release-id" $container $pod) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "seckill.metadata" (list $ "release-id") | nindent 2 }}
  {{- include "seckill.hook" -2 | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "seckill.metadata" (list $ "release-id") | nindent 2 }}
  {{- include "seckill.hook" -2 | nindent 2 }}
rules:
  # Kubernetes cannot limit "create" to a name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "seckill.metadata" (list $ "release-id") | nindent 2 }}
  {{- include "seckill.hook" -1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "seckill.metadata" (list $ "release-id" (printf "id-%s" (sha256sum $spec | trunc 8))) | nindent 2 }}
  {{- include "seckill.hook" 0 | nindent 2 }}
spec:
  {{- $spec | nindent 2 }}
