"""Student's t as a smooth, increasing function of a standard normal z.

Write t = sqrt(df) sinh(y). Then y grows only as z^2 / 2df however heavy the tails are, and a cubic
spline in sqrt|z| follows it closely, from the sharp bend that a small df has near 0 to the far tail.
"""

import math
from functools import lru_cache

import numpy as np
from numba import uint64

from posto_stream.model.jit import compiled, fma, select, wide_vectors
from posto_stream.model.vector_math import sinh

_PIECES = 256
_PIECES_PER_UNIT = 64.0  # of sqrt|z|: the spline reaches |z| = 16, and its last piece goes on from there


@lru_cache(maxsize=64)
def student_table(df: float) -> np.ndarray:
    """sqrt(df), then four coefficients for each piece of the spline."""
    from scipy import special

    df = min(df, 1e12)  # no different from a normal
    root = np.arange(_PIECES + 1) / _PIECES_PER_UNIT
    z = root**2
    # y has the density sech(y)^df / B(df/2, 1/2). Far out, where t overflows, that is an exponential.
    log_beta = special.betaln(df / 2, 0.5)
    y = math.log(2) - (special.log_ndtr(-z) + math.log(df) + log_beta) / df
    log_cosh = y - math.log(2)
    near = y < 18
    size = np.abs(special.stdtrit(df, special.ndtr(-z[near]))) / math.sqrt(df)
    y[near], log_cosh[near] = np.arcsinh(size), np.log1p(size**2) / 2
    y[0] = log_cosh[0] = 0
    slope = np.exp(df * log_cosh + log_beta - z**2 / 2) / math.sqrt(2 * math.pi) * 2 * root / _PIECES_PER_UNIT
    rise, before, after = np.diff(y), slope[:-1], slope[1:]
    pieces = np.stack([before + after - 2 * rise, 3 * rise - 2 * before - after, before, y[:-1]], axis=1)
    return np.concatenate([[math.sqrt(df)], pieces.ravel()])


@compiled(_nrt=False)
def student_from_normals(table: np.ndarray, mean: float, scale: float, row: np.ndarray) -> None:
    """In place. The look-up has a loop of its own, so that the other two are vectorised."""
    wide_vectors()
    for lane in range(len(row)):
        row[lane] = math.copysign(math.sqrt(abs(row[lane])) * _PIECES_PER_UNIT, row[lane])
    for lane in range(len(row)):
        place = abs(row[lane])
        piece = int(select(place < _PIECES - 1.0, place, _PIECES - 1.0))
        x, at = place - piece, 4 * piece
        y = fma(fma(table[uint64(at + 1)], x, table[uint64(at + 2)]), x, table[uint64(at + 3)])
        row[lane] = math.copysign(fma(y, x, table[uint64(at + 4)]), row[lane])
    scale *= table[0]
    for lane in range(len(row)):
        row[lane] = fma(scale, sinh(row[lane]), mean)
