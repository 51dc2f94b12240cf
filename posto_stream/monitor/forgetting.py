"""Keeping a stream's past bounded: which snapshots stay, and how far back paths can be recomputed."""

import numpy as np
from msgspec.structs import replace

from posto_stream.logic.live import Watcher
from posto_stream.monitor import ancestry
from posto_stream.monitor.pools import MEMORY, Epoch, Origin, Pool

_WINDOW_RECORDS = 1000
_LIFETIMES = [3 * (index & -index) or MEMORY for index in range(16)]


def thinned(ring: tuple[Pool, ...], index: int) -> tuple[Pool, ...]:
    """A snapshot lasts longer the more often 2 divides its index, so few of them span the memory."""
    return tuple([old for old in ring if index - old.index < _LIFETIMES[old.index % 16]])


def reanchored(pool: Pool, key: int) -> Pool:
    """The same trajectories in a new epoch, so that recomputing a recent path never goes far back."""
    families = None if pool.epoch.families is None else ancestry.families(pool)
    table = pool.table.copy()
    table[pool.height + 1, : pool.count] = np.arange(pool.count).view(np.float64)
    return replace(
        pool, epoch=Epoch(key, Origin(pool.stretch, pool), (), families), stretches=(), table=table
    )


def forget_before(pool: Pool, oldest: float, watcher: Watcher | None, began: float) -> None:
    """A property's counterexample must span its windows, so those are kept too, less the memory rows."""
    edge: float | None = None  # the step where the sampler's own memory ends
    while oldest > 0 and (origin := pool.epoch.origin) and origin.pool:
        if (pool := origin.pool).index >= oldest:
            continue
        t = pool.stretch.leg.end
        edge = t if edge is None else edge
        if not watcher or t <= edge - watcher.span or pool.index < oldest - _WINDOW_RECORDS:
            pool.stretches, pool.epoch = (pool.stretch,), Epoch(pool.epoch.key, None)
        elif origin.age is None and not origin.opens:
            origin.age, origin.pool = t - began, pool.without_last_rows(len(watcher.memory))
            pool = origin.pool
