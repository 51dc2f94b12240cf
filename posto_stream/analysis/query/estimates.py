"""Sampling until an interval is narrow enough, or a test is decided."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posto_stream.analysis.query.statistics import (
    UNFINISHED,
    Moments,
    WaldTests,
    anytime_interval,
    proportion_interval,
)
from posto_stream.model.simulator import Array
from posto_stream.records import Interval

_FIRST = 128
_LEAST_FOR_MEAN, _LEAST_IF_ALIKE, _LEAST_RUNS = 2_000, 20_000, 10
_MOST_MISSING = 0.05

Draw = Callable[[int], Array]
"""The outcomes of about that many new paths. It returns none once the samples are used up."""


class Estimate(NamedTuple):
    value: float | None
    interval: Interval | None
    complete: bool


class Outcomes:
    """Paths that share ancestors are not `independent`, so then each draw counts as one observation."""

    def __init__(self, draw: Draw, independent: bool) -> None:
        self.count = self.unfinished = self.numeric = 0
        self.known, self.runs = Moments(), Moments()
        self._draw, self.independent = draw, independent

    def more(self, count: float) -> Array:
        return self._draw(math.ceil(count))

    def add(self, outcomes: Array) -> None:
        self.count += len(outcomes)
        self.unfinished += int((outcomes == UNFINISHED).sum())
        self.numeric += int(np.isnan(outcomes).sum())
        known = outcomes[np.isfinite(outcomes)]
        self.known.add(known)
        if len(known):
            self.runs.add(known.mean(keepdims=True))

    @property
    def missing(self) -> int:
        return self.unfinished + self.numeric

    @property
    def successes(self) -> int:
        return round(self.known.mean * self.known.count)

    @property
    def share(self) -> float | None:
        """A missing outcome counts half. Where many are missing, only the interval means anything."""
        known = self.missing < _MOST_MISSING * self.count
        return (self.successes + self.missing / 2) / self.count if known else None

    def widened(self, interval: Interval, alpha: float) -> Interval:
        if self.independent:
            return interval
        low, high = self.runs.interval(alpha)
        return min(low, interval[0]), max(high, interval[1])

    def grow(self, ratio: float, least: int = 0) -> bool:
        """Draw what should shrink the interval by `ratio`. False if nothing more can be drawn."""
        wanted = max(
            self.count * min(1.02 * ratio * ratio - 1, 7), least - self.count, self.count / 50, _FIRST
        )
        self.add(outcomes := self.more(wanted if self.count else _FIRST))
        return len(outcomes) > 0

    @property
    def enough_runs(self) -> bool:
        return self.independent or self.runs.count >= _LEAST_RUNS


def probability(outcomes: Outcomes, alpha: float, wanted: float | None) -> Estimate:
    """Paths without an outcome widen the interval, as failures at one end and successes at the other."""
    interval, ratio, width = (0.0, 1.0), 1.0, 0.0
    while outcomes.grow(ratio):
        least, count = outcomes.successes, outcomes.count
        low, high = outcomes.widened(
            proportion_interval(least, least + outcomes.missing, count, alpha), alpha
        )
        interval, doubt = (max(low, 0.0), min(high, 1.0)), outcomes.missing / count
        # By default a small probability gets a narrower interval, which costs few samples more.
        width = wanted or min(max(0.2 * min(least, count - least) / count, 0.001), 0.01)
        # More samples do not shrink the part that missing outcomes take up.
        room = width - doubt if doubt < width / 2 else max(width, doubt)
        ratio = (interval[1] - interval[0] - doubt) / room
        if ratio <= 1 and outcomes.enough_runs:
            break
    return Estimate(outcomes.share, interval, interval[1] - interval[0] <= width and outcomes.enough_runs)


def expectation(outcomes: Outcomes, alpha: float, width: float | None) -> Estimate:
    """A path without an outcome could have had any, so then there is no estimate."""
    known, ratio, least, interval = outcomes.known, 1.0, _LEAST_FOR_MEAN, None
    while outcomes.grow(ratio, least):
        if outcomes.missing or not math.isfinite(known.deviation + known.mean if known.count > 1 else 0):
            return Estimate(None, None, False)
        interval = outcomes.widened(known.interval(alpha), alpha)
        spread = known.deviation if outcomes.independent else 5 * known.deviation
        room = width or max(0.005 * abs(known.mean), 0.02 * spread)
        ratio = (interval[1] - interval[0]) / room if room else 0
        least = _LEAST_FOR_MEAN if known.deviation else _LEAST_IF_ALIKE
        if ratio <= 1 and known.count >= least and outcomes.enough_runs:
            return Estimate(known.mean, interval, True)
    return Estimate(known.mean if interval else None, interval, False)


def sequential(outcomes: Outcomes, test: WaldTests, alpha: float) -> Estimate:
    """Afterwards `test.truth` holds the decision. Paths drawn beyond the deciding one are not counted."""
    while len(test.open) and len(drawn := outcomes.more(max(_FIRST, outcomes.count / 2))):
        test.add(test.open, drawn[None])
        outcomes.add(drawn[: test.samples[0] - outcomes.count])
    least, count = outcomes.successes, outcomes.count
    interval = anytime_interval(least, least + outcomes.missing, count, alpha)
    return Estimate(outcomes.share, interval, not np.isnan(test.truth[0]))
