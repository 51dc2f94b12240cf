"""Whether each step of a counterexample is one that the model can take."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

import numpy as np

from posto_stream.analysis.precise import DOUBLE_ROUNDING, SINGLE_ROUNDING, Arithmetic, Moment
from posto_stream.events import Counterexample
from posto_stream.model.expression import Node, named
from posto_stream.model.model import CHAIN_NOISE, Distribution, Model
from posto_stream.records import Record


class Rejected(Exception):
    def __init__(self, t: float | None, why: str) -> None:
        super().__init__(why)
        self.t = t


class Run:
    """A counterexample whose names and lengths fit the model."""

    def __init__(self, counterexample: Counterexample, model: Model) -> None:
        self.counterexample, self.model = counterexample, model
        self.states, self.parameters = counterexample.states, counterexample.parameters
        _expect_names("states", self.states, model.states)
        _expect_names("parameters", self.parameters, model.parameters)
        _expect_names("inputs", counterexample.inputs or model.inputs, model.inputs)
        _expect_names("noise", counterexample.noise, CHAIN_NOISE if model.transitions else model.noise)
        length, t0 = len(self.states[model.states[0]]), counterexample.t0
        if not length or (t0 % 1 and not model.transitions):
            raise Rejected(None, "it has no states, or t0 is not a whole number")
        _expect_lengths(self.states | counterexample.inputs, length)
        _expect_lengths(counterexample.noise, length - 1)
        self.times: Sequence[float] = range(int(t0), int(t0) + length)
        if model.transitions:
            self.times = clock = counterexample.clock or []
            _expect_lengths({"clock": clock}, length)
            if clock[0] != t0 or any(later < earlier for earlier, later in pairwise(clock)):
                raise Rejected(None, "its clock must start at t0 and never go back")
        self.inputs = counterexample.inputs or {
            name: [value] * length for name, value in model.inputs.items()
        }
        self.logged_inputs = self.inputs
        # The model means doubles, so where rounding decides a comparison, theirs counts too.
        self.precise = Arithmetic(model, 128)
        self.arithmetics = (self.precise, Arithmetic(model, 53))

    def take_inputs(self, records: Sequence[Record]) -> None:
        """Each input holds from its record until the next value."""
        self.logged_inputs = {}
        for name, default in self.model.inputs.items():
            changes = [(r.t, r.inputs[name]) for r in records if r.inputs and name in r.inputs]
            times, values = np.transpose([(-math.inf, default), *changes])
            self.logged_inputs[name] = values[np.searchsorted(times, self.times, side="right") - 1].tolist()
        self.inputs = self.counterexample.inputs or self.logged_inputs

    def values(self, index: int, t: float | None = None) -> dict[str, float]:
        series = {name: values[index] for name, values in (self.states | self.inputs).items()}
        return {"t": self.times[index] if t is None else t, **self.parameters, **series}

    def noise(self, index: int) -> dict[str, float]:
        return {name: values[index] for name, values in self.counterexample.noise.items()}


def _expect_names(part: str, found: Collection[str], wanted: Collection[str]) -> None:
    if set(found) != set(wanted):
        theirs, ours = (", ".join(names) or "none" for names in (found, wanted))
        raise Rejected(None, f"its {part} ({theirs}) are not the model's ({ours})")


def _expect_lengths(series: Mapping[str, Sequence[float]], length: int) -> None:
    for name, values in series.items():
        if len(values) != length:
            raise Rejected(None, f"{name} has {len(values):,} values where {length:,} belong")


def check_steps(run: Run) -> None:
    """Each step starts from the saved state, so that rounding does not build up and a fault has a place."""
    if run.model.dynamics:
        _check_python(run)
        return
    take = _jump if run.model.transitions else _step
    for index, t in enumerate(run.times):
        for name, held in run.inputs.items():
            if held[index] != (logged := run.logged_inputs[name][index]):
                raise Rejected(t, f"the input {name} is {held[index]!r}, but the log has {logged!r}")
        if index < len(run.times) - 1:
            _check_noise(run, index)
            values = run.values(index) | ({} if run.model.transitions else run.noise(index))
            try:
                take(run, index, Moment(run.precise, values))
            except Rejected:
                take(run, index, Moment(run.arithmetics[1], values))


def _check_noise(run: Run, index: int) -> None:
    chain = dict(
        zip(CHAIN_NOISE, (Distribution("exponential", (1,)), Distribution("uniform", (0, 1))), strict=True)
    )
    for name, value in run.noise(index).items():
        kind, values, _ = (chain if run.model.transitions else run.model.noise)[name]
        if kind == "uniform":
            slack = 1e-15 * max(map(abs, values))
            possible = values[0] - slack <= value <= values[1] + slack
        elif kind == "choice":
            possible = value in values
        elif kind == "normal":
            possible = values[1] > 0 or value == values[0]
        else:
            possible = kind == "student_t" or value >= 0
        if not possible:
            law = f"{kind}({', '.join(map(repr, values))})"
            raise Rejected(run.times[index], f"the noise {name} is {value!r}, which {law} cannot give")


def _step(run: Run, index: int, moment: Moment, update: Mapping[str, Node] | None = None) -> None:
    update = run.model.equations if update is None else update
    for state in run.model.states:
        computed, slack = moment.measure(update.get(state) or named(state))
        if state in run.model.integers:
            computed, slack = run.precise.apply("round", computed), 0.0
        _expect_state(run, state, index + 1, float(computed), slack)


def _expect_state(run: Run, state: str, index: int, computed: float, slack: float) -> None:
    saved = run.states[state][index]
    if not (math.isfinite(computed) and abs(saved - computed) <= slack):
        raise Rejected(run.times[index], f"{state} is {saved!r}, but the model gives {computed!r}")


def _jump(run: Run, index: int, moment: Moment) -> None:
    now, then = run.times[index], run.times[index + 1]
    wait, pick = (run.noise(index)[name] for name in CHAIN_NOISE)
    rates = [moment.value(rate) if moment.holds(guard) else 0 for guard, rate, _ in run.model.transitions]
    if not all(0 <= rate < math.inf for rate in rates):
        raise Rejected(now, "a rate is negative or not finite")
    total = sum(rates)
    arrival = float(now + wait / total) if total else math.inf
    slack = DOUBLE_ROUNDING * (then - now) + 4 * math.ulp(then)
    if arrival < then - slack:
        raise Rejected(then, f"its wait ends at t={arrival!r}, before the clock does")
    if arrival > then + slack:  # no jump came before a record's time; waiting is memoryless
        _step(run, index, moment, {})
        return
    cumulative = 0
    for rate, transition in zip(rates, run.model.transitions, strict=True):
        cumulative += rate
        if cumulative > pick * total:
            _step(run, index, moment, transition.update)
            return
    raise Rejected(now, "its pick chooses no transition")


def _check_python(run: Run) -> None:
    """Python code cannot be run in mpmath, so it is run again as it is, from the saved seeds."""
    model, t0, end = run.model, int(run.times[0]), int(run.times[-1])
    calls = list(run.counterexample.seeds) or [(t0, 0)]
    starts = [start for start, _ in calls]
    if (
        starts != sorted(starts)
        or starts[0] != t0
        or starts[-1] > end
        or any(not 0 <= s < 2**64 for _, s in calls)
    ):
        raise Rejected(None, "its seeds do not fit its steps")
    assert model.dynamics
    for (start, seed), stop in zip(calls, [*starts[1:], end], strict=True):
        first = np.array([[run.states[state][start - t0]] for state in model.states])
        path = model.dynamics(first, start, stop - start, np.array([seed], dtype=np.uint64))[:, :, 0]
        for index, values in enumerate(path.tolist(), start - t0 + 1):
            for state, value in zip(model.states, values, strict=True):
                # The code may compute in single precision, whose rounding can depend on the batch.
                slack = SINGLE_ROUNDING / 10 * max(abs(value), abs(run.states[state][index - 1]))
                _expect_state(run, state, index, value, slack)
