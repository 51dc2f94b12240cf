"""Inputs that the search chooses: each becomes a few parameters, one for each segment of time."""

import math
from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from posto_stream.errors import InputError
from posto_stream.events import Counterexample
from posto_stream.model.expression import Node, named, number
from posto_stream.model.model import Model
from posto_stream.records import Interval


class FreeInputs:
    def __init__(self, model: Model, ranges: Mapping[str, Interval], segments: int, steps: float) -> None:
        self.model, self._original, self._names = model, model, list(ranges)
        self._segments = min(segments, math.ceil(steps))
        self._starts = [math.ceil(k * steps / self._segments) for k in range(self._segments)]
        if not ranges:
            return
        if model.transitions or "t" in model.declared:
            raise InputError("inputs cannot be searched in a Markov chain, or where `t` is not the step")
        levels = {_level(name, k): ends for name, ends in ranges.items() for k in range(self._segments)}
        self.model = replace(
            model,
            inputs={name: value for name, value in model.inputs.items() if name not in ranges},
            parameters={**model.parameters, **levels},
            definitions={
                **{name: self._held(name, 0, self._segments) for name in ranges},
                **model.definitions,
            },
        )

    def restored(self, found: Counterexample) -> Counterexample:
        """As a run of the original model."""
        if not self._names:
            return found
        inputs, length = dict(found.inputs), len(found.states[self.model.states[0]])
        ends = [*self._starts[1:], length]
        for name in self._names:
            held = [
                [found.parameters[_level(name, k)]] * (ends[k] - start)
                for k, start in enumerate(self._starts)
            ]
            inputs[name] = [value for segment in held for value in segment][:length]
        return structs.replace(
            found,
            inputs={name: inputs[name] for name in self._original.inputs},
            parameters={name: found.parameters[name] for name in self._original.parameters},
        )

    def _held(self, name: str, first: int, end: int) -> Node:
        if end - first == 1:
            return named(_level(name, first))
        middle = (first + end) // 2
        before = Node("<", (named("t"), number(self._starts[middle])))
        return Node("if", (before, self._held(name, first, middle), self._held(name, middle, end)))


def _level(name: str, segment: int) -> str:
    return f"{name}#{segment}"  # no model can have such a name
