# The Job of Skaffold's load-test profile. Skaffold fills in the container's image and command.
apiVersion: batch/v1
kind: Job
metadata: {name: crowd, namespace: seckill}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 1800
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: crowd
          image: seckill
          env:
            - name: SECKILL_BUYER_SECRET
              valueFrom: {secretKeyRef: {name: seckill-generated, key: buyer-secret}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
