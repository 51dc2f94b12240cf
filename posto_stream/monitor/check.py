"""The verdict on a whole log, and the trajectories behind it."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from posto_stream.events import Alarm, Verdict
from posto_stream.model.expression import Node
from posto_stream.model.keys import derive
from posto_stream.model.model import Model
from posto_stream.model.simulator import Array, Paths, Simulator
from posto_stream.monitor.batch import Evidence, Log, Progress, exact_evidence, streamed_evidence
from posto_stream.monitor.effort import default_budget
from posto_stream.monitor.lineage import Piece, concatenated, runs_of
from posto_stream.monitor.settings import MAX_REQUIRED, Settings
from posto_stream.records import Record

THOROUGH = 48_000
"""Valid trajectories that miss a risk of 0.01% less than once in a hundred runs."""

_WELL_MEASURED = 20  # unsafe trajectories
_THOROUGH_BUDGETS = 5


class Examination(NamedTuple):
    verdict: Verdict
    alarms: tuple[Alarm, ...]
    times: Array  # the step of each sample
    paths: Array  # (samples, rows, n): some valid trajectories
    tried: int


class Posterior:
    """Equally weighted draws of the trajectories that pass through a log. They are independent if `exact`."""

    def __init__(
        self, log: Log, evidence: Evidence, count: int, seed: int, probes: Sequence[Node] = ()
    ) -> None:
        self.verdict, self.first_unexplained = evidence.verdict, evidence.first_unexplained
        self._log, self._pool, self._probes = log, evidence.pool, probes
        self.rows = np.empty((log.sampler.height, 0))  # at the last record
        if pool := evidence.pool:
            self._columns = pool.picked(
                min(count, pool.count) if self.verdict.exact else count, derive(seed, "pick")
            )
            self.rows = pool.rows[:, self._columns]
            self.inputs = pool.stretch.leg.next_inputs or ()

    def run(self, count: int, first: int = 0) -> list[Piece]:
        """Draws from `first` on, leg by leg: from the first record, unless sampling had to start again."""
        pool = self._pool
        assert pool is not None
        ids = pool.ids[self._columns[first : first + count]]
        return runs_of(self._log.sampler, pool.epoch, pool.stretches, ids)[-1]

    def paths(self, count: int, first: int = 0) -> Paths:
        probing = Simulator(self._log.model, self._probes) if self._probes else None
        return concatenated(self.run(count, first), probing)


def check(
    model: Model,
    records: Iterable[Record],
    *,
    seed: int | None = 0,
    confidence: float | None = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
) -> Verdict:
    """Could the system have been unsafe at any time in this log? The records may come in any order."""
    return _weighed(Log(model, records), seed or 0, (settings or Settings()).at(confidence), progress).verdict


def examine(
    model: Model,
    records: Iterable[Record],
    *,
    seed: int | None = 0,
    confidence: float | None = None,
    settings: Settings | None = None,
    progress: Progress | None = None,
    paths: int = 0,
) -> Examination:
    """As `check`, with the records' alarms and some valid trajectories to draw."""
    log = Log(model, records)
    evidence = _weighed(log, seed or 0, (settings or Settings()).at(confidence), progress)
    times, values = np.empty(0), np.empty((0, log.sampler.height, 0))
    if paths and evidence.pool:
        times, values = _on_one_clock(log, Posterior(log, evidence, paths, seed or 0).run(paths))
    return Examination(evidence.verdict, log.alarms, times, values, evidence.tries)


def posterior(
    model: Model,
    records: Iterable[Record],
    count: int,
    *,
    seed: int | None = 0,
    settings: Settings | None = None,
    probes: Sequence[Node] = (),
    progress: Progress | None = None,
) -> Posterior:
    """About `count` valid trajectories; `probes` are evaluated along their paths."""
    log, settings = Log(model, records), _requiring(settings or Settings(), count)
    evidence = exact_evidence(log, seed or 0, settings, settings.required)
    evidence = evidence or streamed_evidence(log, seed or 0, settings, progress)
    return Posterior(log, evidence, count, seed or 0, probes)


def _weighed(log: Log, seed: int, settings: Settings, progress: Progress | None) -> Evidence:
    """K trajectories decide, unless they come close to a limit: then a rarer violation is looked for."""
    exact = exact_evidence(log, seed, settings, settings.required)
    first = exact or streamed_evidence(log, seed, settings, progress)
    verdict = first.verdict
    settled = log.alarms or verdict.verdict == "UNKNOWN" or verdict.risk * verdict.valid >= _WELL_MEASURED
    if settled or not first.near or verdict.valid >= THOROUGH:
        return first
    if exact:
        second = exact_evidence(log, seed, settings, THOROUGH)
    else:
        affordable = _THOROUGH_BUDGETS * default_budget(log.sampler, settings) / (first.steps + 1)
        count = int(min(THOROUGH, settings.required * affordable))
        worthwhile = verdict.verdict == "SAFE" and count > 2 * settings.required
        second = streamed_evidence(log, seed, _requiring(settings, count), progress) if worthwhile else None
    return second if second and second.verdict.verdict in ("UNSAFE", verdict.verdict) else first


def _requiring(settings: Settings, count: int) -> Settings:
    """Settings whose K is this count, or the usual one if that is more."""
    count = min(max(count, settings.required), MAX_REQUIRED)
    return replace(settings, confidence=math.exp(-math.log(settings.bayes_factor + 1) / (count - 0.5)))


def _on_one_clock(log: Log, run: Sequence[Piece]) -> tuple[Array, Array]:
    values, clock_row = concatenated(run).values, log.sampler.simulator.clock_row
    start, end = run[0].leg.start, run[-1].leg.end
    if clock_row < 0:
        return start + np.arange(len(values)), values
    times = np.linspace(start, end, 2000)
    lanes = [
        lane[np.searchsorted(lane[:, clock_row], times, "right") - 1] for lane in np.moveaxis(values, 2, 0)
    ]
    return times, np.stack(lanes, axis=2)
