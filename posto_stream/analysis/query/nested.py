"""Tests inside a query: each is run once for each state that a path visits."""

from collections.abc import Callable

import numpy as np

from posto_stream.analysis.query.runs import Piece
from posto_stream.analysis.query.statistics import WaldTests
from posto_stream.analysis.states import state_keys
from posto_stream.model.simulator import Array

_ROUND, _LEAST_EACH, _MOST_EACH = 32_768, 64, 8_192
_REMEMBERED = 200_000

Outcomes = Callable[[Array, float], Array]
"""Of one new path from each column of states and parameters, at a time."""


class NestedTest:
    """`moments` merges the times at which the same state has the same future."""

    def __init__(
        self, outcomes: Outcomes, tests: Callable[[int], WaldTests], moments: Callable[[Array], Array]
    ) -> None:
        self._outcomes, self._tests, self._moments = outcomes, tests, moments
        self._keys, self._truths = np.zeros(1, np.uint64), np.full(1, np.nan)  # sorted by key

    def __call__(self, piece: Piece) -> Array:
        moments = self._moments(piece.clock[:-1])
        keys = state_keys([moments, *piece.rows.swapaxes(0, 1)])
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        truths, missing = self._truths[places], self._keys[places] != keys
        if missing.any():
            new_keys, first, inverse = np.unique(keys[missing], return_index=True, return_inverse=True)
            samples, lanes = (index[first] for index in missing.nonzero())
            decided, times = np.empty(len(first)), moments[samples, lanes]
            for t in np.unique(times):
                group = times == t
                decided[group] = self._decide(piece.rows[samples[group], :, lanes[group]].T, float(t))
            truths[missing] = decided[inverse]
            if len(self._keys) < _REMEMBERED:
                places = np.searchsorted(self._keys, new_keys)
                self._keys = np.insert(self._keys, places, new_keys)
                self._truths = np.insert(self._truths, places, decided)
        return truths

    def _decide(self, states: Array, t: float) -> Array:
        tests, each = self._tests(states.shape[1]), _LEAST_EACH
        while len(tests.open):
            for some in np.array_split(tests.open, -(-len(tests.open) * each // _ROUND)):
                outcomes = self._outcomes(states[:, some].repeat(each, axis=1), t)
                tests.add(some, outcomes.reshape(len(some), each))
            each = min(2 * each, _MOST_EACH)
        return tests.truth
