# The monitor exports when each stream was last UNSAFE, so a violation between two scrapes still alerts.
# An alert stands for 60 seconds after that, by the monitor's own clock.
groups:
  - name: posto-streams
    rules:
      # Alerts that must not resolve merely because the monitor is down, or has yet to resume their stream.
      - record: stream:posto_alerts:held
        expr: |
          ALERTS{alertname=~"PostoCritical|PostoWarning|PostoStale"}
          and on (job, instance) (up == 0 or posto_clock_timestamp_seconds - posto_process_start_time_seconds < 120)
          unless on (job, instance, stream) posto_last_record_timestamp_seconds

      - alert: PostoCritical
        expr: |
          max by (job, instance, stream) (
            posto_open_incidents{severity="critical"} > 0
            or posto_clock_timestamp_seconds - on (job, instance) group_right ()
               posto_last_unsafe_timestamp_seconds{severity="critical"} < 60
            or stream:posto_alerts:held{alertname="PostoCritical"}
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} was measured unsafe, or probably was unsafe"

      - alert: PostoWarning
        expr: |
          max by (job, instance, stream) (
            posto_open_incidents{severity="warning"} > 0
            or posto_clock_timestamp_seconds - on (job, instance) group_right ()
               posto_last_unsafe_timestamp_seconds{severity="warning"} < 60
            or stream:posto_alerts:held{alertname="PostoWarning"}
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} may have been unsafe"

      - alert: PostoModelMismatch
        expr: |
          posto_clock_timestamp_seconds - on (job, instance) group_right ()
          posto_last_mismatch_timestamp_seconds < 60
        labels: {severity: warning}
        annotations:
          summary: "The model cannot explain the records of {{ $labels.stream }}"

      - alert: PostoStale
        expr: |
          max by (job, instance, stream) (
            posto_stale == 1
            or stream:posto_alerts:held{alertname="PostoStale"}
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} is silent, so its safety is unknown"

      - alert: PostoUnknown
        expr: posto_now == 1 unless posto_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The safety of {{ $labels.stream }} has been unknown for five minutes"

      - alert: PostoForecast
        expr: max_over_time(posto_forecast_risk[30s]) >= 0.2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} is heading for a violation (risk {{ $value | humanizePercentage }})"

  - name: posto-service
    rules:
      - alert: PostoMonitorDown
        expr: up{job="posto-stream"} == 0 or posto_healthy == 0 or absent(up{job="posto-stream"})
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: The monitor is down or hung, so nothing is being checked

      # Without the offset, the first scrape would fire this while a new monitor compiles its model.
      - alert: PostoFallingBehind
        expr: |
          (min_over_time(posto_backlog_age_seconds[30s]) > 2 and posto_backlog_age_seconds offset 30s > 2)
          or increase(posto_shed_records_total[2m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Records arrive faster than they can be sampled

      - alert: PostoSourceDown
        expr: posto_ready == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The monitor cannot receive from one of its sources

      - alert: PostoSinkDropping
        expr: increase(posto_sink_dropped_events_total[2m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sink }} is stuck or slow, and misses events"

      - alert: PostoStreamLimit
        expr: increase(posto_rejects_total{reason="stream_limit"}[2m]) > 0
        labels: {severity: warning}
        annotations:
          summary: New streams are refused, and so not monitored

      - alert: PostoStorageFailing
        expr: increase(posto_storage_errors_total[2m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The state folder cannot be written
