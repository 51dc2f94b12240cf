"""The one compiled function that runs any formula's program, so that no formula is compiled itself."""

from typing import Any

import numpy as np
from numba import carray

from posto_stream.logic.program import (
    COPY,
    COUNTDOWN,
    DOUBT,
    DURING,
    LATE,
    LENGTH,
    MAX,
    MIN,
    NEG,
    PROBE,
    REPORT,
    SINCE,
)  # fmt: skip
from posto_stream.model.jit import compiled_callback, inlined, select, wide_vectors


@inlined
def _row(rows: Any, program: Any, at: int, width: int, lanes: int, step: int) -> np.ndarray:
    row, size = np.int64(program[at]), np.int64(program[at + 1])
    if size > 1:
        row += (step - np.int64(program[at + 2])) % size
    return carray(rows, (row + 1) * width)[row * width : row * width + lanes]


@compiled_callback("void(CPointer(float64), CPointer(float64), int64, int64, float64)")
def interpret(rows: Any, program: Any, width: int, lanes: int, t: float) -> None:
    wide_vectors()
    step = np.int64(t)
    for at in range(1, np.int64(program[0]), LENGTH):
        op, first, second = program[at], program[at + 10], program[at + 11]
        out = _row(rows, program, at + 1, width, lanes, step)
        a, b = (
            _row(rows, program, at + 4, width, lanes, step),
            _row(rows, program, at + 7, width, lanes, step),
        )
        if op == MIN:
            for i in range(lanes):
                out[i] = select(a[i] < b[i], a[i], b[i])
        elif op == MAX:
            for i in range(lanes):
                out[i] = select(a[i] > b[i], a[i], b[i])
        elif op == PROBE:
            for i in range(lanes):
                out[i] = select(a[i] == a[i], second * a[i], 0.0)
        elif op == LATE:
            for i in range(lanes):
                out[i] = select(b[i] < 0.0, -DOUBT, a[i])
        elif op == DURING:
            for i in range(lanes):
                out[i] = select((first <= abs(a[i])) & (abs(a[i]) <= second), np.inf, -np.inf)
        elif op in (NEG, COPY):
            factor = select(op == NEG, -1.0, 1.0)
            for i in range(lanes):
                out[i] = factor * a[i]
        elif op == SINCE:
            for i in range(lanes):
                hold, reached, before = first * a[i], first * b[i], first * out[i]
                held = select(hold < before, hold, before)
                out[i] = first * select(reached > held, reached, held)
        elif op == COUNTDOWN:
            for i in range(lanes):
                left = select(a[i] >= 0.0, first, select(out[i] > 0.0, out[i] - 1.0, 0.0))
                out[i] = select(b[i] >= 0.0, left, 0.0)
        elif op == REPORT:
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
