"""Equally weighted draws of the trajectories that fit a log."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posto_stream.analysis.infer.course import Course, Unexplained
from posto_stream.analysis.infer.walkers import Walkers
from posto_stream.model.simulator import Array
from posto_stream.monitor.batch import Progress, exact_evidence, streamed_evidence
from posto_stream.monitor.check import requiring
from posto_stream.monitor.effort import default_budget
from posto_stream.monitor.lineage import Piece, runs_of
from posto_stream.monitor.pools import Pool
from posto_stream.monitor.settings import Settings

Runs = Callable[[Array, float], list[list[Piece]]]
"""The paths of some draws, at least up to a time: several runs if copies were loosened on the way."""


class Draws(NamedTuple):
    rows: Array  # at the last record
    runs: Runs
    independent: bool


def by_rejection(course: Course, count: int, key: int, budgets: float) -> Draws | None:
    """From the first record on. It may settle for fewer, and gives None if even those cost too much."""
    settings = Settings(budget=int(budgets * default_budget(course.sampler, Settings())))
    evidence = exact_evidence(course.log, key, settings, max(count, settings.required))
    if evidence is None or evidence.pool is None:
        return None
    return _from_pool(
        course, evidence.pool, min(count, int(evidence.pool.valid)), key, evidence.verdict.exact
    )


def by_resampling(course: Course, count: int, key: int, progress: Progress) -> Draws | Unexplained:
    if course.sampler.noise_free:
        walkers = Walkers(course, count, key, progress)
        starts = walkers.starts
        return walkers.unexplained or Draws(
            walkers.rows, lambda columns, until: [course.run(starts[:, columns], until=until)], False
        )
    evidence = streamed_evidence(course.log, key, requiring(Settings(), count), progress)
    if failed := evidence.first_unexplained:
        return Unexplained(failed.t, failed.cause or "budget", failed.detail or "", failed.mismatch)
    assert evidence.pool is not None
    return _from_pool(course, evidence.pool, count, key, False)


def _from_pool(course: Course, pool: Pool, count: int, key: int, independent: bool) -> Draws:
    picked = pool.picked(count, key)

    def runs(columns: Array, until: float) -> list[list[Piece]]:
        needed = max(int(np.searchsorted([each.leg.start for each in pool.stretches], until, "right")), 1)
        return runs_of(course.sampler, pool.epoch, pool.stretches[:needed], pool.ids[picked[columns]])

    return Draws(pool.rows[:, picked], runs, independent)
