# Routes Seckill's alerts: critical ones page, warnings go to chat, and the rest is only shown in Alertmanager.
route:
  receiver: nobody
  group_by: [namespace, alertname, event]
  # A sale lasts minutes, so the usual 30s and 5m would be too late.
  group_wait: 5s
  group_interval: 15s
  repeat_interval: 1h
  routes:
    - {receiver: pager, matchers: ['alertname=~"Seckill.*"', severity="critical"]}
    - {receiver: chat, matchers: ['alertname=~"Seckill.*"', severity="warning"]}

inhibit_rules:
  # Only the highest severity of one backlog is sent.
  - source_matchers: [alertname="SeckillBacklogHigh", severity="critical"]
    target_matchers: ['alertname=~"SeckillBacklog.*"', 'severity=~"warning|info"']
    equal: [namespace, event]
  - source_matchers: [alertname="SeckillBacklogHigh", severity="warning"]
    target_matchers: [alertname="SeckillBacklogHigh", severity="info"]
    equal: [namespace, event]
  # A service that is down explains the breakers in front of it.
  - source_matchers: [alertname="SeckillServiceDown"]
    target_matchers: [alertname="SeckillBreakerOpen"]
    equal: [namespace]

receivers:
  - name: nobody
  - name: pager
    webhook_configs: [{url: "https://pager.example.com/alerts", send_resolved: true}]
  - name: chat
    webhook_configs: [{url: "https://chat.example.com/alerts", send_resolved: true}]
