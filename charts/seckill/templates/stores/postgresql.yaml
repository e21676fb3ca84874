{{- define "seckill.postgresql" -}}
args: [-c, max_connections=500, -c, shared_buffers=256MB]
env:
  - {name: POSTGRES_DB, value: seckill}
  - {name: POSTGRES_USER, value: seckill}
  - {{ include "seckill.password" (list $ "POSTGRES_PASSWORD" "database-password") }}
{{- end -}}

{{- with .Values.database }}
{{- if and (not .existingSecret) (eq .bundled.type "postgresql") }}
{{ include "seckill.store" (dict "root" $ "name" "postgresql" "section" "database" "own" .bundled "image" .bundled.images.postgresql
  "uid" 999 "port" 5432 "dataPath" "/var/lib/postgresql" "scratch" (list "/tmp" "/var/run/postgresql")
  "container" (include "seckill.postgresql" $)) }}
{{- end }}
{{- end }}
