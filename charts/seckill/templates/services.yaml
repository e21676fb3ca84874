{{- range $name, $port := dict "gateway" "http" "shop" "shop" }}
{{- $service := (get $.Values $name).service }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "seckill.metadata" (list $ "gateway" $name) | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector:
    {{- include "seckill.selector" (list $ "gateway") | nindent 4 }}
  ports:
    - {name: http, port: {{ int $service.port }}, targetPort: {{ $port }}}
{{- end }}
{{- range $role := list "inventory" "order" "image" }}
---
# Headless, so that a gRPC client sees every replica and spreads its calls over them.
apiVersion: v1
kind: Service
metadata:
  {{- include "seckill.metadata" (list $ $role) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "seckill.selector" (list $ $role) | nindent 4 }}
  ports:
    - {name: grpc, port: 9000, targetPort: grpc, appProtocol: {{ $.Values.grpc.tlsSecret | empty | ternary "grpc" "tls" }}}
{{- end }}
