"""A stack of dense layers, run on a block of trajectories.

Lanes go through the whole stack a chunk at a time, so that the values between layers stay in the
first-level cache. Every lane takes the same instructions, whatever its place and its neighbours.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from posto_stream.model.activations import CHUNK, RELU, activate
from posto_stream.model.jit import compiled, inlined, wide_vectors
from posto_stream.model.layers import ACTIVATIONS, Layer

# A tile's sums, _UNITS by CHUNK, fill half the vector registers.
_UNITS = 4
_HEADER = 4  # numbers before each layer's bias and weights: inputs, outputs, activation, alpha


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
        vector, whole = ir.VectorType(ir.DoubleType(), CHUNK), at.type
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{CHUNK}f64"
        )

        def spread(value: Any) -> Any:
            first = builder.insert_element(vector(ir.Undefined), value, whole(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), CHUNK)(None))

        def row(start: Any, index: Any) -> Any:
            offset = builder.add(start, builder.mul(index, whole(CHUNK)))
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
def _through_layers(packed: np.ndarray, room: np.ndarray, old: int, new: int) -> tuple[int, int]:
    """From a chunk's inputs at `old` to its outputs: where they lie, and how many there are."""
    at, outputs = 2, 0
    for _ in range(int(packed[0])):
        inputs, outputs, kind = int(packed[at]), int(packed[at + 1]), int(packed[at + 2])
        floor = 0.0 if kind == RELU else -np.inf
        first, tiled = at + _HEADER, outputs - outputs % _UNITS
        for unit in range(0, tiled, _UNITS):
            _many_units(packed, first + unit * (inputs + 1), inputs, room, old, new + unit * CHUNK, floor)
        for unit in range(tiled, outputs):
            _one_unit(packed, first + unit * (inputs + 1), inputs, room, old, new + unit * CHUNK, floor)
        if kind > RELU:
            activate(room[new : new + outputs * CHUNK], kind, packed[at + 3], room[old : old + CHUNK])
        at, old, new = first + outputs * (inputs + 1), new, old
    return old, outputs


@inlined
def _copy(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    # Unsigned indices spare the test for a negative one, and a fixed count needs no loop.
    if count == CHUNK:
        for i in range(CHUNK):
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
    half = int(packed[1]) * CHUNK
    room = work[scratch_row * width :] if width >= CHUNK else np.empty(2 * half + CHUNK)
    aligned = np.int64(-room.ctypes.data % np.uint64(64)) // 8
    for lane in range(0, lanes, CHUNK):
        count = min(CHUNK, lanes - lane)
        if count < CHUNK:
            for i in range(aligned, aligned + half):
                room[i] = 0.0  # leftovers could be denormal, which is slow
        for k in range(int(packed[2])):
            _copy(room, aligned + k * CHUNK, work, (input_row + k) * width + lane, count)
        result, outputs = _through_layers(packed, room, aligned, aligned + half)
        for k in range(outputs):
            _copy(work, (output_row + k) * width + lane, room, result + k * CHUNK, count)


@compiled
def predict_dense(packed: np.ndarray, x: np.ndarray, result: np.ndarray) -> None:
    """As `run_dense`, for (n, inputs) and (n, outputs)."""
    inputs, outputs, width = x.shape[1], result.shape[1], 4 * CHUNK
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
