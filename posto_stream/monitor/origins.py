"""The ways in which a draw of trajectories can start."""

import numpy as np

from posto_stream.model.driver import Array
from posto_stream.model.jit import compiled, wide_vectors
from posto_stream.model.randomness import standard_normals
from posto_stream.model.starts import completed, start_ranges
from posto_stream.model.vector_math import normal_cdf, normal_quantile
from posto_stream.monitor import sieve
from posto_stream.monitor.pools import Epoch, Origin, Pool, Stretch
from posto_stream.monitor.sampler import Sampler

_SCATTER = 2_654_435_761  # a prime: multiples of it visit every pick, in a scattered order
_FEW_VALUES = 16


def copies(pool: Pool) -> Origin:
    """Copies of a pool's trajectories in proportion to their weights."""
    if pool.valid > pool.count - 1e-6:
        return Origin(pool.stretch, pool, np.arange(pool.count, dtype=np.int32))
    places = 4 * pool.count
    edges = np.floor(
        np.cumsum(pool.weights) * (places / pool.figures[sieve.TOTAL]) + pool.epoch.key % 997 / 997
    )
    return Origin(
        pool.stretch,
        pool,
        np.repeat(np.arange(pool.count, dtype=np.int32), np.diff(edges, prepend=0).astype(int)),
    )


def loosened(sampler: Sampler, pool: Pool, boldness: float = 1.0, *, widen: bool = False) -> Origin:
    """Copies that are moved a little, where the model's own noise would not part them.

    This is Liu and West's kernel, which keeps the mean and covariance unless told to `widen`. A row with
    a range is moved in normal scores, where a uniform spread is Gaussian and so keeps its edges too.
    """
    origin, model = copies(pool), sampler.model
    names = sampler.simulator.names
    ranges = np.array([model.parameters.get(name, (-np.inf, np.inf)) for name in names])
    for row, low, high, deviation, period in pool.stretch.bounds:
        if row < len(model.states) and not (deviation or period):
            ranges[int(row)] = low, high
    rows = pool.rows[: len(names)]
    # A row with few values is a mode or a counter, and values between them would be made up.
    enough = min(_FEW_VALUES, pool.count // 4)
    free = [
        k for k, name in enumerate(names) if name not in model.integers and len(np.unique(rows[k])) > enough
    ]
    if not free or pool.count < 4:
        return origin
    scores = rows[free]
    _to_scores(scores, ranges[free])
    mean = np.average(scores, axis=1, weights=pool.weights)[:, None]
    covariance = np.atleast_2d(np.cov(scores, aweights=pool.weights, ddof=0))
    scale = np.sqrt(np.diag(covariance)) + 1e-300
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    step = min(boldness * 0.7 * pool.valid ** (-1 / (len(free) + 4)), 3 if widen else 0.8)
    # Resampling drains a little variance each time, which a parameter would never get back.
    drained = np.array([names[k] in model.parameters for k in free]) & (scale < 1)
    keep = np.ones(len(free)) if widen else np.sqrt(1 - step**2 + 4 / pool.valid * drained)
    origin.free, origin.ranges = np.array(free), ranges
    origin.centres = mean + keep[:, None] * (scores - mean)
    origin.mixing = step * scale[:, None] * axes * np.sqrt(variances.clip(0))
    return origin


def in_box(
    sampler: Sampler, stretch: Stretch, known: Pool | None = None, keep: frozenset[str] = frozenset()
) -> Origin:
    """A new start in a record's box. The rows named in `keep` come from what was `known` before."""
    model, names = sampler.model, sampler.simulator.names
    kept = [k for k, name in enumerate(names) if name in keep]
    box = dict.fromkeys(keep, (0.0, 0.0)) | {
        name: box for name, box in stretch.readings.items() if name in names
    }
    ranges = start_ranges(model, box)
    centres, mixing = np.zeros((len(names), 1)), np.diag((ranges[:, 0] < ranges[:, 1]).astype(float))
    for row, low, high, deviation, _ in stretch.bounds:
        if row < len(model.states) and deviation:
            k = int(row)
            ranges[k], centres[k], mixing[k, k] = (-np.inf, np.inf), 0.5 * (low + high), deviation
    origin = Origin(stretch, opens=True)
    if known and kept:
        origin = loosened(sampler, known)
        origin.stretch, origin.opens = stretch, True
        centres = np.repeat(centres, known.count, axis=1)
        ranges[kept], centres[kept] = (-np.inf, np.inf), known.rows[kept]
        if origin.free is not None:
            moved = np.isin(origin.free, kept)
            rows = origin.free[moved]
            ranges[rows], centres[rows] = origin.ranges[rows], origin.centres[moved]  # type: ignore[index]
            mixing = np.hstack([mixing, np.zeros((len(names), len(origin.free)))])
            mixing[rows, len(names) :] = origin.mixing[moved]  # type: ignore[index]
    origin.free, origin.ranges, origin.centres = np.arange(len(names)), ranges, centres
    origin.mixing = np.ascontiguousarray(mixing[:, mixing.any(axis=0)])
    return origin


def normal_count(origin: Origin) -> int:
    return 0 if origin.mixing is None else origin.mixing.shape[1]


def columns_of(origin: Origin, ids: Array) -> Array:
    """Which trajectory of the origin's pool each id copies."""
    picks = origin.picks
    if picks is None:
        return ids
    return _scattered(picks, ids) if origin.ids is None else picks[np.searchsorted(origin.ids, ids)]


def start_normals(epoch: Epoch, origin: Origin, ids: Array) -> Array:
    count = normal_count(origin)
    return standard_normals(epoch.key, ids, count) if count else np.empty((0, len(ids)))


def start_table(sampler: Sampler, origin: Origin, ids: Array, normals: Array) -> Array:
    """The table of the trajectories with these ids at their origin."""
    height = sampler.height
    if origin.pool is None:
        table, columns = np.zeros((sampler.table_rows, len(ids))), np.zeros(len(ids), np.int32)
    else:
        columns = columns_of(origin, ids)
        own = origin.pool.height
        table = _gathered(origin.pool.table, columns, own + 2 + sampler.checks)
        if own < height:
            table = np.vstack([table[:own], np.empty((height - own, len(ids))), table[own:]])
    if origin.free is not None:
        _place(table, origin.free, origin.centres, columns, origin.mixing, normals, origin.ranges)
    if origin.opens:
        table[:height] = completed(sampler.simulator, table[: len(sampler.simulator.names)])
        table[height + 2 :] = 0
    if origin.age is not None and (watcher := sampler.watcher):
        memory = watcher.resumed(origin.age) if origin.opens else watcher.forgotten(origin.age)
        table[height - len(watcher.memory) : height] = memory[:, None]
    if origin.picks is not None or origin.opens:
        table[height] = 1
    table[height + 1] = ids.view(np.float64)
    return table


@compiled
def _scattered(picks: Array, ids: Array) -> Array:
    wide_vectors()
    found, size = np.empty(len(ids), np.int32), np.uint64(len(picks))
    stride = np.uint64(_SCATTER) % size
    for i in range(len(ids)):
        # A vectorised estimate of the quotient, less by at most one, is far quicker than a division.
        place = np.uint64(ids[i]) * stride
        place -= np.uint64(place * ((1 - 2.0**-50) / size)) * size
        found[i] = picks[place - size if place >= size else place]
    return found


@compiled
def _gathered(table: Array, columns: Array, rows: int) -> Array:
    """These columns of the first rows. The margins below them belong to a stretch that is over."""
    found = np.empty((len(table), len(columns)))
    for row in range(rows):
        source, target = table[row], found[row]
        for i in range(len(columns)):
            target[i] = source[np.uint32(columns[i])]
    found[rows:] = np.inf
    return found


@compiled
def _place(
    table: Array, free: Array, centres: Array, columns: Array, mixing: Array, normals: Array, ranges: Array
) -> None:
    wide_vectors()
    for k in range(len(free)):
        row, low, high = table[free[k]], ranges[free[k], 0], ranges[free[k], 1]
        for i in range(len(row)):
            row[i] = centres[k, columns[i]]
        for j in range(len(normals)):
            factor, normal = mixing[k, j], normals[j]
            for i in range(len(row) if factor else 0):
                row[i] += factor * normal[i]
        for i in range(len(row) if np.isfinite(low) else 0):
            row[i] = min(low + (high - low) * normal_cdf(row[i]), high)


@compiled
def _to_scores(rows: Array, ranges: Array) -> None:
    for k in range(len(rows)):
        row, low, high = rows[k], ranges[k, 0], ranges[k, 1]
        for i in range(len(row) if np.isfinite(low) else 0):
            row[i] = normal_quantile(min(max((row[i] - low) / (high - low), 1e-9), 1 - 1e-9))
