"""Taking the sampler from one record to the next, and starting it again where it cannot go on."""

import math

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from posto_stream.events import Cause, Miss
from posto_stream.monitor import aiming, ancestry, diagnosis, origins, sieve
from posto_stream.monitor.drawing import Breakdown, draw
from posto_stream.monitor.effort import Effort, Sliced, Spread, default_budget
from posto_stream.monitor.method import plan_aim
from posto_stream.monitor.pools import MEMORY, Epoch, Origin, Pool, Stretch, joined
from posto_stream.monitor.rewind import CLOSE_TO_A_LIMIT, Rewind
from posto_stream.monitor.sampler import Sampler, Sifted, standing_at
from posto_stream.monitor.sampling import Restart, Sampling
from posto_stream.monitor.settings import Settings
from posto_stream.records import Interval, Record

_RECORDS_FROM_START = 1024
_WINDOW_RECORDS = 1000
_TIDY_EVERY = 4
# A snapshot lasts longer the more often 2 divides its index, so few of them span the memory.
_LIFETIMES = [3 * (index & -index) or MEMORY for index in range(16)]


class Step(Struct, frozen=True):
    """What a record led to. With a `cause`, its stretch could not be judged."""

    sampling: Sampling
    cause: Cause | None = None
    detail: str | None = None
    mismatch: dict[str, Miss] | None = None
    found: Sampling | None = None  # too little evidence to go on from, but any counterexample in it is real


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
        step = yield from self._sampled(sampling, record, readings)
        if step.cause and self.sampler.checks > 1 and record.handling != "shed":
            return (yield from self._with_record_alone(step))
        return step

    def _with_record_alone(self, step: Step) -> Sliced[Step]:
        """A record that no trajectory reaches may still break a property by itself."""
        restart = step.sampling.restart
        if step.found or not restart or self._missing(restart):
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
                    return self._failed(sampling, standing, step.cause, step.detail, step.mismatch)
                sampling = step.sampling
        stretch = sampler.stretch(index, sampling.t, sampling.inputs, record, readings)
        pool = sampling.pool
        assert pool is not None
        if len(pool.stretches) >= MEMORY:
            pool = self._reanchored(pool, sampling.began)
        if sampler.model.transitions:
            stretch.steps = sampler.simulator.advance(pool.rows[:, :32], stretch.leg).longest
            if stretch.steps > self._longest_leg:
                return self._gap(
                    sampling, stretch, "gap", f"the chain jumps too often between t={sampling.t} and {t}"
                )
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
        index, origin, ring, recent = stretch.index, sampling.origin, sampling.ring, sampling.recent
        stretch.figures = pool.figures
        if not index % _TIDY_EVERY:
            ring = tuple([old for old in ring if index - old.index < _LIFETIMES[old.index % 16]])
            if origin and not index % 64 and self._start_is_out_of_reach(recent):
                origin = None
            recent = recent if origin else recent[-sieve.HISTORY_BITS :]
        return replace(
            sampling,
            index=index,
            t=stretch.leg.end,
            inputs=stretch.leg.next_inputs or (),
            pool=pool,
            ring=ring + (pool,),  # noqa: RUF005 (faster than unpacking)
            recent=recent + (stretch,),  # noqa: RUF005
            origin=origin,
        )

    def _start_is_out_of_reach(self, recent: tuple[Stretch, ...]) -> bool:
        if not sieve.HISTORY_BITS < len(recent) <= _RECORDS_FROM_START:
            return len(recent) > _RECORDS_FROM_START
        return self.effort(0).forecast(recent, self.required) > CLOSE_TO_A_LIMIT * self.budget

    def _reanchored(self, pool: Pool, began: float) -> Pool:
        """The same trajectories in a new epoch, so that recomputing a recent path never goes far back."""
        key = self.effort(pool.index, "anchor").key()
        families = None if pool.epoch.families is None else ancestry.families(pool)
        table = pool.table[:, : pool.count].copy()
        table[pool.height + 1] = np.arange(pool.count).view(np.float64)
        self._forget_before(pool, began)
        return replace(
            pool, epoch=Epoch(key, Origin(pool.stretch, pool), (), families), stretches=(), table=table
        )

    def _forget_before(self, pool: Pool, began: float) -> None:
        """A property's counterexample must span its windows, so those are kept too, less the memory rows."""
        oldest, watcher = pool.index - self.remembered, self.sampler.simulator.watcher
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
            refill = yield from Rewind(effort, sampling, (*sampling.recent, stretch), pool).refill()
            pool, sufficient, breakdown = refill.pool, refill.sufficient, breakdown or refill.breakdown
            rooted = pool.epoch.origin is sampling.origin
            sampling = replace(sampling, rooted=rooted, reach=refill.reach, likeness=refill.likeness)
            if sufficient and refill.past_in_doubt:
                detail = f"too little evidence on what the record at t={stretch.leg.end} implies for the past"
                sampling = _doubting(replace(sampling, settled=stretch.index - 1), "budget", detail)
            self._forget_before(pool, sampling.began)
            self.tries, self.spent = self.tries + effort.tries, self.spent + effort.spent
        found = self._moved_on(sampling, stretch, pool) if pool.count else None
        if breakdown:
            detail = diagnosis.breakdown_text(self.sampler, breakdown)
            if found and sufficient and not all_broke:
                return Step(_doubting(found, "numeric", detail), "numeric", detail)
            return replace(self._failed(sampling, stretch, "numeric", detail), found=found)
        if found and sufficient:
            return Step(found)
        return replace(self._lost(sampling, stretch, before, pool), found=found)

    def _lost(self, sampling: Sampling, stretch: Stretch, before: Pool, pool: Pool) -> Step:
        """Too few trajectories reach the record, or none. They, or else the forecast, keep what is hidden."""
        where = f"the record at t={stretch.leg.end}"
        unread = replace(stretch, readings={})
        known = (
            pool
            if pool.valid >= 30
            else self.sampler.sift(before, self.sampler.along(stretch.leg, unread)).pool
        )
        if pool.count:
            worth = min(pool.valid, ancestry.ancestors(pool))
            detail = f"the budget gave only {worth:.0f} of {self.required} trajectories through {where}"
            return self._failed(sampling, stretch, "budget", detail, known=known)
        missed, together = diagnosis.misses(self.sampler, before, stretch)
        model = self.sampler.model
        only_blind = model.dynamics or (model.noise and stretch.steps * len(model.noise) > aiming.MAX_NORMALS)
        if together and only_blind:
            detail = f"no blind try landed in {where}, and this stretch cannot be aimed"
            return self._failed(sampling, stretch, "budget", detail, known=known)
        return self._failed(
            sampling, stretch, "mismatch", diagnosis.mismatch_text(stretch, missed, together), missed, known
        )

    def _failed(
        self,
        sampling: Sampling,
        stretch: Stretch,
        cause: Cause,
        detail: str | None,
        mismatch: dict[str, Miss] | None = None,
        known: Pool | None = None,
    ) -> Step:
        """What is hidden carries over, unless that has just been tried or may be the very fault."""
        model = self.sampler.model
        keep = {name for name in model.states if name not in stretch.readings}
        if stretch.index - sampling.failed_at <= 2 or known is None:
            keep -= model.initial.keys()
        elif cause == "budget":
            keep |= model.parameters.keys()
        known = known if known and known.count else sampling.pool
        restart = Restart(_standing(self.sampler, stretch), known, frozenset(keep) if known else frozenset())
        sampling = replace(_stopped(sampling, restart), failed_at=stretch.index)
        return Step(_doubting(sampling, cause, detail), cause, detail, mismatch)

    def _gap(self, sampling: Sampling, stretch: Stretch, cause: Cause, detail: str) -> Step:
        restart = Restart(_standing(self.sampler, stretch))
        if cause == "budget":  # the records are close together, so what is hidden has hardly changed
            known = sampling.pool or (sampling.restart and sampling.restart.known) or None
            hidden = frozenset(self.sampler.simulator.names) - stretch.readings.keys()
            restart = Restart(restart.stretch, known, hidden if known else frozenset())
        return Step(_doubting(_stopped(sampling, restart), cause, detail), cause, detail)

    def _unmonitored(self, sampling: Sampling, standing: Stretch, record: Record) -> Sliced[Step | None]:
        """The step for a record that no trajectories lead to, or None if there is a start to go on from."""
        t, first = record.t, sampling.index == 0
        if record.handling == "shed":
            return self._gap(
                sampling, standing, "budget", f"overload: the stretch before t={t} was not sampled"
            )
        too_long = t - sampling.t > self._longest_leg and not self.sampler.model.transitions
        if record.handling == "gap" or (too_long and not first):
            why = (
                f"{t - sampling.t:,} steps are too many to simulate" if too_long else "a silence or a restart"
            )
            return self._gap(sampling, standing, "gap", f"nothing is known of the time before t={t}: {why}")
        restart = sampling.restart
        if sampling.pool or (restart and not self._missing(restart)):
            return None
        if restart:
            standing = self.sampler.along(standing.leg, restart.stretch, standing)
        sampling = replace(_stopped(sampling, Restart(standing)), whole=first)
        if missing := self._missing(Restart(standing)):
            return Step(
                sampling,
                "gap",
                f'waiting for a first reading of {", ".join(missing)}, which has no "initial"',
            )
        return (yield from self._open(sampling))

    def _missing(self, restart: Restart) -> list[str]:
        model = self.sampler.model
        return [
            name
            for name in model.states
            if name not in {*restart.stretch.readings, *restart.keep, *model.initial}
        ]

    def _open(self, sampling: Sampling) -> Sliced[Step]:
        """Draws the pool at the record where sampling starts."""
        restart, sampler = sampling.restart, self.sampler
        assert restart is not None
        stretch, effort = replace(restart.stretch), self.effort(sampling.index, "open")
        origin = origins.in_box(sampler, stretch, restart.known, restart.keep)
        origin.age = None if sampling.whole else stretch.leg.end - sampling.began
        epoch, target = Epoch(effort.key(), origin), 1.5 * self.required
        drawn = yield from draw(effort, epoch, (), target, self.budget / 100, self.required)
        stretch.share = drawn.pool.valid / drawn.tries
        aimed = drawn.pool.valid < self.required and not drawn.breakdown
        if aimed:
            yield
            epoch = Epoch(effort.key(), origin, (plan_aim(effort, origin, stretch),))
            drawn = yield from draw(effort, epoch, (), target, effort.left, self.required)
        pool, self.tries = drawn.pool, self.tries + effort.tries
        if drawn.breakdown:
            return self._failed(
                sampling, stretch, "numeric", diagnosis.breakdown_text(sampler, drawn.breakdown)
            )
        if pool.valid < self.required:
            cause: Cause = "budget" if pool.count else "mismatch"
            return self._failed(
                sampling, stretch, cause, f"hardly any state fits the record at t={stretch.leg.end}"
            )
        self._forget_before(pool, sampling.began)
        stretch.figures = pool.figures
        start = None if aimed else origin
        return Step(
            replace(
                sampling, pool=pool, restart=None, ring=(pool,), recent=(stretch,), origin=start, rooted=True
            )
        )


def _standing(sampler: Sampler, stretch: Stretch) -> Stretch:
    return sampler.along(standing_at(stretch.leg), stretch)


def _stopped(sampling: Sampling, restart: Restart) -> Sampling:
    stretch, known = restart.stretch, restart.known
    if known and known.epoch.origin:  # its past is of no more use
        restart = replace(
            restart, known=replace(known, epoch=Epoch(known.epoch.key, None), stretches=(known.stretch,))
        )
    return Sampling(
        index=stretch.index,
        t=stretch.leg.end,
        inputs=stretch.leg.inputs,
        since=stretch.leg.end,
        restart=restart,
        whole=False,
        failed_at=sampling.failed_at,
        doubt=sampling.doubt,
        doubt_detail=sampling.doubt_detail,
        began=sampling.began,
    )


def _doubting(sampling: Sampling, cause: Cause, detail: str | None) -> Sampling:
    """The first stretch that could not be judged explains the overall verdict."""
    return sampling if sampling.doubt else replace(sampling, doubt=cause, doubt_detail=detail)
