"""Where trajectories start: in a box, in the model's `initial`, and with parameters from their ranges."""

import math
from collections.abc import Mapping

import numpy as np

from posto_stream.errors import InputError
from posto_stream.model.model import Model
from posto_stream.model.randomness import uniforms
from posto_stream.model.simulator import Simulator
from posto_stream.records import Interval


def start_ranges(model: Model, box: Mapping[str, Interval]) -> np.ndarray:
    """(states + parameters, 2). A whole number's range reaches halfway to its neighbours, for rounding."""
    known = {**model.initial, **model.parameters, **box}
    if missing := [name for name in model.states if name not in known]:
        raise InputError(
            f'nothing says where {", ".join(missing)} starts; give the model an "initial" for it'
        )
    ranges = []
    for name in (*model.states, *model.parameters):
        low, high = known[name]
        if name in model.integers:
            first, last = math.ceil(low - 1e-9), math.floor(high + 1e-9)
            low, high = (first - 0.499_999_999, last + 0.499_999_999) if first < last else (first, first)
        ranges.append((low, high))
    return np.array(ranges, dtype=np.float64)


def completed(simulator: Simulator, named_rows: np.ndarray) -> np.ndarray:
    """States and parameters, with whole numbers rounded, above a fresh clock and watcher memory."""
    rows = np.zeros((simulator.height, named_rows.shape[1]))
    rows[: len(named_rows)] = named_rows
    for row, name in enumerate(simulator.names):
        if name in simulator.model.integers:
            np.rint(rows[row], out=rows[row])
    if simulator.watcher and len(memory := simulator.watcher.memory):
        rows[-len(memory) :] = memory[:, None]
    return rows


def draw_start(simulator: Simulator, box: Mapping[str, Interval], count: int, key: int) -> np.ndarray:
    low, high = start_ranges(simulator.model, box).T[:, :, None]
    return completed(simulator, low + (high - low) * uniforms(key, np.arange(count), len(low)))
