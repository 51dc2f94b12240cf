"""The sampler's data: stretches between records, and pools of trajectories that have passed them.

No path is stored. A trajectory is its id within an epoch, from which its start and its noise follow.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from posto_stream.model.simulator import Array, Leg
from posto_stream.monitor import sieve
from posto_stream.records import Interval

MEMORY = 48
"""How many records back the sampler can rewind, and an incident can still be withdrawn."""

QUIET_RECORDS = 3
"""An excursion is over after this many records without an unsafe stretch."""

NEAR_DEVIATIONS, VERY_NEAR_DEVIATIONS = 7, 4.5


class Aim(Struct, frozen=True, eq=False):
    """How to steer a stretch's standard normals (D of them) towards some of its readings (m of them)."""

    directions: Array  # (m, D), orthonormal
    slopes: Array  # (m, m), lower triangular: how each reading typically moves along each direction
    guess: Array  # (m,): where along the directions the box typically lies
    bounds: Array  # the aimed rows of the stretch's bounds
    start_normals: int  # how many of the normals, from the first on, move the start
    unaimed: tuple[int, ...]  # the readings that are left to chance, whatever they cost
    jolts: Array  # for each group of noise with rare values, the share of tries in which one is magnified
    parts: tuple[int, ...]  # of each reading: different parts share no noise, so one nudge can serve them all


class Stretch(Struct, eq=False):
    """From one record to the next. The fields with defaults are learnt while it is the latest."""

    index: int  # of the record that ends it
    leg: Leg
    readings: dict[str, Interval]
    time: float | None
    packed: Array  # the leg as the driver takes it, and then the bounds
    steps: float  # of one trajectory
    share: float = 1.0  # effective valid trajectories for each try
    chance: float = 1.0  # that a valid trajectory goes on to pass this record
    aim: Aim | None = None
    figures: Sequence[float] = ()  # the tally of the pool that first passed it
    clearance: float = math.inf  # from that tally

    @property
    def near(self) -> bool:
        return self.clearance < NEAR_DEVIATIONS

    @property
    def bounds(self) -> Array:
        """A row for each reading."""
        size = sieve.PER_BOUND * len(self.readings)
        return self.packed[len(self.packed) - size :].reshape(-1, sieve.PER_BOUND)


class Origin(Struct, eq=False):
    """Where the trajectories of an epoch start: as copies from a pool, drawn afresh, or some of each.

    The `free` rows are `centres + mixing @ normals`, squeezed into their ranges where those are finite.
    """

    stretch: Stretch
    pool: "Pool | None" = None
    picks: Array | None = None  # the pool's columns in proportion to weight; None: each once, weight and all
    ids: Array | None = None  # if only these ids, in order, are left: then each has its own pick
    free: Array | None = None
    centres: Array | None = None  # (free, 1 or the pool's count)
    mixing: Array | None = None
    ranges: Array | None = None  # (states + parameters, 2)
    opens: bool = False  # sampling starts here, with no history
    age: float | None = None  # of the properties, if their memory is lost: at a restart, or long ago


class Epoch(Struct, eq=False):
    """One draw of trajectories, and their life until the next."""

    key: int
    origin: Origin | None  # None once it is too old to matter
    aims: tuple[Aim | None, ...] = ()  # for the first stretches; the others are blind
    families: Array | None = None  # for each column of the origin's pool: copies share a number


class Pool(Struct, eq=False):
    epoch: Epoch
    stretches: tuple[Stretch, ...]  # since the epoch's origin
    index: int  # of the record where it stands
    table: Array
    count: int
    height: int
    figures: list[float]

    def __bool__(self) -> bool:
        return self.count > 0

    @property
    def stretch(self) -> Stretch:
        """The one that ends where the pool stands."""
        return self.stretches[-1] if self.stretches else self.epoch.origin.stretch  # type: ignore[union-attr]

    @property
    def rows(self) -> Array:
        return self.table[: self.height, : self.count]

    @property
    def weights(self) -> Array:
        return self.table[self.height, : self.count]

    @property
    def ids(self) -> Array:
        return self.table[self.height + 1, : self.count].view(np.int64)

    @property
    def valid(self) -> float:
        """The effective number of trajectories."""
        return self.figures[sieve.VALID]

    @property
    def clearance(self) -> float:
        return self.figures[sieve.CLEARANCE]

    def histories(self, check: int) -> Array:
        return self.table[self.height + 2 + check, : self.count].view(np.int64)

    def margins(self, check: int) -> Array:
        return self.table[(self.height + 2 + len(self.table)) // 2 + check, : self.count]

    def figure(self, check: int, which: int) -> float:
        return self.figures[sieve.CHECKS + check * sieve.PER_CHECK + which]

    def share(self, masks: Mapping[int, int]) -> float:
        """Of the weight, on trajectories that have any of these history bits for any of these checks."""
        unsafe = np.zeros(self.count, bool)
        for check, mask in masks.items():
            unsafe |= self.histories(check) & mask != 0
        return float(self.weights[unsafe].sum() / self.weights.sum())

    def picked(self, count: int, key: int) -> Array:
        """Columns in proportion to weight, in a random order, with as few repeats as can be."""
        generator = np.random.default_rng(key)
        order = generator.permutation(self.count)
        edges = np.cumsum(self.weights[order])
        spots = (generator.permutation(count) + generator.random()) * (edges[-1] / count)
        return order[np.searchsorted(edges, spots).clip(max=self.count - 1)]

    def holding(self, table: Array) -> "Pool":
        """A pool at the same place with other trajectories of this epoch."""
        table, figures = np.ascontiguousarray(table), np.empty(len(self.figures))
        sieve.tally(table, table.shape[1], self.height, figures)
        return Pool(
            self.epoch, self.stretches, self.index, table, table.shape[1], self.height, figures.tolist()
        )

    def without_last_rows(self, count: int) -> "Pool":
        table = np.delete(self.table[:, : self.count], np.s_[self.height - count : self.height], axis=0)
        return replace(self, table=np.ascontiguousarray(table), height=self.height - count)

    def only(self, columns: Array) -> "Pool":
        return self.holding(self.table.take(columns, axis=1))


def joined(pools: list[Pool]) -> Pool:
    if len(pools) == 1:
        return pools[0]
    return pools[0].holding(np.concatenate([pool.table[:, : pool.count] for pool in pools], axis=1))


def effective(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights)) if len(weights) else 0.0
