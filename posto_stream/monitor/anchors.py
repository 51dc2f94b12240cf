"""The places from which a record's trajectories can be drawn afresh, and what each would cost."""

import math
from functools import cached_property
from typing import NamedTuple

from posto_stream.monitor import ancestry, method, origins, stages
from posto_stream.monitor.drawing import Breakdown, draw
from posto_stream.monitor.effort import ROUTINE, Effort, Sliced
from posto_stream.monitor.pools import Origin, Pool, Stretch
from posto_stream.monitor.sampling import Sampling

_CROWD_CELLS = 1_500_000

Anchor = Pool | Origin
"""A snapshot of the pool, or where sampling started."""


class Attempt(NamedTuple):
    pool: Pool
    ancestors: float  # at its anchor
    distance: int  # to its anchor, in records
    breakdown: Breakdown | None = None  # in the latest stretch

    @property
    def loosened(self) -> bool:
        return self.pool.epoch.origin is not None and origins.normal_count(self.pool.epoch.origin) > 0


class Anchors:
    """Those of one stream at the record that ends `stretch`. Costs are shares of the budget."""

    def __init__(self, effort: Effort, sampling: Sampling, stretch: Stretch, advanced: Pool) -> None:
        self.effort, self.stretch, self.advanced = effort, stretch, advanced
        self.recent, start = (*sampling.earlier, *sampling.recent, stretch), sampling.origin
        self.all: list[Anchor] = [
            *(pool for pool in reversed(sampling.ring) if not start or pool.index > start.stretch.index),
            *([start] if start else []),
        ]
        self.nearest, self._pool_size = self.all[0], sampling.ring[-1].valid
        self.loosen = 0.0  # how boldly copies are moved apart
        self.parted = False  # the anchors' own copies are known to have parted
        self.generous = False  # a limit is near, so a large surplus is worth having
        self.crowd = 0.0  # the size of a rewind's stages, once it is known how few trajectories count

    def distance(self, anchor: Anchor) -> int:
        return self.stretch.index - (anchor.index if isinstance(anchor, Pool) else anchor.stretch.index)

    def after(self, anchor: Anchor) -> tuple[Stretch, ...]:
        return self.recent[-self.distance(anchor) :]

    def origin(self, anchor: Anchor) -> Origin:
        if isinstance(anchor, Origin):
            return anchor
        return (
            origins.loosened(self.effort.sampler, anchor, self.loosen)
            if self.loosen
            else origins.copies(anchor)
        )

    def cost(self, anchor: Anchor) -> float:
        return self._route(anchor)[0]

    def plan_crowd(self, ancestors: float, valid: float) -> None:
        """A crowd in which about K trajectories would count as much as those ancestors did."""
        growth = self.effort.required * (1 / ancestors - 0.9 / valid)
        growth = min(max(growth, 1), 2) if self.crowd else min(max(growth, 3), 40)
        self.crowd = min(
            growth * (self.crowd or self._pool_size), _CROWD_CELLS / self.effort.sampler.table_rows
        )

    def attempt(self, anchor: Anchor, limit: float) -> Sliced[Attempt]:
        """Also brings the stretch's share and chance up to date."""
        effort, stretch, distance = self.effort, self.stretch, self.distance(anchor)
        route = self._route(anchor)[1] if self.crowd else [self.after(anchor)]
        limit = effort.spent + min(limit * effort.budget, 0.7 * effort.left)
        start, crowd = anchor, self._crowd_for(route)
        for stage in route:
            last = stage is route[-1]
            epoch = method.planned_epoch(effort, self.origin(start), stage, self.parted)
            target, least = (self._target(anchor), effort.required) if last else (crowd, crowd / 2)
            drawn = yield from draw(effort, epoch, stage, target, (limit - effort.spent) / (2 - last), least)
            start = pool = drawn.pool
            if not last and pool.valid < effort.required:
                return Attempt(self.advanced, 0.0, distance)
        earlier = math.prod([each.share for each in stage[:-1]])
        if pool.count and earlier and (len(stage) == 1 or self.advanced.count < 100):
            stretch.share = min(1.0, pool.valid / drawn.tries / earlier)
        if len(stage) == 1:
            stretch.chance = drawn.chance
        # A loosened copy may be a state that the model never reaches, so its NaN proves nothing.
        broke = drawn.breakdown and drawn.breakdown.stretches[-1:] == (stretch,) and not self.loosen
        ancestors = ancestry.ancestors(pool, len(route))
        pool = stages.without_crowds(pool, len(route) - 1)
        return Attempt(pool, ancestors, distance, drawn.breakdown if broke else None)

    def _target(self, anchor: Anchor) -> float:
        """A surplus saves refills, if it outlasts the next record, but makes every record dearer."""
        effort, stretch = self.effort, self.stretch
        if stretch.share <= 0.5 or stretch.aim:
            return effort.required * (1.01 if anchor is self.nearest else 1.5)
        if self.generous or isinstance(anchor, Origin):
            return effort.required * 2
        return effort.required * (1 + self._cheapest_surplus)

    @cached_property
    def _cheapest_surplus(self) -> float:
        effort, lately = self.effort, self.recent[-16:]
        loss = 1 - sum([each.share for each in lately]) / len(lately)
        refill = 2 + 15 * effort.call_cost(None) / (effort.required * effort.try_cost(self.stretch, None))
        return min(max(math.sqrt(2 * loss * refill), 0.4), 1)

    def _route(self, anchor: Anchor) -> tuple[float, list[tuple[Stretch, ...]]]:
        """The cheaper way from an anchor, in one stage or several, and its cost."""
        effort, after, target = self.effort, self.after(anchor), self._target(anchor)
        opening = (anchor.stretch,) if isinstance(anchor, Origin) else ()
        direct = effort.forecast((*opening, *after), target) / effort.budget
        if any(stretch.aim and stretch.aim.start_normals for stretch in after[1:]):
            direct = math.inf  # such an aim serves only at the start of a stage
        if not self.crowd or len(after) == 1 or direct < 3 * ROUTINE:
            return direct, [after]
        *early, last = route = stages.split(after)
        crowd = self._crowd_for(route)
        staged = sum(effort.forecast(stage, crowd) for stage in early) + effort.forecast(last, target)
        # Plain rejection gives the better evidence, so it may cost more.
        if 2 * staged / effort.budget < direct and crowd < 2 * _CROWD_CELLS / effort.sampler.table_rows:
            return staged / effort.budget, route
        return direct, [after]

    def _crowd_for(self, route: list[tuple[Stretch, ...]]) -> float:
        """Each resampling loses some ancestors."""
        return self.crowd * len(route) / 2
