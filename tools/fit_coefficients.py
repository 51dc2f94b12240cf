"""Prints posto_stream/model/coefficients.py, the polynomials of vector_math.

Each is a Chebyshev interpolant, whose error is within a small factor of the best possible.
"""

import mpmath as mp

mp.mp.dps = 60


def over_root(function):
    return lambda square: function(mp.sqrt(square))


def normal_tail(t):
    z = 4 * (1 + t) / (1 - t)
    return mp.ncdf(-z) * mp.exp(z * z / 2) * (z + 4)


def quantile_ratio(w):
    """quantile(p) / (2p - 1), where w = -log(4p(1 - p))."""
    spread = mp.sqrt(-mp.expm1(-w))
    log_p = -w - mp.log(2 * (1 + spread))
    return mp.findroot(lambda z: mp.log(mp.ncdf(-z)) - log_p, mp.sqrt(1.8 * w)) / spread


def far_quantile(t):
    w = (t + 0.375) ** -4
    return quantile_ratio(w) / mp.sqrt(w)


QUARTER_TURN = [0, (mp.pi / 4 + 0.001) ** 2]
FITS = {
    "SIN": ("(sin r - r) / r^3, in r^2", over_root(lambda r: (mp.sin(r) - r) / r**3), QUARTER_TURN, 6),
    "COS": ("(cos r - 1) / r^2, in r^2", over_root(lambda r: (mp.cos(r) - 1) / r**2), QUARTER_TURN, 7),
    "EXP": ("(exp r - 1 - r) / r^2", lambda r: (mp.expm1(r) - r) / r**2, [-0.3466, 0.3467], 11),
    "LOG": (
        "2 (atanh s - s) / s^3, in s^2",
        over_root(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        [0, 0.02944],
        7,
    ),
    "ROUGH_LOG": ("2 atanh(s) / s, in s^2", over_root(lambda s: 2 * mp.atanh(s) / s), [0, 0.02944], 4),
    "ATAN": ("(atan r - r) / r^3, in r^2", over_root(lambda r: (mp.atan(r) - r) / r**3), [0, 1], 21),
    "NORMAL_TAIL": ("P(Z > z) exp(z^2 / 2) (z + 4), in (z - 4) / (z + 4)", normal_tail, [-1, 0.815], 23),
    "ROUGH_TAIL": (
        "((2 P(Z > z))^(-1/32) - 1) / z",
        lambda z: ((2 * mp.ncdf(-z)) ** (-1 / 32) - 1) / z,
        [0, 8.5],
        14,
    ),
    "NEAR_QUANTILE": (
        "quantile(p) / (2p - 1), in w - 4, where w = -log(4p(1 - p)) is under 8",
        lambda t: quantile_ratio(t + 4),
        [-4, 4],
        26,
    ),
    "FAR_QUANTILE": (
        "quantile(p) / ((2p - 1) sqrt w), in w^(-1/4) - 0.375, where w is 8 or more",
        far_quantile,
        [-0.184, 0.22],
        36,
    ),
}


def show(name, meaning, numbers):
    words = [f"{float(number)!r}," for number in numbers]
    lines = "".join(f"    {' '.join(words[i : i + 4])}\n" for i in range(0, len(words), 4))
    print(f"# {meaning}\n{name} = (\n{lines})")


if __name__ == "__main__":
    print('"""Polynomials, highest power first. Written by tools/fit_coefficients.py."""\n\n# fmt: off')
    for name, (meaning, function, interval, terms) in FITS.items():
        show(name, meaning, mp.chebyfit(function, interval, terms))
    with mp.workprec(1400):
        digits = [int(mp.ldexp(2 / mp.pi, 48 * place)) % 2**48 for place in range(26)]
    show("TWO_OVER_PI", "The digits of 2 / pi in base 2^48, from the units on", digits)
