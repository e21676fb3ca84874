{{- define "seckill.rabbitmq" -}}
env:
  - {name: RABBITMQ_DEFAULT_USER, value: seckill}
  - {{ include "seckill.password" (list $ "RABBITMQ_DEFAULT_PASS" "broker-password") }}
  - {name: RABBITMQ_NODENAME, value: rabbit@localhost}
  # Keeps the Erlang cookie off the volume, where fsGroup would widen its mode and Erlang then refuse it.
  - {name: HOME, value: /tmp}
{{- end -}}

{{- with .Values.broker }}
{{- if and (not .existingSecret) (eq .bundled.type "rabbitmq") }}
{{ include "seckill.store" (dict "root" $ "name" "rabbitmq" "section" "broker" "own" .bundled "image" .bundled.images.rabbitmq
  "uid" 999 "port" 5672 "dataPath" "/var/lib/rabbitmq" "scratch" (list "/tmp" "/var/log/rabbitmq")
  "file" (dict "path" "/etc/rabbitmq/conf.d/90-seckill.conf" "text" "vm_memory_high_watermark.absolute = 900MiB\n")
  "container" (include "seckill.rabbitmq" $)) }}
{{- end }}
{{- end }}
