"""Refilling a pool that has run low, from an anchor as far back as the new record's cause."""

import math
from typing import NamedTuple

from posto_stream.monitor import ancestry, diagnosis, hindsight, jolts, method, origins
from posto_stream.monitor.ancestry import Likeness
from posto_stream.monitor.anchors import Anchor, Anchors, Attempt
from posto_stream.monitor.drawing import Breakdown, draw
from posto_stream.monitor.effort import CLOSE_TO_A_LIMIT, ROUTINE, Effort, Sliced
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

_AIM_BELOW = 0.15
_HOPELESSLY_THIN = 10
_PARTING_STEPS = 8
_BOLD = 2.0


class Refill(NamedTuple):
    pool: Pool
    sufficient: bool  # it is worth K independent trajectories in the latest stretch
    past_in_doubt: bool  # but too thin to say what the new record implies for an earlier close call
    reach: int
    likeness: Likeness | None
    breakdown: Breakdown | None


class Rewind:
    """One record's search for enough valid trajectories. `advanced` is what is left of the pool at it."""

    def __init__(self, effort: Effort, sampling: Sampling, stretch: Stretch, advanced: Pool) -> None:
        self.effort, self.sampling, self.stretch, self.likeness = effort, sampling, stretch, sampling.likeness
        anchors = self.anchors = Anchors(effort, sampling, stretch, advanced)
        unsettled = anchors.recent[max(-MEMORY, sampling.settled - stretch.index) :]
        self.past_clearance = min([each.clearance for each in unsettled])
        self.near = self.past_clearance < NEAR_DEVIATIONS or _is_near(advanced)
        self.close_calls = hindsight.close_calls_in(unsettled) if self.near else []
        self.at_stake = min([each.clearance for each in self.close_calls], default=math.inf)
        alike = effort.sampler.noise_free or self.likeness in ("alike", "alike in part")
        # Moving copies blurs what a record says of the stretches before it, which matters only near a limit.
        self.may_blur = min([each.clearance for each in unsettled[-8:]]) > VERY_NEAR_DEVIATIONS
        if self.likeness == "sparse" and not (self.may_blur and stretch.steps <= anchors.recent[-2].steps):
            self.likeness = None
        anchors.loosen = _BOLD if self.likeness == "sparse" else float(alike)
        anchors.generous = self.near
        self.best = Attempt(advanced, 0.0, 1)
        self.tried: set[int] = set()  # distances
        self.breakdown: Breakdown | None = None

    def refill(self) -> Sliced[Refill]:
        yield from self._for_the_latest_stretch()
        best, sufficient = self.best, self._suffices(self.best)
        reach = min(best.distance, 4 if len(self.tried) > 1 else self.sampling.reach)
        if not self._is_ample(best) or best.ancestors > self.effort.required / 2:
            reach = max(1, reach // 2)
        in_doubt = best.ancestors < self._fewest_ancestors(best, self.past_clearance)
        if sufficient and (suspicion := hindsight.suspect(self.effort, best.pool, self.close_calls)):
            yield from self._look_into(suspicion)
            in_doubt &= self.best.pool is best.pool
            in_doubt |= suspicion.certain and not self._is_ample(self.best)
        pool, likeness = self.best.pool, self.likeness
        if self.best.loosened and (likeness == "alike in part" or not pool.epoch.key % 8):
            likeness = None
        return Refill(pool, sufficient, in_doubt, reach, likeness, self.breakdown)

    def _for_the_latest_stretch(self) -> Sliced[None]:
        """Remedies in the order of their cost, or near a limit in the order of their exactness."""
        effort, anchors, stretch, previous = self.effort, self.anchors, self.stretch, self.sampling.ring[-1]
        if not anchors.advanced.count and self._is_wild_again(previous):
            return
        # Blind tries are unweighted, and so are kept while they are cheap.
        if stretch.share <= _AIM_BELOW and anchors.cost(anchors.nearest) >= ROUTINE:
            origin = anchors.origin(anchors.nearest)
            yield from method.choose(effort, origin, stretch, anchors.recent[-2], anchors.advanced)
        first = self._first_anchor()
        expected = anchors.cost(first) if stretch.share else 0
        yield from self._search(first, CLOSE_TO_A_LIMIT, max(CLOSE_TO_A_LIMIT, 4 * expected))
        if self._is_ample(self.best):
            return
        if self.best.pool.valid < effort.required:
            yield from method.reconsider(effort, anchors.origin(anchors.nearest), stretch, previous)
            if anchors.cost(anchors.nearest) < 1 or self.best.pool.valid < _HOPELESSLY_THIN:
                yield from self._search(anchors.nearest, CLOSE_TO_A_LIMIT)
        # A record beyond the model's reach must not be reached by copies that were moved towards it.
        within_reach = self.best.pool.count or diagnosis.misses(effort.sampler, previous, stretch)[1]
        if within_reach and self.may_blur:
            yield from self._from_loosened_copies(_BOLD)
        if within_reach and not self.best.pool.count:
            anchors.plan_crowd(1, effort.required)
        yield from self._search(self._further_back(self.best.distance, 1), 1)
        for boldness in (1, _BOLD) if within_reach and not self.may_blur else ():
            yield from self._from_loosened_copies(boldness)
        if not self.best.pool.count and anchors.loosen:
            yield from self._last_resort()

    def _is_wild_again(self, previous: Pool) -> bool:
        """A faulty sensor or a wrong model must not cost a whole search at every record."""
        sampler, failed_at = self.effort.sampler, self.sampling.failed_at
        if not 0 < failed_at > self.stretch.index - MEMORY or jolts.groups(sampler.model):
            return False
        missed, _ = diagnosis.misses(sampler, previous, self.stretch)
        return any(miss.by > 3 * (miss.reached[1] - miss.reached[0]) for miss in missed.values())

    def _search(self, anchor: Anchor | None, most: float, limit: float = 1) -> Sliced[None]:
        """Goes ever further back, until an attempt has ample ancestors or the next would cost over `most`."""
        anchors, required = self.anchors, self.effort.required
        while anchor is not None:
            self.tried.add(anchors.distance(anchor))
            anchors.parted = self.likeness == "parted"
            latest, best = (yield from anchors.attempt(anchor, limit)), self.best
            self.near, self.breakdown = self.near or _is_near(latest.pool), latest.breakdown or self.breakdown
            enough = latest.pool.valid >= required
            if enough and self._copies_count_once(latest.pool):
                continue
            if self._is_ample(latest):
                self.best = latest
                return
            if (enough, latest.ancestors) > (best.pool.valid >= required, best.ancestors):
                self.best = latest
            if latest.pool.valid > 2 * latest.ancestors > 0:
                anchors.plan_crowd(latest.ancestors, latest.pool.valid)
            anchor, limit = self._further_back(latest.distance, most), 2 * most

    def _is_ample(self, attempt: Attempt, clearance: float = 0) -> bool:
        enough = attempt.pool.valid >= self.effort.required
        return enough and attempt.ancestors >= self._fewest_ancestors(attempt, clearance)

    def _suffices(self, attempt: Attempt) -> bool:
        """For the latest stretch. If that is plainly unsafe, no SAFE rests on it."""
        pool = attempt.pool
        return self._is_ample(attempt, math.inf if hindsight.plainly_unsafe(pool.figures) else pool.clearance)

    def _fewest_ancestors(self, attempt: Attempt, clearance: float) -> float:
        """The further away every limit is, the less could more ancestors change the verdict."""
        # Loosened copies also fill the space between their ancestors.
        ample = self.effort.required / (10 if attempt.loosened else 3)
        if clearance < VERY_NEAR_DEVIATIONS:
            return ample
        return ample / 3 if clearance < NEAR_DEVIATIONS else min(ample / 3, _HOPELESSLY_THIN)

    def _first_anchor(self) -> Anchor:
        anchors, near = self.anchors, self.near
        start, chosen = anchors.all[-1], anchors.nearest
        if isinstance(start, Origin) and anchors.cost(start) < (CLOSE_TO_A_LIMIT if near else ROUTINE):
            return start
        for anchor in anchors.all[1:]:
            survival = math.prod([0 if stretch.aim else stretch.share for stretch in anchors.after(anchor)])
            # Far from every limit, it is enough that the copies have had a few steps to part.
            worthwhile = survival >= 0.6 and (near or anchors.loosen)
            if not worthwhile and survival >= 0.93:
                worthwhile = self.stretch.leg.end - chosen.stretch.leg.end < _PARTING_STEPS
            needed = anchors.distance(chosen) < self.sampling.reach
            if not (needed or worthwhile) or anchors.cost(anchor) >= (
                CLOSE_TO_A_LIMIT if needed else ROUTINE
            ):
                break
            chosen = anchor
        return chosen

    def _further_back(self, distance: int, most: float) -> Anchor | None:
        """Twice as far, or the start, which is never thin."""
        effort, anchors, best = self.effort, self.anchors, self.best
        older = [
            each for each in anchors.all if anchors.distance(each) >= 2 * distance or each is anchors.all[-1]
        ]
        older = [each for each in older if anchors.distance(each) not in self.tried]
        left = effort.left / effort.budget
        if not older or self._is_ample(best):
            return None
        if best.pool.valid < effort.required:
            # If many ancestors lead to the record, only the latest noise is rare, and the past is no help.
            hopeful = best.ancestors < _HOPELESSLY_THIN and left > (0.6 if best.pool.count else 0.1)
            # The forecast means little yet, and a hopeless draw soon gives up.
            return older[0] if hopeful and most > CLOSE_TO_A_LIMIT else None
        urgent = not (self._suffices(best) and self._is_ample(best, self.at_stake))
        allowance = min(most, left / 2, 1 if urgent else CLOSE_TO_A_LIMIT if self.near else 3 * ROUTINE)
        if isinstance(older[-1], Origin) and anchors.cost(older[-1]) < allowance / 2:
            return older[-1]
        return older[0] if anchors.cost(older[0]) < allowance else None

    def _look_into(self, suspicion: Suspicion) -> Sliced[None]:
        """Draws again from before an earlier close call."""
        yield
        effort, anchors = self.effort, self.anchors
        most = effort.left / effort.budget / 2 if suspicion.certain else CLOSE_TO_A_LIMIT / 2
        self.best, self.at_stake = self.best._replace(ancestors=suspicion.ancestors), 0
        anchors.plan_crowd(suspicion.ancestors, self.best.pool.valid)
        distance = max(self.stretch.index - suspicion.stretch.index, *self.tried) + 1
        anchor = next((each for each in anchors.all if anchors.distance(each) >= distance), anchors.all[-1])
        # Too small a crowd cannot earn a SAFE, but may find the violation.
        for _ in range(2 * suspicion.certain):
            anchors.crowd /= 1 + (anchors.cost(anchor) >= most)
        if anchors.distance(anchor) not in self.tried and anchors.cost(anchor) < most:
            yield from self._search(anchor, most)

    def _copies_count_once(self, pool: Pool) -> bool:
        """Whether the draw has to be made again from loosened copies."""
        if self.anchors.loosen or pool.epoch.families is None:
            return False
        if self.likeness == "parted" and pool.epoch.key % (4 if self.near else 16):
            return False
        count = ancestry.family_count(pool)
        many = count > self.effort.required / 2
        if self.likeness == "parting" and many:
            return False
        self.likeness = ancestry.likeness(self.effort.sampler, pool)
        if self.likeness == "alike in part" and many:
            self.likeness = "parting"
        self.anchors.loosen = float(self.likeness == "alike" and count < self.effort.required)
        return bool(self.anchors.loosen)

    def _from_loosened_copies(self, boldness: float) -> Sliced[None]:
        """For a record that pins down a hidden state before the latest noise has had time to move it."""
        effort, anchors, stretch, best = self.effort, self.anchors, self.stretch, self.best
        rare_noise = best.ancestors > best.pool.valid / 2 > 1
        # With a handful of ancestors, a state that no noise has reached yet would pass for a mode.
        varied = self._suffices(best) and best.ancestors > 3 * _HOPELESSLY_THIN
        if varied or rare_noise or anchors.loosen or not isinstance(anchors.nearest, Pool):
            return
        learnt, crowd, tried = (stretch.aim, stretch.share, stretch.chance), anchors.crowd, self.tried
        anchors.loosen, anchors.crowd, self.tried = boldness, 0.0, set()
        yield from method.choose(effort, anchors.origin(anchors.nearest), stretch, None, anchors.advanced)
        if anchors.cost(anchors.nearest) < 0.25:
            yield from self._search(anchors.nearest, 1 if self.near else CLOSE_TO_A_LIMIT)
        if self.best is not best and self._suffices(self.best):
            self.likeness = "sparse" if self.best.ancestors > 4 * best.ancestors else self.likeness
        else:
            stretch.aim, stretch.share, stretch.chance = learnt
            self.best, anchors.loosen, anchors.crowd, self.tried = best, 0.0, crowd, tried

    def _last_resort(self) -> Sliced[None]:
        """Copies that never part may have lost the true state. Before blaming the record, spread them."""
        effort, anchors = self.effort, self.anchors
        pools = [each for each in anchors.all if isinstance(each, Pool)]
        pools = [each for each in pools if math.prod(s.share for s in anchors.after(each)[:-1]) > 0.02]
        if pools:
            stretches, origin = (
                anchors.after(pools[-1]),
                origins.loosened(effort.sampler, pools[-1], 3, widen=True),
            )
            epoch = Epoch(effort.key(), origin, (None,) * len(stretches))
            drawn = yield from draw(
                effort, epoch, stretches, 1.5 * effort.required, effort.left, effort.required
            )
            self.best = Attempt(drawn.pool, ancestry.ancestors(drawn.pool), 1)


def _is_near(pool: Pool) -> bool:
    return pool.count > 2 and pool.clearance < NEAR_DEVIATIONS
