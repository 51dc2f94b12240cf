import numpy as np
import pytest

from posto_stream.model.loading import load_model, model_from_dict
from posto_stream.monitor.immediate import RecordCheck
from posto_stream.records import Record


def check_for(*constraints):
    model = {
        "state_vars": ["x", "y", "n"],
        "integers": ["n"],
        "equations": {"x'": "x", "y'": "y", "n'": "n"},
        "constants": {"limit": 2},
        "parameters": {"slack": [1, 2]},
        "inputs": {"u": 0},
        "definitions": {"speed": "hypot(x, y)", "fast": "speed > 5"},
        "safety_constraints": list(constraints),
    }
    return RecordCheck(model_from_dict(model))


FENCE = "(x - 3)^2 + (y - 3)^2 < 1"


@pytest.mark.parametrize(
    ("unsafe", "state", "cause"),
    [
        ("x > 1", {"x": (0, 1)}, None),
        ("x >= 1", {"x": (0, 1)}, "record"),
        ("x > 1", {"x": (1, 2)}, "record"),
        ("x >= 1", {"x": (1, 2)}, "measured"),
        ("limit < x", {"x": 3}, "measured"),
        ("limit > x", {"x": (1, 3)}, "record"),
        ("x < limit", {"x": 3}, None),
        ("x > 1", {"y": 3}, None),
        ("x == 0.3", {"x": (0, 1)}, "record"),
        ("n > 3", {"n": (2.5, 3.5)}, None),
        ("n >= 3", {"n": (2.5, 3.5)}, "measured"),
        ("n * (n - 1) < 0", {"n": (-20, 20)}, None),
        ("n % 7 == 3", {"n": (4, 9)}, None),
        ("n % 7 == 3", {"n": (4, 10)}, "record"),
        (FENCE, {"x": (0, 100), "y": (0, 70)}, "record"),
        (FENCE, {"x": (2.5, 3.5), "y": (2.5, 3.5)}, "measured"),
        (FENCE, {"x": (0, 2.29), "y": (0, 2.29)}, None),
        (FENCE, {"x": 3}, None),
        ("x * (1 - x) > 0.251", {"x": (0, 1)}, None),
        ("x * (1 - x) > 0.24999", {"x": (0, 0.9)}, "record"),
        ("x * (1 - x) < 0.251", {"x": (0, 1)}, "measured"),
        ("x > 1 and x < 0.9", {"x": (0, 2)}, None),
        ("x > 1 or x < 1.1", {"x": (0, 2)}, "measured"),
        ("speed > 5", {"x": (3, 3.1), "y": (3.9, 4)}, "record"),
        ("speed > 5", {"x": 9, "y": 9, "speed": 4}, None),
        ("speed > 5", {"x": 4}, None),
        ("speed > 5", {"x": (4, 5.01)}, "record"),
        ("fast", {"x": 6}, "measured"),
        ("fast", {"speed": (4, 6)}, "record"),
        ("fast", {"fast": (-1e-9, 1e-9), "speed": 6}, None),
        ("fast", {"fast": 1}, "measured"),
        ("x > 1 and y > 1", {"x": 2}, None),
        ("x > 1 or y > 1", {"x": 2}, "measured"),
        ("x > slack", {"x": 1.5}, None),
        ("x > slack", {"x": 2.5}, "measured"),
        ("x > u", {"x": 2.5}, None),
        ("t > 5 and x > 1", {"x": 2}, "measured"),
        ("t > 7 and x > 1", {"x": 2}, None),
        ("sqrt(x) > 1", {"x": (-2, -1)}, None),
        ("sqrt(x) > 1", {"x": (-2, 2)}, "record"),
        ("1 / x > 100", {"x": (-1, 1)}, "record"),
    ],
)
def test_cause(unsafe, state, cause):
    alarm = check_for(unsafe).alarm(Record(7, state))
    assert (alarm and alarm.cause) == cause


def test_an_input_counts_when_the_record_carries_it():
    assert check_for("x > u").alarm(Record(0, {"x": 2}, inputs={"u": 1})).cause == "measured"


def test_measured_wins_and_the_alarm_says_how_deep():
    alarm = check_for("x > 1", "y <= -1").alarm(Record(4, ((0, 2), (-4, -2), 0), stream="a", time=9.5))
    assert (alarm.stream, alarm.t, alarm.time) == ("a", 4, 9.5)
    assert (alarm.cause, alarm.constraint, alarm.margin) == ("measured", "y <= -1", -3)
    assert alarm.state == {"x": (0, 2), "y": (-4, -2), "n": (0, 0)}


@pytest.mark.parametrize("unsafe", ["x*y - x*x + np.sin(3*y) > 0.3", "abs(x - y) * (x + y) > 0.2 + x*y"])
def test_agrees_with_a_fine_grid(unsafe):
    check, random = check_for(unsafe), np.random.default_rng(3)
    seen = set()
    for _ in range(150):
        box = [(low, low + random.random()) for low in random.normal(0, 1, 2)]
        x, y = np.meshgrid(*(np.linspace(*side, 200) for side in box))
        inside = eval(unsafe, {"np": np, "x": x, "y": y})
        alarm = check.alarm(Record(0, dict(zip("xy", box, strict=True))))
        expected = "measured" if inside.all() else "record" if inside.any() else None
        assert (alarm and alarm.cause) == expected, box
        seen.add(expected)
    assert len(seen) == 3


def test_a_network_in_a_constraint(shared):
    model = load_model(shared / "cases/models/mountain-car.json")
    box = {"p": (-0.6, -0.4), "v": (-0.02, 0.02)}
    grid = np.stack(np.meshgrid(*(np.linspace(*side, 200) for side in box.values())), -1).reshape(-1, 2)
    values = model.networks["controller"].predict(grid)
    for share, cause in ((1.02, None), (0.98, "record"), (-0.02, "measured")):
        limit = values.min() + share * np.ptp(values)
        limited = load_model(
            shared / "cases/models/mountain-car.json", constraints=[f"controller(p, v) > {limit}"]
        )
        alarm = RecordCheck(limited).alarm(Record(0, box))
        assert (alarm and alarm.cause) == cause
