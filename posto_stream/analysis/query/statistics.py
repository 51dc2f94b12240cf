"""Confidence intervals, and Wald's sequential test."""

import math

import numpy as np
from scipy.special import betaincinv, betaln, stdtrit, xlog1py, xlogy

from posto_stream.records import Interval

UNFINISHED = math.inf
"""The outcome of a path that reached the cap. NaN is that of one whose numbers failed."""


def proportion_interval(least: float, most: float, count: float, alpha: float) -> Interval:
    """Clopper and Pearson's, for between `least` and `most` successes."""
    low = betaincinv(least, count - least + 1, alpha / 2) if least > 0 else 0.0
    return float(low), float(betaincinv(most + 1, count - most, 1 - alpha / 2)) if most < count else 1.0


def anytime_interval(least: int, most: int, count: int, alpha: float) -> Interval:
    """Robbins's, which covers whatever rule has stopped the sampling."""

    def edge(successes: int, outside: float) -> float:
        inside, floor = successes / count, math.log(alpha) + betaln(successes + 1, count - successes + 1)
        for _ in range(50):
            p = (inside + outside) / 2
            plausible = xlogy(successes, p) + xlog1py(count - successes, -p) > floor
            inside, outside = (p, outside) if plausible else (inside, p)
        return outside

    return (edge(least, 0.0), edge(most, 1.0)) if count else (0.0, 1.0)


class Moments:
    """A running mean and variance."""

    def __init__(self) -> None:
        self.count, self.mean, self._squares = 0, 0.0, 0.0

    def add(self, values: np.ndarray) -> None:
        if len(values):
            with np.errstate(over="ignore", invalid="ignore"):
                mean, before = values.mean(), self.count
                self.count += len(values)
                shift, share = mean - self.mean, len(values) / self.count
                self._squares += float(np.square(values - mean).sum() + shift * shift * before * share)
                self.mean += float(shift * share)

    @property
    def deviation(self) -> float:
        return math.sqrt(self._squares / (self.count - 1)) if self.count > 1 else math.inf

    def interval(self, alpha: float) -> Interval:
        """Student's."""
        count = max(self.count, 2)
        half = float(stdtrit(count - 1, 1 - alpha / 2)) * self.deviation / math.sqrt(count)
        return self.mean - half, self.mean + half


class WaldTests:
    """Tests of `probability relation threshold`, side by side.

    A test errs with probability at most `alpha` unless the probability is within `indifference` of the
    threshold. It decides only if the paths without an outcome could not change the decision.
    """

    def __init__(
        self, relation: str, threshold: float, indifference: float, alpha: float, tests: int
    ) -> None:
        self.sign = 1.0 if relation[0] == ">" else -1.0
        low, high = max(threshold - indifference, 0.0), min(threshold + indifference, 1.0)
        self._bound = -math.log(alpha)
        # An outcome that one side rules out decides at once, whatever came before.
        self._success = math.log(high / low) if low else 1e9
        self._failure = math.log((1 - high) / (1 - low)) if high < 1 else -1e9
        self._evidence = np.zeros((2, tests))  # with each missing outcome a failure, and a success
        self.samples = np.zeros(tests, dtype=np.int64)
        self.truth = np.full(tests, np.nan)  # 1 or -1, once decided
        self.open = np.arange(tests)
        if (relation, threshold) in ((">=", 0), ("<=", 1), ("<", 0), (">", 1)):
            self.truth[:], self.open = 1 if "=" in relation else -1, self.open[:0]

    def add(self, tests: np.ndarray, outcomes: np.ndarray) -> None:
        """Takes a row of outcomes for each of some open tests, up to the one that ends it."""
        steps = np.where([outcomes == 1, outcomes != 0], self._success, self._failure)
        least, most = evidence = self._evidence[:, tests, None] + steps.cumsum(axis=2)
        above, below = least >= self._bound, most <= -self._bound
        ended = above | below | ((least <= -self._bound) & (most >= self._bound))
        over, rows = ended.any(axis=1), np.arange(len(tests))
        last = np.where(over, ended.argmax(axis=1), outcomes.shape[1] - 1)
        self._evidence[:, tests] = evidence[:, rows, last]
        self.samples[tests] += last + 1
        self.truth[tests] = np.select([above[rows, last], below[rows, last]], [self.sign, -self.sign], np.nan)
        self.open = np.setdiff1d(self.open, tests[over], assume_unique=True)


def default_indifference(threshold: float) -> float:
    """0.01, or less where that would reach from a small threshold down to 0."""
    room = min(threshold, 1 - threshold)
    return min(0.01, room / 2) if room else 0.001
