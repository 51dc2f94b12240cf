"""Checkpoints, late records and pauses leave the verdicts as they would have been."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks.calibration_cases import NOISE_FREE, ring, true_log
from posto_stream.errors import InputError
from posto_stream.model.loading import model_from_dict
from posto_stream.monitor.monitor import Monitor
from posto_stream.monitor.settings import Settings
from tests.monitor.small_models import around, pushed, walk


def stream(kind):
    random = np.random.default_rng(1)
    data = NOISE_FREE["unknown pull"] if kind == "no noise" else ring(random, 2, "uniform", bent=True)
    data = data | {"constants": data["constants"] | {"limit": 0.6}}
    half_widths = {"x0": 0.003, "x1": 0.003} if kind == "aimed" else {"x1": 0.15}
    times = np.cumsum(random.integers(1, 12, 20 if kind == "aimed" else 70)).tolist()
    return model_from_dict(data), true_log(data, random, times, half_widths)[1]


def events(monitor, record):
    return [each.to_dict() for each in (monitor.push(record), *monitor.changes)]


@pytest.mark.parametrize("kind", ["blind", "aimed", "no noise"])
def test_a_restored_monitor_goes_on_as_the_saved_one(kind):
    model, records = stream(kind)
    steady, restored, incidents = Monitor(model, seed=3), Monitor(model, seed=3), 0
    for record in records:
        restored = Monitor.restore(model, restored.save())
        assert events(restored, record) == events(steady, record)
        incidents += len(steady.changes)
    assert incidents


def test_a_stored_checkpoint_of_format_1_opens():
    """Saved with an aimed pool and an open incident."""
    settings = Settings(confidence=0.7)
    monitor = Monitor.restore(walk(), (Path(__file__).parent / "checkpoint-1.msgpack").read_bytes(), settings)
    assert [(each.id, each.cause) for each in monitor.open_incidents] == [(1, "trajectory")]
    assert monitor.open_incidents[0].counterexample.violation.t > 2
    assert (monitor.last.t, monitor.last.verdict) == (60, "UNSAFE")
    verdict = monitor.push(around(61))
    assert (verdict.verdict, verdict.now, verdict.since) == ("UNSAFE", "SAFE", 0)


def test_a_checkpoint_is_refused_if_damaged_or_of_another_model():
    monitor = Monitor(walk())
    monitor.push(around(0))
    data = monitor.save()
    with pytest.raises(InputError, match="another model"):
        Monitor.restore(walk(4), data)
    for damaged in (data[:-100], data[:-1] + bytes([data[-1] ^ 1]), b""):
        with pytest.raises(InputError, match="damaged"):
            Monitor.restore(walk(), damaged)


def test_pauses_and_other_streams_do_not_change_a_verdict():
    model, records = stream("aimed")
    monitor, other, pauses = Monitor(model), Monitor(model, stream="other"), 0
    for record, expected in zip(records, pushed(model, records)[0], strict=True):
        for _ in monitor.slices(record):
            pauses += 1
            other.reset()
            other.push(record)
        assert monitor.last.to_dict() == expected.to_dict()
    assert pauses > len(records)


def test_the_stream_name_and_the_seed_each_change_the_draws():
    records = [around(0), around(2)]
    options = ({}, {"seed": 1}, {"stream": "b"})
    assert len({pushed(walk(), records, **each)[0][1].margin for each in options}) == 3


def test_a_late_record_is_put_in_its_place():
    records = [around(t) for t in (0, 2, 4, 6, 8)]
    swapped = [records[k] for k in (0, 1, 3, 2, 4)]
    assert pushed(walk(99), swapped)[0][-1] == pushed(walk(99), records)[0][-1]


def test_late_records_withdraw_a_counterexample_that_they_rule_out():
    verdicts, changes = pushed(walk(2.1), [around(0), around(6), around(3), around(7)])
    assert [each.verdict for each in verdicts] == ["SAFE", "UNSAFE", "SAFE", "SAFE"]
    assert [each.status for each in changes] == ["opened", "withdrawn"]


def test_a_record_too_late_to_sample_is_still_checked():
    verdicts, _ = pushed(walk(), [*map(around, range(20)), around(3, 5), around(20)])
    assert [(each.verdict, each.now) for each in verdicts[-2:]] == [("UNSAFE", "UNSAFE"), ("UNSAFE", "SAFE")]
    assert verdicts[-2].margin == -2.5
