"""A stack of dense layers, run on a block of trajectories.

Lanes go through the whole stack a chunk at a time, so that the values between layers stay in the
first-level cache. Every lane takes the same instructions, whatever its place and its neighbours.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from posto_stream.model.jit import compiled, inlined, wide_vectors
from posto_stream.model.layers import ACTIVATIONS, SELU_ALPHA, SELU_SCALE, Layer
from posto_stream.model.vector_math import exp, log, tanh

# A tile's sums, _UNITS by _CHUNK, fill half the vector registers.
_UNITS = 4
_CHUNK = 32 if binding.get_host_cpu_features().get("avx512f") else 8
_HEADER = 4  # numbers before each layer's bias and weights: inputs, outputs, activation, alpha

(
    _LINEAR, _RELU, _LEAKY_RELU, _CAPPED_RELU, _ELU, _SELU, _SIGMOID, _HARD_SIGMOID, _TANH,
    _SOFTPLUS, _SOFTSIGN, _SILU, _GELU, _EXPONENTIAL, _SOFTMAX,
) = range(len(ACTIVATIONS))  # fmt: skip


def pack(layers: Sequence[Layer]) -> np.ndarray:
    """The count and the widest layer; then for each layer a header, and each unit's bias and weights."""
    parts: list[Any] = [(len(layers), _widest(layers))]
    for layer in layers:
        parts.append((*layer.weights.shape, ACTIVATIONS.index(layer.activation), layer.alpha))
        parts.append(np.column_stack([layer.bias, layer.weights.T]).ravel())
    return np.concatenate(parts, dtype=np.float64)


def scratch_rows(layers: Sequence[Layer]) -> int:
    return 2 * _widest(layers) + 1


def _widest(layers: Sequence[Layer]) -> int:
    return max(max(layer.weights.shape) for layer in layers)


def _tile(units: int) -> Any:
    """Computes `units` outputs for a chunk of lanes, raised to `floor`, with all sums held in registers."""

    def typer(
        context: Any, packed: Any, at: Any, count: Any, room: Any, old: Any, new: Any, floor: Any
    ) -> Any:
        whole = types.int64
        return types.void(packed, whole, whole, room, whole, whole, types.float64), generate

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, at, count, _, old, new, floor = arguments
        packed, room = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 3)
        )
        vector, whole = ir.VectorType(ir.DoubleType(), _CHUNK), at.type
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{_CHUNK}f64"
        )

        def spread(value: Any) -> Any:
            first = builder.insert_element(vector(ir.Undefined), value, whole(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _CHUNK)(None))

        def row(start: Any, index: Any) -> Any:
            offset = builder.add(start, builder.mul(index, whole(_CHUNK)))
            return builder.bitcast(builder.gep(room, [offset]), vector.as_pointer())

        stride = builder.add(count, whole(1))
        biases = [builder.gep(packed, [builder.add(at, builder.mul(stride, whole(u)))]) for u in range(units)]
        sums = [cgutils.alloca_once_value(builder, spread(builder.load(bias))) for bias in biases]
        with cgutils.for_range(builder, count) as loop:
            x = builder.load(row(old, loop.index), align=8)
            for bias, total in zip(biases, sums, strict=True):
                weight = spread(builder.load(builder.gep(bias, [builder.add(loop.index, whole(1))])))
                builder.store(builder.call(multiply_add, [weight, x, builder.load(total)]), total)
        floors = spread(floor)
        for unit, total in enumerate(sums):
            value = builder.load(total)
            raised = builder.select(builder.fcmp_ordered(">", floors, value), floors, value)  # NaN stays
            builder.store(raised, row(new, whole(unit)), align=8)
        return context.get_dummy_value()

    return intrinsic(typer)


_many_units, _one_unit = _tile(_UNITS), _tile(1)


@inlined
def _below_zero(x: float, depth: float) -> float:
    return x if x > 0 else depth * (exp(x) - 1.0)


@inlined
def _clipped(x: float, top: float) -> float:
    return 0.0 if x < 0 else top if x > top else x


@compiled(_nrt=False)
def _activate(x: np.ndarray, kind: int, alpha: float) -> None:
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
            x[i] = 1.0 / (1.0 + exp(-x[i]))
    elif kind == _HARD_SIGMOID:
        for i in range(size):
            x[i] = _clipped(alpha * x[i] + 0.5, 1.0)
    elif kind == _TANH:
        for i in range(size):
            x[i] = tanh(x[i])
    elif kind == _SOFTPLUS:
        for i in range(size):
            x[i] = _clipped(x[i], np.inf) + log(1.0 + exp(-abs(x[i])))
    elif kind == _SOFTSIGN:
        for i in range(size):
            x[i] = x[i] / (1.0 + abs(x[i]))
    elif kind == _SILU:
        for i in range(size):
            x[i] = x[i] / (1.0 + exp(-x[i]))
    elif kind == _GELU:
        for i in range(size):
            x[i] = 0.5 * x[i] * math.erfc(-x[i] / math.sqrt(2.0))
    elif kind == _EXPONENTIAL:
        for i in range(size):
            x[i] = exp(x[i])
    else:
        for lane in range(_CHUNK):
            largest, total = x[lane], 0.0
            for i in range(lane, size, _CHUNK):
                largest = x[i] if x[i] > largest else largest
            for i in range(lane, size, _CHUNK):
                x[i] = exp(x[i] - largest)
                total += x[i]
            for i in range(lane, size, _CHUNK):
                x[i] /= total


@inlined
def _through_layers(packed: np.ndarray, room: np.ndarray, old: int, new: int) -> tuple[int, int]:
    """From a chunk's inputs at `old` to its outputs: where they lie, and how many there are."""
    at, outputs = 2, 0
    for _ in range(int(packed[0])):
        inputs, outputs, kind = int(packed[at]), int(packed[at + 1]), int(packed[at + 2])
        floor = 0.0 if kind == _RELU else -np.inf
        first, tiled = at + _HEADER, outputs - outputs % _UNITS
        for unit in range(0, tiled, _UNITS):
            _many_units(packed, first + unit * (inputs + 1), inputs, room, old, new + unit * _CHUNK, floor)
        for unit in range(tiled, outputs):
            _one_unit(packed, first + unit * (inputs + 1), inputs, room, old, new + unit * _CHUNK, floor)
        if kind > _RELU:
            _activate(room[new : new + outputs * _CHUNK], kind, packed[at + 3])
        at, old, new = first + outputs * (inputs + 1), new, old
    return old, outputs


@inlined
def _copy(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    # Unsigned indices spare the test for a negative one, and a fixed count needs no loop.
    if count == _CHUNK:
        for i in range(_CHUNK):
            target[np.uint64(to + i)] = source[np.uint64(start + i)]
    else:
        for i in range(count):
            target[np.uint64(to + i)] = source[np.uint64(start + i)]


@compiled
def run_dense(
    packed: np.ndarray,
    work: np.ndarray,
    width: int,
    lanes: int,
    input_row: int,
    output_row: int,
    scratch_row: int,
) -> None:
    """Reads the rows from `input_row` on, and writes those from `output_row` on."""
    wide_vectors()
    half = int(packed[1]) * _CHUNK
    room = work[scratch_row * width :] if width >= _CHUNK else np.empty(2 * half + _CHUNK)
    aligned = np.int64(-room.ctypes.data % np.uint64(64)) // 8
    for lane in range(0, lanes, _CHUNK):
        count = min(_CHUNK, lanes - lane)
        if count < _CHUNK:
            for i in range(aligned, aligned + half):
                room[i] = 0.0  # leftovers could be denormal, which is slow
        for k in range(int(packed[2])):
            _copy(room, aligned + k * _CHUNK, work, (input_row + k) * width + lane, count)
        result, outputs = _through_layers(packed, room, aligned, aligned + half)
        for k in range(outputs):
            _copy(work, (output_row + k) * width + lane, room, result + k * _CHUNK, count)


@compiled
def predict_dense(packed: np.ndarray, x: np.ndarray, result: np.ndarray) -> None:
    """As `run_dense`, for (n, inputs) and (n, outputs)."""
    inputs, outputs, width = x.shape[1], result.shape[1], 4 * _CHUNK
    work = np.empty((inputs + outputs + 2 * int(packed[1]) + 1) * width)
    for start in range(0, len(x), width):
        lanes = min(width, len(x) - start)
        for k in range(inputs):
            for lane in range(lanes):
                work[k * width + lane] = x[start + lane, k]
        run_dense(packed, work, width, lanes, 0, inputs, inputs + outputs)
        for k in range(outputs):
            for lane in range(lanes):
                result[start + lane, k] = work[(inputs + k) * width + lane]
