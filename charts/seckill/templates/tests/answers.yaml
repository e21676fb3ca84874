{{- $env := list
  (dict "name" "SECKILL_URL" "value" (printf "http://%s:%d" (include "seckill.host" (list $ "gateway")) (int .Values.gateway.service.port)))
  (dict "name" "SECKILL_SHOP_URL" "value" (printf "http://%s:%d" (include "seckill.host" (list $ "shop")) (int .Values.shop.service.port)))
  (dict "name" "SECKILL_SHOP_TOKEN" "valueFrom" (dict "secretKeyRef" (dict "name" (include "seckill.secret" (list $ "shop")) "key" "shop-token")))
}}
{{- $container := dict "command" (list "python" "-c" (.Files.Get "files/helm_test.py")) "env" $env }}
{{- $spec := include "seckill.job" (list $ "test" $container (dict "automountServiceAccountToken" false)) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "seckill.metadata" (list $ "test" (printf "test-%s" (sha256sum $spec | trunc 8))) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  {{- $spec | nindent 2 }}
