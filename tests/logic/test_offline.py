import doctest
import math
import os
import subprocess
import sys
from random import Random

import numpy as np
import pytest
from scipy.optimize import minimize

from posto_stream import InputError, robustness
from posto_stream.logic import offline, windows
from posto_stream.logic.offline import satisfied
from tests.logic.reference import brute, random_formula, random_signals, tree_of

FORMULAS = int(os.environ.get("POSTO_RANDOM_FORMULAS", 400))


@pytest.fixture(params=["python", "compiled"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(windows, "PATIENCE", math.inf if request.param == "python" else 0)


@pytest.mark.parametrize(
    ("text", "signals", "times", "expected"),
    [
        ("not F(a >= 160 and b >= 4500)", {"a": [5], "b": [10]}, None, 4490),
        ("polyhedron([1, 1], [x, y], [150])", {"x": [50], "y": [50]}, None, 50 / math.sqrt(2)),
        ("polyhedron([[1, 0], [0, 1]], [x, y], [1, 1])", {"x": [4], "y": [5]}, None, -5),
        ("F[0,50](x > 0)", {"x": [-1, 2]}, None, 2),
        ("F(x > 0 and X(x < 0))", {"x": [5, 5, 5]}, None, -5),
        ("(x < 0.5) U[0,1] (x >= 0.5)", {"x": [0, 1]}, None, 0.5),
        ("x == 2 -> y >= 0", {"x": [2], "y": [-1]}, None, 0),
        ("F[0,2](x > 0)", {"x": [-1, -1, 5]}, [0, 2, 4], -1),
        ("(x > 0) U[0,10000] (y > 0)", {"x": [1] * 10_001, "y": [-1] * 10_000 + [2]}, None, 1),
        ("x <= 16777216", {"x": [16777217]}, None, -1),
        ("F[0.3,0.3](x > 0)", {"x": [1, 2, 3, 4, 5]}, 0.1 * np.arange(5), 4),
        ("F[0,300ms](x > 0)", {"x": [1, 2, 3, 4, 5]}, 1.7e9 + 0.1 * np.arange(5), 4),
        ("G(t < 5 and door)", {"door": [True, True]}, None, 1),
    ],
)
def test_known_answers(text, signals, times, expected):
    assert robustness(text, signals, times)[0] == pytest.approx(expected)


def test_since_at_each_sample():
    assert robustness("(x > 0) S (y > 0)", {"x": [1, -1, 1, 1], "y": [1, -1, 1, -1]}).tolist() == [
        1,
        -1,
        1,
        1,
    ]


def test_ties_have_a_verdict():
    assert not satisfied("x == 2 -> y >= 0", {"x": [2], "y": [-1]})[0]
    assert satisfied("x == 2 -> y >= 0", {"x": [2], "y": [0]})[0]


def test_nan_reaches_only_the_samples_that_it_leaves_open():
    signals = {"x": [1, math.nan, 1, 1]}
    np.testing.assert_array_equal(robustness("G[0,2](x > 0)", signals), [math.nan, math.nan, 1, 1])
    assert satisfied("G[0,2](x > 0)", signals).tolist() == [False, False, True, True]
    assert satisfied("not G[0,2](x > 0)", signals).tolist() == [False] * 4
    assert robustness("G(x < 0)", signals)[0] == -1


@pytest.mark.parametrize("uneven", [False, True])
def test_random_formulas_agree_with_brute_force(uneven, either_way):
    random = Random(uneven)
    for _ in range(FORMULAS):
        text, length = random_formula(random, 3), random.randint(1, 16)
        signals = random_signals(random, length)
        times = np.cumsum(random.choices([0, 0.25, 0.5, 1, 3], k=length)).tolist() if uneven else None
        expected = [brute(tree_of(text), signals, index, times) for index in range(length)]
        assert robustness(text, signals, times).tolist() == expected, (text, signals, times)


def test_polyhedra_agree_with_an_optimiser():
    generator = np.random.default_rng(0)
    for planes, size in [(2, 2), (5, 2), (6, 3), (7, 4)]:
        matrix, limits = generator.normal(size=(planes, size)), generator.uniform(0.5, 2, planes)
        points = generator.normal(size=(12, size)) * np.linspace(0.1, 4, 12)[:, None]
        names = [f"x{k}" for k in range(size)]
        text = f"polyhedron({matrix.tolist()}, [{', '.join(names)}], {limits.tolist()})"
        for point, found in zip(
            points, robustness(text, dict(zip(names, points.T, strict=True))), strict=True
        ):
            expected = np.min((limits - matrix @ point) / np.linalg.norm(matrix, axis=1))
            if expected < 0:
                inside = {"type": "ineq", "fun": lambda x, a=matrix, b=limits: b - a @ x}
                nearest = minimize(
                    lambda x, p=point: np.sum((x - p) ** 2), 0 * point, constraints=inside, tol=1e-12
                )
                expected = -math.sqrt(nearest.fun)
            assert found == pytest.approx(expected, abs=1e-5)


def test_a_box_of_many_dimensions_is_cheap():
    names = [f"x{k}" for k in range(20)]
    text = f"polyhedron({np.vstack([np.eye(20), -np.eye(20)]).tolist()}, [{', '.join(names)}], {[1] * 40})"
    assert robustness(text, dict.fromkeys(names, (3, 0))) == pytest.approx([-2 * math.sqrt(20), 1])


@pytest.mark.parametrize(
    ("text", "signals", "times", "message"),
    [
        ("G(sped < 3)", {"speed": [1]}, None, "column 3: unknown name 'sped'; did you mean 'speed'"),
        ("G(x < 3", {"x": [1]}, None, "column 8"),
        ("x < y", {"x": [1], "y": [1, 2]}, None, "x has 1, y has 2"),
        ("x < 1", {"x": ["a"]}, None, "only numbers"),
        ("x < 1", {"x": [[1, 2]]}, None, "shape"),
        ("x < 1", [1, 2], None, "map names"),
        ("x < 1", {"x": [1, 2, 3]}, [0, 2, 1], "sample 2 is at 1"),
        ("x < 1", {"x": [1, 2]}, [0, math.nan], "sample 1 is at nan"),
        ("F[0,2s](x < 1)", {"x": [1]}, None, "times"),
        ("polyhedron([[1, 1]], [x], [1])", {"x": [1]}, None, "column 1: A must have"),
        ("polyhedron([[x]], [x], [1])", {"x": [1]}, None, "only numbers and constants"),
        ("polyhedron([[0]], [x], [1])", {"x": [1]}, None, "not all zero"),
        ("polyhedron(x)", {"x": [1]}, None, "three lists"),
        ("[x] < 1", {"x": [1]}, None, "only in polyhedron"),
    ],
)
def test_bad_input(text, signals, times, message):
    with pytest.raises(InputError, match=message):
        robustness(text, signals, times)


def test_signals_are_left_alone_and_may_be_empty():
    x = np.array([0.0, math.nan])
    robustness("x", {"x": x})
    np.testing.assert_array_equal(x, [0, math.nan])
    assert robustness("G(x > 0)", {"x": []}).size == 0


def test_a_small_trace_does_not_wait_for_numba():
    code = "import sys, posto_stream as p; p.robustness('x U[1,2] H x', {'x': [1, 0]})"
    code += "; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_docstrings():
    assert doctest.testmod(offline) == (0, 2)


def test_a_masked_value_is_unknown():
    speed = np.ma.array([0.0, 0.0, 0.5], mask=[False, True, False])
    assert satisfied("G(speed < 1)", {"speed": speed}).tolist() == [False, False, True]


def test_nanoseconds_since_1970_keep_their_last_digits():
    times = 1_700_000_000_000_000_000 + np.array([0, 1000, 1001])
    assert robustness("F[0,1000](x > 0)", {"x": [-1, 1, 2]}, times).tolist() == [1, 2, 2]
