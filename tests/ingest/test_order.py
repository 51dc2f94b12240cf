"""Duplicates, late records, reboots, silences and jitter, from the payload to the verdict."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from posto_stream import Monitor
from tests.ingest.senders import MODEL, Sender

EPOCH = 1772356502
CONFIG = "time = {field = 'at', unit = 's'}\nsignals.x.tolerance = 0.01\nsignals.v.tolerance = 0.05"


def handlings(times, start=EPOCH):
    sender = Sender(CONFIG)
    records = [sender.send({"at": start + at, "x": 0}) for at in times]
    return [each and each.handling for each in records], sender.statuses


def verdicts(messages, config=CONFIG):
    sender, monitor = Sender(config), Monitor(MODEL, seed=1)
    return [monitor.push(sender.send(message)) for message in messages]


def cruising(times):
    return [{"at": EPOCH + at, "x": 5 * at, "v": 5} for at in times]


def test_a_duplicate_is_ignored():
    assert handlings([0, 1, 1, 2, 0]) == (["sample", "sample", None, "sample", None], ["duplicate"] * 2)


def test_another_reading_with_the_same_stamp_is_checked():
    assert verdicts([{"at": 0, "x": 0}, {"at": 0, "x": 2000}])[-1].cause == "measured"


def test_a_late_record_is_put_in_its_place():
    assert handlings([0, 1, 3, 2, 4]) == (["sample"] * 5, [])
    assert {each.now for each in verdicts(cruising([0, 1, 3, 2, 4]))} == {"SAFE"}
    *_, late = verdicts([*cruising([0, 1, 3]), {"at": EPOCH + 2, "x": 500}])
    assert late.cause == "mismatch"


def test_a_later_one_is_checked_and_counted():
    times = [*range(20), 3.5, 20]
    assert handlings(times) == (["sample"] * 20 + ["check", "sample"], ["late"])
    *_, late = verdicts([*cruising(range(20)), {"at": EPOCH + 3.5, "x": 2000}])
    assert (late.verdict, late.cause, late.time) == ("UNSAFE", "measured", EPOCH + 3.5)


def test_a_reboot_starts_a_segment():
    assert handlings([277, 278, 279, 19, 20], 0) == (["sample"] * 3 + ["gap", "sample"], ["segment"])


def test_a_clock_that_is_set_back_is_followed():
    found, _ = handlings([*range(100), *(at + 0.5 for at in range(60, 70))])
    assert found[100:] == ["check", "check", "gap"] + ["sample"] * 7


def test_a_parked_vehicle_is_unknown_and_never_unsafe():
    parked = [{"at": at, "x": 990, "v": 0} for at in (0, 1, 3600, 3601)]
    found = verdicts(parked)
    assert [each.now for each in found] == ["SAFE", "SAFE", "UNKNOWN", "SAFE"]
    assert (found[2].cause, found[-1].verdict) == ("gap", "UNKNOWN")


def test_the_limit_on_silence_is_30_seconds():
    assert handlings([0, 29, 60])[0] == ["sample", "sample", "gap"]


@pytest.mark.parametrize("wild", [10**9, 3600, 25, -3600, -EPOCH])
def test_one_wild_stamp_leaves_the_good_ones_in_order(wild):
    found, statuses = handlings([*(at / 10 for at in range(50)), wild, *(at / 10 for at in range(50, 70))])
    assert found[52:] == ["sample"] * 19
    assert "late" not in statuses


@pytest.mark.parametrize("period", [0.013, 0.1, 0.37])
def test_jitter_and_high_rates_cause_no_mismatch(period):
    """The vehicle moves 50 tolerances in a step."""
    chance = random.Random(1)
    found = verdicts(cruising([period * (k + chance.uniform(-0.4, 0.4)) for k in range(150)]))
    assert {each.now for each in found} == {"SAFE"}


def test_a_reading_between_steps_gets_the_immediate_check():
    messages = cruising([k / 100 for k in range(40)])
    messages[23]["x"] = 2000
    assert [each.cause for each in verdicts(messages)].index("measured") == 23


def test_a_slow_sensor_is_no_reboot():
    sender = Sender(CONFIG)
    for k in range(1, 100):
        sender.send({"at": EPOCH + k / 10, "x": 0})
        sender.send({"at": EPOCH + k / 10 - 0.225, "v": 0})
    assert "segment" not in sender.statuses[2:]


@given(st.lists(st.floats(-50, 50).map(lambda at: round(at, 2)), max_size=30), st.integers(0, 30))
def test_a_saved_order_goes_on_as_it_would_have(times, cut):
    whole, resumed = Sender(CONFIG), Sender(CONFIG)
    for at in times[:cut]:
        whole.send({"at": at, "x": at})
    resumed.intake.restore("default", whole.intake.save("default"))
    for at in times[cut:]:
        assert resumed.send({"at": at, "x": at}) == whole.send({"at": at, "x": at})
