"""Whatever cannot be judged is UNKNOWN with its cause, and the monitor then recovers by itself."""

import pytest

from posto_stream.errors import InputError
from posto_stream.monitor.check import check
from posto_stream.monitor.monitor import Monitor
from posto_stream.monitor.settings import Settings
from posto_stream.records import Record
from tests.monitor.small_models import around, one_state, pushed, walk


def outcomes(verdicts):
    return [(each.now, each.cause) if each.now != "SAFE" else "SAFE" for each in verdicts]


def test_a_mismatch_says_which_state_misses_and_by_how_much():
    verdicts, _ = pushed(walk(99), [around(0), around(1, 10), around(2, 10)])
    assert outcomes(verdicts) == ["SAFE", ("UNKNOWN", "mismatch"), "SAFE"]
    assert verdicts[1].mismatch["x"].by == pytest.approx(9.5 - 1.5, abs=0.2)
    assert "t=1" in verdicts[1].detail
    assert (verdicts[2].verdict, verdicts[2].since, verdicts[2].exact) == ("UNKNOWN", 1, False)


@pytest.mark.parametrize(("deviations", "outcome"), [(4, "SAFE"), (12, ("UNKNOWN", "mismatch"))])
def test_under_unbounded_noise_only_a_wild_record_is_a_mismatch(deviations, outcome):
    model = one_state("x + e", {"e": {"normal": [0, 1]}}, "x >= 99")
    verdicts, _ = pushed(model, [around(0, 0, 0.01), around(4, 2 * deviations, 0.01)])
    assert outcomes(verdicts)[1] == outcome


def test_a_plain_number_that_no_noise_reaches_suggests_a_tolerance():
    verdicts, _ = pushed(walk(99), [Record(0, {"x": 0}), Record(1, {"x": 0.5}), Record(2, {"x": 5})])
    assert outcomes(verdicts) == ["SAFE", "SAFE", ("UNKNOWN", "mismatch")]
    assert "tolerance" in verdicts[2].detail


def test_a_first_box_without_a_whole_number_is_a_mismatch():
    model = one_state("x + e", {"e": {"choice": [-1, 1]}}, "x >= 4", integers=["x"])
    records = [Record(0, {"x": (0.5, 0.6)}), *(Record(t, {"x": 1}) for t in (2, 4))]
    verdicts, _ = pushed(model, records)
    assert (outcomes(verdicts)[0], outcomes(verdicts)[-1]) == (("UNKNOWN", "mismatch"), "SAFE")
    assert check(model, records).verdict == "UNKNOWN"


def test_a_gap_too_long_is_never_simulated():
    monitor = Monitor(walk(99))
    verdicts = [monitor.push(around(t)) for t in (0, 10**9, 10**9 + 1)]
    assert outcomes(verdicts) == ["SAFE", ("UNKNOWN", "gap"), "SAFE"]
    assert monitor.tracker.spent < 10**5


def test_an_unsafe_record_after_a_gap_is_still_unsafe():
    verdicts, _ = pushed(walk(), [around(0), around(10**9, 5)])
    assert outcomes(verdicts)[1] == ("UNSAFE", "measured")


def test_a_small_budget_gives_no_safe():
    records = [around(0), around(3, 2.5, 0.001), around(4, 2.5)]
    verdicts, _ = pushed(walk(99), records, settings=Settings(budget=10_000))
    assert outcomes(verdicts)[1] == ("UNKNOWN", "budget")
    assert outcomes(pushed(walk(99), records)[0]) == ["SAFE"] * 3


def test_a_trajectory_that_is_not_a_number_is_not_dropped():
    model = one_state("sqrt(x) + e", {"e": {"uniform": [-1, 1]}}, "x >= 99")
    verdicts, _ = pushed(model, [around(0, 1), around(5, 1)])
    assert outcomes(verdicts)[1] == ("UNKNOWN", "numeric")
    assert "x'" in verdicts[1].detail


def test_records_of_two_streams_are_not_merged():
    with pytest.raises(InputError, match="a Monitor for each"):
        pushed(walk(), [around(0, stream="a"), around(1, stream="b")])


def test_a_record_that_does_not_fit_the_model_changes_nothing():
    monitor = Monitor(walk())
    monitor.push(around(0))
    with pytest.raises(InputError, match="no signal 'y'"):
        monitor.push(Record(1, {"y": 0}))
    with pytest.raises(InputError, match="expected a Record"):
        monitor.push({"t": 1, "state": {"x": 0}})
    assert monitor.push(around(2)) == pushed(walk(), [around(0), around(2)])[0][1]
