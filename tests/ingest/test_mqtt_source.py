import asyncio
import json
import subprocess
import time

import pytest

from posto_stream.events import Alarm, Incident, Reject, Status
from posto_stream.ingest import inbox
from tests.servers import (
    Broker,
    InProcessBroker,
    Mosquitto,
    Relay,
    eventually,
    find_program,
    needs_mosquitto,
    publish,
)
from tests.service.running import service_inside
from tests.transports import (
    in_event_loop,
    numbered,
    outgoing,
    payloads,
    records,
    sink_at,
    source_at,
    statuses,
    take,
    verdict,
)


@pytest.mark.parametrize("kind", dict.fromkeys([Broker, InProcessBroker]))
@in_event_loop
async def test_wildcards_name_streams_and_retained_messages_are_marked(tmp_path, kind):
    with kind(tmp_path) as broker:
        publish(broker, "fleet/old/state", [b"kept"], retain=True)
        async with source_at(broker.url("fleet/+/state"), mqtt={"keepalive_seconds": 1}) as source:
            await eventually(lambda: source.ready)
            publish(broker, "fleet/røver 7/state", [b"live"])
            received = [(d.payload, d.topic, d.stream, d.retained) for d in await take(source, 2)]
    assert received == [
        (b"kept", "fleet/old/state", "old", True),
        (b"live", "fleet/røver 7/state", "røver 7", False),
    ]


@in_event_loop
async def test_own_events_are_skipped_but_records_that_resemble_them_are_not(tmp_path):
    events = [
        verdict('a"b'), Alarm("a", 1, "record", "x > 1", {}, -1), Status("", None, "started"),
        Incident("a", 1, 1, "opened", "warning", "record", "x > 1", 1, 1, 0.5),
        Reject("a", None, "syntax", "?"),
    ]  # fmt: skip
    lookalike = b'{"type":"status","stream":"a","t":1,"state":{"x":1}}'
    with Broker(tmp_path) as broker:
        async with source_at(broker.url("#")) as source:
            await eventually(lambda: source.ready)
            async with sink_at(broker.url("posto")) as sink:
                await sink.send(outgoing(*events))
            publish(broker, "posto/a/status", [lookalike])
            assert await payloads(source, 1) == [lookalike]


@needs_mosquitto
@in_event_loop
async def test_the_broker_keeps_what_was_not_acknowledged_and_what_came_meanwhile(tmp_path):
    named = {"client_id": "depot"}
    with Mosquitto(tmp_path) as broker:
        async with source_at(broker.url("in"), mqtt=named) as source:
            await eventually(lambda: source.ready)
            publish(broker, "in", numbered(6))
            deliveries = await take(source, 6, acknowledge=False)
            for handled in (1, 0, 4):  # 4 waits for 2 and 3
                deliveries[handled].acknowledge()
        publish(broker, "in", numbered(2, start=6))
        async with source_at(broker.url("in"), mqtt=named) as source:
            assert await payloads(source, 6) == numbered(6, start=2)


@needs_mosquitto
@in_event_loop
async def test_a_broker_restart_neither_loses_nor_repeats_messages(tmp_path):
    with Mosquitto(tmp_path) as broker:
        async with source_at(broker.url("in")) as source:
            await eventually(lambda: source.ready)
            publish(broker, "in", numbered(50))
            early = await take(source, 50, acknowledge=False)
            broker.restart()
            publish(broker, "in", numbered(50, start=50))
            assert await payloads(source, 50) == numbered(50, start=50)
            for delivery in early:
                delivery.acknowledge()
            await eventually(lambda: source.ready)
            assert statuses(source) == ["connected", "disconnected", "connected"]


@needs_mosquitto
@in_event_loop
async def test_a_burst_survives_mosquittos_default_queue_limit(tmp_path):
    with Mosquitto(tmp_path, max_queued_messages=1000) as broker:
        async with source_at(broker.url("in")) as source:
            await eventually(lambda: source.ready)
            publish(broker, "in", numbered(5000))
            assert await payloads(source, 5000) == numbered(5000)


@needs_mosquitto
@in_event_loop
async def test_a_full_inbox_pushes_back_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "CAPACITY_BYTES", 10_000)
    sent = numbered(300, width=1000)
    with Mosquitto(tmp_path) as broker:
        async with source_at(broker.url("in")) as source:
            await eventually(lambda: source.ready)
            publish(broker, "in", sent)
            await asyncio.sleep(0.2)
            first = await payloads(source, 1)
            assert len(first) <= 10
            assert first + await payloads(source, 300 - len(first)) == sent


@needs_mosquitto
@in_event_loop
async def test_a_connection_that_goes_dead_without_closing_is_replaced(tmp_path):
    with Mosquitto(tmp_path) as broker, Relay(broker.port) as relay:
        async with source_at(f"mqtt://127.0.0.1:{relay.port}/in", mqtt={"keepalive_seconds": 1}) as source:
            await eventually(lambda: source.ready)
            relay.abandon()
            publish(broker, "in", [b"during the stall"])
            assert await payloads(source, 1) == [b"during the stall"]
            assert statuses(source)[:2] == ["connected", "disconnected"]


@needs_mosquitto
@pytest.mark.parametrize("outage", ["stall", "hang_up"])
@in_event_loop
async def test_the_session_outlives_attempts_to_connect_that_get_no_answer(tmp_path, outage):
    with Mosquitto(tmp_path) as broker, Relay(broker.port) as relay:
        async with source_at(f"mqtt://127.0.0.1:{relay.port}/in", mqtt={"keepalive_seconds": 1}) as source:
            await eventually(lambda: source.ready)
            getattr(relay, outage)()
            publish(broker, "in", [b"during the outage"])
            await eventually(lambda: relay.connections >= 3)
            relay.resume()
            assert await payloads(source, 1) == [b"during the outage"]
            await eventually(lambda: source.ready)
        assert ", c1, k1)" not in (broker.folder / "log").read_text()  # no clean session


@in_event_loop
async def test_an_absent_broker_is_reported_once_and_then_found(tmp_path):
    broker = Broker(tmp_path)
    async with source_at(broker.url("in")) as source:
        await asyncio.sleep(0.5)
        assert not source.ready
        assert statuses(source) == ["disconnected"]
        with broker:
            await eventually(lambda: source.ready)


@pytest.mark.skipif(not find_program("mosquitto_passwd"), reason="mosquitto is not installed")
@in_event_loop
async def test_credentials_come_from_the_environment_or_a_file_and_are_never_reported(tmp_path, monkeypatch):
    subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "monitor", "s3same"], check=True)
    (tmp_path / "password").write_text("s3same\r\n")
    monkeypatch.setenv("POSTO_MQTT_USERNAME", "monitor")
    monkeypatch.setenv("POSTO_MQTT_PASSWORD", "s3same-not")
    with Mosquitto(tmp_path, allow_anonymous="false", password_file=tmp_path / "users") as broker:
        for end_at in (source_at, sink_at):
            async with end_at(broker.url("in")) as end:
                (report,) = await eventually(lambda: end.reports)
            assert "not authorized" in report.detail.lower()
            assert "s3same" not in report.detail
        async with source_at(broker.url("in"), mqtt={"password_file": str(tmp_path / "password")}) as source:
            await eventually(lambda: source.ready)
            monkeypatch.setenv("POSTO_MQTT_PASSWORD", "s3same")
            async with sink_at(broker.url("in"), verbatim_topic=True) as sink:
                await sink.send(records([b"let in"]))
            assert await payloads(source, 1) == [b"let in"]


def issue_certificate(folder, name, *extra):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", *key, "-out", f"{name}.crt", "-subj", f"/CN={name}", *extra]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return str(folder / f"{name}.crt"), str(folder / f"{name}.key")


@needs_mosquitto
@pytest.mark.skipif(not find_program("openssl"), reason="openssl is not installed")
@in_event_loop
async def test_tls_checks_both_ends(tmp_path):
    authority, _ = issue_certificate(tmp_path, "ca", "-addext", "keyUsage=keyCertSign")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    server = issue_certificate(tmp_path, "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    client = issue_certificate(tmp_path, "client", *signed)
    trusted = {"ca_file": authority, "certificate_file": client[0], "key_file": client[1]}
    tls = {"cafile": authority, "certfile": server[0], "keyfile": server[1], "require_certificate": "true"}
    with Mosquitto(tmp_path, **tls) as broker:
        url = f"mqtts://127.0.0.1:{broker.port}/in"
        async with (
            source_at(url, mqtt=trusted) as source,
            sink_at(url, mqtt=trusted, verbatim_topic=True) as sink,
        ):
            await eventually(lambda: source.ready)
            sent = numbered(300) + numbered(3, width=100_000)
            await sink.send(records(sent))
            assert await payloads(source, len(sent)) == sent
        for address, options, reason in [
            (url, trusted | {"ca_file": None}, "certificate verify failed"),
            (url.replace("127.0.0.1", "localhost"), trusted, "mismatch"),
        ]:
            for end_at in (source_at, sink_at):
                async with end_at(address, mqtt=options) as end:
                    report = (await eventually(lambda: end.reports))[0]
                assert report.status == "disconnected"
                assert reason in report.detail
        async with source_at(url, mqtt={"ca_file": authority}) as without_certificate:
            assert (await eventually(lambda: without_certificate.reports))[0].status == "disconnected"


@in_event_loop
async def test_a_retained_record_is_safe_only_if_its_own_time_is_fresh(tmp_path):
    times = {"undated": {}, "old": {"time": time.time() - 3600}, "fresh": {"time": time.time()}}
    with Broker(tmp_path) as broker:
        for name, stamp in times.items():
            record = {"t": 0, "state": {"x": [0.8, 0.84], "y": [0.8, 0.84]}} | stamp
            publish(broker, f"fleet/{name}", [json.dumps(record)], retain=True)
        async with service_inside(tmp_path, sources=[broker.url("fleet/+")], time={"fresh": 600}) as service:
            await eventually(lambda: len(service.of("verdict")) == 3, 80)
    found = {each["stream"]: each["now"] for each in service.of("verdict")}
    assert found == {"undated": "UNKNOWN", "old": "UNKNOWN", "fresh": "SAFE"}
