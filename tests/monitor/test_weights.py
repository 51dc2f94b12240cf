"""Aimed tries and staged rewinds give the distribution that plain rejection does."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import summarise, try_case
from benchmarks.calibration_cases import draw_case
from posto_stream.model.loading import model_from_dict
from posto_stream.monitor import stages
from posto_stream.monitor.monitor import Monitor
from posto_stream.records import Record
from tests.monitor.small_models import around, one_state
from tests.oracles import assert_recomputes, rejection
from tests.plain_model import PlainModel

SEEDS = 12


def assert_mean_is(samples, expected, error=0.0):
    spread = np.hypot(stats.sem(samples), error)
    assert abs(np.mean(samples) - expected) <= stats.t.ppf(0.9999, len(samples) - 1) * spread


def last_monitors(model, records):
    monitors = [Monitor(model, seed=seed) for seed in range(SEEDS)]
    for monitor in monitors:
        for record in records:
            monitor.push(record)
    return monitors


def test_a_gaussian_bridge_has_its_closed_form():
    """Pinned at 0 and 6 two steps apart, the middle is normal with mean 3 and variance 1/2."""
    model = one_state("x + e", {"e": {"normal": [0, 1]}}, "x >= 4 and t == 1")
    monitors = last_monitors(model, [Record(0, {"x": 0}), Record(2, {"x": 6})])
    assert_mean_is([each.last.risk for each in monitors], stats.norm.sf(4, 3, 0.5**0.5))
    assert_mean_is(
        [each.sampling.pool.stretch.chance for each in monitors], 12e-9 * stats.norm.pdf(6, 0, 2**0.5)
    )


def test_a_rare_choice_is_found_and_weighed():
    """The record needs either the jump or the tail of the noise, and only the jump is unsafe."""
    data = {
        "state_vars": ["x", "jumped"],
        "noise": {
            "e": {"normal": [0, 1]},
            "jump": {"choice": {"values": [0, 1], "weights": [0.9999, 0.0001]}},
        },
        "equations": {"x'": "x + e + 4 * jump", "jumped'": "jump"},
        "safety_constraints": ["jumped > 0.5"],
    }
    records = [Record(0, {"x": 0, "jumped": 0}), around(1, 4.2, 0.001)]
    with_jump, without = 0.0001 * stats.norm.pdf(0.2), 0.9999 * stats.norm.pdf(4.2)
    monitors = last_monitors(model_from_dict(data), records)
    assert all(each.last.valid >= 1146 for each in monitors)
    assert_mean_is([each.last.risk for each in monitors], with_jump / (with_jump + without))


def test_a_rewind_in_stages_agrees_with_rejection(monkeypatch):
    """A slow hidden drift shows only in the last record, after several that each keep few trajectories."""
    data = {
        "state_vars": ["x", "drift"],
        "noise": {"e": {"uniform": [-1, 1]}, "f": {"normal": [0, 0.1]}},
        "equations": {"x'": "e", "drift'": "drift + f"},
        "safety_constraints": [{"unsafe": "drift > 0.75 and t == 2"}],
    }
    records = [Record(0, {"x": (-1, 1), "drift": (-0.5, 0.5)}), *(around(t, 0, 0.2) for t in range(1, 9))]
    records.append(Record(9, {"drift": (0.85, 9)}))
    routes, split = [], stages.without_crowds
    monkeypatch.setattr(stages, "without_crowds", lambda pool, n: routes.append(n) or split(pool, n))
    monitors = last_monitors(model_from_dict(data), records)
    assert max(routes) > 1
    # The records of x say nothing of the drift, so the reference needs only the first and the last.
    unsafe = rejection(PlainModel(data), records[::9], 2_000_000, np.random.default_rng(0)).values
    assert {each.last.verdict for each in monitors} == {"UNSAFE"}
    assert_mean_is([each.last.risk for each in monitors], unsafe.mean(), stats.sem(unsafe))
    paths = [incident.counterexample for each in monitors for incident in each.open_incidents]
    for path in paths:
        assert_recomputes(PlainModel(data), path, records)
    assert paths


@pytest.mark.parametrize("family", ["linear, tight boxes", "heavy tails", "hindsight, spread over six"])
def test_a_share_of_the_calibration_benchmark(family):
    trials = [try_case(draw_case(family, index), range(6)) for index in range(2)]
    summary = summarise(trials)
    assert (summary.wrongly_safe, summary.mismatches) == (0, 0)
    assert summary.risky_runs
    for trial in trials:
        if trial.case.risk >= 0.01:
            assert_mean_is(trial.risks, trial.case.risk, trial.case.error)
