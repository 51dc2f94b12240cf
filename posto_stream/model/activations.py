"""A layer's activation, on a chunk of lanes for each of its units."""

import numpy as np
from llvmlite import binding

from posto_stream.model.jit import bits_of, compiled, float_of, fma, inlined, select, wide_vectors
from posto_stream.model.layers import ACTIVATIONS, SELU_ALPHA, SELU_SCALE
from posto_stream.model.vector_math import exp, log, normal_cdf

CHUNK = 32 if binding.get_host_cpu_features().get("avx512f") else 8

(
    _LINEAR, RELU, _LEAKY_RELU, _CAPPED_RELU, _ELU, _SELU, _SIGMOID, _HARD_SIGMOID, _TANH,
    _SOFTPLUS, _SOFTSIGN, _SILU, _GELU, _EXPONENTIAL, _SOFTMAX,
) = range(len(ACTIVATIONS))  # fmt: skip

_LN2 = 0.6931471805599453
_BIASED_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves a power of two's exponent in the low bits


@inlined
def _exp_parts(x: float, top: float) -> tuple[float, float, float]:
    """exp(x) = scale (even + odd) / (even - odd), for x held within ±top.

    This is Padé's approximation. Its division merges with the activation's own, which halves the work.
    """
    x = select(x < -top, -top, x)
    x = select(x > top, top, x)
    rounded = fma(x, 1 / _LN2, _BIASED_ROUNDER)
    r = fma(_BIASED_ROUNDER - rounded, _LN2, x)
    square = r * r
    even = fma(square, fma(square, 1 / 1008, 1 / 9), 1.0)
    odd = r * fma(square, fma(square, 1 / 30240, 1 / 72), 0.5)
    return float_of(bits_of(rounded) << 52), even, odd


@inlined
def _tanh(x: float) -> float:
    scale, even, odd = _exp_parts(2.0 * x, 40.0)
    below, above = scale - 1.0, scale + 1.0
    return fma(below, even, above * odd) / fma(above, even, below * odd)


@inlined
def _sigmoid(x: float) -> float:
    scale, even, odd = _exp_parts(-x, 700.0)
    return (even - odd) / fma(scale, even + odd, even - odd)


@inlined
def _below_zero(x: float, depth: float) -> float:
    return x if x > 0 else depth * (exp(x) - 1.0)


@inlined
def _clipped(x: float, top: float) -> float:
    return 0.0 if x < 0 else top if x > top else x


@compiled(_nrt=False)
def activate(x: np.ndarray, kind: int, alpha: float, spare: np.ndarray) -> None:
    """`spare` is room for one chunk."""
    wide_vectors()
    size = len(x)
    if kind == _LEAKY_RELU:
        for i in range(size):
            x[i] = x[i] if x[i] > 0 else alpha * x[i]
    elif kind == _CAPPED_RELU:
        for i in range(size):
            x[i] = _clipped(x[i], alpha)
    elif kind == _ELU:
        for i in range(size):
            x[i] = _below_zero(x[i], alpha)
    elif kind == _SELU:
        for i in range(size):
            x[i] = SELU_SCALE * _below_zero(x[i], SELU_ALPHA)
    elif kind == _SIGMOID:
        for i in range(size):
            x[i] = _sigmoid(x[i])
    elif kind == _HARD_SIGMOID:
        for i in range(size):
            x[i] = _clipped(alpha * x[i] + 0.5, 1.0)
    elif kind == _TANH:
        for i in range(size):
            x[i] = _tanh(x[i])
    elif kind == _SOFTPLUS:
        for i in range(size):
            x[i] = _clipped(x[i], np.inf) + log(1.0 + exp(-abs(x[i])))
    elif kind == _SOFTSIGN:
        for i in range(size):
            x[i] = x[i] / (1.0 + abs(x[i]))
    elif kind == _SILU:
        for i in range(size):
            x[i] = select(x[i] < -700.0, 0.0, x[i]) * _sigmoid(x[i])
    elif kind == _GELU:
        for i in range(size):
            x[i] = x[i] * normal_cdf(x[i])
    elif kind == _EXPONENTIAL:
        for i in range(size):
            x[i] = exp(x[i])
    else:
        _softmax(x, spare)


@inlined
def _softmax(x: np.ndarray, spare: np.ndarray) -> None:
    spare[:] = -np.inf
    for first in range(0, len(x), CHUNK):
        unit = x[first:]
        for lane in range(len(spare)):
            spare[lane] = select(unit[lane] > spare[lane], unit[lane], spare[lane])
    for first in range(0, len(x), CHUNK):
        unit = x[first:]
        for lane in range(len(spare)):
            unit[lane] -= spare[lane]
    for i in range(len(x)):
        x[i] = exp(x[i])
    spare[:] = 0.0
    for first in range(0, len(x), CHUNK):
        unit = x[first:]
        for lane in range(len(spare)):
            spare[lane] += unit[lane]
    for first in range(0, len(x), CHUNK):
        unit = x[first:]
        for lane in range(len(spare)):
            unit[lane] /= spare[lane]
