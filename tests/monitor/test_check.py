"""How hard a whole-log check looks, against risks known in closed form."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from scipy import stats

from posto_stream import Record, Settings, check
from posto_stream.analysis.verify import verify
from posto_stream.model.loading import model_from_dict
from posto_stream.monitor import rejection
from posto_stream.monitor.check import examine

WIDE = [Record(0, {"x": (0, 0)}), Record(2, {"x": (-1, 0.5)})]


def spike(law, limit, value="e"):
    """x is one draw at t=1, and 0 otherwise."""
    return model_from_dict(
        {
            "state_vars": ["x"],
            "noise": {"e": law},
            "equations": {"x'": f"{value} if t == 0 else 0"},
            "safety_constraints": [f"x >= {limit}"],
        }
    )


@pytest.mark.parametrize(
    ("law", "reference"),
    [
        ({"normal": [0, 1]}, stats.norm),
        ({"uniform": [0, 1]}, stats.uniform),
        ({"exponential": 1}, stats.expon),
        ({"student_t": {"df": 3, "scale": 1}}, stats.t(3)),
    ],
)
def test_a_risk_of_one_in_ten_thousand_is_found_whatever_the_tail(law, reference):
    model = spike(law, reference.isf(1e-4))
    found = sum(check(model, WIDE, seed=seed).verdict == "UNSAFE" for seed in range(50))
    assert found >= stats.binom.ppf(1e-3, 50, 0.99)


def test_bounded_margins_four_deviations_away_cost_nothing_extra():
    verdict = check(spike({"uniform": [0, 1]}, 0.5 + 4 * stats.uniform.std()), WIDE)
    assert verdict.verdict == "SAFE" and 1146 <= verdict.valid < 1300


def test_a_rare_nan_that_only_the_closer_look_meets_is_not_safe():
    model = spike({"uniform": [0, 1]}, 1.001, "sqrt(e - 0.0002)")
    for seed in range(10):
        verdict = check(model, WIDE, seed=seed)
        assert (verdict.verdict, verdict.cause) == ("UNKNOWN", "numeric") and "x'" in verdict.detail


def test_a_rare_risk_is_found_where_exact_draws_afford_only_the_usual_number():
    model = model_from_dict(
        {
            "state_vars": ["x"],
            "noise": {"e": {"normal": [0, 1]}},
            "equations": {"x'": "e"},
            "safety_constraints": [f"x >= {stats.norm.isf(1e-4)}"],
        }
    )
    records = [Record(t, {"x": (-9, 0)}) for t in (0, 1, 2, 3, 4, 5, 6, 7, 8, 11)]
    settings = Settings(budget=5_000_000)
    for seed in range(5):
        verdict = check(model, records, seed=seed, settings=settings)
        assert verdict.verdict == "UNSAFE" and verify(verdict.counterexample, model, records).accepted


def test_the_result_does_not_depend_on_the_cores(monkeypatch):
    model, results = spike({"normal": [0, 1]}, 3.4), []
    for cores in (1, 5):
        with ThreadPoolExecutor(cores) as threads:
            monkeypatch.setattr(rejection, "threads", lambda threads=threads: threads)
            found = examine(model, WIDE, seed=3)
        results.append((found.verdict.to_dict(), found.tried))
    assert results[0] == results[1] and results[0][0]["verdict"] == "UNSAFE"
