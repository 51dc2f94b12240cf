"""Blind tries from a log's first record through all the others, on every core, until enough are valid."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from posto_stream.model.jit import compiled
from posto_stream.model.simulator import NOTHING, Array
from posto_stream.monitor import sieve
from posto_stream.monitor.drawing import Breakdown, begin, culled, levelled, worth_of
from posto_stream.monitor.pools import Epoch, Pool, Stretch, joined
from posto_stream.monitor.sampler import Sampler

Progress = Callable[[float], None]

_BATCH_CELLS = 100_000  # of a table, so that two of them fit the second-level cache
_BATCH_TIME, _SHARED_TIME, _ROUND_TIME, _HANDLING_TIME = 1e7, 4e5, 3e8, 4  # nanoseconds, as Sampler.step_cost
_REMOTE = 1e6  # valid trajectories: a limit that not one in so many would reach is not near


class Rejection(NamedTuple):
    pool: Pool
    tries: int
    steps: float
    near: bool  # a violation too rare for this many trajectories is plausible
    breakdown: Breakdown | None


class _Batch(NamedTuple):
    pool: Pool
    counts: Array  # of the survivors at each record
    figures: Array  # (records, figures): their tallies
    steps: float
    breakdown: Breakdown | None


class BlindTries:
    """A log's stretches, packed so that one compiled call takes a batch through them all."""

    def __init__(self, sampler: Sampler, epoch: Epoch, stretches: Sequence[Stretch]) -> None:
        self.sampler, self.epoch = sampler, epoch
        self._opening, self._stretches = stretches[0], tuple(stretches[1:])
        self._legs = np.concatenate([stretch.packed for stretch in stretches])
        self._leg_ends = np.cumsum([len(stretch.packed) for stretch in stretches])

    def valid(
        self, target: int, least: int, limit: float, progress: Progress | None = None
    ) -> Rejection | None:
        """`target` valid trajectories, or as many as `limit` steps give. None if that is under `least`."""
        batches: list[_Batch] = []
        tries, wanted, valid, spent = 0, float(least), 0.0, 0.0
        try_cost = 1 + sum(stretch.steps for stretch in self._stretches)
        while valid < target and spent < limit:
            count = 32 * math.ceil(min(wanted, _ROUND_TIME / self.sampler.step_cost / try_cost) / 32)
            batches += self._round(tries, count, try_cost)
            tries, spent = tries + count, sum(batch.steps for batch in batches)
            (valid, _), try_cost = worth_of([batch.pool for batch in batches]), spent / tries
            breakdown = next((batch.breakdown for batch in batches if batch.breakdown), None)
            if spent * least / (valid + 3 * math.sqrt(valid) + 3) > limit or (breakdown and not valid):
                return None
            if progress:
                progress(min(1.0, max(valid / target, spent / limit)))
            # A round costs little besides its tries, so aim short while the share is unsure, then just past.
            missing = target - valid
            hoped = valid + 1.5 * math.sqrt(valid) * (missing > valid) + 1
            growth = min((missing + math.sqrt(abs(missing))) / hoped, 4 + 4 * valid)
            wanted = min(tries * growth, (limit - spent) / try_cost + 1)
        if valid < least:
            return None
        pool = levelled(culled(joined([batch.pool for batch in batches if batch.pool])))
        return Rejection(pool, tries, spent, self._near(batches), breakdown) if pool.valid >= least else None

    def _round(self, first: int, count: int, try_cost: float) -> list[_Batch]:
        """The split does not depend on the cores at hand, and so neither does the result."""
        sampler = self.sampler
        time = count * try_cost * sampler.step_cost
        if sampler.model.dynamics:  # Python holds one core, and hands over all the steps of a stretch at once
            longest = max((stretch.steps for stretch in self._stretches), default=1)
            pieces, spread = math.ceil(count * (longest + 1) / 2e6), map
        else:
            pieces = math.ceil(max(count * sampler.table_rows / _BATCH_CELLS, time / _BATCH_TIME))
            pieces += pieces % 2 * (time > _SHARED_TIME)
            spread = threads().map if pieces > 1 else map  # type: ignore[assignment]
        size, end = 32 * math.ceil(count / pieces / 32), first + count
        return list(
            spread(self._batch, (np.arange(at, min(at + size, end)) for at in range(first, end, size)))
        )

    def _batch(self, ids: Array) -> _Batch:
        sampler, epoch = self.sampler, self.epoch
        start, _ = begin(sampler, epoch, (), ids)
        pool, steps, _, broken_id = astuple(sampler.sift(start, self._opening, mode=sieve.OPEN))
        counts, broken_ids = np.zeros_like(self._leg_ends), np.full_like(self._leg_ends, -1)
        figures = np.zeros((len(counts), len(pool.figures)))
        counts[0], figures[0], broken_ids[0] = pool.count, pool.figures, broken_id
        if sampler.model.dynamics:
            for at, stretch in enumerate(self._stretches, 1):
                if pool:
                    pool, taken, _, broken_ids[at] = astuple(sampler.sift(pool, stretch))
                    counts[at], figures[at], steps = pool.count, pool.figures, steps + taken
        else:
            table, steps = _through(
                *sampler.simulator.kernel.machine, pool.table, epoch.key, self._legs, self._leg_ends,
                NOTHING, sieve.EXTEND, counts, figures, broken_ids,
            )  # fmt: skip
            sampler.simulator.raise_failure()
            count, index = int(counts[-1]), self._opening.index + len(self._stretches)
            table = table[:, :count].copy()
            pool = Pool(epoch, self._stretches, index, table, count, pool.height, figures[-1].tolist())
        at = int((broken_ids >= 0).argmax())
        breakdown = (
            Breakdown(epoch, self._stretches[:at], int(broken_ids[at])) if broken_ids[at] >= 0 else None
        )
        handling = (4 * len(ids) + counts.sum()) * _HANDLING_TIME / sampler.step_cost
        return _Batch(pool, counts, figures, steps + handling, breakdown)

    def _near(self, batches: Sequence[_Batch]) -> bool:
        """Whether, in some stretch, the margins' tail reaches a limit if it goes on as far as it was seen to.

        The closest of n margins lies about log n tail lengths below their mean. That holds for an
        exponential tail, and overstates a normal or a bounded one.
        """
        counts = np.array([batch.counts for batch in batches])
        tallies = np.array([batch.figures[:, sieve.CHECKS :] for batch in batches])
        alive, seen = counts[..., None] > 0, counts.sum(axis=0)[:, None]
        least = np.where(alive, tallies[..., sieve.LEAST :: sieve.PER_CHECK], np.inf).min(axis=0)
        means = np.where(alive, tallies[..., sieve.MEAN :: sieve.PER_CHECK], 0)
        mean = (means * counts[..., None]).sum(axis=0) / seen
        # Later records may pass only the tail, so it is followed further the fewer of them are valid.
        reached = np.log(seen) / np.log(_REMOTE * seen / seen[-1])
        if any(law.kind == "student_t" for law in self.sampler.model.noise.values()):
            reached /= 3  # a power law goes much further
        return bool((least < (1 - reached) * mean).any())


@compiled
def _through(
    plans: Array, shared: Array, laws: Array, table: Array, key: int, legs: Array, leg_ends: Array,
    no_noise: Array, mode: int, counts: Array, figures: Array, broken_ids: Array,
) -> tuple[Array, int]:  # fmt: skip
    """Sifts `counts[0]` trajectories at each later record, whose entries in the last three it fills in.

    Returns the last table and the steps simulated.
    """
    spare, steps = np.empty_like(table), 0
    for at in range(1, len(leg_ends)):
        if not counts[at - 1]:
            break
        leg = legs[leg_ends[at - 1] : leg_ends[at]]
        counts[at], taken, _, broken_ids[at] = sieve.sieve(
            plans, shared, laws, table, counts[at - 1], key, leg, no_noise, mode, spare, figures[at]
        )
        table, spare, steps = spare, table, steps + taken
    return table, steps


@cache
def threads() -> ThreadPoolExecutor:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ThreadPoolExecutor(cores, "posto-sampling")
