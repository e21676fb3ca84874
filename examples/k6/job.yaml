# Each pod sends its share of the load, and the Job fails if any pod misses a threshold.
apiVersion: batch/v1
kind: Job
metadata: {name: k6}
spec:
  # Keep these two and PODS equal.
  parallelism: 2
  completions: 2
  # An index runs once, and one pod's failure does not end the others before they print their summaries.
  completionMode: Indexed
  backoffLimitPerIndex: 0
  activeDeadlineSeconds: 3600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 12345, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: k6
          image: grafana/k6:1.2.3
          args: [run, --quiet, --no-color, --no-usage-report, --address=, /scripts/$(SCENARIO).js]
          env:
            - {name: SCENARIO, value: spike}
            - {name: PODS, value: "2"}
            - {name: EVENT, value: load-test}
            - {name: SECKILL_URL, value: "http://seckill-gateway"}
            - name: SECKILL_BUYER_SECRET
              valueFrom: {secretKeyRef: {name: seckill-generated, key: buyer-secret}}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: scripts, mountPath: /scripts}]
      volumes: [{name: scripts, configMap: {name: k6}}]
