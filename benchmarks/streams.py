"""Records through `Monitor.push` on one core, against a bootstrap filter on the `particles` library.

The filter only steps and resamples. It checks no constraint and keeps no counterexample.
"""

from collections.abc import Iterable

import numpy as np
import particles

from benchmarks import workloads
from benchmarks.harness import Figure, best_seconds
from benchmarks.workloads import Workload
from posto_stream.monitor.monitor import Monitor
from posto_stream.monitor.settings import Settings
from posto_stream.records import Record

USUAL, TENFOLD = Settings(), Settings(confidence=0.999)


class BoxFilter(particles.FeynmanKac):
    def __init__(self, workload: Workload, records: list[Record]):
        self.T, self.step, self.random = len(records), workload.step, np.random.default_rng(0)
        self.gaps = np.diff([record.t for record in records]).tolist()
        self.boxes = np.array([list(record.state.values()) for record in records]).transpose(0, 2, 1)[
            ..., None
        ]

    def M0(self, N):
        low, high = self.boxes[0]
        return self.random.uniform(low, high, (len(low), N)).T

    def M(self, t, xp):
        rows = np.ascontiguousarray(xp.T)
        for _ in range(self.gaps[t - 1]):
            rows = self.step(rows, self.random)
        return np.asarray(rows).T

    def logG(self, t, xp, x):
        (low, high), rows = self.boxes[t], x.T
        return np.where(((low <= rows) & (rows <= high)).all(axis=0), 0.0, -np.inf)


def push_rate(workload: Workload, records: list[Record], settings: Settings = USUAL) -> float:
    def push_all():
        monitor = Monitor(workload.model, settings=settings)
        unsure = sum(monitor.push(record).now != "SAFE" for record in records)
        assert unsure <= len(records) / 100, f"{unsure} of {len(records)} records were not SAFE"

    return len(records) / best_seconds(push_all, 5)


def against_filter(
    name: str, workload: Workload, count: int, target: float | None, logged=0.05, settings=USUAL
) -> Figure:
    records = workload.log(count, logged)
    likelihoods = []

    def filter_all():
        bootstrap = particles.SMC(BoxFilter(workload, records), N=settings.required, collect="off")
        bootstrap.run()
        likelihoods.append(bootstrap.logLt)

    baseline = count / best_seconds(filter_all, 5)
    lost = -np.expm1(likelihoods[-1] / count)
    return Figure(
        f"{name}, {logged:.0%} of steps logged, {lost:.0%} lost a record",
        push_rate(workload, records, settings),
        baseline,
        "records/s",
        f"bootstrap filter of {settings.required:,}",
        at_least=target,
    )


def aimed() -> Figure:
    jet, drone = workloads.jet(), workloads.drone()
    return Figure(
        "Aimed sampling, six precise sensors, gaps of 20 steps",
        1e6 / push_rate(drone, drone.log(60, regular=True)),
        1e6 / push_rate(jet, jet.log(2000)),
        "µs a record",
        "a Jet record",
        at_most=100,
    )


def figures() -> Iterable[Figure]:
    jet = workloads.jet()
    yield against_filter("Jet", jet, 1000, 4)
    yield against_filter("Jet", jet, 3000, 3, logged=1)
    yield against_filter("Jet, a log ten times as long", jet, 30_000, 3, logged=1)
    yield against_filter("Jet, ten times the trajectories", jet, 1000, 4, settings=TENFOLD)
    yield against_filter("Pendulum (sin, normal noise)", workloads.pendulum(), 500, 2)
    yield against_filter("5 linear states", workloads.ring(5), 400, 2)
    yield against_filter("5 linear states", workloads.ring(5), 2000, 2, logged=1)
    yield against_filter("12 states with tanh", workloads.ring(12, "tanh"), 150, 2)
    yield against_filter("50 linear states", workloads.ring(50), 100, 2)
    yield against_filter("50 states with sin", workloads.ring(50, "sin"), 500, 2, logged=1)
    yield against_filter("A network in the loop", workloads.network_loop(), 100, None)
    yield against_filter("Jet as a Python function", workloads.python_jet(), 300, None)
    yield against_filter("A Markov chain", workloads.queues(), 300, None, logged=0.25)
    yield aimed()
