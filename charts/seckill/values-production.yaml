# Your own stores and credentials, and room for a rush. Copy this file, and create the Secrets that it names first.

redis:
  existingSecret: seckill-stores
broker:
  existingSecret: seckill-stores
database:
  existingSecret: seckill-stores
  tls: true

buyers:
  existingSecret: seckill-shop
shop:
  existingSecret: seckill-shop
webhooks:
  existingSecret: seckill-shop

gateway:
  replicas: 3
  surgeReplicas: 9
  resources:
    requests: {cpu: 1, memory: 384Mi}
inventory:
  replicas: 2
  surgeReplicas: 2
  resources:
    requests: {cpu: 1, memory: 256Mi}
order:
  resources:
    requests: {cpu: 500m, memory: 384Mi}
worker:
  resources:
    requests: {cpu: 500m, memory: 256Mi}
images:
  replicas: 2
  storage:
    url: s3://example-bucket/seckill
    existingSecret: seckill-s3
  resources:
    requests: {cpu: 500m, memory: 512Mi}
