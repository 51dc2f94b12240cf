"""How much of a pool is really different: its ancestors, and whether copies have parted."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Literal

import numpy as np

from posto_stream.model.jit import compiled
from posto_stream.model.simulator import Array
from posto_stream.monitor.origins import columns_of, normal_count
from posto_stream.monitor.pools import Epoch, Origin, Pool, effective
from posto_stream.monitor.sampler import Sampler

Likeness = Literal["parted", "parting", "alike in part", "alike", "sparse"]
"""Of copies. They are "parting" while alike in part but of many families, so that there is time to wait.

They are "sparse" if they do part, but a record has fallen between them.
"""


def _generations(pool: Pool) -> Iterator[tuple[Origin, Pool, float]]:
    """Each origin that the pool stems from, latest first, with its pool and the effective ancestors there."""
    ids, weights = pool.ids, pool.weights
    while (origin := pool.epoch.origin) is not None and origin.pool is not None and not origin.opens:
        pool = origin.pool
        ids, weights, left = _merged(columns_of(origin, ids), weights, pool.ids)
        yield origin, pool, left


@compiled
def _merged(columns: Array, weights: Array, parent_ids: Array) -> tuple[Array, Array, float]:
    """The ids of these columns, each once and with all its weight, and their effective number."""
    places, ids = np.full(len(parent_ids), -1, np.int32), np.empty(len(columns), np.int64)
    sums, count = np.zeros(len(columns)), 0
    for i in range(len(columns)):
        column = np.uint32(columns[i])
        if places[column] < 0:
            places[column], ids[count] = count, parent_ids[column]
            count += 1
        sums[np.uint32(places[column])] += weights[i]
    total = squares = 0.0
    for i in range(count):
        total, squares = total + sums[i], squares + sums[i] ** 2
    return ids[:count], sums[:count], total**2 / squares if count else 0.0


def ancestors(pool: Pool, generations: int = 1) -> float:
    """The effective number of trajectories, that many origins back, that the pool descends from."""
    return [pool.valid, *(left for _, _, left in islice(_generations(pool), generations))][-1]


def inherited(pool: Pool, index: int) -> float:
    """The greatest share of any row's variance that lies between the pool's ancestors at a record."""
    rows, weights, ids = pool.rows, pool.weights, pool.ids
    for origin, parent, _ in takewhile(lambda generation: generation[1].index >= index, _generations(pool)):
        ids = parent.ids[columns_of(origin, ids)]
    lines = np.unique(ids, return_inverse=True)[1]
    sizes, shares = np.bincount(lines, weights), [0.0]
    for row in rows[np.isfinite(rows).all(axis=1) & (rows != rows[:, :1]).any(axis=1)]:
        row = row - np.average(row, weights=weights)
        shares.append((np.bincount(lines, weights * row) ** 2 / sizes).sum() / (weights @ row**2))
    # That many lines would explain this much of any row.
    return max(shares) - len(sizes) / pool.valid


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


def by_record(pool: Pool, back_to: int) -> list[tuple[int, float]]:
    """Records from `back_to` on, latest first, with the effective ancestors that selection has left there.

    Resampling alone loses ancestors too, but without favour, so records with only such losses are left out.
    """
    found, by_chance = [], 1 / pool.valid
    for origin, parent, left in _generations(pool):
        if parent.index < back_to:
            break
        by_chance += (origin.picks is not None and origin.ids is None) / parent.valid
        if left * by_chance < 0.8:
            found.append((parent.index, left))
    return found
