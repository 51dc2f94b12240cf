"""Metropolis moves that keep points distributed as the model's runs are, given the records and a level.

A proposal is preconditioned Crank-Nicolson, which leaves standard normals standard whatever its size in
each direction. So the few directions that would push a run out of a box can take smaller steps than the
rest, and a poor guess at them costs speed, never correctness.
"""

from typing import NamedTuple

import numpy as np

from posto_stream.analysis.falsify.goals import Goal, Meter, Standing
from posto_stream.analysis.falsify.space import Space
from posto_stream.model.randomness import standard_normals
from posto_stream.model.simulator import Array

_ACCEPTANCE = 0.35
_ORDINARY_SIZE = 0.2  # of a step; 1 is a fresh draw
_NUDGE = 1e-6
_MAX_SLOPES = 2_000_000  # readings times coordinates, in one singular value decomposition
_MAX_STUDIED = 4_000  # coordinates
_STUDY_CELLS = 2_000_000


class Stiffness(NamedTuple):
    directions: Array  # (k, coordinates), orthonormal
    factors: Array  # (k, 1): the step along each, relative to that of all the others


class Moves:
    """With records, moves of the whole run take turns with moves around each run's closest approach."""

    def __init__(self, space: Space, meter: Meter, key: int) -> None:
        self.space, self.meter, self.generator = space, meter, np.random.default_rng(key)
        self.smooth = slice(0, space.start_size if space.seeded else space.size)
        self.rough = False  # whether the chains have been too sluggish for the budget
        self._can_be_local = bool(space.readings) and not space.seeded
        self._sizes, self._turn = {False: 1.0, True: 1.0}, 0
        self._base, self._tolerances = np.zeros((space.size, 1)), np.ones((space.readings, 1))
        self._stiffness: dict[tuple[int, int], Stiffness] = {}

    @property
    def sluggishness(self) -> float:
        """How many moves do the work of an ordinary one, where records force small steps on the noise."""
        confined = self._can_be_local and self.space.size > self.space.start_size
        return max(1.0, (_ORDINARY_SIZE / self._sizes[True]) ** 2) if confined else 1.0

    def normals(self, rows: int, count: int) -> Array:
        return standard_normals(int(self.generator.integers(2**63)), np.arange(count), rows)

    def study(self, points: Array) -> None:
        """From now on, judge the boxes' stiffness at one of these points, and by how far they all miss."""
        misses = np.fmin(np.abs(self.space.outcomes(points).offsets), 1e300)
        self._base, self._stiffness = points[:, :1].copy(), {}
        self._tolerances = np.median(misses, axis=1, keepdims=True).clip(min=1)

    def reset(self) -> None:
        self._sizes = {False: 1.0, True: 1.0}

    def step(self, points: Array, standing: Standing, goal: Goal, level: float, *, local: bool) -> Standing:
        """Moves `points` in place, keeping each one's score below `level`."""
        self._turn += 1
        local = local and self._can_be_local and bool(self._turn % 3)
        size, count = self._sizes[local], points.shape[1]
        if local:
            proposed = points.copy()
            for stretch in np.unique(standing.stretches):
                columns, rows = np.flatnonzero(standing.stretches == stretch), self.around(stretch)
                proposed[rows, columns] = self._shaken(points[rows, columns], rows, size)
        else:
            proposed = self._shaken(points[self.smooth], self.smooth, size)
            if self.space.seeded:
                seeds = points[self.smooth.stop :]
                redrawn = self.generator.random(seeds.shape) < max(size**2, 1 / max(1, len(seeds)))
                proposed = np.vstack([proposed, np.where(redrawn, self.normals(*seeds.shape), seeds)])
        new = goal(proposed)
        accepted = (new.scores < level) & (new.fits > standing.fits - self.generator.exponential(size=count))
        if local:  # or else the move back could not be proposed
            accepted &= new.stretches == standing.stretches
        np.copyto(points, proposed, where=accepted)
        self._sizes[local] = float(np.clip(size * np.exp(1.5 * (accepted.mean() - _ACCEPTANCE)), 1e-9, 1))
        return Standing(*(np.where(accepted, *pair) for pair in zip(new, standing, strict=True)))

    def around(self, stretch: int) -> slice:
        blocks = self.space.blocks
        near = slice(blocks[max(stretch - 1, 0)].start, blocks[min(stretch + 1, len(blocks) - 1)].stop)
        return near if near.stop > near.start else self.smooth

    def stiffness(self, rows: slice) -> Stiffness:
        if (ends := (rows.start, rows.stop)) not in self._stiffness:
            count, readings = rows.stop - rows.start, self.space.readings
            found = Stiffness(np.empty((0, count)), np.empty((0, 1)))
            if 0 < count * readings <= _MAX_SLOPES and count <= _MAX_STUDIED:
                _, gains, directions = np.linalg.svd(self._slopes(rows), full_matrices=False)
                # The more walls there are, the smaller the step that stays within all of them.
                gains *= max(1, (gains > 1).sum() / 4)
                found = Stiffness(directions[gains > 1], 1 / gains[gains > 1, None])
            self._stiffness[ends] = found
        return self._stiffness[ends]

    def _shaken(self, values: Array, rows: slice, size: float) -> Array:
        fresh, kept = self.normals(*values.shape), np.sqrt(1 - size**2)
        directions, factors = self.stiffness(rows)
        sizes = size * factors
        amends = (np.sqrt(1 - sizes**2) - kept) * (directions @ values) + (sizes - size) * (
            directions @ fresh
        )
        fresh *= size
        fresh += kept * values
        return fresh + directions.T @ amends if len(directions) else fresh

    def _slopes(self, rows: slice) -> Array:
        """Of the readings. Noise gets a wide secant, which suits all points better than one's tangent."""
        space, slopes = self.space, []
        coordinates = np.arange(rows.start, rows.stop)
        for chunk in np.array_split(coordinates, -(-len(coordinates) * space.size // _STUDY_CELLS)):
            count, of_start = len(chunk), chunk < space.start_size
            middles, reaches = np.where(of_start, self._base[chunk, 0], 0), np.where(of_start, _NUDGE, 1)
            points = np.repeat(self._base, 2 * count, axis=1)
            points[np.tile(chunk, 2), np.arange(2 * count)] = np.r_[middles + reaches, middles - reaches]
            self.meter.charge(2 * count * space.steps)
            above, below = np.hsplit(space.outcomes(points).offsets, 2)
            with np.errstate(all="ignore"):
                slopes.append((above - below) / (2 * reaches))
        sharpness = np.where(space.gaussian, 3, 1)[:, None]  # such a box is six deviations wide
        return np.nan_to_num(np.hstack(slopes), posinf=0, neginf=0) * sharpness / self._tolerances
