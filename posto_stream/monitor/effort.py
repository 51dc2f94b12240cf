"""The work that one record may cost, counted in simulated steps so that verdicts never depend on a clock."""

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

from posto_stream.model.keys import derive
from posto_stream.monitor.pools import Aim, Stretch
from posto_stream.monitor.sampler import Sampler
from posto_stream.monitor.settings import Settings

Result = TypeVar("Result")
Sliced = Generator[None, None, Result]
"""Work that pauses about every millisecond. Where it pauses has no bearing on its result."""

Spread = Callable[..., Iterable]
"""A `map` that uses several cores."""

# Shares of a record's budget.
ROUTINE, CLOSE_TO_A_LIMIT = 1 / 400, 1 / 25

_SECOND, _SLICE, _CALL = 1e9, 1.5e6, 1e4  # in the nanoseconds of Sampler.step_cost
_LEAST_BUDGET = 5e6


def finished(work: Sliced[Result]) -> Result:
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


def default_budget(sampler: Sampler, settings: Settings) -> float:
    return settings.budget or max(_SECOND / sampler.step_cost, _LEAST_BUDGET) * max(
        1, settings.required / 1146
    )


class Effort:
    """The meter and the keys for one record."""

    def __init__(
        self,
        sampler: Sampler,
        required: int,
        budget: float,
        name: tuple[int | str, ...],
        spread: Spread | None,
    ) -> None:
        self.sampler, self.required, self.budget = sampler, required, budget
        self.spent, self.tries = 0.0, 0
        self.slice = _SLICE / sampler.step_cost
        self.spread = spread
        self._handling = (1 + 0.6 * sampler.table_rows) / sampler.step_cost
        self._name, self._keys, self._paused_at = name, 0, 0.0

    @property
    def left(self) -> float:
        return self.budget - self.spent

    def key(self) -> int:
        self._keys += 1
        return derive(*self._name, self._keys)

    def charge(self, steps: float) -> bool:
        """Whether it is time to pause."""
        self.spent += steps
        if self.spent - self._paused_at < self.slice:
            return False
        self._paused_at = self.spent
        return True

    def try_cost(self, stretch: Stretch, aim: Aim | None) -> float:
        """Of one try at one stretch, with the handling around its steps."""
        blind = stretch.steps + self._handling
        if aim is None:
            return blind
        sampler, aimed = self.sampler, len(aim.bounds)
        step = sampler.steered_cost + 0.08 * aimed * len(sampler.model.noise)
        runs = max(map(aim.parts.count, aim.parts)) + 6
        return (
            2 * blind + (runs * (step * stretch.steps + sampler.table_rows) + 40 * aimed) / sampler.step_cost
        )

    def call_cost(self, aim: Aim | None) -> float:
        return _CALL * (50 if aim else 1) / self.sampler.step_cost

    def forecast(self, stretches: Sequence[Stretch], count: float) -> float:
        """What `count` valid trajectories through all the stretches should cost."""
        cost = 0.0
        for stretch in reversed(stretches):
            if not stretch.share or cost > 1e30:
                return math.inf
            count /= stretch.share
            cost += count * self.try_cost(stretch, stretch.aim) + self.call_cost(stretch.aim)
        return cost
