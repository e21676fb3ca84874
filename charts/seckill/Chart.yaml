apiVersion: v2
name: seckill
description: Flash sales on Kubernetes that sell exactly the stock
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [flash-sale, inventory, operator]
