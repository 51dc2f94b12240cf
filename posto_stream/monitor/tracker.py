"""Taking the sampler from one record to the next."""

import math

import numpy as np
from msgspec.structs import astuple, replace

from posto_stream.monitor import diagnosis, forgetting, restarts, sieve
from posto_stream.monitor.drawing import Breakdown
from posto_stream.monitor.effort import CLOSE_TO_A_LIMIT, Effort, Sliced, Spread, default_budget
from posto_stream.monitor.pools import MEMORY, Pool, Stretch, joined
from posto_stream.monitor.rewind import Rewind
from posto_stream.monitor.sampler import Sampler, Sifted
from posto_stream.monitor.sampling import Restart, Sampling, Step
from posto_stream.monitor.settings import Settings
from posto_stream.records import Interval, Record

_RECORDS_FROM_START = 1024
_TIDY_EVERY = 4


class Tracker:
    def __init__(self, sampler: Sampler, settings: Settings, *name: int | str) -> None:
        self.sampler, self.required, self.name = sampler, settings.required, name
        self.budget = default_budget(sampler, settings)
        self.remembered: float = MEMORY + settings.late_records  # how far back paths can be recomputed
        self.spread: Spread | None = None
        self.tries, self.spent = 0, 0.0  # in all, for reports only
        self._longest_leg = self.budget / (2 * self.required)
        self._unsliced = self.effort(0).slice

    def effort(self, index: int, *purpose: str) -> Effort:
        return Effort(self.sampler, self.required, self.budget, (*self.name, index, *purpose), self.spread)

    def step(self, sampling: Sampling, record: Record, readings: dict[str, Interval]) -> Sliced[Step]:
        if not sampling.index or record.handling == "gap":
            sampling = replace(sampling, began=record.t)
        work = self._sampled(sampling, record, readings)
        return self._or_alone(work) if self.sampler.checks > 1 and record.handling != "shed" else work

    def _or_alone(self, work: Sliced[Step]) -> Sliced[Step]:
        """A record that no trajectory reaches may still break a property by itself."""
        step = yield from work
        restart = step.sampling.restart
        if not step.cause or step.found or not restart or restarts.missing(self.sampler, restart):
            return step
        alone = (yield from self._open(step.sampling)).sampling
        broken = alone.pool and alone.pool.share(dict.fromkeys(range(1, self.sampler.checks), 1))
        return replace(step, found=alone) if broken else step

    def _sampled(self, sampling: Sampling, record: Record, readings: dict[str, Interval]) -> Sliced[Step]:
        sampler, index, t = self.sampler, sampling.index + 1, record.t
        if sampling.pool is None or record.handling != "sample" or t - sampling.t > self._longest_leg:
            standing = sampler.stretch(index, None, sampling.inputs, record, readings)
            step = yield from self._unmonitored(sampling, standing, record)
            if step is not None:
                return step
            if sampling.pool is None:
                step = yield from self._open(sampling)
                if step.cause:
                    return restarts.failed(
                        self.sampler, sampling, standing, step.cause, step.detail, step.mismatch
                    )
                sampling = step.sampling
        stretch = sampler.stretch(index, sampling.t, sampling.inputs, record, readings)
        pool = sampling.pool
        assert pool is not None
        if len(pool.stretches) >= MEMORY:
            pool = forgetting.reanchored(pool, self.effort(pool.index, "anchor").key())
        if sampler.model.transitions:
            stretch.steps = sampler.simulator.advance(pool.rows[:, :32], stretch.leg).longest
            if stretch.steps > self._longest_leg:
                detail = f"the chain jumps too often between t={sampling.t} and {t}"
                return restarts.gap(sampler, sampling, stretch, "gap", detail)
        if stretch.steps * pool.count < self._unsliced:
            sifted = sampler.sift(pool, stretch)
        else:
            sifted = yield from self._sift_in_slices(pool, stretch)
        self.spent += sifted.steps
        before, after = pool.figures, sifted.pool.figures
        share = after[sieve.VALID] / before[sieve.VALID]
        stretch.share, stretch.chance = share if share < 1 else 1.0, after[sieve.TOTAL] / before[sieve.TOTAL]
        if after[sieve.VALID] >= self.required and not sifted.broken_weight:
            return Step(self._moved_on(sampling, stretch, sifted.pool))
        yield
        return (yield from self._refilled(sampling, stretch, pool, sifted))

    def _moved_on(self, sampling: Sampling, stretch: Stretch, pool: Pool) -> Sampling:
        index, leg, figures = stretch.index, stretch.leg, pool.figures
        stretch.figures, stretch.clearance = figures, figures[sieve.CLEARANCE]
        if not index % _TIDY_EVERY:
            sampling = self._tidied(sampling, pool)
        ring, recent = sampling.ring + (pool,), sampling.recent + (stretch,)  # noqa: RUF005 (unpacking is slow)
        return replace(
            sampling,
            index=index,
            t=leg.end,
            inputs=leg.next_inputs or (),
            pool=pool,
            ring=ring,
            recent=recent,
        )

    def _tidied(self, sampling: Sampling, pool: Pool) -> Sampling:
        index = pool.index
        if not index % 8:
            forgetting.forget_before(pool, index - self.remembered, self.sampler.watcher, sampling.began)
        ring, recent = forgetting.thinned(sampling.ring, index), sampling.recent
        if index % 16:
            return replace(sampling, ring=ring)
        origin, earlier = sampling.origin, sampling.earlier + recent[: -sieve.HISTORY_BITS]
        if origin and earlier and not index % 128:
            cost = self.effort(0).forecast(sampling.earlier + recent, self.required)
            origin = (
                origin
                if len(earlier) < _RECORDS_FROM_START and cost < CLOSE_TO_A_LIMIT * self.budget
                else None
            )
        recent = recent[-sieve.HISTORY_BITS :]
        return replace(sampling, ring=ring, recent=recent, origin=origin, earlier=earlier if origin else ())

    def _sift_in_slices(self, pool: Pool, stretch: Stretch) -> Sliced[Sifted]:
        parts = []
        pieces = min(math.ceil(stretch.steps * pool.count / self._unsliced), pool.count // 64 + 1)
        for columns in np.array_split(np.arange(pool.count), pieces):
            yield
            parts.append(self.sampler.sift(pool.only(columns), stretch))
        pools, steps, weights, ids = zip(*map(astuple, parts), strict=True)
        return Sifted(joined(list(pools)), sum(steps), sum(weights), max(ids))

    def _refilled(self, sampling: Sampling, stretch: Stretch, before: Pool, sifted: Sifted) -> Sliced[Step]:
        effort, pool, sufficient = self.effort(stretch.index), sifted.pool, True
        effort.charge(sifted.steps)
        breakdown = Breakdown(pool.epoch, pool.stretches, sifted.broken_id) if sifted.broken_weight else None
        all_broke = sifted.broken_weight > 0.999 * before.figures[sieve.TOTAL]
        if pool.valid < self.required and not all_broke:
            refill = yield from Rewind(effort, sampling, stretch, pool).refill()
            pool, sufficient, breakdown = refill.pool, refill.sufficient, breakdown or refill.breakdown
            rooted = pool.epoch.origin is sampling.origin
            sampling = replace(sampling, rooted=rooted, reach=refill.reach, likeness=refill.likeness)
            if sufficient and refill.past_in_doubt:
                detail = f"too little evidence on what the record at t={stretch.leg.end} implies for the past"
                sampling = replace(sampling, settled=stretch.index - 1).doubting("budget", detail)
            self.tries, self.spent = self.tries + effort.tries, self.spent + effort.spent
        found = self._moved_on(sampling, stretch, pool) if pool.count else None
        if breakdown:
            detail = diagnosis.breakdown_text(self.sampler, breakdown)
            if found and sufficient and not all_broke:
                return Step(found.doubting("numeric", detail), "numeric", detail)
            return replace(restarts.failed(self.sampler, sampling, stretch, "numeric", detail), found=found)
        if found and sufficient:
            return Step(found)
        return replace(restarts.lost(effort, sampling, stretch, before, pool), found=found)

    def _unmonitored(self, sampling: Sampling, standing: Stretch, record: Record) -> Sliced[Step | None]:
        """The step for a record that no trajectories lead to, or None if there is a start to go on from."""
        t, first = record.t, sampling.index == 0
        if record.handling == "shed":
            return restarts.gap(
                self.sampler,
                sampling,
                standing,
                "budget",
                f"overload: the stretch before t={t} was not sampled",
            )
        too_long = t - sampling.t > self._longest_leg and not self.sampler.model.transitions
        if record.handling == "gap" or (too_long and not first):
            why = (
                f"{t - sampling.t:,} steps are too many to simulate" if too_long else "a silence or a restart"
            )
            return restarts.gap(
                self.sampler, sampling, standing, "gap", f"nothing is known of the time before t={t}: {why}"
            )
        restart = sampling.restart
        if sampling.pool or (restart and not restarts.missing(self.sampler, restart)):
            return None
        if restart:
            standing = self.sampler.along(standing.leg, restart.stretch, standing)
        sampling = replace(restarts.stopped(sampling, Restart(standing)), whole=first)
        if missing := restarts.missing(self.sampler, Restart(standing)):
            return Step(
                sampling,
                "gap",
                f'waiting for a first reading of {", ".join(missing)}, which has no "initial"',
            )
        return (yield from self._open(sampling))

    def _open(self, sampling: Sampling) -> Sliced[Step]:
        effort = self.effort(sampling.index, "open")
        step = yield from restarts.opened(effort, sampling)
        self.tries += effort.tries
        return step
