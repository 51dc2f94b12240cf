"""Random runs of a model, and the sparse, uncertain log that a sensor would make of one."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from posto_stream.errors import InputError
from posto_stream.model.keys import derive
from posto_stream.model.model import Model
from posto_stream.model.simulator import Leg, Simulator
from posto_stream.model.starts import draw_start
from posto_stream.records import Interval, Record


class Runs(NamedTuple):
    times: np.ndarray  # (T, N); each run of a Markov chain has its own
    states: np.ndarray  # (T, S, N)

    def first_not_finite(self, model: Model) -> str | None:
        """In words, where a run first overflows or becomes NaN."""
        if (finite := np.isfinite(self.states)).all():
            return None
        sample, state, run = np.unravel_index(finite.argmin(), finite.shape)
        value, t = self.states[sample, state, run], self.times[sample, run]
        return f"{model.states[state]}' yields {value} at t={t:.12g}"


def random_runs(model: Model, box: Mapping[str, Interval], steps: int, count: int, seed: int = 0) -> Runs:
    """Steps 0 to `steps` - 1, from `box` or the model's `initial`. The first is always there."""
    simulator = Simulator(model)
    rows = draw_start(simulator, box, count, derive(seed, "random start"))
    values = simulator.trace(rows, Leg(0, max(steps - 1, 0)), key=derive(seed, "random runs")).values
    times = values[:, simulator.clock_row] if model.transitions else np.arange(len(values))[:, None]
    return Runs(np.broadcast_to(times, (len(values), count)), values[:, : len(model.states)])


def generate_log(
    model: Model, box: Mapping[str, Interval], steps: int, percent: float, radius: float, seed: int = 0
) -> tuple[list[Record], Runs]:
    """One run, and its records: the first step and `percent` of the others, each state ± `radius`."""
    run = random_runs(model, box, steps, 1, seed)
    if trouble := run.first_not_finite(model):
        raise InputError(f"{model.name}: {trouble}, so no log was written")
    chosen = np.random.default_rng(derive(seed, "logged steps")).random(max(steps, 1)) < percent / 100
    chosen[0] = True
    times = np.flatnonzero(chosen)
    states = run.states[np.searchsorted(run.times[:, 0], times, side="right") - 1, :, 0]
    lows, highs = (states - radius).tolist(), (states + radius).tolist()
    boxes = (tuple(zip(low, high, strict=True)) for low, high in zip(lows, highs, strict=True))
    return list(map(Record, times.tolist(), boxes)), run
