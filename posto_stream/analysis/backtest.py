"""Thin a full-rate recording, run the monitor on what is left, and hold its risks against the truth.

A *case* is a stretch between two readings, with a limit that both readings respect. The full-rate signal
says whether the limit was crossed in between.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from posto_stream.analysis.trips import Trip, series, usual_period
from posto_stream.ingest.mapper import Values
from posto_stream.ingest.mapping import TimeConfig
from posto_stream.ingest.streams import Stream
from posto_stream.model.expression import named
from posto_stream.model.model import Model
from posto_stream.model.simulator import Leg, Simulator
from posto_stream.monitor.monitor import Monitor
from posto_stream.monitor.settings import Settings
from posto_stream.records import Record

DRAWS = 1_000
SIGMAS = 3.0
"""A sensor's added noise has a deviation of the tolerance over this."""


class Plan(NamedTuple):
    signal: str
    every: float  # seconds between the readings that are kept
    upper: Sequence[float]  # limits
    lower: Sequence[float]
    passes: int = 3  # each keeps other readings, and adds other noise
    noisy: bool = True
    seed: int = 0


class Cases(NamedTuple):
    risk: np.ndarray  # 1 where the monitor said UNKNOWN and had no trajectories: that is no silence
    distance: np.ndarray  # from the nearer reading to the limit: all that a plain margin knows
    crossed: np.ndarray
    stretch: np.ndarray  # cases of one stretch are not independent
    records: int
    unknown: Counter[str]  # records, by cause


def swept_limits(trips: Sequence[Trip], signal: str, count: int) -> list[float]:
    values = np.concatenate([series(trip, signal).values for trip in trips])
    return np.linspace(values.min(), values.max(), count + 2)[1:-1].tolist()


def run_backtest(
    model: Model,
    trips: Sequence[Trip],
    plan: Plan,
    time: TimeConfig,
    settings: Settings,
    progress: Callable[[float], None],
) -> Cases:
    # The limits are applied to the monitor's paths, so one run serves them all.
    model = replace(model, constraints=(), properties={}, fingerprint=f"{model.fingerprint} swept", caches={})
    settings = structs.replace(settings, horizon=0)
    time = structs.replace(time, max_gap=max(time.max_gap, 3 * plan.every))
    period, reader = usual_period(trips, plan.signal), _PathReader(model, plan.signal)
    sides, limits = (
        np.repeat([1.0, -1.0], [len(plan.upper), len(plan.lower)]),
        np.array([*plan.upper, *plan.lower]),
    )
    found, unknown, records = [np.empty((4, 0))], Counter[str](), 0
    done, total = 0, plan.passes * sum(map(len, trips))
    for turn in range(plan.passes):
        random = np.random.default_rng([plan.seed % 2**63, turn])
        for index, trip in enumerate(trips):
            monitor = Monitor(model, seed=plan.seed, stream=f"{turn}/{index}", settings=settings)
            truth = series(trip, plan.signal)
            previous, risk = None, np.zeros(len(limits))
            for at, record in _live_records(trip, model, plan, period, turn, time, random):
                verdict = monitor.push(record)
                records += 1
                progress((done + at) / total)
                if verdict.now == "UNKNOWN":
                    unknown[str(verdict.cause)] += 1
                if previous:
                    blind = verdict.now == "UNKNOWN" and verdict.since == verdict.t
                    risk = (
                        np.ones(len(limits))
                        if blind
                        else np.maximum(risk, reader.risks(monitor, record.t, sides, limits))
                    )
                if plan.signal in record.state:
                    now = (trip[at].time, sum(model.readings(record)[plan.signal]) / 2)
                    if previous and record.handling != "gap":
                        between = truth.values[
                            slice(*np.searchsorted(truth.times, (previous[0], now[0]), "right"))
                        ]
                        distance = np.minimum(sides * (limits - previous[1]), sides * (limits - now[1]))
                        crossed = np.where(
                            sides > 0,
                            between.max(initial=-np.inf) > limits,
                            between.min(initial=np.inf) < limits,
                        )
                        found.append(
                            np.array([risk, distance, crossed, np.full(len(limits), records)])[
                                :, distance > 0
                            ]
                        )
                    previous, risk = now, np.zeros(len(limits))
            done += len(trip)
    risk, distance, crossed, stretch = np.hstack(found)
    return Cases(risk, distance, crossed > 0, stretch, records, unknown)


def _live_records(
    trip: Trip,
    model: Model,
    plan: Plan,
    period: float,
    turn: int,
    time: TimeConfig,
    random: np.random.Generator,
) -> Iterator[tuple[int, Record]]:
    """What a slower, noisier link would have delivered, each with its place in the trip."""
    stream = Stream("backtest", time, 0)
    start = trip[0].time + plan.every * turn / plan.passes - period / 2
    due: dict[tuple[str, ...], float] = {}  # for each kind of message
    for at, (seconds, readings, record) in enumerate(trip):
        kind = (*readings, *(record.inputs or ()))
        if seconds < due.get(kind, start):
            continue
        due[kind] = seconds + plan.every - min(period, plan.every) / 2
        values = Values(
            {}, dict(record.inputs or {}), dict(record.deviations or {}), dict(record.periods or {})
        )
        for name, (low, high) in readings.items():
            if name in values.deviations:
                error = values.deviations[name] * random.standard_normal()
            else:
                error = (high - low) / 2 * min(max(random.standard_normal() / SIGMAS, -1), 1)
            values.state[name] = (low + error * plan.noisy, high + error * plan.noisy)
        if record.time is None:
            yield at, structs.replace(record, state=values.state, handling="sample")
        else:
            yield from (
                (at, item)
                for item in stream.timed(values, seconds, model, True, False)
                if type(item) is Record
            )


class _PathReader:
    def __init__(self, model: Model, signal: str) -> None:
        self._row = model.states.index(signal) if signal in model.states else None
        self._definition = Simulator(model, probes=[named(signal)]) if self._row is None else None

    def risks(self, monitor: Monitor, t: int | float, sides: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """For each limit, what `risk_now` would have been with that limit as the constraint."""
        paths = monitor.latest_paths(DRAWS)[1:]
        if not paths.size:
            return np.zeros(len(limits))
        if self._definition:
            steps = enumerate(paths, int(t) + 1 - len(paths))
            values = np.array([self._definition.trace(rows, Leg(at, at)).probes[0, 0] for at, rows in steps])
        else:
            values = paths[:, self._row]
        above = values.shape[1] - np.searchsorted(np.sort(values.max(axis=0)), limits, "right")
        below = np.searchsorted(np.sort(values.min(axis=0)), limits)
        return np.where(sides > 0, above, below) / values.shape[1]
