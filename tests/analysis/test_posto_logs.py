"""The logs published with Posto, against their reference results."""

import math
import os

import pytest

from posto_stream import check, load_model, read_log
from posto_stream.analysis.verify import verify
from posto_stream.monitor.check import examine

CAR = "../cases/models/mountain-car.json"
SEEDS = int(os.environ.get("POSTO_TEST_SEEDS", 25))


@pytest.fixture
def load(shared):
    return lambda log, model: (load_model(shared / "posto" / model), list(read_log(shared / "posto" / log)))


@pytest.mark.parametrize(
    ("log", "model", "share"),
    [("A3a.lg", "Jet.json", 0.0905), ("A4a.lg", "VDP.json", 0.0334), ("B6a.lg", CAR, 0.0179)],
)
def test_safe_logs_and_their_valid_share(load, log, model, share):
    for seed in range(5):
        found = examine(*load(log, model), seed=seed, paths=0)
        assert (found.verdict.verdict, found.verdict.exact) == ("SAFE", True)
        assert 1146 <= found.verdict.valid < 1500, "these logs need no extra effort"
        assert found.verdict.valid / found.tried == pytest.approx(share, rel=4.5 / math.sqrt(1146))


@pytest.mark.parametrize(
    ("log", "model", "first"),
    [("A3b.lg", "Jet.json", [134, 137, 161]), ("A4b.lg", "VDP.json", [709, 1444]), ("B6b.lg", CAR, None)],
)
def test_unsafe_records(load, log, model, first):
    model, records = load(log, model)
    found = examine(model, records, paths=0)
    times = [alarm.t for alarm in found.alarms]
    assert found.verdict.verdict == "UNSAFE"
    assert times == first if first else times[0] == 12
    assert not found.verdict.counterexample or verify(found.verdict.counterexample, model, records).accepted


def test_precise_sensors(load):
    assert check(*load("model5.lg", "model5.json")).verdict == "SAFE"


def test_the_rare_counterexample_is_found_and_verified(load):
    model, records = load("A3d.lg", "Jet.json")
    found = [check(model, records, seed=seed).counterexample for seed in range(SEEDS)]
    results = [verify(each, model, records) for each in found if each]
    assert all(result.accepted and result.records == len(records) for result in results)
    assert len(results) >= 0.99 * SEEDS
