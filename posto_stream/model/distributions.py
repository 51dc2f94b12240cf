"""A model's noise: drawn for a block of trajectories, or made from standard normals for aimed sampling.

The distributions are packed into one array, the *laws*, so that one compiled function serves every
model. Each law is its kind, its length and then its numbers.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numba import uint64

from posto_stream.model.jit import compiled, fma, inlined, select, wide_vectors
from posto_stream.model.randomness import draw_normals, draw_uniforms, next_uniform
from posto_stream.model.student_t import student_from_normals, student_table
from posto_stream.model.vector_math import log, rough_normal_tail

if TYPE_CHECKING:
    from posto_stream.model.model import Distribution

_KINDS = ("uniform", "normal", "student_t", "exponential", "choice")
_UNIFORM, _NORMAL, _STUDENT_T, _EXPONENTIAL, _CHOICE = range(len(_KINDS))


def _choice_table(values: tuple[float, ...], weights: tuple[float, ...]) -> list[float]:
    """The count, the values in order, the share up to each, and where to start looking for a share."""
    ordered, shares = np.array(sorted(pair for pair in zip(values, weights, strict=True) if pair[1] > 0)).T
    ends = [*np.cumsum(shares[:-1]) / shares.sum(), np.inf]
    slots = 64 << len(ordered).bit_length() // 2  # a power of two, so that no product is rounded
    return [len(ordered), *ordered, *ends, *np.searchsorted(ends, np.arange(slots + 1) / slots, "right")]


def pack(distributions: "Iterable[Distribution]") -> np.ndarray:
    laws: list[float] = []
    for kind, values, weights in distributions:
        numbers = list(values)
        if kind == "student_t":
            numbers = [*values[1:], *student_table(values[0])]
        elif kind == "choice":
            numbers = _choice_table(values, weights or (1.0,) * len(values))
        laws += [_KINDS.index(kind), 2 + len(numbers), *numbers]
    return np.array(laws, dtype=np.float64)


@inlined
def _between(low: float, high: float, share: float) -> float:
    value = fma(share, high - low, low)
    return select(value > high, high, value)


@compiled(_nrt=False)
def _choose(law: np.ndarray, row: np.ndarray) -> None:
    """Turn uniforms into choices, in place."""
    count = int(law[2])
    values, ends, starts = law[3:], law[3 + count :], law[3 + 2 * count :]
    for lane in range(len(row)):
        share = row[lane]
        if share == share:
            found = uint64(int(starts[uint64(int(share * (len(starts) - 1)))]))
            while share >= ends[found]:
                found += uint64(1)
            row[lane] = values[found]


@compiled(_nrt=False)
def _shape_normals(law: np.ndarray, row: np.ndarray) -> None:
    """Turn standard normals, in place, into the values of a law that have the same rank."""
    wide_vectors()
    kind, first = law[0], law[2]
    if kind == _NORMAL:
        deviation = law[3]
        for lane in range(len(row)):
            row[lane] = fma(row[lane], deviation, first)
    elif kind == _STUDENT_T:
        student_from_normals(law[4:], first, law[3], row)
    elif kind == _EXPONENTIAL:
        for lane in range(len(row)):
            tail = rough_normal_tail(row[lane])
            above = select(row[lane] > 0, tail, 1.0 - tail)
            lost = select(row[lane] > 0, 0.0, tail - (1.0 - above))  # by rounding 1 - tail
            row[lane] = first * (lost - log(above))
    else:
        for lane in range(len(row)):
            tail = rough_normal_tail(row[lane])
            row[lane] = select(row[lane] > 0, 1.0 - tail, tail)
        if kind == _CHOICE:
            _choose(law, row)
        else:
            high = law[3]
            for lane in range(len(row)):
                row[lane] = _between(first, high, row[lane])


@compiled(_nrt=False)
def draw_step(laws: np.ndarray, generator: np.ndarray, out: np.ndarray, width: int, lanes: int) -> None:
    """One step's noise: a row of `out` for each law."""
    wide_vectors()
    at = start = 0
    while at < len(laws):
        law, row = laws[at : at + int(laws[at + 1])], out[start : start + lanes]
        kind, first = law[0], law[2]
        if kind == _UNIFORM:
            high = law[3]
            for lane in range(lanes):
                row[lane] = _between(first, high, next_uniform(generator, width, lane))
        elif kind == _EXPONENTIAL:
            for lane in range(lanes):
                row[lane] = -first * log(next_uniform(generator, width, lane))
        elif kind == _CHOICE:
            draw_uniforms(generator, width, row)
            _choose(law, row)
        else:
            draw_normals(generator, width, row)
            _shape_normals(law, row)
        at += len(law)
        start += width


@compiled(_nrt=False)
def shape_steps(laws: np.ndarray, values: np.ndarray) -> None:
    """As `from_normals`, in place."""
    at = 0
    for index in range(values.shape[1]):
        law = laws[at : at + int(laws[at + 1])]
        for step in range(len(values)):
            _shape_normals(law, values[step, index])
        at += len(law)


def from_normals(laws: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Noise (steps, laws, n) from standard normals of that shape; each value increases with its z."""
    values = np.array(z, dtype=np.float64, order="C")
    shape_steps(laws, values)
    return values
