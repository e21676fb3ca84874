# A thousand pairs of one shoe in four sizes, one pair for each buyer. `seckill demo` applies this file.
# The window is wide so that the sale is open whenever you try it: kubectl apply -f examples/event.yaml
apiVersion: seckill.dev/v1alpha1
kind: SeckillEvent
metadata:
  name: drop
spec:
  startsAt: "2025-01-01T10:00:00+08:00"
  endsAt: "2045-01-01T12:00:00+08:00"
  items:
    - {sku: shoe-41, product: shoe, stock: 250, price: {amount: "199.00", currency: CNY}}
    - {sku: shoe-42, product: shoe, stock: 250, price: {amount: "199.00", currency: CNY}}
    - {sku: shoe-43, product: shoe, stock: 250, price: {amount: "199.00", currency: CNY}}
    - {sku: shoe-44, product: shoe, stock: 250, price: {amount: "199.00", currency: CNY}}
  limitPerBuyer: 1
  payment:
    holdFor: 15m
