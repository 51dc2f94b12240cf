"""Finding an earlier close call that the records since have made more dangerous.

Several mild surprises with one cause each pass the test of their own anchor. Together they leave the pool
with few ancestors at the cause, and with ancestors that came closer to a limit than the others did.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posto_stream.monitor import ancestry, sieve
from posto_stream.monitor.effort import Effort
from posto_stream.monitor.lineage import runs_of
from posto_stream.monitor.pools import QUIET_RECORDS, VERY_NEAR_DEVIATIONS, Pool, Stretch

_PATHS = 128
_FORGOTTEN = 0.1
_TOO_FEW = 8  # ancestors, to tell a shift
_PLAINLY_UNSAFE = 0.02
_LEAST_SHIFT = 0.25  # deviations, which hardly double a risk


class Suspicion(NamedTuple):
    stretch: Stretch
    ancestors: float  # at its end
    certain: bool  # the shift is more than so few ancestors would often show by chance


def plainly_unsafe(figures: Sequence[float]) -> bool:
    """Whether so many trajectories in this tally were unsafe that more of them would tell nothing new."""
    return max(figures[sieve.CHECKS + sieve.UNSAFE_NOW :: sieve.PER_CHECK]) >= _PLAINLY_UNSAFE


def close_calls_in(stretches: Sequence[Stretch]) -> list[Stretch]:
    """Those near a limit, but for any that an incident covers: its own trajectories are followed."""
    near = [each for each in stretches if each.near]
    unsafe = [each.index for each in near if each.figures[sieve.ANY_HISTORY] and plainly_unsafe(each.figures)]
    covered = {index + offset for index in unsafe for offset in range(-QUIET_RECORDS, QUIET_RECORDS + 1)}
    return [each for each in near if each.index not in covered]


def suspect(effort: Effort, pool: Pool, close_calls: Sequence[Stretch]) -> Suspicion | None:
    """The earliest close call that has few ancestors, which have shifted towards a limit."""
    narrows = ancestry.by_record(pool, close_calls[0].index) if close_calls else []
    left = {call.index: count for index, count in narrows for call in close_calls if call.index <= index}
    thin = {
        call.index: call for call in close_calls if _TOO_FEW < left.get(call.index, 0) < effort.required / 2
    }
    if not thin:
        return None
    ids = pool.ids[pool.picked(_PATHS, effort.key())]
    for run in runs_of(effort.sampler, pool.epoch, pool.stretches, ids, thin[min(thin)].leg.start):
        for stretch, leg, paths, _, _ in run:
            effort.charge(_PATHS * effort.try_cost(stretch, stretch.aim) + 5 * effort.call_cost(stretch.aim))
            if stretch.index not in thin or leg != stretch.leg:
                continue
            margins = paths.margins[leg.end > leg.start :].min(axis=0)
            shift = _shift(thin[stretch.index], margins)
            error = (1 / left[stretch.index] + 1 / _PATHS) ** 0.5
            closer = shift > _LEAST_SHIFT and stretch.clearance - shift - error < VERY_NEAR_DEVIATIONS
            # Once the state has forgotten a stretch, only chance can shift its ancestors any further.
            if closer and ancestry.inherited(pool, stretch.index) > _FORGOTTEN:
                beyond_chance = shift > (2 + 0.35 * math.log(len(thin))) * error
                return Suspicion(stretch, left[stretch.index], beyond_chance)
    return None


def _shift(stretch: Stretch, margins: np.ndarray) -> float:
    """How far margins (checks, n) lie below those that the stretch had at first, in deviations."""
    figures = np.reshape(stretch.figures[sieve.CHECKS :], (-1, sieve.PER_CHECK))
    with np.errstate(all="ignore"):
        shifts = (figures[:, sieve.MEAN] - margins.mean(axis=1)) / figures[:, sieve.SPREAD]
    # Where a property is undecided for some trajectories there is no mean, and a shift cannot be ruled out.
    undecided = np.isinf(figures[:, sieve.MEAN]) & np.isfinite(figures[:, sieve.LEAST])
    shifts = np.where(undecided, 1.01 * _LEAST_SHIFT, np.nan_to_num(shifts, posinf=0, neginf=0))
    return float(shifts.max())
