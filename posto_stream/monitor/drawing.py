"""Drawing valid trajectories from an origin through some stretches, in batches, until there are enough."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from posto_stream.model.keys import derive
from posto_stream.model.randomness import uniforms
from posto_stream.model.simulator import Array
from posto_stream.monitor import aiming, sieve
from posto_stream.monitor.effort import Effort, Sliced
from posto_stream.monitor.origins import normal_count, start_normals, start_table
from posto_stream.monitor.pools import Aim, Epoch, Origin, Pool, Stretch, joined
from posto_stream.monitor.sampler import Sampler, Sifted

_BATCH_CELLS = 200_000  # of a table
_LEAST_BATCH = 256
_NEGLIGIBLE = 1e-6
_FLOOR = 0.1


class Breakdown(NamedTuple):
    """A trajectory that turned NaN or overflowed in the last of these stretches."""

    epoch: Epoch
    stretches: tuple[Stretch, ...]
    id: int


class Drawn(NamedTuple):
    pool: Pool
    tries: int
    chance: float  # that a blind try would pass, as estimated
    breakdown: Breakdown | None


def starts_from(sampler: Sampler, origin: Origin, ids: Array) -> aiming.Starts:
    return lambda columns, normals: start_table(sampler, origin, ids[columns], normals)


def starts_in(rows: Array) -> aiming.Starts:
    return lambda columns, _: rows.take(columns, axis=1)


def begin(
    sampler: Sampler, epoch: Epoch, stretches: Sequence[Stretch], ids: Array
) -> tuple[Pool, aiming.Steered | None]:
    """The trajectories at their origin. If the first aim moves the start, also how it steers them."""
    origin, aim, steered = epoch.origin, epoch.aims[0] if epoch.aims else None, None
    assert origin is not None
    if aim and aim.start_normals:
        target = stretches[0] if stretches else origin.stretch
        steered = aiming.steer(sampler, target, aim, starts_from(sampler, origin, ids), epoch.key, ids)
    table = start_table(
        sampler, origin, ids, steered.start_normals if steered else start_normals(epoch, origin, ids)
    )
    if steered:
        table[sampler.height] *= steered.weights
    return Pool(epoch, (), origin.stretch.index, table, len(ids), sampler.height, []), steered


def _passes(
    sampler: Sampler, epoch: Epoch, stretches: Sequence[Stretch], ids: Array
) -> Iterator[tuple[Pool, Stretch, Aim | None, Sifted]]:
    """One batch of consecutive ids: for each stretch, the pool before it and the outcome."""
    pool, steered = begin(sampler, epoch, stretches, ids)
    origin = epoch.origin
    assert origin is not None
    if origin.opens or normal_count(origin):
        sifted = sampler.sift(pool, origin.stretch, mode=sieve.OPEN if origin.opens else sieve.RECHECK)
        yield pool, origin.stretch, None, sifted
        pool = sifted.pool
    for position, stretch in enumerate(stretches):
        if not pool.count:
            return
        aim, noise = epoch.aims[position], None
        if aim and aim.start_normals and steered:
            noise = steered.noise.take(pool.ids - ids[0], axis=2)
        elif aim:
            _, noise, weights = aiming.steer(sampler, stretch, aim, starts_in(pool.rows), epoch.key, pool.ids)
            pool.weights[:] *= weights
        sifted = sampler.sift(pool, stretch, noise)
        yield pool, stretch, aim, sifted
        pool = sifted.pool


class _Batch:
    """Runs one batch, and keeps what the draw needs to know of it."""

    def __init__(self, effort: Effort, epoch: Epoch, stretches: Sequence[Stretch], ids: Array) -> None:
        self.breakdown: Breakdown | None = None
        self.costs = self._run(effort, epoch, stretches, ids)

    def _run(self, effort: Effort, epoch: Epoch, stretches: Sequence[Stretch], ids: Array) -> Iterator[float]:
        for before, stretch, aim, sifted in _passes(effort.sampler, epoch, stretches, ids):
            pool = sifted.pool
            if sifted.broken_weight and sifted.broken_weight > _NEGLIGIBLE * before.weights.mean():
                self.breakdown = Breakdown(epoch, pool.stretches, sifted.broken_id)
            self.pool = pool
            yield before.count * effort.try_cost(stretch, aim) + effort.call_cost(aim)


def draw(
    effort: Effort,
    epoch: Epoch,
    stretches: Sequence[Stretch],
    target: float,
    limit: float,
    least: float,
) -> Sliced[Drawn]:
    """Draws until the effective number of valid trajectories reaches `target`, or `limit` steps are spent.

    With a limit of 0, it makes just `target` tries.
    It settles for `least` when the rest would be dear, and gives up once that is clearly out of reach.
    """
    patience = limit / 20
    size, started = _batch_size(effort, epoch, stretches), effort.spent
    share = math.prod(stretch.share for stretch in stretches)
    # A forecast may be far off, so the first round is a small part of what the limit allows.
    affordable = limit / 20 / (effort.try_cost(stretches[0], epoch.aims[0]) if stretches else 1)
    hope = 0.7 if any(epoch.aims) else 1.02  # an aim's share varies from record to record
    wanted = min(hope * target / share if share else 4 * target, max(affordable, target), 4 * size)
    wanted = wanted if limit else target
    pools: list[Pool] = []
    tries, breakdown = 0, None
    while True:
        count = max(math.ceil(wanted), 64)
        # The split does not depend on the cores at hand, and so neither does the result.
        pieces = math.ceil(count / size)
        pieces += pieces % 2 * (count * sum(stretch.steps for stretch in stretches) > effort.slice)
        edges = [tries + count * piece // pieces for piece in range(pieces + 1)]
        batches = [
            _Batch(effort, epoch, stretches, np.arange(*ends))
            for ends in pairwise(edges)
            if ends[0] < ends[1]
        ]
        tries += count
        effort.tries += count
        if effort.spread and pieces > 1:
            effort.charge(sum(effort.spread(lambda batch: sum(batch.costs), batches)))
        for batch in batches:
            for cost in batch.costs:
                if effort.charge(cost):
                    yield
            breakdown = batch.breakdown or breakdown
            if batch.pool.count:
                batch.pool = culled(batch.pool, pools[-16:])
                pools += [batch.pool] if batch.pool.count else []
        (valid, level), spent = worth_of(pools), effort.spent - started
        hoped = valid + 3 * math.sqrt(valid) + 3
        if (
            (valid >= 0.97 * target and valid >= least)
            or spent >= limit
            or (valid >= least and spent > patience)
        ):
            break
        if spent * least / hoped > limit and spent > limit / 100:
            break
        needed = (least if spent * target / hoped > 1.5 * patience else target) + math.sqrt(least)
        # One heavy weight can hold the effective number down for a while, which says little of the rest.
        growth = 1.5 if any(epoch.aims) else max(3, 2 * valid)
        wanted = tries * min(needed / (valid + 1) - 1, growth, (limit - spent) / spent)
    pool = levelled(joined(pools)) if pools else batches[-1].pool
    chance = valid * level / tries / math.prod([aiming.scale(aim) for aim in epoch.aims if aim])
    return Drawn(pool, tries, chance, breakdown)


def _batch_size(effort: Effort, epoch: Epoch, stretches: Sequence[Stretch]) -> float:
    size = min(
        _BATCH_CELLS / effort.sampler.table_rows,
        2 * effort.slice / max((s.steps + 1 for s in stretches), default=1),
    )
    for position, aim in enumerate(epoch.aims):
        if aim:
            arriving = math.prod(stretch.share for stretch in stretches[:position])
            size = min(
                size, aiming.CHUNK_CELLS / (aim.directions.shape[1] + aim.slopes.size) / max(arriving, 0.1)
            )
    return max(size, _LEAST_BATCH)


def levelled(pool: Pool) -> Pool:
    """Weights near 1."""
    if (level := worth_of([pool])[1]) == 1:
        return pool
    pool.weights[:] /= level
    return pool.holding(pool.table[:, : pool.count])


def culled(pool: Pool, others: Sequence[Pool] = ()) -> Pool:
    """Weights far below the usual are raised or dropped at fair odds, so that none passes for a witness."""
    if pool.figures[sieve.TOTAL] == pool.figures[sieve.SQUARES] == pool.count:
        return pool
    level = worth_of([pool, *others])[1]
    luck = uniforms(derive(pool.epoch.key, level), pool.ids, 1)[0]
    return pool.holding(
        pool.table[:, : sieve.cull(pool.table, pool.count, pool.height, _FLOOR * level, luck)]
    )


def worth_of(pools: list[Pool]) -> tuple[float, float]:
    """The effective number of all their trajectories, and the weight of each of those."""
    total, squares = (sum([pool.figures[which] for pool in pools]) for which in (sieve.TOTAL, sieve.SQUARES))
    return (total**2 / squares, squares / total) if squares else (0.0, 0.0)
