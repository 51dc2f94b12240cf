# docker compose -f docker/compose.yml up --build, then open http://127.0.0.1:3000
name: posto-stream

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates, so that months of output cannot fill the disk

x-posto: &posto
  <<: *service
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  read_only: true
  cap_drop: [ALL]
  tmpfs: [/tmp]
  depends_on: [mosquitto]

services:
  mosquitto:
    <<: *service
    image: eclipse-mosquitto:2.0
    ports: ["127.0.0.1:1883:1883"]
    volumes:
      - ./mosquitto.conf:/mosquitto/config/mosquitto.conf:ro
      - mosquitto:/mosquitto/data

  vehicle:
    <<: *posto
    command: [demo, --to, "mqtt://mosquitto:1883/fleet/+", --vehicles, "3"]
    volumes: ["cache:/var/cache/posto"]

  monitor:
    <<: *posto
    command: [run, /etc/posto/monitor.toml]
    ports: ["127.0.0.1:9470:9470"]
    volumes:
      - ./monitor.toml:/etc/posto/monitor.toml:ro
      - state:/var/lib/posto
      - cache:/var/cache/posto
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9470/healthz')"]
      interval: 15s
      start_period: 60s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/etc/alertmanager/alertmanager.yml, --storage.path=/alertmanager, --cluster.listen-address=]
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # No account exists, and so no password: visitors can only view.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/posto-stream.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/posto-stream.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/posto-stream.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/posto-stream.json:ro

volumes:
  alertmanager:
  cache:
  mosquitto:
  prometheus:
  state:
