"""What a search tries to bring below 0, and the runs that it may spend on that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posto_stream.analysis.falsify.space import Space
from posto_stream.logic.degrees import degree_of_violation
from posto_stream.logic.formula import for_model
from posto_stream.model.simulator import Array, Simulator


class Standing(NamedTuple):
    """One value of each for each point."""

    scores: Array
    stretches: Array  # where the score was set
    fits: Array  # the logarithm of the likelihood: minus infinity for a run that a record rules out


Goal = Callable[[Array], Standing]


class Meter:
    """Counts simulated steps, so that no result depends on a clock."""

    def __init__(self, budget: float, progress: Callable[[float], None]) -> None:
        self.budget = self.limit = budget  # the limit is that of the search in hand
        self.spent = 0
        self.first_violation: int | None = None
        self._progress = progress

    @property
    def exhausted(self) -> bool:
        return self.spent >= self.limit

    def charge(self, steps: int) -> None:
        self.spent += steps
        self._progress(min(1.0, self.spent / self.budget))


class Violating:
    """The least margin over the stretches that are not `set_aside`. It remembers the best run of all."""

    def __init__(self, space: Space, meter: Meter) -> None:
        self.space, self.meter = space, meter
        self.set_aside = np.zeros(len(space.stretches), bool)
        self.least, self.best = np.inf, np.zeros((space.size, 1))

    def __call__(self, points: Array) -> Standing:
        margins, offsets = self.space.outcomes(points)
        fits, meter = self.space.fits(offsets), self.meter
        meter.charge(self.space.steps * len(fits))
        overall = np.where(fits > -np.inf, margins.min(axis=0), np.inf)
        if overall.min() < self.least:
            self.least, self.best = float(overall.min()), points[:, [overall.argmin()]]
            if self.least < 0 and meter.first_violation is None:
                meter.first_violation = meter.spent
        margins[self.set_aside[:, None] & (margins > 0)] = np.inf
        # An infinite score could never be below a level.
        return Standing(margins.min(axis=0).clip(max=1e300), margins.argmin(axis=0), fits)


def progressing(violating: Violating) -> Goal:
    """A property's margin, shrunk by as much of a violation as has happened."""
    space, model = violating.space, violating.space.sampler.model
    (formula,) = (for_model(tree, model) for _, tree in model.properties.values())
    probing = Simulator(model, formula.probes)

    def goal(points: Array) -> Standing:
        standing = violating(points)
        violating.meter.charge(space.steps * points.shape[1])
        missing = 1.001 - degree_of_violation(formula, space.probes(points, probing))
        scores = standing.scores
        return standing._replace(scores=np.where(scores < 0, scores, scores.clip(min=1e-9) * missing))

    return goal


def fitting(space: Space, meter: Meter) -> Goal:
    """How far a run is from the records."""

    def goal(points: Array) -> Standing:
        meter.charge(space.steps * (count := points.shape[1]))
        beyond = np.fmin(np.abs(space.outcomes(points).offsets), 1e300).clip(min=1)
        misses = np.log(beyond).sum(axis=0)
        return Standing(np.where(misses > 0, misses, -1.0), np.zeros(count, int), np.zeros(count))

    return goal
