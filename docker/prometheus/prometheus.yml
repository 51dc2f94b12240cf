global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [alerts.yml]
alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
scrape_configs:
  - job_name: posto-stream # PostoMonitorDown looks for this name
    static_configs:
      - targets: ["monitor:9470"]
