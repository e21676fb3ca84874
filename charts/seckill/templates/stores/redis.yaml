{{- define "seckill.redis" -}}
# Not the image's entrypoint, which would load the search, JSON and other modules.
command: [redis-server]
args:
  - --dir
  - /data
  - --requirepass
  - $(REDISCLI_AUTH)
  - --maxmemory
  - {{ .Values.redis.bundled.maxMemory | quote }}
  - --maxmemory-policy
  - noeviction
  - --appendonly
  - "yes"
  - --save
  - ""
env:
  - {{ include "seckill.password" (list $ "REDISCLI_AUTH" "redis-password") }}
{{- end -}}

{{- with .Values.redis }}
{{- if not .existingSecret }}
{{ include "seckill.store" (dict "root" $ "name" "redis" "section" "redis" "own" .bundled "image" .bundled.image
  "uid" 999 "port" 6379 "dataPath" "/data" "scratch" (list "/tmp") "container" (include "seckill.redis" $)) }}
{{- end }}
{{- end }}
