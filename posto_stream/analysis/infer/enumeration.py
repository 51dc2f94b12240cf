"""Every start and every run of noise, where all are whole numbers or choices and few enough to list."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from posto_stream.analysis.infer.course import Course, Unexplained, standing
from posto_stream.analysis.states import state_keys
from posto_stream.model.simulator import Array, Leg
from posto_stream.monitor.lineage import Piece

MAX_CELLS = 12_000_000
"""Of the trajectories held at once."""

_MAX_STEPS, _MAX_BRANCHES = 2e9, 3e7  # of all trajectories together, without noise and with it
_CALL = 200  # what a step costs however few trajectories take it, in branches


class TooMany(Exception):
    """The possibilities cannot be listed."""


class _Branching(NamedTuple):
    parents: Array
    choices: Array


class Enumeration:
    """`rows` are all the distinct ends of the trajectories that fit, and `weights` their probabilities."""

    def __init__(self, course: Course) -> None:
        self._course, laws = course, list(course.model.noise.values())
        if course.model.transitions or course.model.dynamics or any(law.kind != "choice" for law in laws):
            raise TooMany
        self._starts = self.rows = _all_starts(course)
        self._hold(math.prod(len(law.values) for law in laws))
        self._noise = np.array([*product(*(law.values for law in laws))]).T
        self._chances = np.array([*map(math.prod, product(*(law.weights for law in laws)))])
        self.weights: np.ndarray = np.ones(self.rows.shape[1])
        self._places = np.arange(self.rows.shape[1])
        self._branchings: list[_Branching] = []
        self._work = 0.0
        self.unexplained = self._run_course()

    def witness(self, column: int) -> list[Piece]:
        place, choices = self._places[column], []
        for branching in reversed(self._branchings):
            choices.append(branching.choices[place])
            place = branching.parents[place]
        noise = self._noise[:, choices[::-1]].T[:, :, None] if choices else None
        return self._course.run(self._starts[:, [place]], noise)

    def _run_course(self) -> Unexplained | None:
        for stretch in self._course.stretches:
            leg = stretch.leg
            if self._course.model.noise:
                for t in range(int(leg.start), int(leg.end)):
                    self._branch(Leg(t, t + 1, leg.inputs))
                stretch = standing(stretch)
            else:
                self._spend((leg.end - leg.start) * (len(self.weights) + 32), _MAX_STEPS)
            rows, distance, surprise = self._course.arrive(self.rows, stretch)
            if not (fits := distance == 0).any():
                return self._course.unexplained(rows, stretch)
            self.rows, self._places = rows.compress(fits, axis=1), self._places[fits]
            self.weights = self.weights[fits] * np.exp(-surprise[fits])
            self.weights /= self.weights.sum()
        return None

    def _branch(self, leg: Leg) -> None:
        """One step with each value of the noise. Trajectories that meet are merged."""
        count, ways = len(self.weights), len(self._chances)
        self._hold(count * ways)
        self._spend(count * ways + _CALL, _MAX_BRANCHES)
        noise = np.tile(self._noise, count)[None]
        rows = self._course.simulator.advance(self.rows.repeat(ways, axis=1), leg, noise=noise).rows
        _, first, merged = np.unique(state_keys(rows), return_index=True, return_inverse=True)
        self._branchings.append(_Branching(self._places[first // ways], (first % ways).astype(np.int32)))
        self.weights = np.bincount(merged, np.outer(self.weights, self._chances).ravel())
        self.rows, self._places = rows.take(first, axis=1), np.arange(len(first), dtype=np.int32)

    def _hold(self, count: int) -> None:
        if count * (len(self.rows) + len(self._course.model.noise)) > MAX_CELLS:
            raise TooMany

    def _spend(self, work: float, most: float) -> None:
        self._work += work
        if self._work > most:
            raise TooMany


def _all_starts(course: Course) -> Array:
    axes = []
    for name, (low, high) in zip(course.simulator.names, course.ranges, strict=True):
        if low < high and (name not in course.model.integers or high - low > MAX_CELLS):
            raise TooMany
        axes.append(np.arange(math.ceil(low), high, dtype=float) if low < high else np.array([low]))
    count = math.prod(map(len, axes))
    if count * len(axes) > MAX_CELLS:
        raise TooMany
    starts, period = np.empty((len(axes), count)), count
    for row, axis in zip(starts, axes, strict=True):
        period //= len(axis)
        row.reshape(-1, len(axis), period)[:] = axis[:, None]
    return starts
