"""Why a stretch could not be judged, in terms that a user can act on."""

import numpy as np

from posto_stream.events import Miss
from posto_stream.monitor import sieve
from posto_stream.monitor.drawing import Breakdown
from posto_stream.monitor.lineage import runs_of
from posto_stream.monitor.pools import Pool, Stretch
from posto_stream.monitor.sampler import Sampler


def misses(sampler: Sampler, pool: Pool, stretch: Stretch) -> tuple[dict[str, Miss], bool]:
    """The readings that the pool does not reach, and whether it only fails to reach them together."""
    _, low, high, _, period = stretch.bounds.T[:, :, None]
    values = sampler.simulator.observe(
        pool.rows, stretch.leg, stretch.bounds[:, sieve.ROW], key=pool.epoch.key, ids=pool.ids
    )
    values = values[:, np.isfinite(values).all(axis=0)]
    if not values.size:
        return {}, False
    values -= period * np.rint((values - (low + high) / 2) / np.where(period, period, np.inf))
    distances = np.maximum(low - values, values - high).clip(0)
    lowest, highest = values.min(axis=1), values.max(axis=1)
    by = np.maximum(low[:, 0] - highest, lowest - high[:, 0]).clip(0)
    if together := not by.any():
        by = distances[:, (distances / (values.std(axis=1)[:, None] + 1e-300)).max(axis=0).argmin()]
    return {
        name: Miss(recorded, (float(lowest[k]), float(highest[k])), float(by[k]))
        for k, (name, recorded) in enumerate(stretch.readings.items())
        if by[k] > 0
    }, together


def mismatch_text(stretch: Stretch, missed: dict[str, Miss], together: bool) -> str:
    text = f"the model cannot reach the record at t={stretch.leg.end}"
    parts = [
        f"{name} by {miss.by:.3g} (recorded {_interval(*miss.recorded)}, reached {_interval(*miss.reached)})"
        for name, miss in missed.items()
    ]
    if parts:
        text += f": {'the closest trajectory misses' if together else 'it misses'} {'; '.join(parts)}"
    if plain := [name for name, miss in missed.items() if miss.recorded[0] == miss.recorded[1]]:
        text += f". A plain number is taken as exact: set a tolerance for {', '.join(plain)}"
    return text


def breakdown_text(sampler: Sampler, breakdown: Breakdown) -> str:
    model, simulator = sampler.model, sampler.simulator
    run = runs_of(sampler, breakdown.epoch, breakdown.stretches, np.array([breakdown.id]), np.inf)[-1]
    _, leg, paths, _, _ = run[-1]
    for sample, (values, margins) in enumerate(zip(paths.values[..., 0], paths.margins[..., 0], strict=True)):
        if np.isnan(margins).any():
            where = f"before t={leg.end}" if model.transitions else f"at t={leg.start + sample}"
            for name, value in zip(model.states, values, strict=False):
                if not np.isfinite(value):
                    culprit = "a rate or an update" if model.transitions else f"the equation for {name}'"
                    return f"{culprit} gives {value} {where}"
            if np.isnan(margins[0]):
                return f"a constraint is not a number {where}"
            name = list(model.properties)[np.isnan(margins).argmax() - 1]
            return f"the property {name} is not a number {where}"
    assert simulator.clock_row >= 0
    return f"the chain jumps too often to reach t={leg.end}"


def _interval(low: float, high: float) -> str:
    return f"{low:.6g}" if low == high else f"[{low:.6g}, {high:.6g}]"
