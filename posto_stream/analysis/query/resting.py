"""Which paths have come to rest for good, so that waiting for a condition on them is in vain."""

import numpy as np

from posto_stream.model.expression import Node, call
from posto_stream.model.intervals import ANYTHING, Enclosure
from posto_stream.model.model import Model
from posto_stream.model.simulator import Array

_MOST_STATES = 200  # to examine after one leg


class Resting:
    """Interval bounds show that no noise can move a state, or that all of a chain's rates are 0."""

    def __init__(self, model: Model, condition: Node) -> None:
        self._model, self._names = model, (*model.states, *model.parameters)
        self._noise = {name: law.support for name, law in model.noise.items()}
        changing = model.noisy | ({"t"} - model.declared)
        self._possible = not model.dynamics and not model.sources(condition) & changing
        self._rates = [Enclosure(model, transition.guarded_rate) for transition in model.transitions]
        self._equations = [
            Enclosure(model, call("round", equation) if state in model.integers else equation)
            for state, equation in model.equations.items()
        ]

    def __call__(self, before: Array, after: Array, inputs: tuple[float, ...]) -> Array:
        count = len(self._names)
        resting = (before[:count] == after[:count]).all(axis=0) & self._possible
        candidates = np.flatnonzero(resting)
        resting[:] = False
        for _ in range(_MOST_STATES):
            if not len(candidates):
                break
            state = after[:count, candidates[0]]
            alike = (after[:count, candidates] == state[:, None]).all(axis=0)
            if not self._at_rest(state.tolist(), inputs):
                candidates = candidates[~alike][::2]  # chance stillness is common, and costly to examine
                continue
            resting[candidates[alike]], candidates = True, candidates[~alike]
        return resting

    def _at_rest(self, state: list[float], inputs: tuple[float, ...]) -> bool:
        fixed = zip(
            (*self._names, *self._model.inputs),
            (*state, *(inputs or self._model.inputs.values())),
            strict=True,
        )
        box = {"t": ANYTHING, **self._noise, **{name: (value, value) for name, value in fixed}}
        wanted = [*((rate, 0.0) for rate in self._rates), *zip(self._equations, state, strict=False)]
        return all(
            bounds([box[name] for name in bounds.variables]) == (value, value) for bounds, value in wanted
        )
