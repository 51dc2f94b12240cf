apiVersion: 1
providers:
  - name: posto-stream
    type: file
    options:
      path: /etc/grafana/dashboards
