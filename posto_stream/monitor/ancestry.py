"""How much of a pool is really different: its ancestors, and whether copies have parted."""

from typing import Literal

import numpy as np

from posto_stream.model.simulator import Array
from posto_stream.monitor.origins import columns_of, normal_count
from posto_stream.monitor.pools import Epoch, Origin, Pool, effective
from posto_stream.monitor.sampler import Sampler

Likeness = Literal["parted", "alike in part", "alike"]

_GENERATIONS = 48


def ancestors(pool: Pool, generations: int = 1) -> float:
    """The effective number of trajectories, that many origins back, that the pool descends from."""
    ids, origin, columns = pool.ids, pool.epoch.origin, None
    for _ in range(generations):
        if origin is None or origin.pool is None or origin.opens:
            break
        columns = columns_of(origin, ids)
        if generations > 1:
            ids, origin = origin.pool.ids[columns], origin.pool.epoch.origin
    return pool.valid if columns is None else effective(np.bincount(columns, pool.weights))


def families(pool: Pool) -> Array:
    """A number for each trajectory, shared by those that stem from one and may not have parted yet."""
    origin, numbers = pool.epoch.origin, pool.epoch.families
    return (
        np.arange(pool.count) if origin is None or numbers is None else numbers[columns_of(origin, pool.ids)]
    )


def epoch_from(origin: Origin, key: int, parted: bool = False) -> Epoch:
    """Families go on through plain copies, unless the anchor is known to have `parted`."""
    anchor = origin.pool
    if anchor is None or normal_count(origin):
        return Epoch(key, origin)
    return Epoch(key, origin, families=np.arange(anchor.count) if parted else families(anchor))


def family_count(pool: Pool) -> float:
    return effective(np.bincount(families(pool), pool.weights))


def likeness(sampler: Sampler, pool: Pool) -> Likeness:
    """Compares the spread within families with the whole spread, in every direction of the state."""
    model, numbers = sampler.model, families(pool)
    continuous = [k for k, name in enumerate(sampler.simulator.names) if name not in model.integers]
    rows = pool.rows[continuous]
    rows = rows - rows.mean(axis=1, keepdims=True)
    rows = rows[np.ptp(rows, axis=1) > 0]
    sizes = np.bincount(numbers)
    freedom = pool.count - np.count_nonzero(sizes)
    if not len(rows) or freedom < 10 * len(rows):
        return "parted"
    rows /= np.abs(rows).max(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(rows @ rows.T / pool.count)
    spread = variances > 1e-12 * variances[-1]
    whitened = (axes[:, spread] / np.sqrt(variances[spread])).T @ rows
    for row in whitened:
        row -= (np.bincount(numbers, row) / sizes.clip(1))[numbers]
    shares = np.linalg.eigvalsh(whitened @ whitened.T / freedom)
    return "alike" if shares[-1] < 0.01 else "alike in part" if shares[0] < 0.05 else "parted"


def by_record(pool: Pool, back_to: int) -> dict[int, float]:
    """The effective ancestors at each record from `back_to` on, where selection has left few of them.

    Resampling alone loses ancestors too, but without favour, so records with only such losses are left out.
    """
    found: dict[int, float] = {}
    ids, weights, by_chance = pool.ids, pool.weights, 1 / pool.valid
    for _ in range(_GENERATIONS):
        origin = pool.epoch.origin
        if origin is None or origin.pool is None or origin.opens or origin.pool.index < back_to:
            break
        pool, columns = origin.pool, columns_of(origin, ids)
        by_chance += (origin.picks is not None and origin.ids is None) / pool.valid
        left = effective(np.bincount(columns, weights))
        if left * by_chance < 0.8:
            found |= dict.fromkeys(range(back_to, pool.index + 1), left)
        ids = pool.ids[columns]
    return found
