"""The one compiled function that runs any formula's program, so that no formula is compiled itself."""

from typing import Any

import numpy as np
from numba import carray

from posto_stream.logic import program as ops
from posto_stream.logic.packing import ENDLESS, SIGNS, STEPS_A_WORD
from posto_stream.model.jit import bits_of, compiled_callback, float_of, inlined, select, wide_vectors


@inlined
def _row(rows: Any, program: Any, at: int, width: int, lanes: int, step: int) -> np.ndarray:
    row, size = np.int64(program[at]), np.int64(program[at + 1])
    if size > 1:
        row += (step - np.int64(program[at + 2]) >> np.int64(program[at + 3])) % size
    start = int(row * width)
    return carray(rows, start + lanes)[start:]


@compiled_callback("void(CPointer(float64), CPointer(float64), int64, int64, float64)")
def interpret(rows: Any, program: Any, width: int, lanes: int, t: float) -> None:
    wide_vectors()
    step = np.int64(t)
    for at in range(1, np.int64(program[0]), ops.LENGTH):
        op, first, second = program[at], program[at + 13], program[at + 14]
        out = _row(rows, program, at + 1, width, lanes, step)
        a, b = (
            _row(rows, program, at + 5, width, lanes, step),
            _row(rows, program, at + 9, width, lanes, step),
        )
        if op == ops.MIN:
            for i in range(lanes):
                out[i] = select(a[i] < b[i], a[i], b[i])
        elif op == ops.MAX:
            for i in range(lanes):
                out[i] = select(a[i] > b[i], a[i], b[i])
        elif op == ops.PROBE:
            for i in range(lanes):
                out[i] = select(a[i] == a[i], second * a[i], 0.0)
        elif op == ops.LATE:
            for i in range(lanes):
                out[i] = select(b[i] > 0.0, a[i], select(b[i] < 0.0, -ops.DOUBT, -np.inf))
        elif op == ops.DURING:
            for i in range(lanes):
                out[i] = select((first <= abs(a[i])) & (abs(a[i]) <= second), np.inf, -np.inf)
        elif op in (ops.NEG, ops.COPY):
            factor = select(op == ops.NEG, -1.0, 1.0)
            for i in range(lanes):
                out[i] = factor * a[i]
        elif op == ops.PACK:
            bit = 1 << step % STEPS_A_WORD
            for i in range(lanes):
                word = select(bit == 1, ENDLESS, bits_of(out[i]))
                size = min(word & ~SIGNS, bits_of(abs(a[i])) & ~SIGNS)
                out[i] = float_of(size | (word & SIGNS & ~bit) | select(a[i] > 0.0, bit, 0))
        elif op == ops.UNPACK:
            bit = 1 << (step - np.int64(first)) % STEPS_A_WORD
            for i in range(lanes):
                word = bits_of(a[i])
                least = select(word >= ENDLESS, np.inf, float_of(word & ~SIGNS))
                out[i] = select((word & bit) != 0, least, -least)
        elif op == ops.SINCE:
            for i in range(lanes):
                hold, reached, before = first * a[i], first * b[i], first * out[i]
                held = select(hold < before, hold, before)
                out[i] = first * select(reached > held, reached, held)
        elif op == ops.COUNTDOWN:
            for i in range(lanes):
                left = select(a[i] >= 0.0, first, select(out[i] > 0.0, out[i] - 1.0, 0.0))
                out[i] = select(b[i] >= 0.0, left, 0.0)
        elif op == ops.REPORT:
            for i in range(lanes):
                margin, least = select(a[i] == 0.0, np.nan, -a[i]), out[i]
                # A violation outranks NaN, and NaN outranks any margin.
                lower = (
                    (margin < least)
                    | ((margin < 0.0) & (least != least))
                    | ((margin != margin) & (least > 0.0))
                )
                out[i] = select(lower, margin, least)
        else:
            for i in range(lanes):
                out[i] = abs(out[i]) + 1.0
