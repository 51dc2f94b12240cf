import math

import mpmath
import numpy as np
import pytest

from posto_stream.model import vector_math
from posto_stream.model.jit import compiled, wide_vectors
from posto_stream.model.vector_math import (
    NEAR_SPREAD,
    TRIG_LIMIT,
    atan,
    atan2,
    cos,
    exp,
    log,
    normal_cdf,
    normal_quantile,
    sin,
    tan,
    tanh,
)

ROWS = ("sin", "cos", "tan", "exp", "log", "tanh", "atan", "normal_cdf", "normal_quantile")
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 5e-324, -5e-324]


@compiled
def fill(x, out):
    wide_vectors()
    for i in range(len(x)):
        out[0, i], out[1, i], out[2, i] = sin(x[i]), cos(x[i]), tan(x[i])
    for i in range(len(x)):
        out[3, i], out[4, i], out[5, i] = exp(x[i]), log(x[i]), tanh(x[i])
    for i in range(len(x)):
        out[6, i], out[7, i], out[8, i] = atan(x[i]), normal_cdf(x[i]), normal_quantile(x[i])


def in_a_loop(name, x):
    out = np.empty((len(ROWS), len(x)))
    fill(np.array(x, float), out)
    return out[ROWS.index(name)]


def worst_ulps(values, reference, *arguments):
    with mpmath.workprec(120):
        truths = [reference(*map(mpmath.mpf, point)) for point in zip(*arguments, strict=True)]
        return max(
            abs(truth - value) / math.ulp(float(truth)) for truth, value in zip(truths, values, strict=True)
        )


def spread(low, high, count=600, seed=0):
    """Both signs, evenly over the orders of magnitude."""
    random = np.random.default_rng(seed)
    return np.exp(random.uniform(math.log(low), math.log(high), count)) * random.choice([-1, 1], count)


def near_quarter_turns(exponents):
    """The doubles that cancel most in the argument reduction, from the continued fraction of pi/2."""
    with mpmath.workprec(1400):
        for exponent in exponents:
            rest, (older, old) = mpmath.ldexp(mpmath.pi / 2, -exponent), (0, 1)
            while (numerator := int(rest) * old + older) < 2**53:
                older, old, rest = old, numerator, 1 / (rest - int(rest))
            yield old * 2.0**exponent


EVEN = np.random.default_rng(1).uniform(-1, 1, 1500)
ANGLES = [*EVEN * 10, *spread(1e-320, 1), *spread(1, TRIG_LIMIT), *near_quarter_turns(range(-52, -12))]
ARGUMENTS = {
    "sin": ANGLES,
    "cos": ANGLES,
    "tan": ANGLES,
    "exp": [*EVEN * 3, *EVEN * 709.7, *(EVEN * 20 - 728), *spread(1e-320, 1), 709.782712893384],
    "log": [*(EVEN + 1.1), *(1 + spread(1e-16, 0.1)), *abs(spread(5e-324, 1.7e308))],
    "tanh": [*EVEN, *EVEN * 25, *spread(1e-320, 1e300)],
    "atan": [*EVEN * 3, *spread(1e-320, 1e300)],
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_within_four_ulp(name):
    assert worst_ulps(in_a_loop(name, ARGUMENTS[name]), getattr(mpmath, name), ARGUMENTS[name]) <= 4


@pytest.mark.parametrize("name", ARGUMENTS)
def test_special_values_are_those_of_the_library(name):
    extremes = {"exp": [710, 1e308, -746, -1e308], "log": [1, -1], "tanh": [1e308]}
    arguments = SPECIAL + extremes.get(name, [])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(arguments)
    assert list(map(str, in_a_loop(name, arguments))) == list(map(str, expected))


@pytest.mark.parametrize("name", ROWS)
def test_a_lane_has_the_bits_of_a_lone_call(name):
    arguments = [*EVEN[:200], *spread(1e-9, 1e9, 200), *SPECIAL]
    alone = [getattr(vector_math, name)(float(x)) for x in arguments]
    np.testing.assert_array_equal(in_a_loop(name, arguments), alone)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_any_forms_agree_below_the_limit_and_hold_beyond(name):
    function = getattr(vector_math, f"{name}_any")
    small = spread(1e-3, TRIG_LIMIT)
    np.testing.assert_array_equal(list(map(function, small)), in_a_loop(name, small))
    huge = [TRIG_LIMIT, 1e22, -1e300, *spread(TRIG_LIMIT, 1.7e308), *near_quarter_turns(range(-12, 972))]
    assert worst_ulps(list(map(function, huge)), getattr(mpmath, name), huge) <= 4
    np.testing.assert_array_equal(list(map(function, SPECIAL)), in_a_loop(name, SPECIAL))


def test_atan2():
    y, x = [*EVEN, *spread(1e-300, 1e300)], [*EVEN[::-1], *spread(1e-300, 1e300, seed=2)]
    assert worst_ulps(list(map(atan2, y, x)), mpmath.atan2, y, x) <= 4
    for y in [*SPECIAL, 1.0]:
        for x in [*SPECIAL, -1.0]:
            assert str(atan2(y, x)) == str(math.atan2(y, x))


def test_normal_cdf():
    z = [*EVEN[:400] * 4, *(EVEN[:400] * 19 - 18)]
    assert worst_ulps(in_a_loop("normal_cdf", z), mpmath.ncdf, z) <= 9
    np.testing.assert_array_equal(in_a_loop("normal_cdf", [-math.inf, math.inf, math.nan]), [0, 1, math.nan])


def test_normal_quantile():
    from scipy.special import ndtri

    p = np.array(
        [*(EVEN + 1) / 2, *abs(spread(1e-307, 0.5)), *(1 - abs(spread(2e-16, 0.5))), 0, 1, 0.5, 2, -1]
    )
    np.testing.assert_allclose(in_a_loop("normal_quantile", p), ndtri(p), rtol=1e-14)
    near = (1 + NEAR_SPREAD * np.array([*EVEN, -1, 1])) / 2
    assert list(map(vector_math.near_normal_quantile, near)) == list(in_a_loop("normal_quantile", near))
