"""Refilling a pool that has run low, from an anchor as far back as the new record's cause."""

import math
from typing import NamedTuple

from posto_stream.monitor import ancestry, hindsight, method, origins, stages
from posto_stream.monitor.ancestry import Likeness
from posto_stream.monitor.drawing import Breakdown, draw
from posto_stream.monitor.effort import Effort, Sliced
from posto_stream.monitor.hindsight import Suspicion
from posto_stream.monitor.pools import (
    MEMORY,
    NEAR_DEVIATIONS,
    VERY_NEAR_DEVIATIONS,
    Epoch,
    Origin,
    Pool,
    Stretch,
)
from posto_stream.monitor.sampling import Sampling

# Shares of a record's budget.
ROUTINE, CLOSE_TO_A_LIMIT = 1 / 400, 1 / 25

_AIM_BELOW = 0.15
_HOPELESSLY_THIN = 10
_PARTING_STEPS = 8
_CROWD_CELLS = 1_500_000

Anchor = Pool | Origin


class Refill(NamedTuple):
    pool: Pool
    sufficient: bool  # it is worth K independent trajectories in the latest stretch
    past_in_doubt: bool  # but too thin to say what the new record implies for an earlier close call
    reach: int
    likeness: Likeness | None
    breakdown: Breakdown | None


class _Attempt(NamedTuple):
    pool: Pool
    ancestors: float  # at its anchor
    distance: int


class Rewind:
    """One record's search for enough valid trajectories. `recent` ends with the new stretch."""

    def __init__(
        self, effort: Effort, sampling: Sampling, recent: tuple[Stretch, ...], advanced: Pool
    ) -> None:
        assert sampling.pool is not None
        self.effort, self.sampling, self.recent, self.advanced = effort, sampling, recent, advanced
        self.stretch, self.likeness = recent[-1], sampling.likeness
        self.loosen = effort.sampler.noise_free or self.likeness in ("alike", "alike in part")
        unsettled = recent[max(-MEMORY, sampling.settled - self.stretch.index) :]
        self.past_clearance = min([stretch.clearance for stretch in unsettled])
        self.near = (
            min(self.past_clearance, advanced.clearance if advanced.count > 2 else math.inf) < NEAR_DEVIATIONS
        )
        self.close_calls = hindsight.close_calls_in(unsettled) if self.near else []
        self.at_stake = min([stretch.clearance for stretch in self.close_calls], default=math.inf)
        self.crowd = 0.0  # the size of a rewind's stages, once it is known how few trajectories count
        self.breakdown: Breakdown | None = None
        self.now_is_judged = False
        start = sampling.origin
        self.anchors: list[Anchor] = [
            *(pool for pool in reversed(sampling.ring) if not start or pool.index > start.stretch.index),
            *([start] if start else []),
        ]

    def refill(self) -> Sliced[Refill]:
        required, nearest = self.effort.required, self.anchors[0]
        # Blind tries are unweighted, and so are kept while they are cheap.
        if self.stretch.share <= _AIM_BELOW and self._cost(nearest) >= ROUTINE:
            origin = self._origin(nearest)
            yield from method.choose(self.effort, origin, self.stretch, self.recent[-2], self.advanced)
        tried: set[int] = set()
        best = yield from self._search(self._first_anchor(), _Attempt(self.advanced, 0.0, 1), tried)
        if not best.pool.count and self.loosen:
            best = yield from self._last_resort()
        pool, reach = best.pool, self._reach(best, len(tried) > 1)
        sufficient = pool.valid >= required and best.ancestors >= self._fewest_ancestors(
            pool, _at_stake_now(pool)
        )
        past_in_doubt = best.ancestors < self._fewest_ancestors(pool, self.past_clearance)
        if sufficient and (suspicion := hindsight.suspect(self.effort, pool, self.close_calls)):
            yield
            self.at_stake, self.now_is_judged = 0 if suspicion.certain else math.inf, True
            self._plan_crowd(suspicion.ancestors, pool.valid)
            best = best._replace(ancestors=suspicion.ancestors)
            best = yield from self._search(self._before(suspicion, tried), best, tried)
            past_in_doubt &= best.pool is pool
            past_in_doubt |= suspicion.certain and not self._is_ample(best)
        likeness = self.likeness
        if _is_loosened(best.pool) and (likeness == "alike in part" or not best.pool.epoch.key % 8):
            likeness = None
        return Refill(best.pool, sufficient, past_in_doubt, reach, likeness, self.breakdown)

    def _search(self, anchor: Anchor | None, best: _Attempt, tried: set[int]) -> Sliced[_Attempt]:
        """Goes ever further back, until an attempt has ample ancestors or the next would cost too much."""
        required = self.effort.required
        while anchor is not None:
            tried.add(self._distance(anchor))
            latest = yield from self._attempt(anchor)
            enough = latest.pool.valid >= required
            if enough and self._copies_count_once(latest.pool):
                continue
            better = (enough, latest.ancestors) > (best.pool.valid >= required, best.ancestors)
            if better or self._is_ample(latest):
                best = latest
            if self._is_ample(best):
                break
            if latest.pool.valid > 2 * latest.ancestors:
                self._plan_crowd(latest.ancestors, latest.pool.valid)
            anchor = self._further_back(latest.distance, best, tried)
        return best

    def _reach(self, best: _Attempt, went_further: bool) -> int:
        """How far back the next refill should begin."""
        reach = min(best.distance, 4 if went_further else self.sampling.reach)
        needed = self._is_ample(best) and best.ancestors <= self.effort.required / 2
        return reach if needed else max(1, reach // 2)

    def _is_ample(self, attempt: _Attempt) -> bool:
        pool = attempt.pool
        return pool.valid >= self.effort.required and attempt.ancestors >= self._fewest_ancestors(pool, 0)

    def _fewest_ancestors(self, pool: Pool, clearance: float) -> float:
        """The further away every limit is, the less could more ancestors change the verdict."""
        # Loosened copies also fill the space between their ancestors.
        ample = self.effort.required / (10 if _is_loosened(pool) else 3)
        if clearance < VERY_NEAR_DEVIATIONS:
            return ample
        return ample / 3 if clearance < NEAR_DEVIATIONS else min(ample / 3, _HOPELESSLY_THIN)

    def _distance(self, anchor: Anchor) -> int:
        return self.stretch.index - (anchor.index if isinstance(anchor, Pool) else anchor.stretch.index)

    def _after(self, anchor: Anchor) -> tuple[Stretch, ...]:
        return self.recent[-self._distance(anchor) :]

    def _origin(self, anchor: Anchor) -> Origin:
        if isinstance(anchor, Origin):
            return anchor
        return origins.loosened(self.effort.sampler, anchor) if self.loosen else origins.copies(anchor)

    def _target(self, anchor: Anchor) -> float:
        """A surplus saves refills, if it outlasts the next record, but makes every record dearer."""
        effort, stretch = self.effort, self.stretch
        if stretch.share <= 0.5 or stretch.aim:
            return effort.required * (1.03 if self._distance(anchor) == 1 else 1.5)
        if self.near or isinstance(anchor, Origin):
            return effort.required * 2
        lately = self.recent[-16:]
        loss = 1 - sum([each.share for each in lately]) / len(lately)
        refill = 2 + 15 * effort.call_cost(None) / (effort.required * effort.try_cost(stretch, None))
        return effort.required * (1 + min(max(math.sqrt(2 * loss * refill), 0.4), 1))

    def _plan_crowd(self, ancestors: float, valid: float) -> None:
        """A crowd in which about K trajectories would count as much as those ancestors did."""
        if ancestors:
            size = self.crowd or self.sampling.pool.valid  # type: ignore[union-attr]
            growth = self.effort.required * (1 / ancestors - 0.9 / valid)
            wanted = size * min(max(growth, 1 if self.crowd else 3), 2 if self.crowd else 40)
            self.crowd = min(wanted, _CROWD_CELLS / self.effort.sampler.table_rows)

    def _route(self, anchor: Anchor) -> tuple[float, list[tuple[Stretch, ...]]]:
        """The cheaper way from an anchor, in one stage or several, and its cost as a share of the budget."""
        effort, after, target = self.effort, self._after(anchor), self._target(anchor)
        opening = (anchor.stretch,) if isinstance(anchor, Origin) else ()
        direct = effort.forecast((*opening, *after), target) / effort.budget
        if any(stretch.aim and stretch.aim.start_normals for stretch in after[1:]):
            direct = math.inf  # such an aim serves only at the start of a stage
        if not self.crowd or len(after) == 1 or direct < 3 * ROUTINE:
            return direct, [after]
        *early, last = route = stages.split(after)
        crowd = self._crowd_for(route)
        cost = sum(effort.forecast(stage, crowd) for stage in early) + effort.forecast(last, target)
        if crowd > _CROWD_CELLS / effort.sampler.table_rows * 2:
            return direct, [after]
        # Plain rejection gives the better evidence, so it may cost more.
        return (cost / effort.budget, route) if 2 * cost / effort.budget < direct else (direct, [after])

    def _crowd_for(self, route: list[tuple[Stretch, ...]]) -> float:
        """Each resampling loses some ancestors."""
        return self.crowd * len(route) / 2

    def _cost(self, anchor: Anchor) -> float:
        return self._route(anchor)[0]

    def _first_anchor(self) -> Anchor:
        start, chosen, near = self.anchors[-1], self.anchors[0], self.near
        if isinstance(start, Origin) and self._cost(start) < (CLOSE_TO_A_LIMIT if near else ROUTINE):
            return start
        for anchor in self.anchors[1:]:
            survival = math.prod([0 if stretch.aim else stretch.share for stretch in self._after(anchor)])
            # Far from every limit, it is enough that the copies have had a few steps to part.
            worthwhile = survival >= 0.6 and (near or self.loosen)
            if not worthwhile and survival >= 0.85:
                worthwhile = self.stretch.leg.end - chosen.stretch.leg.end < _PARTING_STEPS
            needed = self._distance(chosen) < self.sampling.reach
            if not (needed or worthwhile) or self._cost(anchor) >= (CLOSE_TO_A_LIMIT if needed else ROUTINE):
                break
            chosen = anchor
        return chosen

    def _further_back(self, distance: int, best: _Attempt, tried: set[int]) -> Anchor | None:
        """Twice as far, or the start, which is never thin."""
        effort = self.effort
        untried = [each for each in self.anchors if self._distance(each) not in tried]
        older = [each for each in untried if self._distance(each) >= 2 * distance or each is self.anchors[-1]]
        left = effort.left / effort.budget
        if best.pool.valid < effort.required:
            # If many ancestors lead to the record, only the latest noise is rare, and the past is no help.
            nearest = [each for each in untried if each is self.anchors[0]]
            older = nearest if best.ancestors >= _HOPELESSLY_THIN else older or nearest
            # The forecast means little yet, and a hopeless draw soon gives up.
            return older[0] if older and left > (0.6 if best.pool.count else 0.1) else None
        at_stake = min(self.at_stake, math.inf if self.now_is_judged else _at_stake_now(best.pool))
        if best.ancestors < max(self._fewest_ancestors(best.pool, at_stake), 2 * _HOPELESSLY_THIN):
            allowance = left / 2
        else:
            allowance = min(left / 2, CLOSE_TO_A_LIMIT if self.near else 3 * ROUTINE)
        if older and isinstance(older[-1], Origin) and self._cost(older[-1]) < allowance / 2:
            return older[-1]
        return older[0] if older and self._cost(older[0]) < allowance else None

    def _before(self, suspicion: Suspicion, tried: set[int]) -> Anchor | None:
        distance = max(self.stretch.index - suspicion.stretch.index, *tried) + 1
        older = [each for each in self.anchors if self._distance(each) >= distance] or self.anchors[-1:]
        allowance = self.effort.left / self.effort.budget / 2 if suspicion.certain else CLOSE_TO_A_LIMIT / 2
        for _ in range(
            2 * suspicion.certain
        ):  # too small a crowd cannot earn SAFE, but may find the violation
            self.crowd /= 1 + (self._cost(older[0]) >= allowance)
        return (
            older[0] if self._distance(older[0]) not in tried and self._cost(older[0]) < allowance else None
        )

    def _attempt(self, anchor: Anchor) -> Sliced[_Attempt]:
        effort, distance, target = self.effort, self._distance(anchor), self._target(anchor)
        route = self._route(anchor)[1] if self.crowd else [self._after(anchor)]
        limit, start, crowd = effort.spent + 0.7 * effort.left, anchor, self._crowd_for(route)
        for stage in route:
            last = stage is route[-1]
            epoch = method.planned_epoch(effort, self._origin(start), stage, self.likeness == "parted")
            allowed = (limit - effort.spent) / (1 if last else 2)
            least = effort.required if last else crowd / 2
            drawn = yield from draw(effort, epoch, stage, target if last else crowd, allowed, least)
            start = pool = drawn.pool
            if not last and pool.valid < effort.required:
                return _Attempt(self.advanced, 0.0, distance)
        self.near = self.near or (pool.count > 2 and pool.clearance < NEAR_DEVIATIONS)
        if drawn.breakdown and drawn.breakdown.stretches[-1:] == (self.stretch,) and not self.loosen:
            self.breakdown = drawn.breakdown
        earlier = math.prod([stretch.share for stretch in stage[:-1]])
        if pool.count and earlier and (len(stage) == 1 or self.advanced.count < 100):
            self.stretch.share = min(1.0, pool.valid / drawn.tries / earlier)
        if len(stage) == 1:
            self.stretch.chance = drawn.chance
        ancestors = ancestry.ancestors(pool, len(route))
        return _Attempt(stages.without_crowds(pool, len(route) - 1), ancestors, distance)

    def _copies_count_once(self, pool: Pool) -> bool:
        """Whether the draw has to be made again from loosened copies."""
        if self.loosen or pool.epoch.families is None:
            return False
        if self.likeness == "parted" and pool.epoch.key % (4 if self.near else 16):
            return False
        count = ancestry.family_count(pool)
        self.likeness = ancestry.likeness(self.effort.sampler, pool)
        if self.likeness == "alike in part" and count > self.effort.required / 2:
            self.likeness = None
        self.loosen = self.likeness == "alike" and count < self.effort.required
        return self.loosen

    def _last_resort(self) -> Sliced[_Attempt]:
        """Copies that never part may have lost the true state. Before blaming the record, spread them."""
        effort = self.effort
        pools = [each for each in self.anchors if isinstance(each, Pool)]
        pools = [each for each in pools if math.prod(s.share for s in self._after(each)[:-1]) > 0.02]
        if not pools:
            return _Attempt(self.advanced, 0.0, 1)
        stretches = self._after(pools[-1])
        epoch = Epoch(effort.key(), origins.loosened(effort.sampler, pools[-1], 3), (None,) * len(stretches))
        drawn = yield from draw(effort, epoch, stretches, 1.5 * effort.required, effort.left, effort.required)
        return _Attempt(drawn.pool, ancestry.ancestors(drawn.pool), 1)


def _at_stake_now(pool: Pool) -> float:
    """The clearance that a SAFE for the latest stretch would rest on."""
    return math.inf if not pool or hindsight.plainly_unsafe(pool.figures) else pool.clearance


def _is_loosened(pool: Pool) -> bool:
    return pool.epoch.origin is not None and origins.normal_count(pool.epoch.origin) > 0
