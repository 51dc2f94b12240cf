"""Payloads of real senders become records by configuration alone."""

import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from posto_stream.errors import InputError
from posto_stream.ingest.intake import PATIENCE
from posto_stream.ingest.payloads import Rejected
from posto_stream.records import Record
from tests.ingest.senders import Sender

EPOCH = 1772356502  # 2026-03-01T09:15:02Z
PLAIN = "time = {field = 'at', unit = 's'}\n"


def test_vda_5050():
    sender = Sender("""
        time.field = "timestamp"
        stream.topic = "uagv/v2/+/+/visualization"
        signals.x = {field = "agvPosition.x", tolerance_field = "agvPosition.deviationRange"}
        signals.v = {field = "velocity.vx", tolerance = 0.1}""")
    record = sender.send(
        b'{"headerId":812,"timestamp":"2026-03-01T09:15:02.12Z",'
        b'"agvPosition":{"x":12.4,"y":3.1,"deviationRange":0.05},"velocity":{"vx":0.9}}',
        topic="uagv/v2/acme/agv7/visualization",
    )
    assert (record.stream, record.time) == ("acme/agv7", approx(EPOCH + 0.12, abs=1e-6))
    assert record.state == {"x": approx((12.35, 12.45)), "v": approx((0.8, 1.0))}


def test_owntracks():
    sender = Sender("""
        where._type = "location"
        time.field = "tst"
        signals.x = {field = "alt", tolerance_field = "vac"}
        signals.v = {field = "vel", scale = 0.25, tolerance = 1}""")
    assert sender.send({"_type": "transition", "tst": EPOCH, "alt": 1}) is None
    record = sender.send({"_type": "location", "tst": EPOCH, "alt": 519, "vac": 3, "vel": 48}, stream="van2")
    assert (record.stream, record.time, record.state) == ("van2", EPOCH, {"x": (516, 522), "v": (11, 13)})


def test_one_value_a_topic_takes_the_time_of_arrival():
    sender = Sender("""
        signals.v = {topic = "teslamate/cars/+/speed", tolerance = 1}
        signals.x = {topic = "teslamate/cars/+/elevation", tolerance = 2}""")

    def send(name, payload, after):
        return sender.send(
            payload, topic=f"teslamate/cars/1/{name}", stream=f"1/{name}", arrival=EPOCH + after
        )

    first, second = send("speed", b"87", 0), send("elevation", b"519.5", 2)
    assert (first.stream, first.t, first.state) == ("1", 0, {"v": (86, 88)})
    assert (second.stream, second.t, second.state) == ("1", 20, {"x": (517.5, 521.5)})
    assert send("state", b"asleep", 3) is None
    assert send("speed", b"", 4) is None


@pytest.mark.parametrize("encode", [msgspec.json.encode, msgspec.msgpack.encode])
@pytest.mark.parametrize("keys", [("sec", "nanosec"), ("secs", "nsecs")])
def test_ros_bridges(keys, encode):
    sender = Sender("time.field = 'header.stamp'\nsignals.v.field = 'twist.twist.linear.x'")
    stamp = dict(zip(keys, (EPOCH, 120_000_000), strict=True))
    record = sender.send(encode({"header": {"stamp": stamp}, "twist": {"twist": {"linear": {"x": 0.98}}}}))
    assert (record.time, record.state) == (approx(EPOCH + 0.12, abs=1e-6), {"v": 0.98})


@pytest.mark.parametrize("envelope", ["message.", ""])
def test_mavlink_as_json(envelope):
    sender = Sender(f"""
        where."{envelope}type" = "GLOBAL_POSITION_INT"
        stream.field = "header.system_id"
        time.field = "{envelope}time_boot_ms"
        signals.x = {{field = "{envelope}relative_alt", scale = 0.001}}
        signals.v = {{field = "{envelope}vz", scale = -0.01, tolerance = 0.1}}""")
    body = {"type": "GLOBAL_POSITION_INT", "time_boot_ms": 87110, "relative_alt": 12930, "vz": -42}
    record = sender.send({"header": {"system_id": 1}, "message": body})
    assert (record.stream, record.time) == ("1", 87.11)
    assert record.state == {"x": approx(12.93), "v": approx((0.32, 0.52))}
    assert sender.send({"header": {"system_id": 1}, "message": body | {"type": "LOCAL_POSITION_NED"}}) is None


def test_plotjuggler():
    sender = Sender("time.field = 'timestamp'\nsignals.x.field = 'drone.z'\nsignals.v.field = 'drone.vz'")
    records = [sender.send({"timestamp": at, "drone": {"z": 12.9, "vz": 0.4}}) for at in (12.4, 13)]
    assert [(each.t, each.state) for each in records] == [(t, {"x": 12.9, "v": 0.4}) for t in (0, 6)]


def test_tolerances_add_up_after_scale_and_offset():
    sender = Sender(
        PLAIN + "signals.x = {field = 'a[1]', scale = 2, offset = -120, tolerance = 1, "
        "relative_tolerance = 0.1, tolerance_field = 'error'}"
    )
    assert sender.send({"at": 0, "a": [0, 10], "error": 2}).state == {"x": (-115, -85)}


def test_gaussian_errors_angles_and_inputs():
    sender = Sender(
        PLAIN + "signals.x = {tolerance = 0.6, error = 'gaussian', wrap = true}\nsignals.u.scale = 2"
    )
    record = sender.send({"at": 0, "x": 1, "u": 3})
    assert (record.deviations, record.periods, record.inputs) == (
        {"x": approx(0.2)},
        {"x": math.tau},
        {"u": 6},
    )


@pytest.mark.parametrize("blank", [None, "", "NaN", math.nan, "n/a"])
def test_a_blank_is_unobserved(blank):
    sender = Sender(PLAIN + "signals.x.field = 'a'\nsignals.v.field = 'b'")
    assert sender.send({"at": 0, "a": blank, "b": "1.5"}).state == {"v": 1.5}


def test_a_missing_field_lists_those_that_came():
    sender = Sender(PLAIN + "signals.x.field = 'pose.x'")
    with pytest.raises(Rejected, match=r"pose\.x.*Fields found: at, pos\.x, pos\.y"):
        sender.send({"at": 0, "pos": {"x": 1, "y": 2}})


def test_a_field_that_never_comes_beside_others_is_reported_once():
    sender = Sender(PLAIN + "signals.x.field = 'a'\nsignals.v.field = 'b'")
    for at in range(3 * PATIENCE):
        sender.send({"at": at, "a": 1})
    assert sender.statuses == ["missing_field"]


def test_a_signal_that_the_model_lacks_is_refused():
    with pytest.raises(InputError, match=r"signals\.xx: the model has no such signal"):
        Sender("signals.xx.field = 'a'")


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["sec", "nanosec"]), inner),
    max_leaves=4,
)


@given(
    st.lists(st.dictionaries(st.sampled_from(["at", "a", "error", "id", "t", "state"]), VALUES), max_size=8)
)
def test_any_message_gives_a_record_or_is_rejected(messages):
    sender = Sender(PLAIN + "stream.field = 'id'\nsignals.x = {field = 'a', tolerance_field = 'error'}")
    for message in messages:
        try:
            record = sender.send({"at": 1, "a": 1, "id": 1} | message)
        except Rejected:
            continue
        assert record is None or (type(record) is Record and math.isfinite(record.t))


def test_constraints_typed_below_a_filter_are_not_dropped():
    with pytest.raises(InputError, match="`constraints` is under a `where` table"):
        Sender("[where]\nkind = 'fix'\nconstraints = ['x < 1']")
