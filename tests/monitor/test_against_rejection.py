"""The monitor beside a plain rejection sampler that evaluates the model file by itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.calibration_cases import ring, true_log
from posto_stream.model.loading import model_from_dict
from posto_stream.monitor.check import check, examine
from posto_stream.monitor.monitor import Monitor
from posto_stream.records import Record
from tests.oracles import assert_recomputes, rejection
from tests.plain_model import PlainModel

SEEDS, TRIES = 20, 300_000
CASES = {
    "swing": (
        {
            "state_vars": ["x", "v"],
            "ranges": {"e": [-0.05, 0.05]},
            "equations": {"x'": "x + 0.1 * v", "v'": "v - 0.1 * sin(x) + e"},
            "safety_constraints": [{"state": "x", "op": "ge", "const": 0.85}],
        },
        [
            Record(3, {"x": (-0.1, 0.1), "v": (0.3, 0.8)}),
            Record(10, {"x": (0.1, 0.7)}),
            Record(30, {"x": (0.0, 0.6), "v": (-0.9, -0.4)}),
            Record(36, {"v": (-1.0, -0.6)}),
        ],
    ),
    "tank": (
        {
            "state_vars": ["level"],
            "parameters": {"leak": [0.1, 0.3]},
            "noise": {"rain": {"exponential": 0.1}, "draw": {"student_t": {"df": 4, "scale": 0.02}}},
            "equations": {"level'": "level - (leak if level > 0.5 else leak / 2) * level + rain + draw"},
            "safety_constraints": [{"unsafe": "level > 1.05 or level < 0"}],
        },
        [
            Record(t, {"level": box})
            for t, box in {0: (0.4, 0.6), 9: (0.3, 0.8), 25: (0.5, 0.9), 31: (0.6, 1)}.items()
        ],
    ),
}
cases = pytest.mark.parametrize(("data", "records"), CASES.values(), ids=CASES)


def assert_mean_is(samples, share, count):
    """Within four standard errors of a share that was itself found among `count` tries."""
    error = np.sqrt(np.var(samples, ddof=1) / len(samples) + share * (1 - share) / count)
    assert abs(np.mean(samples) - share) <= 4 * error + 1e-4


@cases
def test_valid_share(data, records):
    valid = rejection(PlainModel(data), records, TRIES, np.random.default_rng(0)).effective
    examined = [examine(model_from_dict(data), records, seed=seed) for seed in range(SEEDS)]
    assert all(each.verdict.exact for each in examined)
    assert_mean_is([each.verdict.valid / each.tried for each in examined], valid / TRIES, TRIES)


@cases
def test_each_prefix_streamed_and_checked(data, records):
    model = model_from_dict(data)
    streams = [list(map(Monitor(model, seed=seed).push, records)) for seed in range(SEEDS)]
    for length, streamed in enumerate(zip(*streams, strict=True), 1):
        unsafe = rejection(PlainModel(data), records[:length], TRIES, np.random.default_rng(length)).values
        checked = [check(model, records[:length], seed=seed) for seed in range(SEEDS)]
        assert not 0 < unsafe.mean() < 0.01, "either verdict would be right"
        for verdicts in (streamed, checked):
            assert {verdict.verdict for verdict in verdicts} == {"UNSAFE" if unsafe.any() else "SAFE"}
            assert_mean_is([verdict.risk for verdict in verdicts], unsafe.mean(), len(unsafe))


@cases
def test_counterexamples_follow_from_their_noise(data, records):
    model, plain = model_from_dict(data), PlainModel(data)
    for seed in range(5):
        streamed = [each.counterexample for each in map(Monitor(model, seed=seed).push, records)]
        whole = check(model, records, seed=seed).counterexample
        assert any(streamed)
        assert (whole.t0, len(whole.states[model.states[0]])) == (
            records[0].t,
            records[-1].t - records[0].t + 1,
        )
        for counterexample in filter(None, [*streamed, whole]):
            assert_recomputes(plain, counterexample, records)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 2**32),
    gaps=st.lists(st.integers(1, 30), min_size=2, max_size=6),
    half_widths=st.dictionaries(
        st.sampled_from(["x0", "x1"]), st.sampled_from([0.003, 0.05, 0.3]), min_size=1
    ),
    limit=st.floats(0.2, 0.9),
)
def test_promises_hold_on_any_true_log(seed, gaps, half_widths, limit):
    random = np.random.default_rng(seed)
    data = ring(random, 2, "uniform", bent=True)
    data["constants"]["limit"] = limit
    plain, records = true_log(data, random, np.cumsum(gaps).tolist(), half_widths)
    model = model_from_dict(data)
    verdicts = list(map(Monitor(model, seed=seed).push, records))
    assert [each.to_dict() for each in map(Monitor(model, seed=seed).push, records)] == [
        each.to_dict() for each in verdicts
    ]
    for verdict in verdicts:
        assert verdict.cause != "mismatch"
        assert 0 <= verdict.risk_now <= verdict.risk + 1e-12 <= 1 + 1e-9
        if verdict.now == "SAFE":
            assert verdict.valid >= 1146 and verdict.risk_now == 0 and verdict.margin > 0
        if verdict.verdict == "SAFE":
            assert verdict.now == "SAFE" and verdict.risk == 0
        if verdict.counterexample:
            assert_recomputes(plain, verdict.counterexample, records)
