import itertools
import math
import random

import numpy as np
import pytest
from scipy import stats

from posto_stream import InputError, load_model
from posto_stream.model.keyed_generator import KeyedGenerator
from posto_stream.model.python_dynamics import dynamics_of

STARTS, SEEDS = np.arange(12.0).reshape(2, 6), np.arange(100, 106)
own_generator, own_random = np.random.default_rng(), random.Random()


def whole(initial_states, T):
    walks = (itertools.accumulate([x, *(random.random() for _ in range(T - 1))]) for x, _ in initial_states)
    return [[(x, y) for x in walk] for walk, (_, y) in zip(walks, initial_states, strict=True)]


RANDOM_STEPS = {
    "random": lambda s: (s[0] + random.gauss(0, 1), s[1]),
    "numpy.random": lambda s: np.add(s, np.random.normal(size=2)),
    "own generators": lambda s: [s[0] + own_generator.random(), s[1] + own_random.random()],
    "vectorised": lambda s, rng: (s[0] + rng.normal(), 1.0),
    "vectorised, global": lambda s, rng: s + np.random.random(s.shape),
    "whole": whole,
}


@pytest.mark.parametrize("name", RANDOM_STEPS)
def test_a_trajectory_depends_on_its_seed_alone(name):
    before = random.getstate(), np.random.get_state()[1].tolist(), own_random.getstate()
    together = dynamics_of(RANDOM_STEPS[name])(STARTS, 0, 5, SEEDS)
    alone = dynamics_of(RANDOM_STEPS[name])(STARTS[:, 2:3], 0, 5, SEEDS[2:3])
    assert (together[:, :, 2:3] == alone).all()
    assert len(set(together[-1, 0] - STARTS[0])) == 6
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), own_random.getstate())


@pytest.mark.parametrize("draw", [random.random, np.random.random, own_generator.random])
def test_a_generator_that_is_first_used_late_is_seeded_too(draw):
    dynamics = dynamics_of(lambda s, t: (s[0] + (draw() if t >= 50 else 0), 0))
    for t in range(5):
        dynamics(STARTS, t, 1, SEEDS)
    together = dynamics(STARTS, 50, 2, SEEDS)
    assert (together[:, :, 2:3] == dynamics(STARTS[:, 2:3], 50, 2, SEEDS[2:3])).all()


@pytest.mark.parametrize("name", ["random", "numpy.random", "own generators"])
def test_neighbouring_seeds_draw_independently(name):
    draws = dynamics_of(RANDOM_STEPS[name])(np.zeros((2, 2001)), 0, 1, np.arange(2001))[0, 0]
    law = "uniform" if name == "own generators" else "norm"
    assert stats.kstest(draws, law).pvalue > 1e-4
    assert abs(stats.spearmanr(draws[1:], draws[:-1]).statistic) < 4 / math.sqrt(2000)


@pytest.mark.parametrize("step", [lambda s, t: s[0] + t, lambda s, rng, t: s + t])
def test_the_step_number_and_a_single_state(step):
    assert dynamics_of(step)(np.zeros((1, 2)), 10, 3, SEEDS[:2])[:, 0, 1].tolist() == [10, 21, 33]


@pytest.mark.parametrize("step", [lambda s: (s[0] ** 9, 0), lambda s: (s[0] * s[0] * s[0], math.cos(s[0]))])
def test_overflow_spoils_only_its_own_trajectory(step):
    result = dynamics_of(step)(STARTS, 0, 12, SEEDS)
    assert np.isfinite(result[-1]).all(axis=0).tolist() == [True, True, False, False, False, False]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: None, "must return one number for each of the 2 states"),
        (lambda s: (1, 2, 3), "must return one number"),
        (lambda s: ("1", "2"), "must return one number"),
        (lambda s: (1 / 0, 2), r"test_python_models.py, line \d+: ZeroDivisionError"),
        (lambda s: (np.random.default_rng().random(), 0), "different results"),
        (lambda s, rng: s - s.mean(), "different results"),
        (lambda s, rng: s[0], "one array for each of the 2 states"),
        (lambda s, rng: s + rng.normal(size=(6, 2)).T, "size must end with"),
        (lambda s, rng: s + rng.zipf(2), "no 'zipf'; it has random, uniform"),
        (lambda s, T: [[(x + k * k, y) for k in range(T)] for x, y in s], "how many steps"),
        (lambda s, T: [[(x + 1, y)] * T for x, y in s], "begin each trajectory"),
        (lambda s, a, b: s, "must take"),
    ],
)
def test_faults_get_a_message(step, message):
    with pytest.raises(InputError, match=message):
        dynamics_of(step)(STARTS, 0, 3, SEEDS)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("random", ()), ("uniform", (1, 3)), ("normal", (1, 3)), ("standard_normal", ()),
        ("lognormal", (0, 2)),
        ("exponential", (3,)), ("standard_exponential", ()), ("integers", (-2, 3)), ("integers", (4,)),
        ("choice", ([1, 5, 7],)), ("laplace", (1, 2)), ("standard_t", (3,)), ("gamma", (2, 3)),
        ("beta", (2, 5)), ("poisson", (3,)), ("binomial", (9, 0.2)),
    ],
)  # fmt: skip
def test_the_generator_draws_as_numpys_does(method, arguments):
    ours = getattr(KeyedGenerator(np.arange(2000)), method)(*arguments, size=(2, 2000))
    theirs = getattr(np.random.default_rng(0), method)(*arguments, size=4000)
    assert stats.ks_2samp(ours.ravel(), theirs).pvalue > 1e-4
    assert abs(stats.spearmanr(*ours).statistic) < 4 / math.sqrt(2000)


def test_a_file_gives_states_and_constraints(tmp_path):
    (tmp_path / "gain_of_plant.py").write_text("GAIN = 2")
    (tmp_path / "plant.py").write_text(
        "from gain_of_plant import GAIN\nstates = ['x']\nconstraints = [(0, 'ge', 0)]\n"
        "def step(state): return GAIN * state[0]\nif __name__ == '__main__': raise SystemExit"
    )
    model = load_model(f"{tmp_path}/plant.py:step")
    assert (model.states, model.constraints[0].text) == (("x",), "x >= 0")
    assert model.dynamics(np.ones((1, 1)), 0, 3, SEEDS[:1]).ravel().tolist() == [2, 4, 8]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def step(s):\n  return s +", "plant.py, line 2"),
        ("\n\nimport nothing_of_this_name", "plant.py, line 3: ModuleNotFoundError"),
        ("raise SystemExit(1)", "plant.py, line 1: SystemExit"),
        ("def stepp(s): return s", "did you mean 'stepp'"),
        ("def step(s): return s", "name the states"),
        ("states = ['x']\nstep = 3", "must be a Python function"),
    ],
)
def test_a_faulty_file_gets_a_message(tmp_path, text, message):
    (tmp_path / "plant.py").write_text(text)
    with pytest.raises(InputError, match=message):
        load_model(f"{tmp_path}/plant.py:step")
