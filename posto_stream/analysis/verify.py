"""Re-checks a counterexample against the model and the log, without the kernel or the sampler."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence

from posto_stream.analysis.precise import Moment
from posto_stream.analysis.verify_steps import Rejected, Run, check_steps
from posto_stream.events import Counterexample, Message
from posto_stream.model.expression import named
from posto_stream.model.model import Model
from posto_stream.records import GAUSSIAN_REACH, ROUNDING, Interval, Record


class Verification(Message, frozen=True, tag="verification"):
    accepted: bool
    t: int | float | None  # the first step that fails, or else the violation's
    detail: str
    steps: int
    records: int  # that it passes


def verify(counterexample: Counterexample, model: Model, log: Sequence[Record] | None = None) -> Verification:
    """Without a log no record is checked: those that it carries do not say how the sensors err."""
    if log is None:
        own = [Record(box.t, box.state) for box in counterexample.records]
        return _verify(counterexample, model, own, logged=False)
    results = [_verify(counterexample, model, part, logged=True) for part in _segments(log)]
    return max(results, key=lambda each: (each.accepted, -math.inf if each.t is None else each.t))


def _segments(log: Sequence[Record]) -> list[list[Record]]:
    """After a reboot the steps may repeat, and no trajectory crosses it."""
    segments: list[list[Record]] = [[]]
    for record in log:
        if record.handling == "gap" and segments[-1]:
            segments.append([])
        if record.handling != "check":
            segments[-1].append(record)
    return [sorted(segment, key=lambda record: record.t) for segment in segments]


def _verify(
    counterexample: Counterexample, model: Model, records: list[Record], logged: bool
) -> Verification:
    try:
        run = Run(counterexample, model)
        if logged:
            run.take_inputs(records)
    except Rejected as failure:
        return Verification(False, failure.t, str(failure), 0, 0)
    within = [record for record in records if logged and run.times[0] <= record.t <= run.times[-1]]
    failures = [
        *_failures(_check_start, run, records, logged),
        *_failures(check_steps, run),
        *_failures(_check_records, run, within),
    ] or [*_failures(_check_violation, run, records)]
    steps, violation = len(run.times) - 1, counterexample.violation
    if failures:
        first = min(failures, key=lambda failure: failure.t or 0)
        return Verification(False, first.t, str(first), steps, sum(r.t < (first.t or 0) for r in within))
    passed = f"{len(within):,} of the log's {len(records):,} records"
    claim = f"{violation.property} fails" if violation.property else f"{violation.constraint} holds"
    passed = f", through {passed}" if logged else " (without a log, no record was checked)"
    detail = f"the model allows all {steps:,} steps{passed}; {claim}"
    return Verification(True, violation.t, detail, steps, len(within))


def _failures(check: Callable[..., None], *arguments: object) -> Iterator[Rejected]:
    try:
        check(*arguments)
    except Rejected as failure:
        yield failure


def _check_start(run: Run, records: list[Record], logged: bool) -> None:
    model, t0 = run.model, run.times[0]
    for name, bounds in model.parameters.items():
        _expect_within(t0, f"the parameter {name}", run.parameters[name], bounds, "its range")
    at_start = [record for record in records if record.t == t0]
    if not at_start and (logged or t0 != 0):
        raise Rejected(t0, "it starts where there is no record" + ("" if logged else ", and not at t=0"))
    # Later in a log, a state that no record shows may have gone anywhere.
    if t0 == (records[0].t if logged else 0):
        seen = {name for record in at_start for name in model.readings(record)}
        for name, bounds in model.initial.items():
            if name not in seen:
                _expect_within(t0, name, run.states[name][0], bounds, "its initial range")
    for name in model.integers:
        if (value := run.values(0)[name]) % 1:
            raise Rejected(t0, f"{name} is {value!r}, not a whole number")


def _expect_within(t: float, what: str, value: float, bounds: Interval, place: str, slack: float = 0) -> None:
    low, high = bounds
    slack += 1e-14 * max(abs(low), abs(high))
    if not low - slack <= value <= high + slack:
        raise Rejected(t, f"{what} is {value!r}, outside {place} [{low!r}, {high!r}]")


def _check_records(run: Run, records: list[Record]) -> None:
    for record in records:
        values = run.values(bisect_right(run.times, record.t) - 1, record.t)
        for name, (low, high) in {**run.model.readings(record), **(record.at_step or {})}.items():
            if name in run.states:
                value, slack = values[name], 0.0
            else:
                value, slack = map(float, Moment(run.precise, values).measure(named(name)))
            middle = (low + high) / 2
            if deviation := (record.deviations or {}).get(name):
                low, high = middle - GAUSSIAN_REACH * deviation, middle + GAUSSIAN_REACH * deviation
            else:
                slack += max(0, ROUNDING * max(abs(middle), 1e-3) - (high - low) / 2)
            if period := (record.periods or {}).get(name):
                slack += 1e-14 * abs(value)
                value = middle + math.remainder(value - middle, period)
            _expect_within(record.t, name, value, (low, high), "the record's", slack)


def _check_violation(run: Run, records: list[Record]) -> None:
    violation = run.counterexample.violation
    index = bisect_right(run.times, violation.t) - 1
    if not run.times[0] <= violation.t <= run.times[-1] or (violation.t % 1 and not run.model.transitions):
        raise Rejected(
            violation.t, f"the violation is at none of its steps, {run.times[0]} to {run.times[-1]}"
        )
    following = next((record.t for record in records if record.t >= violation.t), -math.inf)
    if following > run.times[-1]:
        raise Rejected(run.times[-1], f"it ends before the record at t={following}, which could rule it out")
    if violation.property is not None:
        from posto_stream.analysis.verify_property import check_property  # which loads numba

        check_property(run, index, max(0, int(run.times[0] - records[0].t)) if records else 0)
        return
    unsafe = {"".join(each.text.split()): each.unsafe for each in run.model.constraints}
    if (condition := unsafe.get("".join(violation.constraint.split()))) is None:
        raise Rejected(violation.t, f"the model has no constraint {violation.constraint}")
    values = run.values(index, violation.t)
    if not any(Moment(arithmetic, values).holds(condition) for arithmetic in run.arithmetics):
        state = ", ".join(f"{name} = {values[name]!r}" for name in run.states if name in condition.names())
        raise Rejected(violation.t, f"{violation.constraint} does not hold there{': ' * bool(state)}{state}")
