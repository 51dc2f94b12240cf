"""The verdict on a whole log, and the trajectories behind it."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from posto_stream.events import Alarm, Verdict
from posto_stream.model.keys import derive
from posto_stream.model.model import Model
from posto_stream.model.simulator import Array
from posto_stream.monitor.batch import (
    Evidence,
    Log,
    Progress,
    exact_budget,
    exact_evidence,
    streamed_evidence,
)
from posto_stream.monitor.effort import default_budget
from posto_stream.monitor.lineage import Piece, concatenated, runs_of
from posto_stream.monitor.settings import MAX_REQUIRED, Settings
from posto_stream.records import Record

THOROUGH = 48_000
"""Valid trajectories that miss a risk of 0.01% less than once in a hundred runs."""

_WELL_MEASURED = 200  # unsafe trajectories
_MEASURING_SHARE = 1 / 6  # of the exact budget, for the risk of a violation that is already found
_THOROUGH_BUDGETS = 5


class Examination(NamedTuple):
    verdict: Verdict
    alarms: tuple[Alarm, ...]
    times: Array  # the step of each sample
    paths: Array  # (samples, rows, n): some valid trajectories
    tried: int


class Posterior(NamedTuple):
    run: list[Piece]  # leg by leg: from the first record, unless sampling had to start again
    first_unexplained: Verdict | None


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
        times, values = _on_one_clock(log, _picked(log, evidence, paths, seed or 0))
    return Examination(evidence.verdict, log.alarms, times, values, evidence.tries)


def posterior(model: Model, records: Iterable[Record], count: int, *, seed: int = 0) -> Posterior:
    """About `count` equally weighted draws of the valid trajectories, or none if none was found."""
    log, settings = Log(model, records), requiring(Settings(), count)
    exact = exact_evidence(log, seed, settings, settings.required)
    evidence = exact or streamed_evidence(log, seed, settings)
    return Posterior(_picked(log, evidence, count, seed), evidence.first_unexplained)


def _picked(log: Log, evidence: Evidence, count: int, seed: int) -> list[Piece]:
    if not (pool := evidence.pool):
        return []
    columns = pool.picked(min(count, pool.count) if evidence.verdict.exact else count, derive(seed, "pick"))
    return runs_of(log.sampler, pool.epoch, pool.stretches, pool.ids[columns])[-1]


def _weighed(log: Log, seed: int, settings: Settings, progress: Progress | None) -> Evidence:
    """K trajectories decide, unless they come close to a limit: then a rarer violation is looked for."""
    exact = exact_evidence(log, seed, settings, settings.required, progress)
    first = exact or streamed_evidence(log, seed, settings, progress)
    verdict = first.verdict
    settled = log.alarms or verdict.verdict == "UNKNOWN" or verdict.risk * verdict.valid >= _WELL_MEASURED
    if settled or not first.near or verdict.valid >= THOROUGH:
        return first
    affordable = verdict.valid * exact_budget(log, settings) / (exact.steps + 1) if exact else 0
    second: Evidence | None = None
    if verdict.verdict == "UNSAFE":
        # The second draw stands alone: a risk from a draw that chose to stop would be too high.
        count = int(min(THOROUGH, 1.5 * _WELL_MEASURED / verdict.risk if verdict.risk else THOROUGH))
        if (most := int(affordable * _MEASURING_SHARE)) > 2 * verdict.valid:
            second = exact_evidence(log, seed, settings, min(count, most), progress)
    elif affordable > THOROUGH:
        second = exact_evidence(log, seed, settings, THOROUGH, progress)
    else:
        second = _streamed_thoroughly(log, seed, settings, progress, None if exact else first)
    return second if second and _standing(second.verdict) >= _standing(verdict) else first


def _standing(verdict: Verdict) -> tuple[int, ...]:
    """Which of two verdicts on one log to report. Running out of budget takes nothing from an earned SAFE."""
    outcomes = [verdict.verdict, *(each.verdict for each in (verdict.properties or {}).values())]
    return outcomes.count("UNSAFE"), verdict.cause == "numeric", verdict.verdict == "SAFE", verdict.exact


def _streamed_thoroughly(
    log: Log, seed: int, settings: Settings, progress: Progress | None, usual: Evidence | None
) -> Evidence:
    """With as many trajectories as are affordable, judged by what the usual number cost."""
    usual = usual or streamed_evidence(log, seed, settings, progress)
    affordable = _THOROUGH_BUDGETS * default_budget(log.sampler, settings) / (usual.steps + 1)
    count = int(min(THOROUGH, settings.required * affordable))
    if usual.verdict.verdict != "SAFE" or count <= 2 * settings.required:
        return usual
    return streamed_evidence(log, seed, requiring(settings, count), progress)


def requiring(settings: Settings, count: int) -> Settings:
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
