import math

import numpy as np
import pytest

from posto_stream import Monitor, Record, Settings
from posto_stream.model.loading import model_from_dict
from posto_stream.model.simulator import Simulator
from posto_stream.monitor.forecast import forecast

RAMP = {
    "state_vars": ["x"],
    "inputs": {"u": 1},
    "equations": {"x'": "x + u"},
    "safety_constraints": [["x", "ge", 10]],
    "step_seconds": 0.5,
}


def foreseen(data, record, horizon):
    return Monitor(model_from_dict(data), settings=Settings(horizon=horizon)).push(record).forecast


@pytest.mark.parametrize(
    ("inputs", "horizon", "expected"),
    [
        (None, 50, (1, 7, 3.5)),
        (None, 7, (1, 7, 3.5)),
        (None, 6, (0, None, None)),
        ({"u": 7}, 50, (1, 1, 0.5)),
        ({"u": -1}, 50, (0, None, None)),
    ],
)
def test_a_ramp_arrives_on_time(inputs, horizon, expected):
    found = foreseen(RAMP, Record(100, {"x": (3.1, 3.2)}, inputs), horizon)
    assert (found.risk, found.steps_to_violation, found.seconds_to_violation) == expected


@pytest.mark.parametrize("copies", [1, 500])
def test_weights_count(copies):
    rows, weights = np.tile([[-99.0, 0, 5, 8]], copies), np.tile([5.0, 3, 1, 1], copies)
    found = forecast(Simulator(model_from_dict(RAMP)), rows, weights, 0, (), 20, 1)
    assert (found.risk, found.steps_to_violation) == (0.5, 10)


def test_an_open_obligation_runs_out_in_the_forecast():
    data = RAMP | {"safety_constraints": [], "properties": {"back": "G(x > 4 -> F[0,10](x < 4))"}}
    monitor = Monitor(model_from_dict(data), settings=Settings(horizon=8))
    found = [monitor.push(Record(t, {"x": (t + 0.1, t + 0.2)})).forecast for t in (0, 5, 9)]
    assert [(each.risk, each.steps_to_violation) for each in found] == [(0, None), (0, None), (1, 5)]


def test_a_breakdown_is_not_called_safe():
    data = RAMP | {"equations": {"x'": "sqrt(x) - 2*u"}}
    found = foreseen(data, Record(0, {"x": (1, 2)}), 9)
    assert (found.risk, found.steps_to_violation) == (1, 2)


def test_a_chain_has_its_own_time():
    data = {
        "state_vars": ["n"],
        "integers": ["n"],
        "transitions": [{"guard": "n < 1", "rate": "2", "update": {"n": "n + 1"}}],
        "safety_constraints": [["n", "ge", 1]],
    }
    found, risk = foreseen(data, Record(0.25, {"n": 0}), 0.5), 1 - math.exp(-1)
    assert found.risk == pytest.approx(risk, abs=4 * math.sqrt(risk * (1 - risk) / 1146))
    density = 2 * (1 - risk / 2) / risk
    assert found.steps_to_violation == pytest.approx(-math.log(1 - risk / 2) / 2, abs=4 / 32 / density)


def test_risks_match_the_frequency_of_later_violations():
    """The true runs are plain NumPy, and the monitor never sees their speed."""
    model = model_from_dict(
        {
            "state_vars": ["x", "v"],
            "initial": {"v": [-0.2, 0.2]},
            "ranges": {"e": [-0.2, 0.2]},
            "equations": {"x'": "0.9*x + v", "v'": "0.8*v + e"},
            "safety_constraints": [["x", "ge", 1]],
        }
    )
    runs, seen, horizon, generator = 600, 9, 12, np.random.default_rng(0)
    x, v = [generator.uniform(-1, 1, runs)], generator.uniform(-0.2, 0.2, runs)
    for _ in range(seen + horizon):
        x.append(0.9 * x[-1] + v)
        v = 0.8 * v + generator.uniform(-0.2, 0.2, runs)
    forecasts = []
    for seed, path in enumerate(np.transpose(x)):
        monitor = Monitor(model, seed=seed, settings=Settings(horizon=horizon))
        monitor.push(Record(0, {"x": (-1, 1)}))
        for t in range(3, seen + 1, 3):
            low = math.floor(path[t] / 0.4) * 0.4
            verdict = monitor.push(Record(t, {"x": (low, low + 0.4)}))
        forecasts.append(verdict.forecast)
    unsafe = np.array(x[seen + 1 :]) >= 1
    risks, happened = np.array([each.risk for each in forecasts]), unsafe.any(axis=0)
    for low, high in [(0, 0.05), (0.05, 0.15), (0.15, 0.5), (0.5, 1.1)]:
        band = (low <= risks) & (risks < high)
        assert band.sum() > 30
        assert abs(happened[band].sum() - risks[band].sum()) < 3.5 * math.sqrt(
            risks[band] @ (1 - risks[band])
        )
    medians = np.array([forecasts[k].steps_to_violation for k in np.flatnonzero(happened)])
    waited, slack = unsafe.argmax(axis=0)[happened] + 1, 3.5 * 0.5 / math.sqrt(len(medians))
    assert (waited < medians).mean() - slack < 0.5 < (waited <= medians).mean() + slack
