"""Whether a model explains a log, with which parameters, and how."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import field

from posto_stream.analysis.infer.course import Course, Unexplained
from posto_stream.analysis.infer.draws import Draws, by_rejection, by_resampling
from posto_stream.analysis.infer.enumeration import Enumeration, TooMany
from posto_stream.analysis.states import state_keys
from posto_stream.events import Message
from posto_stream.model.expression import named
from posto_stream.model.keys import derive
from posto_stream.model.model import Model
from posto_stream.model.simulator import Array, Simulator
from posto_stream.monitor.batch import Progress
from posto_stream.monitor.lineage import Piece, concatenated
from posto_stream.records import Interval, Record

_MOST_VALUES, _BINS = 200, 30
_SECOND_TRY = 6  # times the draws, before a record is blamed
_FEW = 200


class Spread(Message, frozen=True):
    """`shares` belong to the `values` of a whole number, or else to the bins between `edges`."""

    mean: float
    median: float
    central_90: Interval
    shares: list[float]
    values: list[float] | None = None
    edges: list[float] | None = None


class Witness(Message, frozen=True):
    """One trajectory that fits, laid out as a counterexample is."""

    t0: int | float
    parameters: dict[str, float]
    states: dict[str, list[float]]
    observed: dict[str, list[float]]  # the definitions that the log reads
    inputs: dict[str, list[float]]
    noise: dict[str, list[float]]
    clock: list[float] | None = None


class Inference(Message, frozen=True):
    consistent: bool | None  # None if the search fell short
    exact: bool
    method: str  # enumerated, or sampled
    parameters: dict[str, Interval]
    distributions: dict[str, Spread] = field(default_factory=dict)
    fitting: int | None = None  # of the combinations of parameters, if enumerated
    combinations: int | None = None
    samples: int | None = None
    independent: bool | None = None
    first_unexplained: Unexplained | None = None
    witness: Witness | None = None


class Findings(NamedTuple):
    inference: Inference
    values: Array = np.empty((0, 0))  # (parameters, n), for plots
    weights: Array = np.empty(0)


def infer(
    model: Model,
    records: Sequence[Record],
    *,
    seed: int = 0,
    samples: int = 4_000,
    progress: Progress = lambda _: None,
) -> Findings:
    course = Course(model, records)
    with suppress(TooMany):
        return _enumerated(course, Enumeration(course))
    draws = _drawn(course, samples, seed, progress)
    if isinstance(draws, Unexplained):
        consistent = False if draws.cause == "mismatch" else None
        return Findings(Inference(consistent, False, "sampled", {}, first_unexplained=draws))

    def run_of(column: int) -> list[Piece]:
        runs = draws.runs(np.array([column]), math.inf)
        if len(runs) > 1:
            # No noise leads to a loosened copy. With the parameters fixed, there is nothing to loosen.
            fixed = dict(zip(model.parameters, _parameters(model, draws.rows)[:, column], strict=True))
            pinned = replace(model, parameters={name: (value, value) for name, value in fixed.items()})
            if isinstance(again := _drawn(Course(pinned, records), 1, seed, progress), Draws):
                runs = again.runs(np.array([0]), math.inf)
        return runs[-1]

    count = draws.rows.shape[1]
    weights = np.full(count, 1 / count)
    return _summary(course, draws.rows, weights, run_of, False, samples=count, independent=draws.independent)


def _drawn(course: Course, count: int, seed: int, progress: Progress) -> Draws | Unexplained:
    draws = by_rejection(course, count, derive(seed, "infer"), 0.05 if course.sampler.noise_free else 1)
    found = draws or by_resampling(course, max(count, 500), derive(seed, "first try"), progress)
    if isinstance(found, Draws) or not _doubtful(found):
        return found
    # More draws cure a mismatch that was bad luck, and fewer can be taken through on the budget.
    count = _SECOND_TRY * max(count, 500) if found.cause == "mismatch" else _FEW
    second = by_resampling(course, count, derive(seed, "second try"), progress)
    further = isinstance(second, Draws) or (second.t, second.cause == "mismatch") > (found.t, False)
    return second if further else found


def _doubtful(failed: Unexplained) -> bool:
    """Not a record that lies further from the trajectories than they are spread, or after they died out."""
    spreads = ((miss.reached[1] - miss.reached[0], miss.by) for miss in (failed.mismatch or {}).values())
    far = any(0 < spread < by for spread, by in spreads)
    return failed.cause in ("mismatch", "budget") and failed.scarce_from is None and not far


def _enumerated(course: Course, every: Enumeration) -> Findings:
    model = course.model
    combinations = math.prod(round(high - low) or 1 for low, high in _parameters(model, course.ranges))
    if failed := every.unexplained:
        return Findings(
            Inference(
                False, True, "enumerated", {}, fitting=0, combinations=combinations, first_unexplained=failed
            )
        )
    fitting = len(np.unique(state_keys(_parameters(model, every.rows))))
    return _summary(
        course, every.rows, every.weights, every.witness, True, fitting=fitting, combinations=combinations
    )


def _summary(
    course: Course,
    rows: Array,
    weights: Array,
    run_of: Callable[[int], list[Piece]],
    exact: bool,
    **counts: int,
) -> Findings:
    model, values = course.model, _parameters(course.model, rows)
    named_values = dict(zip(model.parameters, values, strict=True))
    spreads = {name: _spread(row, weights, name in model.integers) for name, row in named_values.items()}
    medians = np.array([spread.median for spread in spreads.values()])[:, None]
    offsets = (abs(values - medians) / (np.ptp(values, axis=1)[:, None] + 1e-300)).sum(axis=0)
    inference = Inference(
        True, exact, "enumerated" if exact else "sampled",
        {name: (float(row.min()), float(row.max())) for name, row in named_values.items()},
        spreads,
        witness=_witness(course, run_of(int(np.lexsort([-weights, offsets])[0]))),
        **counts,  # type: ignore[arg-type]
    )  # fmt: skip
    return Findings(inference, values, weights)


def _parameters(model: Model, rows: Array) -> Array:
    return rows[len(model.states) : len(model.states) + len(model.parameters)]


def _spread(row: Array, weights: Array, whole: bool) -> Spread:
    low, median, high = np.quantile(row, [0.05, 0.5, 0.95], weights=weights, method="inverted_cdf").tolist()
    summary = float(row @ weights), median, (low, high)
    values, places = np.unique(row, return_inverse=True)
    if len(values) <= (_MOST_VALUES if whole else _BINS):
        return Spread(*summary, np.bincount(places, weights).tolist(), values=values.tolist())
    edges = np.linspace(values[0], values[-1], _BINS + 1)
    if whole:  # each bin holds as many whole numbers as the next
        edges = values[0] - 0.5 + np.arange(_BINS + 1) * math.ceil((np.ptp(values) + 1) / _BINS)
    return Spread(*summary, np.histogram(row, edges, weights=weights)[0].tolist(), edges=edges.tolist())


def _witness(course: Course, run: list[Piece]) -> Witness:
    model, simulator = course.model, course.simulator
    read = {name for stretch in course.stretches for name in stretch.readings}
    observed = [name for name in model.definitions if name in read]
    paths = concatenated(run, Simulator(model, [named(name) for name in (*observed, *model.inputs)]))
    rows, probes, noise = (part[:, :, 0].T.tolist() for part in (paths.values, paths.probes, paths.noise))
    return Witness(
        run[0].leg.start,
        {name: row[0] for name, row in zip(model.parameters, rows[len(model.states) :], strict=False)},
        dict(zip(model.states, rows, strict=False)),
        dict(zip(observed, probes, strict=False)),
        dict(zip(model.inputs, probes[len(observed) :], strict=True)),
        dict(zip(simulator.noise_names, noise, strict=False)),
        rows[simulator.clock_row] if model.transitions else None,
    )
