{{/*
A bundled observer: its ConfigMap, Deployment, Service and NetworkPolicy. Takes a dict of
  root, name, uid, files (name: text, mounted in /config), ports (name: number; "ui" is probed at `ready`),
  callers (port name: components), scratch (folders that it writes to), container (the rest, as YAML),
  and optionally mounts, volumes and serviceAccount.
*/}}
{{- define "seckill.observer" -}}
{{- $ := .root -}}
{{- $self := list $ .name -}}
{{- $name := printf "%s-%s" (include "seckill.name" $) .name -}}
{{- $own := $.Values.monitoring.bundled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "seckill.metadata" $self | nindent 2 }}
data:
  {{- range $file, $content := .files }}
  {{ $file }}: |
    {{- $content | nindent 4 }}
  {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "seckill.metadata" $self | nindent 2 }}
spec:
  replicas: 1
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      {{- include "seckill.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "seckill.selector" $self | fromYaml) $.Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ merge (dict "checksum/config" (toJson .files | sha256sum)) $.Values.podAnnotations | toJson }}
    spec:
      automountServiceAccountToken: {{ .serviceAccount | default false }}
      {{- if .serviceAccount }}
      serviceAccountName: {{ $name }}
      {{- end }}
      {{- include "seckill.podBasics" (list $ dict .uid) | nindent 6 }}
      containers:
        - name: {{ .name }}
          image: {{ get $own.images .name | quote }}
          {{- include "seckill.containerBasics" $ | nindent 10 }}
          {{- .container | nindent 10 }}
          ports:
            {{- range $port, $number := .ports }}
            - {name: {{ $port }}, containerPort: {{ $number }}}
            {{- end }}
          readinessProbe: {httpGet: {path: {{ .ready }}, port: ui}, periodSeconds: 5, timeoutSeconds: 5}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            {{- range $index, $path := .scratch }}
            - {name: scratch-{{ $index }}, mountPath: {{ $path }}}
            {{- end }}
            {{- range .mounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- range $index, $_ := .scratch }}
        - {name: scratch-{{ $index }}, emptyDir: {sizeLimit: 4Gi}}
        {{- end }}
        {{- range .volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "seckill.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "seckill.selector" $self | nindent 4 }}
  ports:
    {{- range $port, $number := .ports }}
    - {name: {{ $port }}, port: {{ $number }}, targetPort: {{ $port }}}
    {{- end }}
{{- if $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "seckill.metadata" $self | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "seckill.selector" $self | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $components := .callers }}
    {{- include "seckill.admit" (list $ $port $components) | nindent 4 }}
    {{- end }}
{{- end }}
{{- end -}}
