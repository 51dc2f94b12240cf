import math
from random import Random

import numpy as np
import pytest

from posto_stream.logic.arrays import evaluate
from posto_stream.logic.offline import for_trace
from posto_stream.logic.traces import decide
from tests.logic.reference import INF, NAMES, brute, random_formula, random_signals, tree_of


def decided(text, runs, clocks=None):
    formula = for_trace(tree_of(text), clocks is None)
    values = {name: np.array([run[name] for run in runs], dtype=float).T for name in runs[0]}
    probes = np.stack([evaluate(probe, values) for probe in formula.probes], axis=1)
    return decide(formula, probes, None if clocks is None else np.array(clocks, dtype=float).T)


def truth(text, signals):
    low, high = (brute(tree_of(text), signals, 0, unknown=end) for end in (-INF, INF))
    return 1 if low > 0 else -1 if high < 0 else 0


def test_prefixes_are_satisfied_violated_or_undecided():
    random, seen = Random(0), set()
    for _ in range(200):
        text, length = random_formula(random, 3), random.randint(1, 10)
        runs = [random_signals(random, length) for _ in range(4)]
        expected = [truth(text, run) for run in runs]
        assert np.sign(decided(text, runs)).tolist() == expected, text
        seen |= set(expected)
    assert seen == {-1, 0, 1}


def test_jumps_on_a_grid_agree_with_a_sample_at_every_tick():
    """With whole jump times and bounds, nothing changes between ticks. Until is left to the next test."""
    random = Random(1)
    for _ in range(200):
        text = random_formula(random, 3, operators="GFHO", unbounded="HO")
        runs = [random_signals(random, 6) for _ in range(3)]
        clocks = [[0, *sorted(random.sample(range(1, 20), 4)), 40] for _ in runs]
        expected = []
        for run, clock in zip(runs, clocks, strict=True):
            held = np.searchsorted(clock, range(41), "right") - 1
            expected.append(truth(text, {name: [run[name][k] for k in held] for name in NAMES}))
        assert np.sign(decided(text, runs, np.array(clocks) + 0.1)).tolist() == expected, text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("F[0.5,0.6](x > 1.5)", 1),  # no jump falls in the window, but the state holds there
        ("F[0,0.29](x > 1.5)", -1),
        ("x < 1.5 U[0,0.5] x > 1.5", 1),
        ("x < 1.5 U[0.4,0.5] x > 1.5", -1),  # the left side ends at 0.3, before the window
        ("x < 2.5 U[0.4,0.5] x > 1.5", 1),
        ("F[0,2] G[0,0.69](x > 1.5 and x < 2.5)", 1),
        ("F[0,1.1] G[0,0.71](x > 1.5 and x < 2.5)", -1),
        ("F[0,0.2] G[0.2,0.85](x > 1.5 and x < 2.5)", 1),  # only from 0.1 to 0.15, between jumps
        ("G[0,2](x < 9)", 1),
        ("G[0,2.01](x < 9)", 0),
        ("F[0,0.2](x < 1.5 U[0.1,0.1] x > 1.5) or G[0,1](x > 0 U[0,0.7] x > 2.5)", -1),
        ("G[0.3,1](x < 0 U[0,0.7] x > 1.5)", 1),
        ("X(x > 1.5)", 1),
        ("X X(x > 2.5)", 1),
        ("X X X(x > 2.5)", 0),
        ("G[0,0.9] F[0,0.1] X(x > 1.5)", 1),
    ],
)
def test_a_chain_holds_its_state_between_jumps(text, expected):
    assert np.sign(decided(text, [{"x": [1, 2, 3, 3, 3]}], [[0, 0.3, 1, 2, 2]])[0]) == expected


def test_nan_is_told_from_undecided():
    found = decided("G[0,5](x > 0)", [{"x": [math.nan, 1]}, {"x": [1, 1]}, {"x": [math.nan, -1]}])
    np.testing.assert_array_equal(found, [math.nan, 0, -1])
