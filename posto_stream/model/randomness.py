"""Random numbers for blocks of trajectories. A lane's numbers depend on its key and its id alone.

Each lane has its own xoroshiro128+ generator (Blackman and Vigna), which needs only shifts, xors and
one addition, so that a whole row is drawn with vector instructions.
"""

import numpy as np
from numba import uint64

from posto_stream.model.jit import compiled, float_of, fma, inlined, wide_vectors
from posto_stream.model.vector_math import (
    NEAR_SPREAD,
    near_normal_quantile,
    normal_quantile,
    rough_exponential,
)

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BLOCK = 256
# These keep `uniforms`, `standard_normals` and a step's noise independent under one key.
_UNIFORM_SALT, _NORMAL_SALT = 0x243F6A8885A308D3, 0x13198A2E03707344


@inlined
def _mix(word: np.uint64) -> np.uint64:
    """SplitMix64's output function: a bijection in which every bit moves every other."""
    word = (word ^ (word >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> uint64(27))) * uint64(0x94D049BB133111EB)
    return word ^ (word >> uint64(31))


@compiled(_nrt=False)
def seed_lanes(generator: np.ndarray, key: np.uint64, ids: np.ndarray, width: int, lanes: int) -> None:
    """Start the generators, two rows of `width` words, of the first `lanes` ids."""
    wide_vectors()
    first_key, second_key = _mix(uint64(key) + _GOLDEN), _mix(uint64(key) - _GOLDEN)
    first, second = generator[:width], generator[width:]
    for lane in range(lanes):
        word = _mix(first_key + uint64(ids[lane]) * _GOLDEN)
        first[lane] = word
        second[lane] = _mix(word ^ second_key) | uint64(1)  # never all zero


@inlined
def _next_word(generator: np.ndarray, width: int, lane: int) -> np.uint64:
    here, there = uint64(lane), uint64(width + lane)  # unsigned indices need no check for wrapping
    first, second = generator[here], generator[there]
    word = first + second
    second ^= first
    generator[here] = ((first << uint64(24)) | (first >> uint64(40))) ^ second ^ (second << uint64(16))
    generator[there] = (second << uint64(37)) | (second >> uint64(27))
    return word


@inlined
def _share(word: np.uint64) -> float:
    """One of 2^52 evenly spaced values, strictly between 0 and 1."""
    return float_of((word >> uint64(12)) | uint64(0x3FF0000000000000)) - (1.0 - 2.0**-53)


@inlined
def next_uniform(generator: np.ndarray, width: int, lane: int) -> float:
    return _share(_next_word(generator, width, lane))


@compiled(_nrt=False)
def draw_jumps(generator: np.ndarray, width: int, out: np.ndarray, lanes: int) -> None:
    """A chain's wait and pick, as two rows. The low half of one word gives the wait, and the top the pick."""
    wide_vectors()
    for lane in range(lanes):
        word = _next_word(generator, width, lane)
        out[uint64(lane)] = rough_exponential(word)
        out[uint64(width + lane)] = _share(word)


@compiled(_nrt=False)
def draw_uniforms(generator: np.ndarray, width: int, row: np.ndarray) -> None:
    wide_vectors()
    for lane in range(len(row)):
        row[lane] = next_uniform(generator, width, lane)


@compiled(_nrt=False)
def draw_normals(generator: np.ndarray, width: int, row: np.ndarray) -> None:
    wide_vectors()
    far = False
    for lane in range(len(row)):
        row[lane] = next_uniform(generator, width, lane)
        far |= abs(fma(2.0, row[lane], -1.0)) >= NEAR_SPREAD
    if far:
        for lane in range(len(row)):
            row[lane] = normal_quantile(row[lane])
    else:  # the same values, at less than half the cost
        for lane in range(len(row)):
            row[lane] = near_normal_quantile(row[lane])


@compiled(_nrt=False)
def _fill(key: np.uint64, ids: np.ndarray, normal: bool, generator: np.ndarray, out: np.ndarray) -> None:
    width = len(generator) // 2
    for start in range(0, len(ids), width):
        lanes = min(width, len(ids) - start)
        seed_lanes(generator, key, ids[start:], width, lanes)
        for index in range(len(out)):
            row = out[index][start : start + lanes]
            if normal:
                draw_normals(generator, width, row)
            else:
                draw_uniforms(generator, width, row)


def _table(key: int, ids: np.ndarray, count: int, normal: bool) -> np.ndarray:
    salted = np.uint64((int(key) ^ (_NORMAL_SALT if normal else _UNIFORM_SALT)) % 2**64)
    out = np.empty((count, len(ids)))
    _fill(salted, np.ascontiguousarray(ids, np.int64), normal, np.empty(2 * _BLOCK, np.uint64), out)
    return out


def uniforms(key: int, ids: np.ndarray, count: int) -> np.ndarray:
    """(count, len(ids)) numbers in (0, 1). A larger count only adds rows."""
    return _table(key, ids, count, normal=False)


def standard_normals(key: int, ids: np.ndarray, count: int) -> np.ndarray:
    """(count, len(ids)) standard normals. A larger count only adds rows."""
    return _table(key, ids, count, normal=True)
