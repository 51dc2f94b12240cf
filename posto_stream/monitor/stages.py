"""A long rewind in stages: a crowd of trajectories is resampled on the way, not sifted through all records.

Plain rejection pays for every record's misses at once, so its cost multiplies. Stages only add theirs, at
the price of some ancestors, which the crowd's size makes up for.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from posto_stream.monitor.origins import columns_of
from posto_stream.monitor.pools import Pool, Stretch

_LEAST_SURVIVAL = 0.3


def split(stretches: Sequence[Stretch]) -> list[tuple[Stretch, ...]]:
    """The last stretch stands alone: it is the one that wants a crowd to choose from."""
    stages: list[tuple[Stretch, ...]] = []
    survival = 0.0
    for stretch in stretches[:-1]:
        survival *= stretch.share
        if survival < _LEAST_SURVIVAL or stretch.aim:
            stages.append(())
            survival = stretch.share
        stages[-1] += (stretch,)
    return [*stages, (stretches[-1],)]


def without_crowds(pool: Pool, generations: int) -> Pool:
    """The same pool, whose latest origins keep only the trajectories that it descends from."""
    epoch, origin = pool.epoch, pool.epoch.origin
    if not generations or not pool.count or origin is None or origin.pool is None:
        return pool
    ids = np.sort(pool.ids)
    used, picks = np.unique(columns_of(origin, ids), return_inverse=True)
    origin = replace(
        origin,
        pool=without_crowds(origin.pool.only(used), generations - 1),
        picks=picks.astype(np.int32),
        ids=ids,
        centres=None if origin.centres is None else origin.centres.take(used, axis=1),
    )
    families = None if epoch.families is None else epoch.families[used]
    return replace(pool, epoch=replace(epoch, origin=origin, families=families))
