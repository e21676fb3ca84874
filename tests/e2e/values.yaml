# Small enough for two releases on a node with two cores.
gateway:
  replicas: 2
  resources: &small {requests: {cpu: 20m}}
inventory: {replicas: 1, surgeReplicas: 1, resources: *small}
order: {replicas: 1, resources: *small}
images: {resources: *small}
worker: {resources: *small}
operator: {resources: *small}
shutdownDelaySeconds: 3
