"""What the valid trajectories go on to do, if the inputs stay as they are."""

import math

import numpy as np

from posto_stream.events import Forecast
from posto_stream.model.simulator import Array, Leg, Simulator

_TIMED = 256  # violating trajectories, which is plenty for a median
_CHAIN_PRECISION = 0.002  # relative


def forecast(
    simulator: Simulator, rows: Array, weights: Array, t: int | float, inputs: tuple[float, ...],
    horizon: int | float, key: int,
) -> Forecast:  # fmt: skip
    """The share of `weights` that breaks a constraint or a property after step `t`, within the horizon."""
    chain, step_seconds = simulator.clock_row >= 0, simulator.model.step_seconds
    horizon = horizon if chain else math.ceil(horizon)

    def violate(starts: Array, ids: Array, steps: int | float) -> Array:
        """One that cannot be followed to the end counts too: it was not seen to be safe."""
        ends, margins, _, _ = simulator.advance(starts, Leg(t, t + steps, inputs), key=key, ids=ids)
        found = ~(margins.min(axis=0) >= 0)
        return found | (ends[simulator.clock_row] < t + steps) if chain else found

    ids = np.flatnonzero(violate(rows, np.arange(len(weights)), horizon))
    if not len(ids):
        return Forecast(horizon, 0.0, None)
    shares = weights[ids]
    risk = min(1.0, float(shares.sum() / weights.sum()))
    if len(ids) > _TIMED:
        edges = np.cumsum(shares)
        ids = ids[np.searchsorted(edges, (np.arange(_TIMED) + 0.5) * (edges[-1] / _TIMED))]
        shares = np.ones(_TIMED)

    # A shorter leg repeats the start of the longer one, so bisection finds the median without any trace.
    early, late, missing = 0.0 if chain else 0, horizon, shares.sum() / 2
    while late - early > (max(_CHAIN_PRECISION * late, 1e-6 * horizon) if chain else 1):
        middle = (early + late) / 2 if chain else (early + late) // 2
        by_then = violate(rows[:, ids], ids, middle)
        if (found := shares[by_then].sum()) >= missing or by_then.all():
            late, ids, shares = middle, ids[by_then], shares[by_then]
        else:
            early, ids, shares, missing = middle, ids[~by_then], shares[~by_then], missing - found
    return Forecast(horizon, risk, late, late * step_seconds if step_seconds else None)
