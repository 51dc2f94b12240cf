"""The starts and parameters that fit a log, for a model without noise.

The monitor loosens its copies in mid-course, which is cheap but leaves paths that no start leads to. Here
every moved copy runs again from the first record, so each draw truly fits. A record that few pass is
approached through ever smaller boxes around it.
"""

from collections.abc import Callable

import numpy as np

from posto_stream.analysis.infer.course import Course, Unexplained
from posto_stream.model.simulator import Array
from posto_stream.model.starts import completed

_KEPT_SHARE = 0.25
_MOVES_EACH, _MOST_SWEEPS = 2.5, 25
_MOST_STALLS, _MOST_LEVELS = 8, 300


class Walkers:
    """Equally weighted `starts` with the `rows` that they lead to, unless a record is `unexplained`."""

    def __init__(self, course: Course, count: int, key: int, progress: Callable[[float], None]) -> None:
        self._course, self._random, self._count = course, np.random.default_rng(key), count
        self._low, self._high = course.ranges.T[:, :, None]
        self._free = np.flatnonzero(self._low < self._high)
        self._points = self._low + (self._high - self._low) * self._random.random((len(self._low), count))
        self.rows = self.starts
        # Against the records passed so far, and the distance from the next.
        self._surprise, self._distance = np.zeros(count), np.zeros(count)
        self._weights = np.ones(count)
        self.unexplained: Unexplained | None = None
        for index, stretch in enumerate(course.stretches):
            progress(index / len(course.stretches))
            if not self._approach(index):
                self.unexplained = course.unexplained(self.rows, stretch)
                return
        self._renew(index, 0.0)

    @property
    def starts(self) -> Array:
        return completed(self._course.simulator, self._points)

    def _approach(self, index: int) -> bool:
        self.rows, self._distance, latest = self._course.arrive(self.rows, self._course.stretches[index])
        level, stalls = np.inf, 0
        for _ in range(_MOST_LEVELS):
            living = np.sort(self._distance[self._weights > 0])
            nearer = living[living < level]
            if len(nearer):
                nearer = nearer[: int(_KEPT_SHARE * len(living)) + 1]
            elif level == np.inf:
                return False
            before, level = level, nearer[-1] if len(nearer) else level
            self._weights = self._weights * (self._distance <= level)
            if not level:
                break
            stalls = stalls + 1 if level > 0.99 * before else 0
            if stalls == _MOST_STALLS:
                return False
            latest = self._renew(index, level, latest)
        else:
            return False
        latest = np.where(self._weights > 0, latest, np.inf)
        self._surprise = self._surprise + latest
        self._weights = self._weights * np.exp(latest.min() - latest)
        self._weights /= self._weights.mean()
        if np.square(self._weights).mean() > 1 / _KEPT_SHARE:
            self._renew(index, 0.0)
        return True

    def _renew(self, index: int, level: float, latest: Array | None = None) -> Array:
        """Resamples, and moves the copies apart by Metropolis steps that stay within `level` of a record.

        `latest` is that record's surprise, while it does not count yet.
        """
        picks = self._random.choice(self._count, self._count, p=self._weights / self._weights.sum())
        self._points, self.rows = self._points[:, picks], self.rows[:, picks]
        self._surprise, self._distance = self._surprise[picks], self._distance[picks]
        self._weights, moves = np.ones(self._count), 0
        pending = np.zeros(self._count) if latest is None else latest[picks]
        for _ in range(_MOST_SWEEPS if len(self._free) else 0):
            points = self._proposed()
            lanes = np.flatnonzero(((self._low <= points) & (points <= self._high)).all(axis=0))
            allowed = self._surprise + self._random.exponential(size=self._count)
            rows, total = completed(self._course.simulator, points[:, lanes]), np.zeros(len(lanes))
            for position, stretch in enumerate(self._course.stretches[: index + 1]):
                rows, distance, surprise = self._course.arrive(rows, stretch)
                if position < index or latest is None:
                    total += surprise
                going = (distance <= (level if position == index else 0)) & (total <= allowed[lanes])
                if not going.all():
                    rows, lanes, total = rows.compress(going, axis=1), lanes[going], total[going]
            self._points[:, lanes], self.rows[:, lanes] = points[:, lanes], rows
            self._surprise[lanes], self._distance[lanes] = total, distance[going]
            pending[lanes] = surprise[going]
            if (moves := moves + len(lanes)) > _MOVES_EACH * self._count:
                break
        return pending

    def _proposed(self) -> Array:
        """Mostly along the difference of two other walkers, which follows the cloud's shape at any scale."""
        random, count, points = self._random, self._count, self._points
        stride = random.choice([1.0, 1.0, 0.5, 0.5, 0.2, 0.05], count) / np.sqrt(max(len(self._free) / 2, 1))
        steps = stride * (points[:, random.permutation(count)] - points[:, random.permutation(count)])
        # The rest move along one axis, by which a cloud that has collapsed can spread again.
        lanes = np.flatnonzero(random.random(count) < 0.15)
        axes = random.choice(self._free, len(lanes))
        reach = (self._high - self._low)[axes, 0] * 10 ** random.uniform(-4, 0, len(lanes))
        steps[:, lanes] = 0
        steps[axes, lanes] = reach * random.standard_normal(len(lanes))
        return points + steps
