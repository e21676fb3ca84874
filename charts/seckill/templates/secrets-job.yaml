{{- /*
Passwords are made in the cluster, so they are in no render and no release record, and never change.
Helm and Argo CD run this as a hook and then remove it with its permissions. To kubectl it is a plain Job, whose spec
cannot be edited: hence the hash in its name.
*/ -}}
{{- define "seckill.hook" -}}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}

{{- $needed := and .Values.webhooks.url (not .Values.webhooks.existingSecret) }}
{{- range list "buyers" "shop" "grpc" "redis" "broker" "database" }}
{{- $needed = or $needed (not (get $.Values .).existingSecret) }}
{{- end }}
{{- if $needed }}
{{- $name := include "seckill.name" . }}
{{- $container := dict "command" (list "python" "-m" "seckill_operator.make_secrets" .Release.Namespace (printf "%s-generated" $name)) }}
{{- $pod := dict "serviceAccountName" (printf "%s-secrets" $name) "automountServiceAccountToken" true }}
{{- $spec := include "seckill.job" (list $ "secrets" $container $pod) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "seckill.metadata" (list $ "secrets") | nindent 2 }}
  {{- include "seckill.hook" -2 | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "seckill.metadata" (list $ "secrets") | nindent 2 }}
  {{- include "seckill.hook" -2 | nindent 2 }}
rules:
  # Kubernetes cannot limit "create" to a name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}-generated], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "seckill.metadata" (list $ "secrets") | nindent 2 }}
  {{- include "seckill.hook" -1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-secrets}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-secrets, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "seckill.metadata" (list $ "secrets" (printf "secrets-%s" (sha256sum $spec | trunc 8))) | nindent 2 }}
  {{- include "seckill.hook" 0 | nindent 2 }}
spec:
  {{- $spec | nindent 2 }}
{{- end }}
