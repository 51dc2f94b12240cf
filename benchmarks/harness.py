"""What every benchmark shares: a figure beside its baseline, and a way to time."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Figure(NamedTuple):
    """`ours / baseline`, in one unit, is held against the target."""

    work: str
    ours: float
    baseline: float
    unit: str
    baseline_name: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self) -> float:
        return self.ours / self.baseline

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.ratio >= self.at_least) and (
            self.at_most is None or self.ratio <= self.at_most
        )


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of a few runs, after one that warms the caches."""
    work()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
