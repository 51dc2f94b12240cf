"""The whole search: each constraint and property in turn, since their margins need not share a unit."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from posto_stream.analysis.falsify.climbing import climb
from posto_stream.analysis.falsify.course import steps_ahead, with_waypoints
from posto_stream.analysis.falsify.goals import Meter, Violating, progressing
from posto_stream.analysis.falsify.inputs import FreeInputs
from posto_stream.analysis.falsify.moves import Moves
from posto_stream.analysis.falsify.seeding import Unexplained, first_points
from posto_stream.analysis.falsify.space import Space
from posto_stream.analysis.falsify.splitting import Descent, Shape, descend
from posto_stream.analysis.safety import require_constraints
from posto_stream.errors import InputError
from posto_stream.events import Counterexample, Message, Outcome
from posto_stream.model.keys import derive
from posto_stream.model.margins import untied
from posto_stream.model.model import Model
from posto_stream.model.simulator import Array
from posto_stream.monitor.batch import Log
from posto_stream.monitor.sampler import sampler_for
from posto_stream.records import Interval, Record

_ATTEMPTS = 4
_FLAT = 3  # different scores among the first runs
_LEVEL_SAMPLES, _CONFINED_LEVEL_SAMPLES = 3072, 8192
_BUDGET, _COORDINATE, _STRETCH = 15e9, 8, 3e4  # in the nanoseconds of Sampler.step_cost


class Finding(Message, frozen=True):
    constraint: str  # the text of the constraint or formula
    property: str | None
    violated: bool
    risk: float | None  # None if splitting did not reach a violation
    risk_below: float | None  # then, the probability of coming as close as it did
    robustness: float  # the least that was reached
    rough: bool = False  # the chains hardly moved, so the risk may be far off


class Falsification(Message, frozen=True, tag="falsification"):
    verdict: Outcome  # never SAFE, since a search proves nothing
    counterexample: Counterexample | None  # of the likeliest violation
    risk: float | None  # of any violation
    robustness: float
    findings: tuple[Finding, ...]
    start: int | float
    end: int | float
    runs: int  # simulated in all
    steps: int  # of those runs; for a chain, the jumps that they had room for
    steps_to_counterexample: int | None
    detail: str | None = None


class _Searched(NamedTuple):
    finding: Finding
    goal: Violating
    violating: Array | None  # points, distributed as the violating runs are


def falsify(
    model: Model,
    records: Sequence[Record] = (),
    *,
    steps: float | None = None,
    input_ranges: Mapping[str, Interval] | None = None,
    segments: int = 5,
    budget: float | None = None,
    seed: int | None = 0,
    progress: Callable[[float], None] = lambda share: None,
) -> Falsification:
    """Runs go through the records, and then `steps` further. `budget` counts the steps of all runs."""
    require_constraints(model)
    records, seed = list(records), seed or 0
    steps = steps_ahead(model, records, steps)
    if input_ranges and records:
        raise InputError("a log gives the inputs, so they cannot be searched too")
    inputs = FreeInputs(model, input_ranges or {}, segments, max(steps, 1))
    course = with_waypoints(model, records, steps)
    spaces = [Space(sampler_for(each), Log(each, course).stretches()) for each in _targets(inputs.model)]
    span = spaces[0].stretches[0].leg.end, spaces[0].stretches[-1].leg.end
    meter = Meter(budget or _default_budget(spaces), progress)
    shape = _shape(spaces[0], meter.budget / len(spaces))

    def effort() -> tuple[int, int]:
        return meter.spent // spaces[0].steps, meter.spent

    try:
        starts = first_points(Moves(spaces[0], meter, derive(seed, "start")), records, shape, seed)
    except Unexplained as why:
        return Falsification("UNKNOWN", None, None, np.nan, (), *span, *effort(), None, str(why))

    searched = []
    for index, space in enumerate(spaces):
        meter.limit = meter.spent + (meter.budget - meter.spent) / (len(spaces) - index)
        searched.append(_search(Moves(space, meter, derive(seed, index)), starts, shape))
    findings = tuple(each.finding for each in searched)
    violated = sorted(
        (each for each in searched if each.finding.violated), key=lambda s: -(s.finding.risk or 0)
    )
    found = None
    if violated:
        goal, last = violated[0].goal, max((record.t for record in records), default=0)
        found = _trimmed(inputs.restored(goal.space.counterexample(goal.best)), last)
    least = min(each.robustness for each in findings)
    return Falsification(
        "UNSAFE" if found else "UNKNOWN", found, _union(violated), least, findings, *span, *effort(),
        meter.first_violation,
    )  # fmt: skip


def _targets(model: Model) -> list[Model]:
    if len(model.constraints) + len(model.properties) == 1:
        return [model]
    return [
        *(replace(model, constraints=(each,), properties={}) for each in model.constraints),
        *(replace(model, constraints=(), properties={name: each}) for name, each in model.properties.items()),
    ]


def _default_budget(spaces: Sequence[Space]) -> float:
    space = max(spaces, key=lambda each: each.sampler.step_cost)
    handling = _COORDINATE * space.size + _STRETCH * len(space.stretches) / _shape(space, np.inf).chains
    return _BUDGET * len(spaces) ** 0.5 / (space.sampler.step_cost + handling / space.steps)


def _shape(space: Space, budget: float) -> Shape:
    """Levels are as large as leaves room for a dozen. With many coordinates, chains are few and long."""
    most = _CONFINED_LEVEL_SAMPLES if space.readings else _LEVEL_SAMPLES
    samples = int(np.clip(budget / space.steps / 12, 512, most))
    chains = max(32, samples // (8 if space.size <= 8 else 32) & -32)
    return Shape(chains, samples // chains)


def _search(moves: Moves, starts: Array, shape: Shape) -> _Searched:
    """A dead end, such as a record's box close to the limit, is set aside for a new attempt."""
    space, model, meter, limit = moves.space, moves.space.sampler.model, moves.meter, moves.meter.limit
    goal, dead_ends, risk = Violating(space, meter), list[tuple[Descent, Array]](), None
    moves.study(starts)
    meter.limit = limit - 0.15 * (limit - meter.spent)
    # Where a property's robustness is flat, or has led nowhere, one attempt goes by its degree of violation.
    graded = int(len(np.unique(goal(starts).scores)) > _FLAT) if model.properties else None
    for attempt in range(_ATTEMPTS + bool(model.properties)):
        if attempt == graded:
            goal.set_aside[:] = False
        descent = descend(moves, progressing(goal) if attempt == graded else goal, starts, shape)
        if descent.arrived:
            risk = descent.probability
            break
        dead_ends.append((descent, goal.set_aside.copy()))
        if attempt == graded:
            continue
        visits = np.bincount(goal(descent.points).stretches, minlength=len(space.stretches))
        goal.set_aside |= visits >= min(visits.max(), shape.chains / 10)
        if goal.set_aside.all() or meter.exhausted:
            break
    for index, (dead_end, goal.set_aside) in enumerate(dead_ends):
        meter.limit = meter.spent + (limit - meter.spent) / (len(dead_ends) - index)
        climb(moves, goal, dead_end.points)

    name = next(iter(model.properties), None)
    text = model.properties[name].text if name else model.constraints[0].text
    below = None if risk else max(each.probability for each, _ in dead_ends)
    finding = Finding(text, name, goal.least < 0, risk, below, untied(goal.least), moves.rough)
    return _Searched(finding, goal, descent.points if risk else None)


def _union(searched: Sequence[_Searched]) -> float | None:
    """Each violation adds the share of its runs that break none of the likelier ones."""
    total = 0.0
    for index, (finding, _, points) in enumerate(searched):
        if finding.risk and points is not None:
            earlier = [each.goal.space.outcomes(points).margins.min(axis=0) < 0 for each in searched[:index]]
            total += finding.risk * (1 - float(np.any(earlier, axis=0).mean()))
    return min(total, 1.0) or None


def _trimmed(found: Counterexample, last_record: float) -> Counterexample:
    """Without what follows both the violation and the last record."""
    end = max(found.violation.t, last_record)
    length = bisect_right(found.clock, end) if found.clock else int(end - found.t0) + 1
    return structs.replace(
        found,
        states={name: values[:length] for name, values in found.states.items()},
        inputs={name: values[:length] for name, values in found.inputs.items()},
        noise={name: values[: length - 1] for name, values in found.noise.items()},
        clock=found.clock and found.clock[:length],
        seeds=tuple(each for each in found.seeds if each[0] < end),
    )
