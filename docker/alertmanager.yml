route:
  receiver: operators
  group_by: [alertname]
  group_wait: 0s
  group_interval: 10s
  repeat_interval: 4h
receivers:
  - name: operators
    # Until a receiver is set here, alerts show only on Alertmanager's own page.
    # webhook_configs:
    #   - url: https://example.org/hook
inhibit_rules:
  - source_matchers: [alertname="PostoCritical"]
    target_matchers: [alertname=~"PostoWarning|PostoForecast"]
    equal: [instance, stream]
