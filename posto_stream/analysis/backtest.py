"""Run the monitor on a thinned recording, and hold its risks against the full-rate truth.

A *case* is a stretch between two readings, with a limit that both readings respect. The full-rate signal
says whether the limit was crossed in between.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from posto_stream.analysis.thinning import Link, delivered
from posto_stream.analysis.trips import Trip, series, span_of, usual_period
from posto_stream.ingest.mapping import TimeConfig
from posto_stream.model.expression import named
from posto_stream.model.model import Model
from posto_stream.model.simulator import Leg, Simulator
from posto_stream.monitor.monitor import Monitor
from posto_stream.monitor.settings import Settings
from posto_stream.records import Record

DRAWS = 1_000
SWEPT_LIMITS = 80


class Plan(NamedTuple):
    signal: str
    every: float  # seconds between the readings that are kept
    upper: Sequence[float]  # limits
    lower: Sequence[float]
    passes: int = 3  # each keeps other readings, and adds other noise
    noisy: bool = True
    seed: int = 0


class Cases(NamedTuple):
    risk: np.ndarray  # NaN where the monitor had no trajectories, and said UNKNOWN
    distance: np.ndarray  # from the nearer reading to the limit: all that a plain margin knows
    crossed: np.ndarray
    records: int
    unknown: Counter[str]  # records, by cause


def swept_limits(trips: Sequence[Trip], signal: str, count: int = SWEPT_LIMITS) -> list[float]:
    return np.linspace(*span_of(trips, signal), count + 2)[1:-1].tolist()


def run_backtest(
    model: Model,
    trips: Sequence[Trip],
    plan: Plan,
    time: TimeConfig,
    settings: Settings,
    progress: Callable[[float], None],
) -> Cases:
    settings, time = replace(settings, horizon=0), replace(time, max_gap=max(time.max_gap, 3 * plan.every))
    period, judge = usual_period(trips, plan.signal), _Judge(model, plan)
    done, total = 0, plan.passes * sum(map(len, trips))
    found = [np.empty((3, 0))]

    def reported(records: Iterable[tuple[int, Record]]) -> Iterator[tuple[int, Record]]:
        for at, record in records:
            progress((done + at) / total)
            yield at, record

    for turn in range(plan.passes):
        noise = np.random.default_rng([plan.seed % 2**63, turn]) if plan.noisy else None
        link = Link(plan.every, period, turn / plan.passes, time, noise)
        for index, trip in enumerate(trips):
            monitor = Monitor(model, seed=plan.seed, stream=f"{turn}/{index}", settings=settings)
            found += judge.cases(monitor, trip, reported(delivered(trip, model, link)))
            done += len(trip)
    risk, distance, crossed = np.hstack(found)
    return Cases(risk, distance, crossed > 0, judge.records, judge.unknown)


class _Judge:
    """The limits are applied to the monitor's own trajectories, so one run serves them all."""

    def __init__(self, model: Model, plan: Plan) -> None:
        self._model, self._signal = model, plan.signal
        self._limits = np.array([*plan.upper, *plan.lower])
        self._sides = np.repeat([1.0, -1.0], [len(plan.upper), len(plan.lower)])
        self._definition = (
            None if plan.signal in model.states else Simulator(model, probes=[named(plan.signal)])
        )
        self.records, self.unknown = 0, Counter[str]()

    def cases(
        self, monitor: Monitor, trip: Trip, records: Iterable[tuple[int, Record]]
    ) -> Iterator[np.ndarray]:
        """For each stretch, the first three fields of its cases."""
        truth, signal = series(trip, self._signal), self._signal
        before, risk = None, np.zeros(len(self._limits))
        for at, record in records:
            verdict = monitor.push(record)
            self.records += 1
            if verdict.now == "UNKNOWN":
                self.unknown[str(verdict.cause)] += 1
            if before and record.handling == "sample":
                risk = np.maximum(risk, self._risks(monitor, record))
            if signal not in record.state:
                continue
            seconds, reading = trip[at].time, sum(self._model.readings(record)[signal]) / 2
            if before and record.handling != "gap":
                between = truth.values[slice(*np.searchsorted(truth.times, (before[0], seconds), "right"))]
                distance = np.minimum(self._room(before[1]), self._room(reading))
                crossed = (self._room(between[:, None]) < 0).any(axis=0)
                yield np.array([risk, distance, crossed])[:, distance > 0]
            before, risk = (seconds, reading), np.zeros(len(risk))

    def _room(self, value: float | np.ndarray) -> np.ndarray:
        return self._sides * (self._limits - value)

    def _risks(self, monitor: Monitor, record: Record) -> np.ndarray | float:
        """For each limit, what `risk_now` would have been with that limit as the constraint."""
        paths = monitor.latest_paths(DRAWS)
        if len(paths) < 2:
            return 0.0 if len(paths) else math.nan
        if self._definition:
            steps = enumerate(paths[1:], int(record.t) + 2 - len(paths))
            inputs = monitor.sampling.inputs
            traced = (self._definition.trace(rows, Leg(at, at, inputs, inputs)) for at, rows in steps)
            values = np.array([each.probes[0, 0] for each in traced])
        else:
            values = paths[1:, self._model.states.index(self._signal)]
        above = values.shape[1] - np.searchsorted(np.sort(values.max(axis=0)), self._limits, "right")
        below = np.searchsorted(np.sort(values.min(axis=0)), self._limits)
        return np.where(self._sides > 0, above, below) / values.shape[1]
