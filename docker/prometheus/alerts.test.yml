# promtool test rules docker/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 10s
tests:
  - name: a violation between two scrapes alerts, then resolves, though the monitor's clock is wrong
    interval: 10s
    input_series:
      - {series: 'posto_clock_timestamp_seconds{job="posto-stream",instance="m"}', values: 5000+10x20}
      - {series: 'posto_open_incidents{job="posto-stream",instance="m",stream="a",severity="critical"}', values: 0x20}
      - series: posto_last_unsafe_timestamp_seconds{job="posto-stream",instance="m",stream="a",severity="critical"}
        values: _ _ 5013x18
      - series: posto_last_unsafe_timestamp_seconds{job="posto-stream",instance="m",stream="b",severity="warning"}
        values: _ _ 5013x18
      - {series: 'posto_last_mismatch_timestamp_seconds{job="posto-stream",instance="m",stream="c"}', values: _ _ 5013x18}
    alert_rule_test:
      - {eval_time: 10s, alertname: PostoCritical}
      - eval_time: 20s
        alertname: PostoCritical
        exp_alerts: &critical
          - exp_labels: {job: posto-stream, instance: m, stream: a, severity: critical}
            exp_annotations: {summary: "a was measured unsafe, or probably was unsafe"}
      - {eval_time: 70s, alertname: PostoCritical, exp_alerts: *critical}
      - eval_time: 20s
        alertname: PostoWarning
        exp_alerts:
          - exp_labels: {job: posto-stream, instance: m, stream: b, severity: warning}
            exp_annotations: {summary: b may have been unsafe}
      - eval_time: 20s
        alertname: PostoModelMismatch
        exp_alerts:
          - exp_labels: {job: posto-stream, instance: m, stream: c, severity: warning}
            exp_annotations: {summary: The model cannot explain the records of c}
      - {eval_time: 80s, alertname: PostoCritical}
      - {eval_time: 80s, alertname: PostoWarning}
      - {eval_time: 80s, alertname: PostoModelMismatch}

  - name: the monitor's death resolves nothing
    interval: 10s
    input_series:
      - {series: 'up{job="posto-stream",instance="m"}', values: 1 1 0x60 1x9}
      - series: posto_open_incidents{job="posto-stream",instance="m",stream="a",severity="critical"}
        values: 1 1 stale _x60 0x9
      - {series: 'posto_stale{job="posto-stream",instance="m",stream="b"}', values: 1 1 stale _x60 0x9}
    alert_rule_test:
      - {eval_time: 40s, alertname: PostoMonitorDown}
      - eval_time: 50s
        alertname: PostoMonitorDown
        exp_alerts: &down
          - exp_labels: {job: posto-stream, instance: m, severity: critical}
            exp_annotations: &down_text {summary: "The monitor is down or hung, so nothing is being checked"}
      - {eval_time: 10m, alertname: PostoCritical, exp_alerts: *critical}
      - eval_time: 10m
        alertname: PostoStale
        exp_alerts: &stale
          - exp_labels: {job: posto-stream, instance: m, stream: b, severity: warning}
            exp_annotations: {summary: "b is silent, so its safety is unknown"}
      - {eval_time: 11m, alertname: PostoCritical}
      - {eval_time: 11m, alertname: PostoStale}
      - {eval_time: 11m, alertname: PostoMonitorDown}

  - name: nor does a restart, until the stream speaks or has had two minutes to be resumed
    interval: 10s
    input_series:
      - {series: 'up{job="posto-stream",instance="m"}', values: 1x20}
      - {series: 'posto_clock_timestamp_seconds{job="posto-stream",instance="m"}', values: 5000+10x20}
      - {series: 'posto_process_start_time_seconds{job="posto-stream",instance="m"}', values: 0 0 5015x18}
      - series: posto_open_incidents{job="posto-stream",instance="m",stream="a",severity="critical"}
        values: 1 1 stale
      - {series: 'posto_stale{job="posto-stream",instance="m",stream="b"}', values: 1 1 stale _ _ 0x9}
      - {series: 'posto_last_record_timestamp_seconds{job="posto-stream",instance="m",stream="b"}', values: _x5 5050x9}
    alert_rule_test:
      - {eval_time: 40s, alertname: PostoStale, exp_alerts: *stale}
      - {eval_time: 50s, alertname: PostoStale}
      - {eval_time: 130s, alertname: PostoCritical, exp_alerts: *critical}
      - {eval_time: 140s, alertname: PostoCritical}

  - name: a hung monitor is down
    interval: 10s
    input_series:
      - {series: 'up{job="posto-stream",instance="m"}', values: 1x9}
      - {series: 'posto_healthy{job="posto-stream",instance="m"}', values: 0x9}
    alert_rule_test:
      - {eval_time: 1m, alertname: PostoMonitorDown, exp_alerts: *down}

  - name: so is one that nothing scrapes
    interval: 10s
    alert_rule_test:
      - eval_time: 1m
        alertname: PostoMonitorDown
        exp_alerts: [{exp_labels: {job: posto-stream, severity: critical}, exp_annotations: *down_text}]

  - name: forecasts, and lasting doubt about a stream that is not silent
    interval: 10s
    input_series:
      - {series: 'posto_forecast_risk{stream="a"}', values: 0.1 0.45 0x9}
      - {series: 'posto_now{stream="a"}', values: 1x32 0}
      - {series: 'posto_now{stream="b"}', values: 1x33}
      - {series: 'posto_stale{stream="b"}', values: 1x33}
    alert_rule_test:
      - {eval_time: 0s, alertname: PostoForecast}
      - eval_time: 20s
        alertname: PostoForecast
        exp_alerts:
          - exp_labels: {stream: a, severity: warning}
            exp_annotations: {summary: a is heading for a violation (risk 45%)}
      - {eval_time: 1m, alertname: PostoForecast}
      - {eval_time: 4m, alertname: PostoUnknown}
      - eval_time: 5m
        alertname: PostoUnknown
        exp_alerts:
          - exp_labels: {stream: a, severity: warning}
            exp_annotations: {summary: The safety of a has been unknown for five minutes}
      - {eval_time: 330s, alertname: PostoUnknown}

  - name: a lasting backlog or any shed record is falling behind, and a spike or a slow start is not
    interval: 10s
    input_series:
      - {series: 'posto_backlog_age_seconds{instance="slow"}', values: 0 9x5 0x20}
      - {series: 'posto_backlog_age_seconds{instance="spike"}', values: 0x4 9 0x20}
      - {series: 'posto_backlog_age_seconds{instance="starting"}', values: _ _ _ 3 13 23 0x20}
      - {series: 'posto_shed_records_total{instance="shedding"}', values: 0 1x25}
    alert_rule_test:
      - eval_time: 50s
        alertname: PostoFallingBehind
        exp_alerts:
          - exp_labels: {instance: slow, severity: warning}
            exp_annotations: &behind {summary: Records arrive faster than they can be sampled}
          - {exp_labels: {instance: shedding, severity: warning}, exp_annotations: *behind}
      - {eval_time: 3m, alertname: PostoFallingBehind}

  - name: faults of the service
    interval: 10s
    input_series:
      - {series: posto_ready, values: 0x9 1x9}
      - {series: 'posto_sink_dropped_events_total{sink="s"}', values: 0 1x20}
      - {series: 'posto_rejects_total{reason="stream_limit"}', values: 0 1x20}
      - {series: posto_storage_errors_total, values: 0 1x20}
    alert_rule_test:
      - eval_time: 1m
        alertname: PostoSourceDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The monitor cannot receive from one of its sources}
      - eval_time: 1m
        alertname: PostoSinkDropping
        exp_alerts:
          - exp_labels: {sink: s, severity: warning}
            exp_annotations: {summary: "s is stuck or slow, and misses events"}
      - eval_time: 1m
        alertname: PostoStreamLimit
        exp_alerts:
          - exp_labels: {reason: stream_limit, severity: warning}
            exp_annotations: {summary: "New streams are refused, and so not monitored"}
      - eval_time: 1m
        alertname: PostoStorageFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The state folder cannot be written}
      - {eval_time: 3m, alertname: PostoSourceDown}
      - {eval_time: 3m, alertname: PostoSinkDropping}
      - {eval_time: 3m, alertname: PostoStreamLimit}
      - {eval_time: 3m, alertname: PostoStorageFailing}
