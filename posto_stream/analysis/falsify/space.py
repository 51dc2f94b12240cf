"""Runs of a model as points: columns of standard normals, which give the start and then the noise."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from posto_stream.errors import InputError
from posto_stream.events import Box, Counterexample
from posto_stream.model.simulator import Array, Simulator, python_seeds
from posto_stream.monitor import origins, sieve
from posto_stream.monitor.pools import Stretch
from posto_stream.monitor.sampler import Sampler
from posto_stream.monitor.witness import counterexample_from
from posto_stream.records import GAUSSIAN_REACH

MAX_COORDINATES = 50_000


class Outcomes(NamedTuple):
    margins: Array  # (stretches, n); infinite where nothing is decided, or the run has broken down
    offsets: Array  # (readings, n), from the middle of each box in half-widths


class Space:
    """For a model with one constraint or one property. Stretch k has the coordinates `blocks[k]`.

    Python code makes its own noise, so there a stretch has one coordinate, whose bits are a seed.
    """

    def __init__(self, sampler: Sampler, stretches: Sequence[Stretch]) -> None:
        self.sampler, self.stretches = sampler, stretches
        simulator = self.simulator = sampler.simulator
        self.seeded = bool(sampler.model.dynamics)
        self._origin = origins.in_box(sampler, stretches[0])
        self.start_size = origins.normal_count(self._origin)
        counts = self._jump_limits() if simulator.clock_row >= 0 else [int(s.steps) for s in stretches[1:]]
        self._counts, self.steps = counts, max(1, sum(counts))
        sizes = [1 if self.seeded else count * len(simulator.noise_names) for count in counts]
        self.blocks = [slice(*ends) for ends in pairwise([0, *accumulate([self.start_size, *sizes])])]
        self.size = self.blocks[-1].stop
        if self.size > MAX_COORDINATES:
            raise InputError(
                f"a run takes {self.size:,} random draws, and falsify searches at most {MAX_COORDINATES:,}; "
                "give fewer --steps or a shorter log"
            )
        # The start is drawn inside the first box; only what is defined from it may miss that.
        bounds = [sampler.start_bounds(stretches[0]), *(each.bounds for each in stretches[1:])]
        kept = [*simulator.kernel.carried_rows, simulator.kernel.margin_rows[-1]]
        self._wanted = [np.array([*kept, *each[:, sieve.ROW]], np.int64) for each in bounds]
        _, low, high, deviations, self._periods = np.concatenate(bounds).T
        self._middles, self._reaches = (low + high)[:, None] / 2, (high - low)[:, None] / 2
        self.gaussian, self.readings = deviations > 0, len(low)

    def start(self, points: Array) -> Array:
        normals = np.ascontiguousarray(points[: self.start_size])
        table = origins.start_table(self.sampler, self._origin, np.arange(points.shape[1]), normals)
        return table[: self.simulator.height]

    def draws(self, points: Array) -> Array:
        """What each coordinate stands for: a start value or a noise value, which rises with it."""
        assert self._origin.mixing is not None
        moved = self.start(points)[np.flatnonzero(self._origin.mixing.any(axis=1))]
        return np.vstack([moved, self._noise(points).reshape(-1, points.shape[1])])

    def drawn_in(self, starts: Array, noise: Array) -> Array:
        """The same for runs that are given by their first rows and their noise."""
        assert self._origin.mixing is not None
        moved = starts[np.flatnonzero(self._origin.mixing.any(axis=1))]
        return np.vstack([moved, noise.reshape(-1, starts.shape[1])])

    def outcomes(self, points: Array) -> Outcomes:
        simulator, height, opening = self.simulator, self.simulator.height, self.stretches[0].leg
        rows, first, _, _ = simulator.begin(self.start(points), opening.end, opening.inputs)
        margins, values = [first[-1]], [simulator.observe(rows, opening, self._wanted[0][height + 1 :])]
        for (stretch, randomness), wanted in zip(self._legs(points), self._wanted[1:], strict=True):
            final = simulator.observe(rows, stretch.leg, wanted, **randomness)
            if not len(stretch.bounds) and (np.isnan(final[height]) > np.isnan(margins[-1])).any():
                # A run that overflows has often been unsafe first.
                traced = simulator.trace(rows, stretch.leg, **randomness).margins[:, -1]
                final[height] = np.fmin.reduce(traced)
            if simulator.clock_row >= 0:
                final[:, final[simulator.clock_row] < stretch.leg.end] = np.nan
            rows = final[:height]
            margins.append(final[height])
            values.append(final[height + 1 :])
        offsets = np.concatenate(values) - self._middles
        with np.errstate(all="ignore"):
            if len(wraps := np.flatnonzero(self._periods)):
                periods = self._periods[wraps, None]
                offsets[wraps] -= periods * np.rint(offsets[wraps] / periods)
            return Outcomes(np.fmin(margins, np.inf), offsets / self._reaches)

    def probes(self, points: Array, probing: Simulator) -> Array:
        """Those of another simulator of the same model, along the whole of each run."""
        rows = self.start(points)[: probing.height]
        found = [probing.trace(rows, self.stretches[0].leg).probes]
        for stretch, randomness in self._legs(points):
            paths = probing.trace(rows, stretch.leg, **randomness)
            rows = paths.values[-1]
            found.append(paths.probes[1:])
        return np.concatenate(found)

    def fits(self, offsets: Array) -> Array:
        """The logarithm of each run's likelihood, given the records."""
        likelihood = -0.5 * GAUSSIAN_REACH**2 * (offsets[self.gaussian].clip(-1, 1) ** 2).sum(axis=0)
        return np.where((np.abs(offsets) <= 1).all(axis=0), likelihood, -np.inf)

    def counterexample(self, point: Array) -> Counterexample:
        simulator, opening = self.simulator, self.stretches[0].leg
        rows = self.start(point)
        paths = simulator.trace(rows, opening)
        rows, paths.margins[0], *_ = simulator.begin(rows, opening.end, opening.inputs)
        parts, seeds = [(opening, paths)], []
        for stretch, randomness in self._legs(point):
            leg = stretch.leg
            parts.append((leg, paths := simulator.trace(rows, leg, **randomness)))
            rows = paths.values[-1]
            if self.seeded and leg.end > leg.start:
                seeds.append((int(leg.start), int(python_seeds(leg, 0, randomness["ids"])[0])))
        recorded = [stretch for stretch in self.stretches if stretch.readings]
        stamps = [(stretch.leg.end, stretch.time) for stretch in recorded if stretch.time is not None]
        return counterexample_from(
            simulator,
            parts,
            simulator.checks - 1,
            stamps=stamps if len(stamps) == len(self.stretches) else (),
            records=tuple(Box(stretch.leg.end, stretch.readings) for stretch in recorded),
            seeds=tuple(seeds),
        )

    def _noise(self, points: Array) -> Array:
        shape = (sum(self._counts), len(self.simulator.noise_names), points.shape[1])
        return self.simulator.noise_from_normals(points[self.start_size :].reshape(shape))

    def _legs(self, points: Array) -> Iterator[tuple[Stretch, dict[str, Any]]]:
        """Each stretch after the first, with the keywords that give a simulator its randomness."""
        if self.seeded:
            given = [{"ids": row.copy().view(np.int64)} for row in points[self.start_size :]]
        else:
            noise = self._noise(points)
            given = [{"noise": noise[a:b]} for a, b in pairwise([0, *accumulate(self._counts)])]
        return zip(self.stretches[1:], given, strict=True)

    def _jump_limits(self) -> list[int]:
        """Room for far more jumps than a few blind runs of a chain take."""
        rows, limits = self.start(np.random.default_rng(0).standard_normal((self.start_size, 32))), []
        for stretch in self.stretches[1:]:
            rows, _, _, longest = self.simulator.advance(rows, stretch.leg)
            limits.append(2 * longest + 30)
            if 2 * sum(limits) > MAX_COORDINATES:
                break
        return limits
