"""Following an incident's own trajectories through later records, so that luck cannot lose them."""

from typing import NamedTuple

import numpy as np

from posto_stream.monitor import origins, sieve
from posto_stream.monitor.drawing import draw
from posto_stream.monitor.effort import Effort, Sliced
from posto_stream.monitor.method import planned_epoch
from posto_stream.monitor.pools import Pool, Stretch
from posto_stream.monitor.sampling import Sampling

WITNESSES = 256
ENOUGH_WITNESSES = 64

_RULED_OUT_AFTER = 3_000  # tries of which that many would pass for the pool at large


class Followed(NamedTuple):
    witnesses: Pool
    odds: float  # their chance of passing the record, over that of the pool at large
    conclusive: bool  # so many were tried that, if none passed, the record rules them out


def follow(effort: Effort, witnesses: Pool, stretch: Stretch) -> Sliced[Followed]:
    if effort.sampler.noise_free:
        passed = effort.sampler.sift(witnesses, stretch).pool
        return Followed(passed, 1.0 if passed.count else 0.0, True)
    epoch = planned_epoch(effort, origins.copies(witnesses), (stretch,))
    tries = _RULED_OUT_AFTER / max(stretch.share, 1e-9)
    wanted = tries * effort.try_cost(stretch, epoch.aims[0]) + 10 * effort.call_cost(epoch.aims[0])
    drawn = yield from draw(effort, epoch, (stretch,), WITNESSES, min(wanted, effort.budget / 10), 1)
    odds = 1.0
    if not drawn.pool.count:
        odds = 0.0
    elif stretch.chance:
        odds = drawn.chance / stretch.chance
    return Followed(drawn.pool, odds, drawn.tries > tries / 30)


def second_opinion(effort: Effort, sampling: Sampling, start: float) -> Sliced[Pool | None]:
    """Fresh trajectories from before step `start`, if the pool's own do not begin that early."""
    pool = sampling.pool
    assert pool is not None and pool.epoch.origin is not None
    earlier = [anchor for anchor in sampling.ring if anchor.stretch.leg.end <= start]
    if pool.epoch.origin.stretch.leg.end <= start or not earlier or earlier[-1].index == pool.index:
        return None
    stretches = sampling.recent[earlier[-1].index - pool.index :]
    epoch = planned_epoch(effort, origins.copies(earlier[-1]), stretches)
    drawn = yield from draw(effort, epoch, stretches, 2 * effort.required, effort.budget / 4, effort.required)
    return drawn.pool if drawn.pool.count else None


def have_mixed(witnesses: Pool, pool: Pool, named_rows: int) -> bool:
    """Whether the witnesses are spread like all the others, so that no record can single them out."""
    if witnesses.valid < ENOUGH_WITNESSES:
        return False
    (mean, spread), (pool_mean, pool_spread) = _moments(witnesses, named_rows), _moments(pool, named_rows)
    slack = 1e-9 * np.abs(pool_mean)
    close = np.abs(mean - pool_mean) <= 0.25 * pool_spread + slack
    return bool((close & (np.abs(spread - pool_spread) <= 0.25 * pool_spread + slack)).all())


def _moments(pool: Pool, named_rows: int) -> tuple[np.ndarray, np.ndarray]:
    rows, shares = pool.rows[:named_rows], pool.weights / pool.figures[sieve.TOTAL]
    mean = rows @ shares
    return mean, np.sqrt((rows - mean[:, None]) ** 2 @ shares)
