{{- define "seckill.mysql" -}}
args:
  # Below the volume's root, since initialising needs an empty folder and the root may hold lost+found.
  - --datadir=/var/lib/mysql/data
  - --mysqlx=OFF
  - --secure-file-priv=NULL
  - --skip-name-resolve
  # Probes and restarting pods count as failed connections, which would get their address blocked.
  - --host-cache-size=0
  - --max-connections=1000
  - --innodb-buffer-pool-size=512M
  # The catalog follows the binlog to see edits made in SQL.
  - --log-bin=binlog
  - --binlog-row-metadata=FULL
  - --binlog-expire-logs-seconds=86400
env:
  - {name: MYSQL_DATABASE, value: seckill}
  - {name: MYSQL_USER, value: seckill}
  - {{ include "seckill.password" (list $ "MYSQL_PASSWORD" "database-password") }}
  - {name: MYSQL_ROOT_HOST, value: localhost}
  - {{ include "seckill.password" (list $ "MYSQL_ROOT_PASSWORD" "database-root-password") }}
  - {name: MYSQL_INITDB_SKIP_TZINFO, value: "1"}
{{- end -}}

{{- with .Values.database }}
{{- if and (not .existingSecret) (eq .bundled.type "mysql") }}
{{ include "seckill.store" (dict "root" $ "name" "mysql" "section" "database" "own" .bundled "image" .bundled.images.mysql
  "uid" 999 "port" 3306 "dataPath" "/var/lib/mysql" "scratch" (list "/tmp" "/var/run/mysqld")
  "file" (dict "path" "/docker-entrypoint-initdb.d/binlog.sql" "text" "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'seckill'@'%';\n")
  "container" (include "seckill.mysql" $)) }}
{{- end }}
{{- end }}
