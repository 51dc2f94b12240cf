"""Faults against the real command. FAULT_RECORDS=100000 FAULT_ROUNDS=10 makes the fault run full size."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
import zmq
from paho.mqtt import client as paho

import posto_stream
from tests.servers import (
    Broker,
    Mosquitto,
    Relay,
    Subscriber,
    needs_mosquitto,
    publish,
    wait_until,
)
from tests.service.running import COMMAND, Process, jet_model, jet_payloads, step_of, unsafe_payload

RECORDS, ROUNDS = int(os.environ.get("FAULT_RECORDS", 2000)), int(os.environ.get("FAULT_ROUNDS", 2))


class LastingSubscriber(Subscriber):
    """The broker keeps its messages while it is away."""

    def __init__(self, broker, topic):
        super().__init__(broker, topic)
        old, self.client = (
            self.client,
            paho.Client(paho.CallbackAPIVersion.VERSION2, "audit", clean_session=False),
        )
        self.client.reconnect_delay_set(0.05, 0.2)
        self.client.on_connect = lambda client, *_: client.subscribe(topic, 1)
        self.client.on_subscribe, self.messages = old.on_subscribe, []
        self.client.on_message = lambda _, __, message: self.messages.append(message.payload)


@needs_mosquitto
@pytest.mark.timeout(1200)
def test_broker_restarts_and_kills_lose_no_record_and_no_violation(tmp_path):
    chance, names = random.Random(1), [f"jet-{number}" for number in range(10)]
    logs = [jet_payloads(RECORDS // 10, name, seed=seed) for seed, name in enumerate(names)]
    payloads = [payload for moment in zip(*logs, strict=True) for payload in moment]
    keys = [(names[place % 10], step_of(payload)) for place, payload in enumerate(payloads)]
    violations = set()
    for place in range(101, RECORDS, max(199, RECORDS // 100 - 1)):
        payloads[place] = unsafe_payload(keys[place][1], keys[place][0])
        violations.add(keys[place])
    faults = {RECORDS * (each + 1) // (2 * ROUNDS + 1): each % 2 for each in range(2 * ROUNDS)}
    seen = {"verdict": set(), "alarm": set(), "incident": set()}

    with (
        Mosquitto(tmp_path) as broker,
        LastingSubscriber(broker, "posto/#") as audit,
        Subscriber(broker) as vehicle,
    ):

        def all_accounted_for():
            while audit.messages:
                event = json.loads(audit.messages.pop())
                if event["type"] in seen and event.get("status", "opened") in ("opened", "updated"):
                    seen[event["type"]].add((event["stream"], event["t"]))
            return seen["verdict"] >= set(keys) and seen["alarm"] >= violations <= seen["incident"]

        arguments = ("--model", jet_model(tmp_path), "--state", tmp_path / "state", "--no-plots")
        with Process(
            tmp_path, *arguments, "--source", broker.url("fleet/+"), "--sink", broker.url("posto")
        ) as service:
            receipts = []
            for place, payload in enumerate(payloads):
                receipts.append(vehicle.client.publish(f"fleet/{keys[place][0]}", payload, 1))
                if place % 100 == 0:  # paho numbers its messages in 16 bits
                    wait_until(lambda: len(vehicle.client._out_messages) < 200, 60, every=0.002)
                if place in faults:
                    all_accounted_for()
                    time.sleep(chance.uniform(0, 0.5))
                    if faults[place]:
                        service.stop(signal.SIGKILL)
                        service.start()
                    else:
                        broker.restart()
                        wait_until(lambda: service.metric("posto_ready") == 1)
            wait_until(lambda: not vehicle.client._out_messages, 60)
            wait_until(all_accounted_for, 600, every=0.5)
            assert service.stop() == 0
    assert seen["verdict"] == {(each["stream"], each["t"]) for each in service.of("verdict")} == set(keys)
    assert seen["alarm"] == violations
    logged = map(json.loads, (tmp_path / "state/incidents.jsonl").read_text().splitlines())
    assert {(each["stream"], each["t"]) for each in logged} >= violations
    repeats, shed = (
        len(service.of("verdict")) - RECORDS,
        len(service.of("verdict", now="UNKNOWN", cause="budget")),
    )
    print(f"{RECORDS} records, {len(violations)} violations, {repeats} verdicts repeated, {shed} shed")


def stall_and_recover(service, relay, send):
    payloads = iter(jet_payloads(3000))

    def speaks():
        send(next(payloads))
        return service.events and service.events[-1].get("now") == "SAFE"

    wait_until(speaks, 200, every=0.1)
    relay.stall()
    send(next(payloads))
    wait_until(lambda: service.metric("posto_stale") == 1 and service.of("status", status="disconnected"))
    assert service.of("status", status="stale", now="UNKNOWN")
    relay.abandon()
    relay.resume()
    wait_until(speaks, 60, every=0.1)


def test_a_stalled_mqtt_relay_leads_to_stale_and_then_to_recovery(tmp_path):
    (config := tmp_path / "run.toml").write_text("stale_after = 0.5\n[mqtt]\nkeepalive_seconds = 1")
    with Broker(tmp_path) as broker, Relay(broker.port) as relay:
        source = f"mqtt://127.0.0.1:{relay.port}/in"
        with Process(tmp_path, config, "--model", jet_model(tmp_path), "--source", source) as service:
            stall_and_recover(service, relay, lambda payload: publish(broker, "in", [payload]))


def test_a_stalled_zeromq_relay_leads_to_stale_and_then_to_recovery(tmp_path):
    (config := tmp_path / "run.toml").write_text("stale_after = 0.5\n[zeromq]\nheartbeat_seconds = 0.3")
    with zmq.Context.instance().socket(zmq.PUB) as vehicle:
        vehicle.linger = 0
        with Relay(vehicle.bind_to_random_port("tcp://127.0.0.1")) as relay:
            source = f"zmq+sub://127.0.0.1:{relay.port}"
            with Process(tmp_path, config, "--model", jet_model(tmp_path), "--source", source) as service:
                stall_and_recover(service, relay, vehicle.send)


def bad_message(chance, number):
    good = {"t": 1, "state": {"x": [0, 1]}}
    kinds = (
        lambda: chance.randbytes(chance.randrange(1, 300)),
        lambda: b"[" * 20_000,
        lambda: b'{"t": 1, "state": {"x": [0.1, ',
        lambda: b"t=5: [[1, 2]]",
        lambda: json.dumps(good | {"stream": "x" * 300 + str(number)}).encode(),
        lambda: json.dumps(good | {"stream": f"\ud800{number}"}).encode(),
        lambda: json.dumps(good | {"stream": f"../\x1b[2J\0#+{number}", "t": 1e300}).encode(),
        lambda: json.dumps({"stream": f"s{number}", "t": 1, "state": {f"\ud800z{number}": 1}}).encode(),
        lambda: json.dumps({"stream": "good", "t": 1, "state": {"x": [2, 1]}}).encode(),
    )
    return b" " * 1_100_000 if number % 1000 == 0 else kinds[number % len(kinds)]()


def test_ten_thousand_bad_messages_cost_no_memory_and_no_good_record(tmp_path):
    chance, good = random.Random(2), jet_payloads(1000, "good")
    odd = ["../../x", "\x1b[2J\n", 'a"b\\{}', "#/+", "\0", "名前"]
    with Process(tmp_path, "--model", jet_model(tmp_path), "--state", tmp_path / "state") as service:
        sizes = []
        service.send(*good[:500], *(jet_payloads(1, name)[0] for name in odd))
        for part in range(5):
            for number in range(2500 * part, 2500 * (part + 1)):
                service.send(bad_message(chance, number))
                if number % 25 == 24:
                    service.send(good[500 + number // 25])
            service.wait_for_records(600 + 100 * part + len(odd))
            sizes.append(psutil.Process(service.process.pid).memory_info().rss)
        assert service.metric("posto_rejects_total") == 12_500
        assert service.metric("posto_streams") == 1 + len(odd)
        assert service.stop() == 0
    assert len(service.of("verdict", verdict="SAFE")) == 1000 + len(odd)
    assert not service.of("reject", reason="internal") and not service.errors.read_text()
    assert sizes[-1] - sizes[0] < 8e6, sizes


def test_a_hundred_thousand_names_hit_the_stream_limit(tmp_path):
    (config := tmp_path / "run.toml").write_text("[limits]\nstreams = 20")
    good = jet_payloads(20, "good")
    with Process(tmp_path, config, "--model", jet_model(tmp_path), stdout=subprocess.DEVNULL) as service:
        sizes = []
        for part in range(10):
            names = range(10_000 * part, 10_000 * (part + 1))
            service.send(good[part], *(good[0].replace(b"good", b"s%d" % name) for name in names))
            wait_until(lambda: service.metric("posto_rejects_total") == names.stop - 19, 200)  # noqa: B023
            service.wait_for_records(20 + part)
            sizes.append(psutil.Process(service.process.pid).memory_info().rss)
        assert service.metric('posto_rejects_total{reason="stream_limit"}') == 100_000 - 19
        assert service.metric("posto_streams") == 20
        assert service.metric('posto_stream_records_total{stream="good"}') == 10
    assert sizes[-1] - sizes[1] < 8e6, sizes


def test_it_reaches_a_verdict_as_a_user_who_can_write_nowhere(tmp_path):
    # Root becomes nobody in a user namespace, where it can still read an interpreter under /root.
    nobody = ["unshare", "--map-user=65534", "--map-group=65534"] if os.getuid() == 0 else []
    if nobody and not (shutil.which("unshare") and subprocess.run([*nobody, "true"]).returncode == 0):
        pytest.skip("root cannot become another user here")
    package = Path(posto_stream.__file__).parent
    shutil.copytree(package, tmp_path / "posto_stream", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "log.jsonl").write_bytes(b"\n".join(jet_payloads(3)))
    command = [*nobody, *COMMAND, "run", "--model", jet_model(tmp_path), "--source", "log.jsonl", "--json"]
    before = sorted(tmp_path.rglob("*"))
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    done = subprocess.run(command, cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True)
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)
    assert (done.returncode, done.stderr) == (0, b"") and sorted(tmp_path.rglob("*")) == before
    assert [json.loads(line)["verdict"] for line in done.stdout.splitlines()] == ["SAFE"] * 3
