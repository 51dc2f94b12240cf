"""Elementary functions without branches or calls, so that a loop over lanes that uses them is vectorised.

Each result depends on its argument alone. The elementary functions are within 4 ulp, and treat NaN,
infinities, signed zeros and subnormals as the C library does.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
from numba.core import cgutils, types

from posto_stream.model import coefficients as fits
from posto_stream.model.jit import bits_of, float_of, fma, inlined, instruction, select

Triple = tuple[float, float, float]

TRIG_LIMIT = 2.0**40
"""`sin`, `cos` and `tan` hold for |x| < TRIG_LIMIT, infinities and NaN.

Their `_any` forms give the same bits there and hold everywhere, at several times the cost."""

NEAR_SPREAD = 0.9998
"""`near_normal_quantile` gives the bits of `normal_quantile` wherever |2p - 1| < NEAR_SPREAD."""

# Adding this rounds a small number to an integer, which then stands in the low bits of the sum.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = 0x4338000000000000
# Constants as sums of doubles, for argument reductions that lose nothing.
_HALF_PI, _HALF_PI_REST, _HALF_PI_LAST = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33
_LN2, _LN2_REST = 0.6931471805599453, 2.3190468138462996e-17
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@instruction
def _polynomial(typing_context: Any, x: Any, coefficients: Any) -> Any:
    """Horner's rule, unrolled. A long one runs as interleaved chains, which the processor overlaps."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def horner(x: Any, terms: list[Any]) -> Any:
            if len(terms) > 8:
                square = builder.fmul(x, x)
                odd, even = horner(square, terms[1::2]), horner(square, terms[::2])
                return builder.fma(odd, x, even)
            return reduce(lambda total, term: builder.fma(total, x, term), reversed(terms))

        return horner(arguments[0], cgutils.unpack_tuple(builder, arguments[1])[::-1])

    return types.float64(types.float64, coefficients), generate


@instruction
def _five_digits(typing_context: Any, digits: Any, first: Any) -> Any:
    """digits[first : first + 5], by a shift for each bit of `first`, since a look-up would not vectorise."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = cgutils.unpack_tuple(builder, arguments[0])
        for bit in (16, 8, 4, 2, 1):
            shifts = cgutils.is_true(builder, builder.and_(arguments[1], arguments[1].type(bit)))
            row = [builder.select(shifts, row[min(i + bit, len(row) - 1)], row[i]) for i in range(bit + 4)]
        return context.make_tuple(builder, signature.return_type, row)

    return types.UniTuple(types.float64, 5)(digits, types.int64), generate


@inlined
def _reduced(x: float) -> tuple[int, float]:
    """With x = k pi/2 + r: an integer that ends in the bits of k, and r."""
    rounded = fma(x, 2 / math.pi, _ROUNDER)
    back = _ROUNDER - rounded
    r = fma(back, _HALF_PI_LAST, fma(back, _HALF_PI_REST, fma(back, _HALF_PI, x)))
    return bits_of(rounded), select(x == 0, x, r)


@inlined
def _add_modulo_four(total: Triple, term: float) -> Triple:
    """`total` is a multiple of 2^-46, one of 2^-94 and a rest, so only the last addition rounds."""
    term = fma(-4.0, np.rint(0.25 * term), term)
    high = (term + 96.0) - 96.0
    middle = (term - high + 96 * 2.0**-48) - 96 * 2.0**-48
    return total[0] + high, total[1] + middle, total[2] + (term - high - middle)


@inlined
def _add_product(total: Triple, a: float, b: float) -> Triple:
    return _add_modulo_four(_add_modulo_four(total, a * b), fma(a, b, -(a * b)))


@inlined
def _reduced_any(x: float) -> tuple[int, float]:
    """Payne and Hanek's method: only a few digits of 2/pi matter to x 2/pi modulo 4."""
    first = ((((bits_of(x) >> 52) & 0x7FF) - 1029) * 1366) >> 16  # a division by 48
    scaled = float_of(bits_of(x) - ((48 * first) << 52)) + 0.0 * x  # NaN unless x is finite
    digits = _five_digits(fits.TWO_OVER_PI, first)
    total = _add_product((0.0, 0.0, 0.0), scaled, digits[0])
    total = _add_product(total, scaled * 2.0**-48, digits[1])
    total = _add_product(total, scaled * 2.0**-96, digits[2])
    total = _add_product(total, scaled * 2.0**-144, digits[3])
    high, middle, low = _add_modulo_four(total, scaled * 2.0**-192 * digits[4])
    rounded = high + _ROUNDER
    high -= rounded - _ROUNDER
    part = high + middle
    low += middle - (part - high)
    r = fma(part, _HALF_PI, fma(part, _HALF_PI_REST, low * _HALF_PI))
    k, near_r = _reduced(x)
    return select(abs(x) < TRIG_LIMIT, k, bits_of(rounded)), select(abs(x) < TRIG_LIMIT, near_r, r)


@inlined
def _sin(k: int, r: float) -> float:
    """sin(k pi/2 + r)."""
    square = r * r
    sine = math.copysign(fma(r * square, _polynomial(square, fits.SIN), r), r)
    cosine = fma(square, _polynomial(square, fits.COS), 1.0)
    return float_of(bits_of(select(k & 1, cosine, sine)) ^ ((k & 2) << 62))


@inlined
def sin(x: float) -> float:
    k, r = _reduced(x)
    return _sin(k, r)


@inlined
def cos(x: float) -> float:
    k, r = _reduced(x)
    return _sin(k + 1, r)


@inlined
def tan(x: float) -> float:
    k, r = _reduced(x)
    return _sin(k, r) / _sin(k + 1, r)


@inlined
def sin_any(x: float) -> float:
    k, r = _reduced_any(x)
    return _sin(k, r)


@inlined
def cos_any(x: float) -> float:
    k, r = _reduced_any(x)
    return _sin(k + 1, r)


@inlined
def tan_any(x: float) -> float:
    k, r = _reduced_any(x)
    return _sin(k, r) / _sin(k + 1, r)


@inlined
def _doublings(x: float) -> tuple[int, float]:
    """With x = k ln 2 + r: k and exp(r) - 1."""
    rounded = fma(x, 1 / _LN2, _ROUNDER)
    back = _ROUNDER - rounded
    r = fma(back, _LN2_REST, fma(back, _LN2, x))
    return bits_of(rounded) - _ROUNDER_BITS, fma(r * r, _polynomial(r, fits.EXP), r)


@inlined
def _power_of_two(k: int) -> float:
    return float_of((k + 1023) << 52)


@inlined
def exp(x: float) -> float:
    # Arithmetic that underflows is very slow, so a sure zero is selected rather than computed.
    vanishes = x < -746.0
    k, excess = _doublings(select(vanishes, 0.0, select(x > 710.0, 710.0, x)))
    root = _power_of_two(k >> 1)  # two factors reach both the subnormals and infinity
    return select(vanishes, 0.0, fma(excess, root, root) * _power_of_two(k - (k >> 1)))


@inlined
def _expm1(x: float) -> float:
    """exp(x) - 1, for x from 0 to 709."""
    k, excess = _doublings(x)
    scale = _power_of_two(k)
    return fma(excess, scale, scale - 1.0)


@inlined
def tanh(x: float) -> float:
    grown = _expm1(select(abs(x) > 20.0, 40.0, 2.0 * abs(x)))
    return math.copysign(grown / (grown + 2.0), x)


@inlined
def sinh(x: float) -> float:
    """For |x| up to 709; infinite beyond."""
    grown = _expm1(abs(x))
    return math.copysign(select(abs(x) > 709.0, math.inf, 0.5 * (grown + grown / (grown + 1.0))), x)


@inlined
def _log_of_normal(x: float, doublings: float) -> float:
    """log(x 2^doublings), for a positive x that is neither subnormal nor infinite."""
    k = (bits_of(x) - _SQRT_HALF_BITS) >> 52
    excess = float_of(bits_of(x) - (k << 52)) - 1.0
    doublings += float_of(k + _ROUNDER_BITS) - _ROUNDER
    # log(1 + excess) = 2 atanh(s), and 2s = excess - s * excess.
    s = excess / (2.0 + excess)
    square = s * s
    rest = fma(s, fma(square, _polynomial(square, fits.LOG), -excess), doublings * _LN2_REST)
    return fma(doublings, _LN2, excess + rest)


@inlined
def log(x: float) -> float:
    tiny = x < 2.0**-1022
    value = _log_of_normal(x * select(tiny, 2.0**54, 1.0), select(tiny, -54.0, 0.0))
    return select(x > 0, select(x < math.inf, value, x), select(x == 0, -math.inf, math.nan))


@inlined
def rough_exponential(word: np.uint64) -> float:
    """-log of a word's low 32 bits as a share in (0, 1), to a relative error of 1e-9."""
    x = fma(np.float64(np.uint32(word)), 2.0**-32, 2.0**-33)
    k = (bits_of(x) - _SQRT_HALF_BITS) >> 52
    mantissa = float_of(bits_of(x) - (k << 52))
    s = (1.0 - mantissa) / (1.0 + mantissa)
    return fma(np.float64(np.int32(k)), -_LN2, s * _polynomial(s * s, fits.ROUGH_LOG))


@inlined
def atan2(y: float, x: float) -> float:
    steep = abs(y) > abs(x)
    small, large = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    ratio = select(small == large, select(large == 0, 0.0, 1.0), small / large)
    square = ratio * ratio
    angle = select(ratio == 1, math.pi / 4, fma(ratio * square, _polynomial(square, fits.ATAN), ratio))
    left = bits_of(x) < 0
    turns = select(steep, 1.0, select(left, 2.0, 0.0))
    angle = fma(turns, _HALF_PI, fma(turns, _HALF_PI_REST, select(steep != left, -angle, angle)))
    return math.copysign(angle, y)


@inlined
def atan(x: float) -> float:
    return atan2(x, 1.0)


@inlined
def normal_cdf(z: float) -> float:
    """P(Z <= z) for a standard normal, to a relative error of 2e-15."""
    size = select(abs(z) > 39.0, 39.0, abs(z))
    inverse = 1.0 / (size + 4.0)
    square = size * size
    bell = exp(-0.5 * square) * fma(-0.5, fma(size, size, -square), 1.0)  # with what the square lost
    tail = bell * (inverse * _polynomial(fma(-8.0, inverse, 1.0), fits.NORMAL_TAIL))
    return select(z > 0, 1.0 - tail, tail)


@inlined
def rough_normal_tail(z: float) -> float:
    """P(Z > |z|) at a third of the cost: smooth, decreasing, and within 2e-8 (relative) up to |z| = 8.3."""
    size = select(abs(z) > 20.0, 20.0, abs(z))
    root = fma(size, _polynomial(size, fits.ROUGH_TAIL), 1.0)
    for _ in range(5):
        root *= root
    return 0.5 / root


@inlined
def near_normal_quantile(p: float) -> float:
    w = -_log_of_normal(p * (1.0 - p), 2.0)
    return fma(2.0, p, -1.0) * _polynomial(w - 4.0, fits.NEAR_QUANTILE)


@inlined
def normal_quantile(p: float) -> float:
    """The inverse of `normal_cdf`, to a relative error of 1e-14."""
    spread = fma(2.0, p, -1.0)
    w = -log(4.0 * p * (1.0 - p))
    root = math.sqrt(w)
    far = root * _polynomial(1.0 / math.sqrt(root) - 0.375, fits.FAR_QUANTILE)
    return select(w < 8.0, near_normal_quantile(p), spread * far)
