"""Fits recover what made a recording."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from posto_stream.analysis.fitting.axes import Axis, Law, _matrices, fit_axis
from posto_stream.analysis.fitting.equations import model_file
from posto_stream.analysis.fitting.kinematics import find_drives, form_of
from posto_stream.analysis.fitting.switching_filter import log_likelihood
from posto_stream.analysis.trips import Series

NOTHING = Law(*[0.0] * len(Law._fields))._replace(tail=4.0)


def series(values, tolerance=0.0, step=1.0):
    return [Series(step * np.arange(len(values)), np.asarray(values), np.full(len(values), tolerance))]


def test_the_filter_gives_a_gaussian_models_exact_likelihood():
    motion = np.array([[1, 0.9, 0.2], [0, 0.8, 0.4], [0, -0.1, 0.4]])
    added, start = np.array([[0.5, 0.2, 0.1], [0.2, 0.4, 0.1], [0.1, 0.1, 0.3]]), np.diag([2.0, 1.0, 0.5])
    readings, upper = np.array([0, 0.4, np.nan, 1.9, 1.2, -0.3]), np.triu_indices(3)
    # Each value is a sum over the start and the noises so far.
    power = [np.linalg.matrix_power(motion, k)[0] for k in range(7)]
    covariance = 0.1 * np.eye(6)
    for i, j in np.ndindex(6, 6):
        covariance[i, j] += power[i + 1] @ start @ power[j + 1]
        covariance[i, j] += sum(power[i - k] @ added @ power[j - k] for k in range(min(i, j) + 1))
    seen = np.isfinite(readings)
    found = log_likelihood(
        readings, 0.1, np.arange(6) == 0, np.ones((6, 2)), np.tile(motion, (2, 1, 1)),
        np.tile(added[upper], (2, 1, 1)), np.ones(1), np.tile([1.0, 0, 0], (2, 1, 1)), 0.3,
        np.array([0, 0, 0, *start[upper]]),
    )  # fmt: skip
    assert found == approx(
        stats.multivariate_normal(cov=covariance[seen][:, seen]).logpdf(readings[seen]), abs=1e-4
    )


def test_a_random_walk_gets_no_hidden_state():
    steps = 0.3 * np.random.default_rng(1).standard_t(4, 1500)
    axis = fit_axis(series(np.cumsum(steps), 0.01), 1, slanted=False, seed=0)
    assert model_file({"x": axis}, {}, set(), 1)["state_vars"] == ["x"]
    assert axis.law.shift_noise == approx(0.3, rel=0.2)


def test_a_changing_volatility_and_a_lasting_rate_are_found():
    random = np.random.default_rng(2)
    sizes, rate, values = np.repeat(random.choice([0.01, 0.1], 50), 30), 0.0, [0.0]
    for size in sizes:
        before, rate = rate, 0.9 * rate + size * random.standard_t(4)
        values.append(values[-1] + (before + rate) / 2)
    law = fit_axis(series(values, 0.01), 1, slanted=False, seed=0).law
    assert law.rate_keep == approx(0.9, abs=0.05)
    calmest, *_, wildest = law.rate_noise * np.exp(law.levels)
    assert 0.003 < calmest < 0.01 and 0.1 < wildest < 0.3
    assert not (law.push_noise or law.flutter or law.spike_chance)


@pytest.mark.parametrize(
    "parts",
    [
        {"shift_noise": 0.3},
        {"rate_keep": 0.9, "rate_noise": 0.2},
        {
            "rate_keep": 0.9,
            "rate_noise": 0.2,
            "shift_noise": 0.3,
            "push_keep": 0.5,
            "spring": 0.1,
            "push_noise": 0.4,
        },
    ],
)
def test_the_written_equations_are_the_law_that_was_fitted(parts):
    law, dt = NOTHING._replace(**parts), 0.25
    file = model_file({"x": Axis(law, 0, 1, 1, 1)}, {}, set(), dt)
    per_step = {"x": 1, "x_rate": dt, "x_push": dt**2}
    states = [name for name in per_step if name in file["state_vars"]]

    def response(source):
        names = file["constants"] | dict.fromkeys([*states, *file["noise"]], 0)
        names[source] = 1 / per_step.get(source, 1)
        for name, text in file["definitions"].items():
            names[name] = eval(text, {}, names)
        return [names[file["equations"][f"{name}'"]] * per_step[name] for name in states]

    motion, noise, weights, _ = _matrices(law)
    size, added = len(states), np.zeros((3, 3))
    added[np.triu_indices(3)] = weights @ noise[0] * (law.tail - 2) / law.tail
    jolts = np.array([response(name) for name in file["noise"]])
    assert np.triu(jolts.T @ jolts) == approx(added[:size, :size])
    if size > 1:
        assert approx(motion[0, :size, :size]) == np.array([response(name) for name in states]).T


def wandering(seed):
    return np.convolve(np.random.default_rng(seed).normal(size=420), np.ones(21), "valid")


def test_a_speed_and_a_compass_heading_make_a_planar_vehicle():
    speed, heading = 10 + wandering(1), 10 * wandering(2)
    north, east = (np.cumsum(speed * part(np.radians(heading))) for part in (np.cos, np.sin))
    signals = {"east": east, "north": north, "speed": speed, "heading": heading}
    drives = find_drives({name: series(values) for name, values in signals.items()}, {"heading": 360})
    assert {name: drive.gains for name, drive in drives.items()} == {
        "east": approx((0, 1), abs=0.02),
        "north": approx((1, 0), abs=0.02),
    }
    assert form_of(list(signals), drives) == "planar vehicle"


def test_three_velocities_make_a_flyer_whichever_way_is_up():
    signals = {f"v{axis}": wandering(seed) for seed, axis in enumerate("xyz")}
    signals |= {
        axis: sign * 0.1 * np.cumsum(signals[f"v{axis}"])
        for axis, sign in zip("xyz", (1, 1, -1), strict=True)
    }
    drives = find_drives({name: series(values, step=0.1) for name, values in signals.items()}, {})
    assert [drives[axis].gains[0] for axis in "xyz"] == approx([1, 1, -1], abs=0.02)
    assert form_of(list(signals), drives) == "3-D flyer"
