"""Recordings and senders as they come, through the whole product."""

import json
import math
import random
from datetime import UTC, datetime

import pytest
from pytest import approx

from posto_stream.model.loading import model_from_dict
from posto_stream.replay.recordings import read_records
from tests.ingest.senders import mapping
from tests.servers import Broker, Subscriber, publish, wait_until
from tests.service.running import Process

EPOCH = 1772356502

ROVER = {
    "state_vars": ["x", "y", "heading", "pace", "gear"],
    "step_seconds": 0.1,
    "integers": ["gear"],
    "inputs": {"steer": 0},
    "parameters": {"grip": [0.8, 1.2]},
    "initial": {"pace": [0, 3], "gear": 1},
    "noise": {
        "jolt": {"student_t": {"df": 4, "scale": 0.02}},
        "wobble": {"normal": {"sd": 0.01}},
        "slip": {"normal": {"sd": 0.01}},
    },
    "definitions": {"speed": "abs(pace)*gear"},
    "equations": {
        "x'": "x + 0.1*speed*cos(heading) - slip*sin(heading)",
        "y'": "y + 0.1*speed*sin(heading) + slip*cos(heading)",
        "heading'": "heading + 0.1*grip*steer + wobble",
        "pace'": "pace + jolt if pace < 5 else 5",
        "gear'": "gear",
    },
    "safety_constraints": [{"unsafe": "x^2 + (y - 8)^2 < 0.09"}, {"unsafe": "speed > 4"}],
}
ROVER_MAPPING = """
model = "rover.json"
time.field = "stamp"
[signals]
x = {field = "pose.x", tolerance = 0.05}
y = {field = "pose.y", tolerance = 0.05}
heading = {field = "pose.degrees", scale = 0.0174533, tolerance = 0.03, wrap = true}
speed = {field = "wheels", tolerance = 0.1, error = "gaussian"}
steer.field = "command"
"""


def circling():
    """At 2 m/s through (0, 8), after 6.3 s. The pose comes every two seconds, and the speed in between."""
    chance = random.Random(1)
    for k in range(10):
        at = k + chance.uniform(-0.03, 0.03) if k else 0
        angle, message = at / 2, {"command": 0.5}
        pose = {"x": 4 * math.sin(angle), "y": 4 - 4 * math.cos(angle)}
        pose["degrees"] = math.remainder(math.degrees(angle), 360)
        message |= {"wheels": 2} if k % 2 else {"pose": pose}
        yield message | {"stamp": datetime.fromtimestamp(EPOCH + at, UTC).isoformat()}


def test_a_geofence_between_partial_records(cli, tmp_path):
    (tmp_path / "rover.json").write_text(json.dumps(ROVER))
    (tmp_path / "rover.toml").write_text(ROVER_MAPPING)
    (tmp_path / "run.jsonl").write_text("\n".join(map(json.dumps, circling())))
    events = cli("replay", tmp_path / "run.jsonl", "--config", tmp_path / "rover.toml", "--json").json
    verdicts = [each for each in events if each["type"] == "verdict"]
    assert [each["now"] for each in verdicts] == ["SAFE"] * 7 + ["UNSAFE"] + ["SAFE"] * 2
    assert [each["time"] - EPOCH for each in verdicts] == approx(range(10), abs=0.03)
    incident = next(each for each in events if each["type"] == "incident")
    found = incident["counterexample"]
    assert (incident["severity"], found["label"]) == ("critical", "possible, not observed")
    assert found["violation"]["time"] - EPOCH == approx(6.28, abs=0.25)
    assert found["times"][found["violation"]["t"] - found["t0"]] == found["violation"]["time"]


@pytest.mark.parametrize(("level", "severity"), [("", "warning"), ("critical_risk = 0.02", "critical")])
def test_severity_follows_the_risk(cli, tmp_path, level, severity):
    """The middle step is normal about 0 with a deviation of 0.71, so the risk is 8%."""
    model = {"state_vars": ["x"], "noise": {"e": {"normal": {"sd": 1}}}, "equations": {"x'": "x + e"}}
    (tmp_path / "m.json").write_text(json.dumps(model | {"safety_constraints": [{"unsafe": "x > 1"}]}))
    (tmp_path / "m.toml").write_text(f'model = "m.json"\nsignals.x.tolerance = 0.01\n[monitor]\n{level}')
    (tmp_path / "run.csv").write_text("t,x\n0,0\n2,0\n3,1.5\n")
    events = cli("replay", tmp_path / "run.csv", "--config", tmp_path / "m.toml", "--json").json
    _, between, measured = (each for each in events if each["type"] == "verdict")
    assert between["risk_now"] == approx(0.079, abs=4 * math.sqrt(0.079 / 1146))
    assert (between["severity"], measured["severity"]) == (severity, "critical")


@pytest.mark.parametrize(
    ("name", "config", "records", "segments"),
    [
        ("car.csv", "time.field = 'timestamp'\nsignals.x.field = 'speed_mph'", 6222, 17),
        ("husky.bag", "time.field = 'header.stamp'\nsignals.x.field = 'twist.twist.linear.x'", 3952, 0),
        ("copter.tlog", "time.field = 'time_boot_ms'\nsignals.x.field = 'relative_alt'", 2833, 1),
    ],
)
def test_real_recordings_are_read_through_reboots_and_gaps(shared, name, config, records, segments):
    model = model_from_dict({"state_vars": ["x"], "equations": {"x'": "x"}, "step_seconds": 0.1})
    found = list(read_records(shared / "telemetry" / name, model, mapping(config)))
    assert (len(found), sum(each.handling == "gap" for each in found)) == (records, segments)
    assert [each.t for each in found] == sorted(each.t for each in found)


def test_vda_5050_vehicles_over_mqtt(shared, tmp_path):
    def message(second, speed):
        return json.dumps({"timestamp": f"2026-03-01T09:15:0{second}.12Z", "velocity": {"vx": speed}})

    with Broker(tmp_path) as broker, Subscriber(broker, "posto/#") as listener:
        places = ("--source", broker.url("uagv/v2/+/+/visualization"), "--sink", broker.url("posto"))
        with Process(tmp_path, shared / "cases" / "telemetry" / "agv.toml", *places):
            publish(broker, "uagv/v2/acme/agv7/visualization", [message(2, 0.9), message(3, 1.0)])
            publish(broker, "uagv/v2/acme/agv8/visualization", [message(2, 46)])
            wait_until(lambda: len(listener.events("verdict")) == 3, 120)
    assert sorted((each["stream"], each["t"], each["now"]) for each in listener.events("verdict")) == [
        ("acme/agv7", 0, "SAFE"),
        ("acme/agv7", 10, "SAFE"),
        ("acme/agv8", 0, "UNSAFE"),
    ]
