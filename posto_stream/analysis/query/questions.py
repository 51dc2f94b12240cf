"""From a part of a query to something that gives one outcome for each path."""

from collections.abc import Callable
from itertools import count
from typing import Protocol

import numpy as np

from posto_stream.analysis.query.histories import Histories, split_formula
from posto_stream.analysis.query.language import quantity_of, reads_time
from posto_stream.analysis.query.nested import NestedTest
from posto_stream.analysis.query.runs import Batch, Runner
from posto_stream.analysis.query.statistics import WaldTests, default_indifference
from posto_stream.analysis.query.walks import Walk, as_quantity
from posto_stream.model.expression import Node
from posto_stream.model.keys import derive
from posto_stream.model.model import Model
from posto_stream.model.simulator import Array, Leg
from posto_stream.model.starts import completed


class Question(Protocol):
    runner: Runner
    reach: float  # how long after its start a path is sure to have its outcome

    def outcomes(self, batch: Batch) -> Array:
        """A number, NaN or UNFINISHED for each path. A formula's numbers are 1 and 0."""


class Exhausted(Exception):
    """Nested tests have used up the samples."""


class Questions:
    """`legs` say which inputs hold from when. A nested test keeps those of the moment it is asked."""

    def __init__(
        self, model: Model, legs: list[Leg], *, seed: int, cap: int, alpha: float, indifference: float | None,
        max_samples: int,
    ) -> None:  # fmt: skip
        self.nested_samples = 0
        self._model, self._seed, self._cap, self._max_samples = model, seed, cap, max_samples
        self._alpha, self._indifference = alpha, indifference
        self._legs = [leg for k, leg in enumerate(legs) if not k or leg.inputs != legs[k - 1].inputs]
        self._starts = np.array([leg.start for leg in self._legs], dtype=float)
        self._tests: dict[Node, NestedTest] = {}
        self._draws = count()

    def of(self, node: Node) -> Question:
        """For a P or an E."""
        model, body = self._model, node.args[0]
        if node.op == "E":
            return Walk(model, quantity_of(model, body), self._nested, self._cap)
        if quantity := as_quantity(body, split_formula(model, body)[0].tree.window):
            return Walk(model, quantity, self._nested, self._cap)
        return Histories(model, body, self._nested, self._cap)

    def key(self) -> int:
        return derive("query", self._seed, next(self._draws))

    def tests(self, node: Node, alpha: float) -> Callable[[int], WaldTests]:
        indifference = self._indifference or default_indifference(node.value)
        return lambda tests: WaldTests(node.name, node.value, indifference, alpha, tests)

    def _nested(self, node: Node) -> NestedTest:
        if node in self._tests:
            return self._tests[node]
        model, question = self._model, self.of(node)
        timed = model.dynamics or any(reads_time(model, each) for each in (node, *model.equations.values()))

        def outcomes(states: Array, t: float) -> Array:
            self.nested_samples += states.shape[1]
            if self.nested_samples > self._max_samples:
                raise Exhausted
            rows, inputs = completed(question.runner.simulator, states), self._legs[self._leg_at(t)].inputs
            return question.outcomes(Batch(rows, t if model.transitions else int(t), inputs, self.key()))

        def moments(clock: Array) -> Array:
            return clock if timed else self._starts[self._leg_at(clock)]

        # A wrong decision is kept for its state, so it must be much rarer than the outer error.
        self._tests[node] = NestedTest(outcomes, self.tests(node, self._alpha / 100), moments)
        return self._tests[node]

    def _leg_at(self, t: Array | float) -> Array:
        return np.searchsorted(self._starts, t, side="right") - 1
