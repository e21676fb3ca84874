# The sale of Skaffold's load-test profile. It is open until it is deleted.
apiVersion: seckill.dev/v1alpha1
kind: SeckillEvent
metadata: {name: load-test}
spec:
  startsAt: "2026-01-01T00:00:00Z"
  endsAt: "2099-01-01T00:00:00Z"
  items: [{sku: shoe-42, stock: 50000}]
  deletionPolicy: Delete
