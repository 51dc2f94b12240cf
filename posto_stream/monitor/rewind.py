"""Refilling a pool that has run low, from an anchor as far back as the new record's cause."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posto_stream.monitor import aiming, ancestry, origins
from posto_stream.monitor.ancestry import Likeness
from posto_stream.monitor.drawing import Breakdown, Drawn, draw, starts_from
from posto_stream.monitor.effort import Effort, Sliced
from posto_stream.monitor.pools import MEMORY, Aim, Epoch, Origin, Pool, Stretch
from posto_stream.monitor.sampling import Sampling

# Shares of a record's budget.
ROUTINE, CLOSE_TO_A_LIMIT = 1 / 250, 1 / 25

_ROUTINE_SURVIVAL = 0.6
_AIM_BELOW = 0.15
_HOPELESSLY_THIN = 10


class Refill(NamedTuple):
    pool: Pool
    sufficient: bool  # it is worth K independent trajectories
    reach: int
    likeness: Likeness | None
    breakdown: Breakdown | None


def planned_epoch(
    effort: Effort, origin: Origin, stretches: Sequence[Stretch], parted: bool = False
) -> Epoch:
    """Each stretch is tried as it was when new. The first may also aim the start, if that is free to move."""
    epoch = ancestry.epoch_from(origin, effort.key(), parted)
    aims = [stretch.aim if stretch.aim and not stretch.aim.start_normals else None for stretch in stretches]
    if stretches and (aim := stretches[0].aim) and (aim.start_normals or origins.normal_count(origin)):
        aims[0] = plan_aim(effort, origin, stretches[0])
    epoch.aims = tuple(aims)
    return epoch


def plan_aim(effort: Effort, origin: Origin, stretch: Stretch) -> Aim | None:
    sampler, count = effort.sampler, origins.normal_count(origin)
    if not aiming.can_aim(sampler, stretch, count):
        return None
    aim, steps = aiming.plan(sampler, stretch, starts_from(sampler, origin, np.arange(4)), count)
    effort.charge(steps)
    return aim


class Rewind:
    """One record's search for enough valid trajectories. `recent` ends with the new stretch."""

    def __init__(
        self, effort: Effort, sampling: Sampling, recent: tuple[Stretch, ...], advanced: Pool
    ) -> None:
        assert sampling.pool is not None
        self.effort, self.sampling, self.recent, self.advanced = effort, sampling, recent, advanced
        self.stretch, self.previous = recent[-1], sampling.pool
        self.likeness = sampling.likeness
        self.loosen = effort.sampler.noise_free or self.likeness in ("alike", "alike in part")
        self.near = any(stretch.near for stretch in recent[-MEMORY:]) or (
            advanced.count > 2 and advanced.near()
        )
        start = sampling.origin
        self.anchors: list[Pool | Origin] = [
            *(pool for pool in reversed(sampling.ring) if not start or pool.index > start.stretch.index),
            *([start] if start else []),
        ]

    def refill(self) -> Sliced[Refill]:
        effort, required = self.effort, self.effort.required
        yield from self._choose_method()
        anchor: Pool | Origin | None = self._first_anchor()
        best, reach, breakdown = self.advanced, 1, None
        tried: set[int] = set()
        while anchor is not None:
            tried.add(self._distance(anchor))
            drawn = yield from self._attempt(anchor)
            pool = drawn.pool
            self.near = self.near or (pool.count > 2 and pool.near())
            if drawn.breakdown and drawn.breakdown.stretches[-1:] == (self.stretch,) and not self.loosen:
                breakdown = drawn.breakdown
            enough = pool.valid >= required
            if enough and self._copies_count_once(pool):
                continue
            ancestors = ancestry.ancestors(pool)
            if (enough, ancestors) >= (best.valid >= required, ancestry.ancestors(best)) or (
                enough and ancestors >= self._least_ancestors(pool)
            ):
                best, reach = pool, self._distance(anchor)
            if best.valid >= required and ancestry.ancestors(best) >= self._least_ancestors(best):
                anchor = self._before_bottleneck(best, tried) if best is pool else None
            else:
                anchor = self._further_back(self._distance(anchor), best, tried)
        if not best.count and self.loosen:
            best = yield from self._last_resort()
        return self._outcome(best, reach if len(tried) > 1 else min(reach, self.sampling.reach), breakdown)

    def _outcome(self, pool: Pool, reach: int, breakdown: Breakdown | None) -> Refill:
        required, ancestors = self.effort.required, ancestry.ancestors(pool)
        thin = ancestors < self._least_ancestors(pool)
        # Far from every limit, more ancestors could not change the verdict.
        sufficient = pool.valid >= required and not (thin and (self.near or ancestors < _HOPELESSLY_THIN))
        if thin or ancestors > required / 2:
            reach = max(1, min(reach, 4) // 2)
        likeness = self.likeness
        if origins.normal_count(pool.epoch.origin) and (
            likeness == "alike in part" or not pool.epoch.key % 8
        ):  # type: ignore[arg-type]
            likeness = None
        return Refill(pool, sufficient, min(reach, 4), likeness, breakdown)

    def _least_ancestors(self, pool: Pool) -> float:
        # Loosened copies also fill the space between their ancestors.
        return self.effort.required / (10 if origins.normal_count(pool.epoch.origin) else 3)  # type: ignore[arg-type]

    def _distance(self, anchor: Pool | Origin) -> int:
        return self.stretch.index - anchor.stretch.index

    def _after(self, anchor: Pool | Origin) -> tuple[Stretch, ...]:
        return self.recent[-self._distance(anchor) :]

    def _origin(self, anchor: Pool | Origin) -> Origin:
        if isinstance(anchor, Origin):
            return anchor
        return origins.loosened(self.effort.sampler, anchor) if self.loosen else origins.copies(anchor)

    def _target(self, anchor: Pool | Origin) -> float:
        """A surplus pays only if it is likely to outlast the next record."""
        lasting = self.stretch.share > 0.5 and not self.stretch.aim
        return self.effort.required * (2 if lasting else 1.1 if self._distance(anchor) == 1 else 1.5)

    def _cost(self, anchor: Pool | Origin) -> float:
        """As a share of the budget."""
        stretches = (
            (anchor.stretch, *self._after(anchor)) if isinstance(anchor, Origin) else self._after(anchor)
        )
        return self.effort.forecast(stretches, self._target(anchor)) / self.effort.budget

    def _choose_method(self) -> Sliced[None]:
        """Blind tries are unweighted, and so are kept while they are cheap."""
        effort, stretch, nearest = self.effort, self.stretch, self.anchors[0]
        blind_share = stretch.share
        if blind_share > _AIM_BELOW or self._cost(nearest) < ROUTINE:
            return
        origin = self._origin(nearest)
        if (aim := plan_aim(effort, origin, stretch)) is None:
            return
        blind_worth = blind_share / effort.try_cost(stretch, None)
        before = self.recent[-2]
        if not blind_share and before.aim and before.share:
            stretch.aim, stretch.share = aim, before.share
        elif blind_worth < 0.5 / effort.try_cost(stretch, aim):
            pilot = yield from draw(effort, Epoch(effort.key(), origin, (aim,)), (stretch,), 256, 1, 256)
            share, chance = pilot.pool.valid / pilot.tries, pilot.mass / aiming.scale(aim)
            # Blind tries that land far more often than the aim expects have found a part that it misses.
            overlooked = self.advanced.count >= 3 and chance < stretch.chance / 5
            if not blind_share or (share / effort.try_cost(stretch, aim) > blind_worth and not overlooked):
                stretch.aim, stretch.share, stretch.chance = aim, share, chance

    def _first_anchor(self) -> Pool | Origin:
        start, chosen = self.anchors[-1], self.anchors[0]
        if isinstance(start, Origin) and self._cost(start) < (CLOSE_TO_A_LIMIT if self.near else ROUTINE):
            return start
        for anchor in self.anchors[1:]:
            survival = math.prod(0 if stretch.aim else stretch.share for stretch in self._after(anchor))
            needed = self._distance(chosen) < self.sampling.reach and self._cost(anchor) < CLOSE_TO_A_LIMIT
            if needed or (survival >= _ROUTINE_SURVIVAL and self._cost(anchor) < ROUTINE):
                chosen = anchor
            else:
                break
        return chosen

    def _further_back(self, distance: int, best: Pool, tried: set[int]) -> Pool | Origin | None:
        """Twice as far, or the start, which is never thin."""
        effort = self.effort
        untried = [each for each in self.anchors if self._distance(each) not in tried]
        older = [each for each in untried if self._distance(each) >= 2 * distance or each is self.anchors[-1]]
        if best.valid < effort.required:
            # The forecast means little yet, and a hopeless draw soon gives up.
            older = older or [each for each in untried if each is self.anchors[0]]
            return older[0] if older and effort.left > effort.budget / 10 else None
        urgent = self.near or ancestry.ancestors(best) < 3 * _HOPELESSLY_THIN
        allowance = effort.left / effort.budget / 2 if urgent else 3 * ROUTINE
        if older and isinstance(older[-1], Origin) and self._cost(older[-1]) < allowance / 2:
            return older[-1]
        return older[0] if older and self._cost(older[0]) < allowance else None

    def _before_bottleneck(self, pool: Pool, tried: set[int]) -> Pool | Origin | None:
        close = [stretch.index for stretch in self.recent[-MEMORY:] if stretch.near]
        narrowest = ancestry.bottleneck(pool, close[0], self.effort.required / 2) if close else None
        if narrowest is None:
            return None
        # Before the close call nearest to the bottleneck, and well before the bottleneck itself.
        latest = max(index for index in close if index <= narrowest)
        distance = max(self.stretch.index - latest + 1, 2 * (self.stretch.index - narrowest), max(tried) + 1)
        older = [each for each in self.anchors if self._distance(each) >= distance] or self.anchors[-1:]
        affordable = self._cost(older[0]) < self.effort.left / self.effort.budget / 4
        return older[0] if affordable and self._distance(older[0]) not in tried else None

    def _attempt(self, anchor: Pool | Origin) -> Sliced[Drawn]:
        effort, stretches = self.effort, self._after(anchor)
        epoch = planned_epoch(effort, self._origin(anchor), stretches, self.likeness == "parted")
        drawn = yield from draw(
            effort, epoch, stretches, self._target(anchor), effort.left * 0.7, effort.required
        )
        earlier = math.prod(stretch.share for stretch in stretches[:-1])
        if drawn.pool.count and earlier and (len(stretches) == 1 or self.advanced.count < 100):
            self.stretch.share = min(1.0, drawn.pool.valid / drawn.tries / earlier)
        if len(stretches) == 1:
            self.stretch.chance = drawn.mass / (aiming.scale(epoch.aims[0]) if epoch.aims[0] else 1)
        return drawn

    def _copies_count_once(self, pool: Pool) -> bool:
        """Whether the draw has to be made again from loosened copies."""
        if self.loosen or pool.epoch.families is None:
            return False
        count = ancestry.family_count(pool)
        if self.likeness is None or (self.likeness == "parted" and not pool.epoch.key % 4):
            self.likeness = ancestry.likeness(self.effort.sampler, pool)
            if self.likeness == "alike in part" and count > self.effort.required / 2:
                self.likeness = None
        self.loosen = self.likeness == "alike" and count < self.effort.required
        return self.loosen

    def _last_resort(self) -> Sliced[Pool]:
        """Copies that never part may have lost the true state. Before blaming the record, spread them wider."""
        effort = self.effort
        pools = [each for each in self.anchors if isinstance(each, Pool)]
        pools = [each for each in pools if math.prod(s.share for s in self._after(each)[:-1]) > 0.02]
        if not pools:
            return self.advanced
        stretches = self._after(pools[-1])
        epoch = Epoch(effort.key(), origins.loosened(effort.sampler, pools[-1], 3), (None,) * len(stretches))
        drawn = yield from draw(effort, epoch, stretches, 1.5 * effort.required, effort.left, effort.required)
        return drawn.pool
