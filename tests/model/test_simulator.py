"""Compiled kernels against NumPy. Each model here costs a compilation, so each serves many tests."""

from itertools import product

import numpy as np
import pytest
from scipy import linalg, stats

from posto_stream.model.expression import FUNCTIONS
from posto_stream.model.loading import model_from_dict
from posto_stream.model.simulator import Leg, Simulator
from posto_stream.model.starts import draw_start
from tests import plain_model
from tests.plain_model import PlainModel

NUMPY = vars(np) | plain_model.FUNCTIONS
CALLS = [f"{name}({', '.join(['x', 'y', '2'][:count])})" for name, count in FUNCTIONS.items()]
ARITHMETIC = [
    *(f"x {op} y" for op in ("+", "-", "*", "/", "//", "%", "^", "<", "<=", ">", ">=", "==", "!=")),
    *(f"x^{power}" for power in (0, 1, 2, 7, -3, 0.5, 1.5, 65, "three")),
    "-x^2", "x and y", "x or y", "x if y else -1", "sin(cos(x) + exp(tanh(y))) * sin(x)", "x + t*three",
]  # fmt: skip
IN_NUMPY = {text: text for text in CALLS + ARITHMETIC} | {
    "not x": "x == 0",
    "x -> y": "x == 0 or y",
    "-1 < x <= y": "-1 < x and x <= y",
    "min(x, y, 1)": "min(min(x, y), 1)",
    "sqrt(x) if x > 0 else 0": "sqrt(max(x, 0))",
    "x > 0 and log(x) > 0": "x > 1",
    # A comparison must not hide a NaN.
    "sqrt(x) > 1": "(sqrt(x) > 1) + 0*sqrt(x)",
    "1 if sqrt(x) else 2": "where(x, 1, 2) + 0*sqrt(x)",
    "not sqrt(x)": "(x == 0) + 0*sqrt(x)",
    "max(sqrt(x), 1)": "max(sqrt(x), 1)",
    "min(1, sqrt(x))": "min(1, sqrt(x))",
}
POINTS = [-1e4, -7.25, -2.5, -2, -1, -0.5, 0, 1e-9, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 700]


@pytest.fixture(scope="module")
def computed():
    data = {"state_vars": ["x", "y"], "constants": {"three": 3}, "equations": {"x": "x", "y": "y"}}
    model = model_from_dict(data)
    rows = np.array(list(product(POINTS, POINTS))).T
    paths = Simulator(model, [model.parse(text) for text in IN_NUMPY]).trace(rows, Leg(5, 5))
    return rows, dict(zip(IN_NUMPY, paths.probes[0], strict=True))


@pytest.mark.parametrize("text", IN_NUMPY)
def test_each_function_and_operator(computed, text):
    (x, y), found = computed
    with np.errstate(all="ignore"):
        expected = eval(plain_model.expression(IN_NUMPY[text]), NUMPY, {"x": x, "y": y, "t": 5, "three": 3})
    np.testing.assert_allclose(found[text], expected, rtol=1e-14, atol=1e-15 * ("cos(x) +" in text))


ROVER = {
    "state_vars": ["x", "v", "gear"],
    "constants": {"dt": 0.1},
    "ranges": {"slip": [-0.3, 0.3]},
    "noise": {"gust": {"normal": [0.1, 0.5]}},
    "parameters": {"drag": [0.1, 0.9]},
    "inputs": {"push": 0.25},
    "integers": ["gear"],
    "definitions": {"ahead": "x + v*push"},
    "equations": {
        "x'": "x + dt*v + slip",
        "v'": "v - dt*(drag*v + sin(x + t) - push*gear) + gust*slip",
        "gear'": "clip(gear + (0.5 if v > 0 else -1.25), -3, 3)",
    },
    "safety_constraints": [{"state": "x", "op": "ge", "const": 2}, {"unsafe": "v < -1 and x*x > push"}],
}


@pytest.fixture(scope="module")
def rover():
    return Simulator(model_from_dict(ROVER))


def starts(count):
    random = np.random.default_rng(1)
    return np.array([*random.normal(size=(2, count)), random.integers(-3, 4, count), random.random(count)])


def plain_run(rows, noise, pushes, start):
    """The rows and whether they are unsafe, at each sample. `pushes` has one entry more than `noise`."""
    plain, values = PlainModel(ROVER), dict(zip(["x", "v", "gear", "drag"], rows, strict=True))
    for k, push in enumerate(pushes):
        yield list(values.values())[:4], plain.unsafe(values | {"push": push}, start + k)
        if k < len(noise):
            values = plain.step(
                values | {"push": push}, {"slip": noise[k, 0], "gust": noise[k, 1]}, start + k
            )
            values["gear"] = np.rint(values["gear"])


@pytest.mark.parametrize("count", [1, 33, 700])
@pytest.mark.parametrize(("inputs", "next_inputs"), [((), None), ((1.5,), (0.0,))])
def test_a_run_with_parameters_inputs_and_whole_numbers(rover, count, inputs, next_inputs):
    rows, leg = starts(count), Leg(7, 27, inputs, next_inputs)
    paths = rover.trace(rows, leg, key=3)
    pushes = [*(inputs or [0.25]) * 20, *(next_inputs or [0.25])]
    values, unsafe = map(np.array, zip(*plain_run(rows, paths.noise, pushes, 7), strict=True))
    np.testing.assert_allclose(paths.values, values, atol=1e-12)
    assert ((paths.margins[:, 0] < 0) == unsafe).all()

    for advanced in (rover.advance(rows, leg, key=3), rover.advance(rows, leg, noise=paths.noise)):
        assert (advanced.rows == paths.values[-1]).all() and advanced.steps == 20 * count
        assert (advanced.margins == paths.margins[1:].min(axis=0)).all()
    [ahead] = rover.observe(rows, leg, np.array([rover.kernel.program.rows["ahead"]]), key=3)
    np.testing.assert_allclose(ahead, values[-1, 0] + values[-1, 1] * pushes[-1], atol=1e-12)


def test_each_trajectory_may_have_its_own_inputs(rover):
    rows, given = starts(40), np.random.default_rng(2).normal(size=(6, 3, 40))
    *_, (expected, _) = plain_run(rows, given, [*given[:, 2], given[-1, 2]], 0)
    np.testing.assert_allclose(rover.advance(rows, Leg(0, 6), noise=given).rows, expected, atol=1e-12)


def test_a_trajectory_can_be_recomputed_alone(rover):
    rows, leg = starts(700), Leg(0, 9)
    together = rover.advance(rows, leg, key=5).rows
    assert (rover.advance(rows[:, [613]], leg, key=5, ids=np.array([613])).rows == together[:, [613]]).all()
    assert (rover.advance(rows, leg, key=6).rows[0] != together[0]).all()


def test_noise_follows_its_law_and_is_fresh_in_each_step_and_leg(rover):
    count = 5000
    noise = np.concatenate([rover.trace(starts(count), Leg(t, t + 2), key=1).noise for t in (0, 2)])
    for drawn, law in zip(noise.swapaxes(0, 1), PlainModel(ROVER).noise.values(), strict=True):
        assert stats.kstest(drawn.ravel(), law.distribution.cdf).pvalue > 1e-3
    assert abs(np.corrcoef(noise.reshape(8, count)) - np.eye(8)).max() < 4 / np.sqrt(count)


def test_a_boundary_counts_as_its_operator_says(rover):
    rows = np.array([[2, 0, 0, 0], [np.nextafter(2, 0), 0, 0, 0], [1, -1, 0, 0], [1, -1.001, 0, 0]]).T
    assert list(rover.begin(rows, 0).margins[0] < 0) == [True, False, False, True]
    assert [rover.nearest_constraint(rows[:, k], 0, ()).text[0] for k in (0, 3)] == ["x", "v"]


@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf])
def test_a_state_that_is_not_finite_never_has_a_safe_margin(rover, wild):
    noise = np.zeros((3, 2, 2))
    noise[1, 0, 0] = wild
    assert list(np.isnan(rover.advance(starts(2), Leg(0, 3), noise=noise).margins[0])) == [True, False]


def test_shapes_are_checked_before_compiled_code_sees_them(rover):
    rows, leg = starts(4), Leg(0, 2)
    for arguments, options in [
        ((rows[:2], leg), {}),
        ((rows, leg), {"ids": np.arange(9)}),
        ((rows, leg), {"noise": np.zeros((1, 2, 4))}),
        ((rows, Leg(0, 2, (1.0, 2.0))), {}),
        ((rows, Leg(2, 0)), {}),
    ]:
        with pytest.raises(ValueError, match=r"fit|inputs"):
            rover.advance(*arguments, **options)


@pytest.fixture(scope="module")
def queue():
    transitions = [
        {"guard": "n < 3", "rate": "arrivals", "update": {"n'": "n + 1"}},
        {"rate": "0.8*n", "update": {"n'": "n - 1"}},
        {"guard": "n == 2", "rate": 0.5, "update": {"n'": 0}},
    ]
    data = {"state_vars": ["n"], "inputs": {"arrivals": 2}, "transitions": transitions}
    return Simulator(model_from_dict(data | {"safety_constraints": ["n >= 3"]}))


def test_a_chain_follows_its_matrix_exponential_and_is_checked_at_every_jump(queue):
    rates = np.array([[0, 2, 0, 0], [0.8, 0, 2, 0], [0.5, 1.6, 0, 2], [0, 0, 2.4, 0]])
    generator, count = rates - np.diag(rates.sum(axis=1)), 100_000
    first = queue.advance(np.zeros((2, count)), Leg(0, 0.4), key=1)
    second = queue.advance(first.rows, Leg(0.4, 1.5), key=1)
    assert (second.rows[queue.clock_row] == 1.5).all()

    shares = [*np.bincount(second.rows[0].astype(int)), (np.minimum(first.margins, second.margins) < 0).sum()]
    absorbed = linalg.expm(1.5 * generator * np.array([[1], [1], [1], [0]]))[0, 3]
    exact = np.array([*linalg.expm(1.5 * generator)[0], absorbed])
    assert (abs(np.array(shares) / count - exact) < 4 * np.sqrt(exact * (1 - exact) / count)).all()


def test_a_chain_jumps_as_its_given_noise_says(queue):
    # Waits are divided by the total rates 2, 2.8, 4.1 and 2.
    noise = np.array([[1, 0.5], [0.7, 0.1], [4.1, 0.95], [9, 0.5]])[:, :, None]
    paths = queue.trace(np.zeros((2, 1)), Leg(0, 2), noise=noise)
    np.testing.assert_allclose(paths.values[:, :, 0], [[0, 0], [1, 0.5], [2, 0.75], [0, 1.75], [0, 2]])


def test_a_chain_with_no_rate_waits_and_a_negative_rate_is_no_number(queue):
    assert queue.advance(np.zeros((2, 1)), Leg(0, 5, (0.0,))).rows[:, 0].tolist() == [0, 5]
    assert np.isnan(queue.advance(np.zeros((2, 1)), Leg(0, 5, (-1.0,))).margins).all()


@pytest.mark.parametrize("count", [33, 256, 301])
def test_packing_a_chains_running_trajectories_changes_none(count):
    """A trace is never packed. Rates that differ widely make the trajectories arrive one by one."""
    flips = [{"guard": "1", "rate": "r", "update": {"n'": f"n {sign} 1"}} for sign in "+-"]
    model = model_from_dict(
        {"state_vars": ["n"], "initial": {"n": 0}, "parameters": {"r": [0, 100]}, "transitions": flips}
        | {"safety_constraints": [{"unsafe": "n > 5"}]}
    )
    simulator = Simulator(model)
    rows = draw_start(simulator, {}, count, 0)
    packed, paths = simulator.advance(rows, Leg(0, 2), key=1), simulator.trace(rows, Leg(0, 2), key=1)
    assert (packed.rows == paths.values[-1]).all() and (packed.margins == paths.margins[1:].min(axis=0)).all()
    assert stats.kstest(paths.noise[:20, 0].ravel(), "expon").pvalue > 1e-3
    assert abs(np.corrcoef(*paths.noise[:20].swapaxes(0, 1).reshape(2, -1))[0, 1]) < 4 / (20 * count) ** 0.5
