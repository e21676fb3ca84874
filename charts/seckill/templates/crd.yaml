{{- /* A template, since Helm never upgrades crds/. Deleting it would delete every event in the cluster. */ -}}
{{- if .Values.crd.install }}
{{- $crd := .Files.Get "files/seckillevents.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "seckill.labels" (list $ "operator") | fromYaml) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false") }}
{{ toYaml $crd }}
{{- end }}
