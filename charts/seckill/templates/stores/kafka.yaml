{{- /*
The image turns each KAFKA_* variable into a property, and writes them to /opt/kafka/config. It asks for a JAAS file if
a listener's name starts with SASL_, so these have other names. Only CLIENT leaves the pod.
*/ -}}
{{- define "seckill.kafka" -}}
env:
  - {{ include "seckill.password" (list $ "BROKER_PASSWORD" "broker-password") }}
  - {name: CLUSTER_ID, value: c2Vja2lsbC1idW5kbGVkIQ}
  - {name: KAFKA_HEAP_OPTS, value: "-XX:MaxRAMPercentage=50"}
  - {name: KAFKA_NODE_ID, value: "1"}
  - {name: KAFKA_PROCESS_ROLES, value: "broker,controller"}
  - {name: KAFKA_CONTROLLER_QUORUM_VOTERS, value: "1@127.0.0.1:9093"}
  - {name: KAFKA_CONTROLLER_LISTENER_NAMES, value: CONTROLLER}
  - {name: KAFKA_INTER_BROKER_LISTENER_NAME, value: SELF}
  - {name: KAFKA_LISTENERS, value: "CLIENT://:9092,CONTROLLER://127.0.0.1:9093,SELF://127.0.0.1:9094"}
  - {name: KAFKA_ADVERTISED_LISTENERS, value: "CLIENT://{{ include "seckill.host" (list $ "kafka") }}:9092,SELF://127.0.0.1:9094"}
  - {name: KAFKA_LISTENER_SECURITY_PROTOCOL_MAP, value: "CLIENT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT,SELF:PLAINTEXT"}
  - {name: KAFKA_SASL_ENABLED_MECHANISMS, value: PLAIN}
  - name: KAFKA_LISTENER_NAME_CLIENT_PLAIN_SASL_JAAS_CONFIG
    value: org.apache.kafka.common.security.plain.PlainLoginModule required user_seckill="$(BROKER_PASSWORD)";
  # Below the volume's root, where Kafka would take lost+found for a broken partition.
  - {name: KAFKA_LOG_DIRS, value: /var/lib/kafka/data/log}
  # With no replica, an acknowledged order is safe only on the disk.
  - {name: KAFKA_LOG_FLUSH_INTERVAL_MESSAGES, value: "1"}
  - {name: KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR, value: "1"}
  - {name: KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS, value: "4"}
  - {name: KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS, value: "0"}
  - {name: KAFKA_AUTO_CREATE_TOPICS_ENABLE, value: "false"}
{{- end -}}

{{- with .Values.broker }}
{{- if and (not .existingSecret) (eq .bundled.type "kafka") }}
{{ include "seckill.store" (dict "root" $ "name" "kafka" "section" "broker" "own" .bundled "image" .bundled.images.kafka
  "uid" 1000 "port" 9092 "dataPath" "/var/lib/kafka/data" "scratch" (list "/tmp" "/opt/kafka/config" "/opt/kafka/logs")
  "container" (include "seckill.kafka" $)) }}
{{- end }}
{{- end }}
