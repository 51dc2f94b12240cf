"""One trajectory, taken a step at a time with chosen or drawn noise."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from posto_stream.errors import InputError, suggestion
from posto_stream.logic.live import watcher_for
from posto_stream.model.expression import Node, named
from posto_stream.model.keys import derive
from posto_stream.model.margins import signed, untied
from posto_stream.model.model import Model, pick_for
from posto_stream.model.simulator import Array, Leg, Simulator
from posto_stream.model.starts import draw_start
from posto_stream.records import Record

MAX_STEPS = 200_000
JUMP = "transition"


class Moment(NamedTuple):
    t: int | float
    rows: Array
    signals: dict[str, float]
    margins: dict[str, float]  # of each constraint
    broken: tuple[str, ...]  # the constraints and properties that fail here
    rates: list[float]  # of a chain's transitions
    inputs: dict[str, float]  # which, like the noise, led here
    noise: dict[str, float]


class Stepper:
    def __init__(self, model: Model, seed: int = 0) -> None:
        self.model, self._seed, self._draws = model, seed, 0
        safety = [signed(Node("not", (constraint.unsafe,))) for constraint in model.constraints]
        rates = [transition.guarded_rate for transition in model.transitions]
        self._simulator = Simulator(model, [*map(named, model.signals), *safety, *rates], watcher_for(model))
        inputs = dict(model.inputs)
        start = self._simulator.begin(draw_start(self._simulator, {}, 1, self._key()), 0)
        self.moments = [self._look(start.rows, start.margins, 0, inputs, {})]

    @property
    def parameters(self) -> dict[str, float]:
        values = dict(zip(self._simulator.names, self.moments[0].rows[:, 0].tolist(), strict=False))
        return {name: values[name] for name in self.model.parameters}

    def step(self, choices: Mapping[str, float]) -> Moment:
        """Noise that is not chosen is drawn, and an input keeps its last value."""
        model, simulator, now = self.model, self._simulator, self.moments[-1]
        self._check(choices)
        inputs = {name: choices.get(name, value) for name, value in now.inputs.items()}
        held = tuple(inputs.values())
        if model.transitions:
            return self._jump(self._look(now.rows, None, now.t, inputs, {}), choices.get(JUMP))
        leg, key = Leg(now.t, now.t + 1, held), self._key()
        noise = {}
        if model.noise:
            drawn = simulator.trace(now.rows, leg, key=key).noise[0, :, 0].tolist()
            noise = {name: choices.get(name, value) for name, value in zip(model.noise, drawn, strict=True)}
        given = np.array([*noise.values()])[None, :, None] if noise else None
        rows, margins, *_ = simulator.advance(now.rows, leg, key=key, noise=given)
        self.moments.append(self._look(rows, margins, leg.end, inputs, noise))
        return self.moments[-1]

    def undo(self, steps: int = 1) -> None:
        del self.moments[max(len(self.moments) - steps, 1) :]

    def records(self) -> list[Record]:
        """Each with the inputs that hold from it on."""
        following = [*self.moments[1:], self.moments[-1]]
        return [
            Record(now.t, {name: now.signals[name] for name in self.model.states}, then.inputs or None)
            for now, then in zip(self.moments, following, strict=True)
        ]

    def _jump(self, now: Moment, chosen: float | None) -> Moment:
        total = sum(now.rates)
        if not 0 < total < math.inf or min(now.rates) < 0:
            raise InputError("no transition is possible from here")
        random = np.random.default_rng(self._key())
        index = (
            random.choice(len(now.rates), p=np.array(now.rates) / total)
            if chosen is None
            else int(chosen) - 1
        )
        if not now.rates[index]:
            raise InputError(f"{JUMP} {index + 1} is not possible from here")
        noise = np.array([[[random.exponential()], [pick_for(now.rates, index)]]])
        rows = self._simulator.advance(
            now.rows, Leg(now.t, 1e300, tuple(now.inputs.values())), noise=noise
        ).rows
        t = float(rows[self._simulator.clock_row, 0])
        self.moments.append(self._look(rows, None, t, now.inputs, {JUMP: index + 1}))
        return self.moments[-1]

    def _check(self, choices: Mapping[str, float]) -> None:
        model = self.model
        if len(self.moments) > MAX_STEPS:
            raise InputError(f"a run may have at most {MAX_STEPS:,} steps")
        known = [*model.noise, *model.inputs, *([JUMP] if model.transitions else [])]
        for name, value in choices.items():
            if name not in known:
                raise InputError(f"{name!r} is no noise or input of this model{suggestion(name, known)}")
            if name in model.inputs:
                if name in model.integers and value % 1:
                    raise InputError(f"{name} takes whole numbers")
            elif name in model.noise:
                law = model.noise[name]
                if not (
                    value in law.values if law.kind == "choice" else law.support[0] <= value <= law.support[1]
                ):
                    raise InputError(f"{name} cannot be {value:g}: it is {law}")
            elif value not in range(1, len(model.transitions) + 1):
                raise InputError(f"the transitions count from 1 to {len(model.transitions)}")

    def _look(
        self,
        rows: Array,
        checks: Array | None,
        t: int | float,
        inputs: dict[str, float],
        noise: dict[str, float],
    ) -> Moment:
        model = self.model
        probes = iter(self._simulator.trace(rows, Leg(t, t, tuple(inputs.values()))).probes[0, :, 0].tolist())
        signals = {name: next(probes) for name in model.signals}
        margins = {constraint.text: next(probes) for constraint in model.constraints}
        properties = {} if checks is None else dict(zip(model.properties, checks[1:, 0], strict=True))
        broken = tuple(name for name, margin in (margins | properties).items() if margin < 0)
        margins = {text: untied(margin) for text, margin in margins.items()}
        return Moment(t, rows, signals, margins, broken, list(probes), inputs, noise)

    def _key(self) -> int:
        # Counted by draw and not by step, so that a step after an undo is drawn afresh.
        self._draws += 1
        return derive("step", self._seed, self._draws)
