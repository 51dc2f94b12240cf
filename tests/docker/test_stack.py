"""The files in docker/, with the real servers that they configure."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from posto_stream.service.config import load_config
from tests.servers import (
    LOOPBACK,
    PROMTOOL,
    Alertmanager,
    Broker,
    Prometheus,
    Webhook,
    find_program,
    free_port,
    http_get,
    needs_alertmanager,
    needs_prometheus,
    publish,
    wait_until,
)

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"
COMPOSE = find_program("docker-compose")
SHIPPED_TIMES = bool(os.environ.get("POSTO_TEST_SHIPPED_TIMES"))  # takes two minutes

MODEL = {
    "state_vars": ["x"],
    "ranges": {"w": [-0.1, 0.1]},
    "equations": {"x'": "x + w"},
    "safety_constraints": [["x", ">=", 1]],
    "properties": {"bounded": "G(x < 5)"},
}
STREAM = 'rover "7"'


def read_yaml(name):
    return yaml.safe_load((DOCKER / name).read_text())


@needs_prometheus
def test_alert_rules_fire_and_resolve():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        done = subprocess.run(
            [PROMTOOL, *arguments], cwd=DOCKER / "prometheus", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(not COMPOSE, reason="docker-compose is not installed")
def test_compose_accepts_its_file():
    assert subprocess.run([COMPOSE, "-f", DOCKER / "compose.yml", "config", "-q"]).returncode == 0


def test_the_stack_is_on_loopback_and_its_parts_name_each_other():
    services = read_yaml("compose.yml")["services"]
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert all((DOCKER / v.split(":")[0]).exists() for v in service.get("volumes", []) if v[0] == ".")
    config = load_config(DOCKER / "monitor.toml")
    assert (ROOT / Path(config.model).relative_to(DOCKER)).is_file()
    assert config.sources[0] in services["vehicle"]["command"]
    (job,) = read_yaml("prometheus/prometheus.yml")["scrape_configs"]
    assert job["static_configs"][0]["targets"] == [config.metrics.replace("0.0.0.0", "monitor")]


def start_alerting(stack, folder, metrics_port):
    """The shipped configurations, with local addresses and shorter times."""
    webhook = stack.enter_context(Webhook())
    routing, scraping = read_yaml("alertmanager.yml"), read_yaml("prometheus/prometheus.yml")
    rules = (DOCKER / "prometheus/alerts.yml").read_text()
    if not SHIPPED_TIMES:
        rules = rules.replace("< 60", "< 5")
        routing["route"]["group_interval"] = "1s"
        scraping["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    (folder / "alerts.yml").write_text(rules)
    routing["receivers"][0]["webhook_configs"] = [{"url": webhook.url}]
    alertmanager = stack.enter_context(Alertmanager(folder, routing))
    scraping["rule_files"] = [str(folder / "alerts.yml")]
    scraping["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [
        f"{LOOPBACK}:{alertmanager.port}"
    ]
    scraping["scrape_configs"][0]["static_configs"][0]["targets"] = [f"{LOOPBACK}:{metrics_port}"]
    return stack.enter_context(Prometheus(folder, scraping)), webhook


def dashboard_queries():
    variables = {"$__interval": "10s", "$__rate_interval": "2m", "$__range": "15m"}
    variables["$stream"] = json.dumps(STREAM)[1:-1]
    for panel in json.loads((DOCKER / "grafana/dashboard.json").read_text())["panels"]:
        for target in panel.get("targets", []):
            query = target["expr"]
            for name, value in variables.items():
                query = query.replace(name, value)
            yield query


@needs_prometheus
@needs_alertmanager
@pytest.mark.timeout(600)
def test_a_short_violation_reaches_a_webhook_and_resolves_and_the_dashboard_has_data(tmp_path):
    def drive(start, positions):
        states = ({"t": t, "state": {"x": [x - 0.04, x + 0.04]}} for t, x in enumerate(positions, start))
        publish(broker, f"fleet/{STREAM}", map(json.dumps, states))

    def notified(status):
        critical = (alert for alert in webhook.alerts if alert["labels"]["alertname"] == "PostoCritical")
        return next((alert for alert in critical if alert["status"] == status), None)

    port = free_port()
    (tmp_path / "model.json").write_text(json.dumps(MODEL))
    (tmp_path / "run.toml").write_text('model = "model.json"\nstale_after = 600\n[monitor]\nhorizon = 50\n')
    with ExitStack() as stack:
        broker = stack.enter_context(Broker(tmp_path))
        flags = [
            "--source",
            broker.url("fleet/+"),
            "--sink",
            broker.url("posto"),
            "--metrics",
            f"{LOOPBACK}:{port}",
        ]
        command = [sys.executable, "-m", "posto_stream", "run", tmp_path / "run.toml", *flags]
        monitor = stack.enter_context(subprocess.Popen(command, cwd=tmp_path))
        stack.callback(monitor.terminate)
        prometheus, webhook = start_alerting(stack, tmp_path, port)
        wait_until(lambda: http_get(port, "/readyz")[0] == 200, 200)
        drive(0, [0.8])
        wait_until(lambda: prometheus.query("posto_now == 0"), 100, 0.2)
        assert not notified("firing")

        # The whole excursion is sent at once, so it is over before the next scrape.
        drive(1, [0.87, 0.94, 1.01, 1.06, 1.0, 0.93, 0.86, *[0.8] * 30])
        assert wait_until(lambda: notified("firing"), 60)["labels"]["stream"] == STREAM
        wait_until(lambda: notified("resolved"), 150)

        for query in dashboard_queries():
            assert any(series["value"][1] != "NaN" for series in prometheus.query(query)), query
        text = http_get(port, "/metrics")[1]
        checked = subprocess.run([PROMTOOL, "check", "metrics"], input=text, capture_output=True, text=True)
        assert checked.returncode == 0, checked.stderr
        assert "posto_records_total 38.0" in text
