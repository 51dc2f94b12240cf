import math
import re
import socket
import subprocess
from pathlib import Path

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from posto_stream.errors import InputError
from posto_stream.events import Alarm, Forecast, PropertyVerdict, Reject, Status
from posto_stream.publish import metrics as module
from posto_stream.publish.metrics import Metrics
from tests.servers import LOOPBACK, PROMTOOL, free_port, http_get, needs_prometheus
from tests.transports import incident, verdict

STALE = Status("rover", 1, "stale", now="UNKNOWN", cause="stale")
RICH = verdict(
    forecast=Forecast(50, 0.3, 12, 1.2),
    properties={"settles": PropertyVerdict("SAFE", "SAFE", 0, 0, 0.4, True)},
)


def after(*events, **keywords):
    metrics = Metrics(**keywords)
    for event in events:
        metrics.observe(event)
    return metrics


def value(metrics, name, **labels):
    return metrics.registry.get_sample_value(f"posto_{name}", labels)


def samples(metrics):
    families = text_string_to_metric_families(generate_latest(metrics.registry).decode())
    return [sample for family in families for sample in family.samples]


def test_counters_start_at_zero():
    fresh = {(s.name, *s.labels.values()): s.value for s in samples(Metrics())}
    for series in [("records",), ("incidents", "critical"), ("rejects", "stream_limit"), ("shed_records",)]:
        assert fresh[(f"posto_{series[0]}_total", *series[1:])] == 0


def test_a_verdict_gives_its_figures_forecast_and_properties():
    metrics = after(verdict(now="UNKNOWN", cause="mismatch", margin=math.nan), RICH)
    expected = {
        "now": 0, "margin": 0.5, "valid_trajectories": 1200, "mismatches_total": 1, "stream_records_total": 2,
        "forecast_risk": 0.3, "forecast_time_to_violation_seconds": 1.2,
    }  # fmt: skip
    assert {name: value(metrics, name, stream="rover") for name in expected} == expected
    assert value(metrics, "property_pending", stream="rover", property="settles") == 1
    assert value(metrics, "records_total") == 2
    assert value(metrics, "unknown_verdicts_total", cause="mismatch") == 1


def test_urgency_orders_a_fleet():
    rising = [
        [verdict(now="UNKNOWN", cause="gap", risk_now=math.nan), Status("rover", 1, "signed_off")],
        [verdict(verdict="UNSAFE")],
        [verdict(now="UNKNOWN", cause="gap", risk_now=math.nan)],
        [verdict(now="UNSAFE"), STALE],
        [incident("opened"), verdict()],
        [verdict(now="UNSAFE", risk_now=0.01)],
        [verdict(now="UNSAFE", risk_now=1.0)],
        [incident("opened", "critical"), STALE],
    ]
    found = [value(after(*events), "urgency", stream="rover") for events in rising]
    assert found == [0, 1, 2, 3, 4, 5.005, 5.5, 6]


def test_a_silent_stream_shows_nothing_safe():
    metrics = after(RICH, STALE)
    assert [value(metrics, name, stream="rover") for name in ("now", "verdict", "stale")] == [1, 1, 1]
    assert value(metrics, "property_now", stream="rover", property="settles") == 1
    assert value(metrics, "risk_now", stream="rover") is None


@pytest.mark.parametrize(
    ("event", "stale"),
    [
        (verdict(), 0),
        (Status("rover", 1, "signed_off"), 0),
        (Status("rover", 1, "retired"), 1),
        (Status("rover", 1, "reset"), 1),
        (Reject("rover", None, "syntax", ""), 1),
    ],
)
def test_stale_stands_until_the_stream_speaks_or_signs_off(event, stale):
    assert value(after(STALE, event), "stale", stream="rover") == stale


def test_a_violation_that_is_already_over_leaves_its_time():
    metrics = after(incident("opened"), incident("updated", severity="critical"))
    assert value(metrics, "open_incidents", stream="rover", severity="critical") == 1
    assert value(metrics, "open_incidents", stream="rover", severity="warning") == 0
    metrics.observe(incident("closed", severity="critical"))
    metrics.observe(verdict())
    assert value(metrics, "open_incidents", stream="rover", severity="critical") == 0
    then = value(metrics, "last_unsafe_timestamp_seconds", stream="rover", severity="critical")
    assert 0 < then <= value(metrics, "clock_timestamp_seconds")


def test_a_warning_that_turns_critical_counts_once_as_each():
    critical = incident("updated", "critical")
    metrics = after(incident("opened"), incident("updated"), critical, critical)
    assert [value(metrics, "incidents_total", severity=each) for each in ("warning", "critical")] == [1, 1]


def test_an_alarm_shows_before_its_verdict():
    metrics = after(verdict(), Alarm("rover", 2, "measured", "x > 1", {}, -1))
    assert value(metrics, "now", stream="rover") == 2
    assert value(metrics, "last_unsafe_timestamp_seconds", stream="rover", severity="critical")


def test_series_are_bounded_and_names_stay_text():
    names = ['quote" back\\slash\n{}', *map(str, range(500))]
    metrics = after(
        *(Reject(f"r{name}", None, "syntax", "") for name in names), *map(verdict, names), max_streams=3
    )
    metrics.forget("1")
    assert {s.labels["stream"] for s in samples(metrics) if "stream" in s.labels} == set(names[:2])
    assert value(metrics, "records_total") == len(names)


def test_latency_buckets_are_cumulative_and_include_their_bound():
    metrics = Metrics()
    for seconds in (0.001, 0.002, 100):
        metrics.observe_latency(seconds)
    counts = [value(metrics, "latency_seconds_bucket", le=le) for le in ("0.0005", "0.001", "10.0", "+Inf")]
    assert counts == [0, 1, 2, 3]


@needs_prometheus
def test_promtool_accepts_every_kind_of_series():
    metrics = after(
        verdict(now="UNKNOWN", cause="mismatch"), incident("opened"), RICH, verdict('"\n', margin=math.inf)
    )
    metrics.watch_sink("out", int, int)
    text = generate_latest(metrics.registry)
    checked = subprocess.run([PROMTOOL, "check", "metrics"], input=text, capture_output=True)
    assert checked.returncode == 0, checked.stderr


def test_health_and_readiness(monkeypatch):
    metrics, port, ready = after(verdict()), free_port(), []
    metrics.serve(LOOPBACK, port, lambda: bool(ready))
    try:
        assert "posto_records_total 1.0" in http_get(port, "/metrics")[1]
        assert [http_get(port, path)[0] for path in ("/healthz", "/readyz", "/")] == [200, 503, 404]
        ready.append(True)
        metrics.beat()
        assert http_get(port, "/readyz")[0] == 200
        monkeypatch.setattr(module, "HEALTHY_SECONDS", 0)
        assert [http_get(port, path)[0] for path in ("/healthz", "/readyz")] == [503, 503]
    finally:
        metrics.close()


def test_a_port_that_is_taken_is_an_input_error():
    with socket.create_server((LOOPBACK, 0)) as taken, pytest.raises(InputError, match="already in use"):
        Metrics().serve(*taken.getsockname(), bool)


def test_the_operations_page_lists_every_metric():
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    metrics = after(verdict(now="UNKNOWN", cause="mismatch"), incident("opened"), RICH)
    names = {family.name + "_total" * (family.type == "counter") for family in metrics.collect()}
    assert names <= set(re.findall(r"`(posto_\w+)`", page))
