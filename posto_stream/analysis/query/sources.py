"""Where a query's paths come from: the model's `initial`, or the trajectories that fit a log."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from posto_stream.analysis.infer.course import Course
from posto_stream.analysis.infer.draws import Draws, by_rejection, by_resampling
from posto_stream.analysis.query.questions import Question
from posto_stream.analysis.query.runs import MAX_CELLS, Batch, Piece, Runner
from posto_stream.errors import InputError
from posto_stream.model.keys import derive
from posto_stream.model.model import Model
from posto_stream.model.simulator import Leg
from posto_stream.model.starts import draw_start, start_ranges
from posto_stream.monitor import lineage
from posto_stream.monitor.sampler import standing_at
from posto_stream.records import Record

_RUN, _RUN_IF_LONG, _LONG = 3_000, 1_200, 200  # paths that are resampled together, and a log's records
_FUTURES = 5  # of each resampled path, since they cost far less than it did
_FRUGAL, _AMPLE = 0.1, 10  # in the budgets of one record


class FromInitial:
    independent, since, failure = True, 0, None

    def __init__(self, model: Model) -> None:
        ranges = start_ranges(model, {})
        self.single = bool((ranges[:, 0] == ranges[:, 1]).all())
        self.legs = [Leg(0, 0)]

    def draw(self, question: Question, count: int, key: Callable[[], int]) -> Iterator[Batch]:
        yield Batch(draw_start(question.runner.simulator, {}, count, key()), 0, (), key())


class FromLog:
    """Paths start at `since`, pass all the records, also the earlier ones, and go on freely after the last.

    If only a `few` are needed, independent ones are worth a higher price.
    """

    single = False

    def __init__(
        self, model: Model, records: Sequence[Record], start: float | str, seed: int, few: bool
    ) -> None:
        course = Course(model, records)
        times = [stretch.leg.end for stretch in course.stretches]
        self.since = _moment(model, start, times[0], times[-1])
        if model.transitions and self.since < times[-1] and self.since not in times:
            # A chain's paths can be cut only where a leg ends.
            course = Course(model, [*course.log.records, Record(self.since, {}, stream=course.log.stream)])
        self._course, self._end = course, standing_at(course.stretches[-1].leg)
        self.legs = [*(stretch.leg for stretch in course.stretches), self._end]
        self.failure: str | None = None
        pilot = by_rejection(course, 1, derive(seed, "pilot"), 1 if few else _FRUGAL)
        self._rejection_serves, self.independent = pilot is not None, bool(pilot and pilot.independent)

    def draw(self, question: Question, count: int, key: Callable[[], int]) -> Iterator[Batch]:
        if not self.independent:
            count = _RUN if len(self._course.stretches) < _LONG else _RUN_IF_LONG
        if (draws := self._draws(count, key())) is None:
            return
        runner, (_, end, inputs, _) = question.runner, self._end
        if self.since >= end:
            rows = draws.rows.repeat(_FUTURES if question.reach and not self.independent else 1, axis=1)
            rows = runner.simulator.advance(rows, Leg(end, self.since, inputs), key=key()).rows
            yield Batch(rows, self.since, inputs, key())
            return
        until, first, width = self.since + question.reach, 0, 32
        while first < draws.rows.shape[1]:
            columns = np.arange(first, min(first + width, draws.rows.shape[1]))
            run = [piece for part in draws.runs(columns, until) for piece in part]
            if run[0].leg.start > self.since:
                self.failure = (
                    f"the log is too long to remember paths before t={run[0].leg.start}; use --from"
                )
                return
            yield Batch(draws.rows[:, columns], end, inputs, key(), self._past(runner, run, until))
            cells = sum(len(piece.paths.values) for piece in run) * runner.row_cells
            first, width = first + width, max(2 * MAX_CELLS // cells, 32)

    def _draws(self, count: int, key: int) -> Draws | None:
        if self._rejection_serves:
            return by_rejection(self._course, count, key, _AMPLE)
        for attempt in range(3):  # a run may lose its way by chance
            draws = by_resampling(self._course, count, derive(key, attempt), lambda _: None)
            if isinstance(draws, Draws):
                return draws
            detail = draws.detail
        self.failure = f"no path through the records was found: {detail}"
        return None

    def _past(self, runner: Runner, run: list[lineage.Piece], until: float) -> Piece:
        """The paths again, now with the query's probes."""
        pieces = []
        for _, leg, paths, key, ids in run:
            if max(leg.start, self.since) < leg.end and leg.start <= until:
                noise = None if runner.chain else paths.noise
                traced = runner.simulator.trace(paths.values[0], leg, key=key, ids=ids, noise=noise)
                early = 0 if runner.chain else int(max(self.since - leg.start, 0))
                pieces.append(runner.piece(traced, leg.start).samples(early, len(traced.values)))
        rows, probes, clocks = zip(*pieces, strict=True)
        clock = np.concatenate([*(each[:-1] for each in clocks), clocks[-1][-1:]])
        return Piece(np.concatenate(rows), np.concatenate(probes), clock)


def _moment(model: Model, start: float | str, first: float, last: float) -> float:
    try:
        t = float({"first": first, "last": last}.get(str(start).lower(), start))
    except ValueError:
        t = math.nan
    if not first <= t <= last + 1e6 or (t % 1 and not model.transitions):
        kind = "a time" if model.transitions else "a whole step"
        raise InputError(f"paths start from first, last or {kind} from {first} on, not {start}")
    return t if t % 1 else int(t)
