{{/*
A bundled single-node store: its Service, StatefulSet and NetworkPolicy. Takes a dict of
  root, name, section (redis, broker or database), own (its "bundled" values), image, uid, port, dataPath,
  scratch (folders that it writes to), container (the rest, as YAML), and optionally file (a path and its text).
Its pod carries no version labels, so that upgrading Seckill does not restart it.
*/}}
{{- define "seckill.store" -}}
{{- $ := .root -}}
{{- $self := list $ .name -}}
{{- $name := printf "%s-%s" (include "seckill.name" $) .name -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "seckill.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "seckill.selector" $self | nindent 4 }}
  ports:
    - {name: tcp, port: {{ .port }}, targetPort: client}
{{- with .file }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "seckill.metadata" $self | nindent 2 }}
data:
  {{ base .path }}: {{ quote .text }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "seckill.metadata" $self | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels:
      {{- include "seckill.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "seckill.selector" $self | fromYaml) $.Values.podLabels | toYaml | nindent 8 }}
      {{- with $.Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      {{- include "seckill.podBasics" (list $ dict .uid) | nindent 6 }}
      containers:
        - name: {{ .name }}
          image: {{ .image | quote }}
          {{- include "seckill.containerBasics" $ | nindent 10 }}
          {{- .container | nindent 10 }}
          ports:
            - {name: client, containerPort: {{ .port }}}
          # The databases do not listen on TCP until their first set-up is done, and recovery can be long.
          startupProbe: {tcpSocket: {port: client}, periodSeconds: 2, failureThreshold: 900}
          readinessProbe: {tcpSocket: {port: client}, periodSeconds: 10, timeoutSeconds: 5}
          livenessProbe: {tcpSocket: {port: client}, periodSeconds: 30, timeoutSeconds: 10, failureThreshold: 4}
          resources: {{ toJson .own.resources }}
          volumeMounts:
            - {name: data, mountPath: {{ .dataPath }}}
            {{- range $index, $path := .scratch }}
            - {name: scratch-{{ $index }}, mountPath: {{ $path }}}
            {{- end }}
            {{- with .file }}
            - {name: file, mountPath: {{ .path }}, subPath: {{ base .path }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $index, $_ := .scratch }}
        - {name: scratch-{{ $index }}, emptyDir: {}}
        {{- end }}
        {{- if .file }}
        - {name: file, configMap: {name: {{ $name }}}}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .own.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .own.size }}}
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
    {{- include "seckill.admit" (list $ "client" (without (include "seckill.clients" .section | splitList " ") "migrate")) | nindent 4 }}
{{- end }}
{{- end -}}

{{/* A variable that holds a generated password. Takes (list $ VARIABLE KEY). */}}
{{- define "seckill.password" -}}
{name: {{ index . 1 }}, valueFrom: {secretKeyRef: {name: {{ include "seckill.name" (first .) }}-generated, key: {{ last . }}}}}
{{- end -}}
