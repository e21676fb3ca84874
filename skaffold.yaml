apiVersion: skaffold/v4beta13
kind: Config
metadata:
  name: seckill
build:
  # The tag follows the source, since it is the only way by which a new image reaches the workers' pod template.
  tagPolicy:
    inputDigest: {}
  artifacts:
    - image: seckill
      docker:
        dockerfile: Dockerfile
deploy:
  helm:
    releases:
      - name: seckill
        chartPath: charts/seckill
        namespace: seckill
        createNamespace: true
        setValueTemplates:
          image.repository: "{{.IMAGE_REPO_seckill}}"
          image.tag: "{{.IMAGE_TAG_seckill}}"
  tolerateFailuresUntilDeadline: true
profiles:
  # skaffold dev: one small replica of each part, rebuilt on every change, on localhost:8080 and :8081.
  - name: dev
    activation:
      - command: dev
    patches:
      - op: add
        path: /deploy/helm/releases/0/setValues
        value:
          gateway.replicas: 1
          inventory.replicas: 1
          order.replicas: 1
          shutdownDelaySeconds: 0
    portForward:
      - {resourceType: service, resourceName: seckill-gateway, namespace: seckill, port: 80, localPort: 8080}
      - {resourceType: service, resourceName: seckill-shop, namespace: seckill, port: 80, localPort: 8081}
  # skaffold run -p load-test && skaffold verify -p load-test: a core for each pod, and a crowd inside the cluster.
  - name: load-test
    patches:
      - op: add
        path: /deploy/helm/releases/0/setValues
        value:
          gateway.surgeReplicas: 2
          gateway.resources.requests.cpu: 1
          inventory.resources.requests.cpu: 1
          worker.resources.requests.cpu: 500m
      - op: add
        path: /deploy/helm/hooks
        value:
          after:
            - host:
                command: [sh, -c, 'kubectl --context "$SKAFFOLD_KUBE_CONTEXT" -n seckill apply -f examples/load-test/event.yaml']
    verify:
      - name: crowd
        container:
          name: crowd
          image: seckill
          command: [python, -m, seckill_cli.crowd]
          args: [--url, "http://seckill-gateway", --event, load-test, --sku, shoe-42, --buyers, "200000"]
        executionMode:
          kubernetesCluster:
            jobManifestPath: examples/load-test/crowd.yaml
