"""The law of one signal, by maximum likelihood. All of it is counted in steps.

    push'  = push_keep * push - spring * rate + gust * push_noise * T
    rate'  = rate_keep * rate + push' + gust * rate_noise * T
    base'  = base + (rate + rate') / 2 + hum * shift_noise * T
    signal = base + flutter

Each T is a fresh Student's t. The hidden volatility holds for a while and then jumps to a new level; it
sets `gust`, and to the power of `coupling` also `hum`. Both can grow or shrink with the signal's own value.
A high volatility can also make the rate last longer, as a manoeuvre outlasts a wobble.
Flutter is fresh at each step: small and normal, or now and then a spike to one side.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize, special

from posto_stream.analysis.fitting.switching_filter import log_likelihood
from posto_stream.analysis.trips import Series

LEVELS = 6
MAX_STEPS = 12_000

DETAIL = 1 / 6
"""Noise of this share of the tolerance is added, so that the fit ignores what no live reading could show."""

WORTH, STATE_WORTH = 4.0, 0.01
"""A term is kept if it adds WORTH to the log-likelihood. Each hidden state makes the monitor slower and its
evidence thinner, so one must add STATE_WORTH for each reading as well."""

_SPIKES = ("spike_chance", "spike", "spike_spread")
_PUSH = ("push_noise", "push_keep", "spring")
_STATES = (
    ("flutter", "flutter_slant", *_SPIKES),
    ("range", "switch", "coupling", "lasting"),
    ("rate_noise", "rate_keep", "lasting", *_PUSH),
    _PUSH,
)
_TERMS = (
    _SPIKES,
    ("flutter_slant",),
    ("flutter",),
    ("slant",),
    ("lasting",),
    ("rate_noise",),
    ("shift_noise",),
)

_TAIL_EDGES = np.array([0, 0.04, 0.4, 1])
# A long standstill makes a start look all but impossible, and then the monitor cannot follow one.
_WIDEST_RANGE, _RAREST_SWITCH = 3.0, 0.015
_PIECE = 1_000
_STRIDE = 0.3  # prior deviations to one unit of the search, which is about the size of a good first step


class Law(NamedTuple):
    push_keep: float
    rate_keep: float
    lasting: float  # the rate's loss is multiplied by exp(-lasting * volatility)
    spring: float
    push_noise: float
    rate_noise: float
    shift_noise: float
    tail: float  # degrees of freedom
    range: float  # of the volatility's logarithm, either way from 0
    switch: float
    coupling: float
    slant: float  # the logarithm of the factor on the noise at the highest value; the opposite at the lowest
    flutter: float
    flutter_slant: float
    spike_chance: float
    spike: float
    spike_spread: float

    @property
    def levels(self) -> np.ndarray:
        return self.range * ((np.arange(LEVELS) + 0.5) / LEVELS * 2 - 1) if self.range else np.zeros(1)


class Axis(NamedTuple):
    law: Law
    low: float
    high: float
    fastest: float  # a bound on the rate, for the start
    roughness: float  # the usual size of a second difference


class _Grid(NamedTuple):
    readings: np.ndarray
    fresh: np.ndarray
    heights: np.ndarray  # before each step, from -1 at the lowest value to 1 at the highest


def fit_axis(trips: Sequence[Series], step: float, *, slanted: bool, seed: int) -> Axis:
    """`slanted`: the noise may depend on the value, as it may for a speed but not for a place."""
    values = np.concatenate([trip.values for trip in trips])
    low, high = float(values.min()), float(values.max())
    detail = DETAIL * float(np.median(np.concatenate([trip.tolerances for trip in trips])))
    detail = max(detail, 1e-7 * (high - low), 1e-12)
    rates = [np.diff(trip.values) / np.maximum(np.diff(trip.times) / step, 1) for trip in trips]
    roughness = max(float(np.mean(abs(np.concatenate([np.diff(rate) for rate in rates])))), detail / 2)
    smoothed = np.concatenate([ndimage.uniform_filter1d(rate, 3) for rate in rates])
    fastest = max(float(np.quantile(abs(smoothed), 0.99)) * 1.2, roughness)
    grid = _grid(trips, step, low, high)
    noisy = grid.readings + detail * np.random.default_rng(seed).standard_normal(len(grid.readings))
    start = np.array([0, 0, 0, (20 * detail + fastest) ** 2, 0, 0, fastest**2 / 3, 0, roughness**2])

    def likelihood(law: Law) -> float:
        slants = np.exp(2 * np.outer(grid.heights, (law.slant, law.flutter_slant)))
        return log_likelihood(noisy, detail**2, grid.fresh, slants, *_matrices(law), law.switch, start)

    spike = _usual_spike(trips) / roughness
    search = _Search(likelihood, lambda point: _law_at(point, roughness, spike))
    unused = frozenset(() if slanted else ("slant", "flutter_slant"))
    law = search.simplest(unused, WORTH + STATE_WORTH * np.isfinite(grid.readings).sum())
    return Axis(law, low, high, fastest, roughness)


class _Candidate(NamedTuple):
    point: np.ndarray
    unused: frozenset[str]  # fields of the law that are 0
    likelihood: float


class _Search(NamedTuple):
    likelihood: Callable[[Law], float]
    law_at: Callable[[np.ndarray], Law]

    def simplest(self, unused: frozenset[str], state_worth: float) -> Law:
        """Fits all the parts, and then leaves out each one that the others can stand in for."""
        best = self._refined(self._at(np.zeros(len(Law._fields)), unused), 40)
        for part in (*_STATES, *_TERMS):
            unused = best.unused.union(part)
            if unused == best.unused or unused >= {"push_noise", "rate_noise", "shift_noise"}:
                continue
            enough = best.likelihood - (state_worth if part in _STATES else WORTH)
            simpler = self._at(best.point, unused)
            if part in _STATES and simpler.likelihood < enough:
                simpler = self._refined(simpler, 12)
            if simpler.likelihood >= enough:
                best = simpler
        best = self._refined(best, 12)
        return self._law(best.point, best.unused)

    def _law(self, point: np.ndarray, unused: frozenset[str]) -> Law:
        return self.law_at(point * _STRIDE)._replace(**dict.fromkeys(unused, 0.0))

    def _at(self, point: np.ndarray, unused: frozenset[str]) -> _Candidate:
        found = self.likelihood(self._law(point, unused))
        return _Candidate(point, unused, found if np.isfinite(found) else -1e12)

    def _refined(self, start: _Candidate, rounds: int) -> _Candidate:
        free = np.array([name not in start.unused for name in Law._fields])

        def moved(values: np.ndarray) -> _Candidate:
            point = start.point.copy()
            point[free] = values
            return self._at(point, start.unused)

        found = optimize.minimize(
            lambda values: _STRIDE**2 * values @ values / 2 - moved(values).likelihood,
            start.point[free],
            method="L-BFGS-B",
            bounds=optimize.Bounds(-5 / _STRIDE, 5 / _STRIDE),
            options={"ftol": 2e-5, "maxiter": rounds, "eps": 1e-5},
        )
        return moved(found.x)


def _law_at(point: np.ndarray, roughness: float, spike: float) -> Law:
    """Each coordinate has a standard normal prior. The priors are weak, and scale with the signal."""
    z = Law(*point)

    def size(logarithm: float) -> float:
        return roughness * np.exp(logarithm)

    law = Law(
        push_keep=special.expit(2 * z.push_keep),
        rate_keep=special.expit(3 + 2 * z.rate_keep),
        lasting=0.6 * np.tanh(z.lasting),
        spring=special.expit(-3 + 2 * z.spring),
        push_noise=size(-1 + 2 * z.push_noise),
        rate_noise=size(-1 + 2 * z.rate_noise),
        shift_noise=size(-1.5 + 2 * z.shift_noise),
        tail=2.5 + 3 * special.expit(z.tail),
        range=_WIDEST_RANGE * special.expit(z.range),
        switch=_RAREST_SWITCH + (1 - _RAREST_SWITCH) * special.expit(-3.5 + 1.5 * z.switch),
        coupling=special.expit(1.5 * z.coupling),
        slant=1.2 * np.tanh(z.slant),
        flutter=size(-1.5 + 2 * z.flutter),
        flutter_slant=np.tanh(z.flutter_slant),
        spike_chance=0.5 * special.expit(-2 + 1.5 * z.spike_chance),
        spike=roughness * (spike + 3 * z.spike),
        spike_spread=size(-1 + 1.5 * z.spike_spread),
    )
    return Law(*map(float, law))


def _matrices(law: Law) -> tuple[np.ndarray, ...]:
    keeps = 1 - np.minimum((1 - law.rate_keep) * np.exp(-law.lasting * law.levels), 1) - law.spring
    push, spring = law.push_keep, law.spring
    motion = np.array(
        [[[1, (1 + keep) / 2, push / 2], [0, keep, push], [0, -spring, push]] for keep in keeps]
    )
    gust, hum = np.exp(2 * law.levels), np.exp(2 * law.coupling * law.levels)
    moving = law.push_noise**2 * np.array([0.25, 0.5, 0.5, 1, 1, 1]) + law.rate_noise**2 * np.array(
        [0.25, 0.5, 0, 1, 0, 0]
    )
    noise = np.outer(gust, moving)
    noise[:, 0] += hum * law.shift_noise**2
    # Student's t is a normal whose precision has a gamma law: take the mean variance in each of a few bins.
    edges = special.gammaincinv(law.tail / 2, _TAIL_EDGES)
    weights = np.diff(_TAIL_EDGES)
    variances = np.diff(special.gammainc(law.tail / 2 - 1, edges)) / weights * law.tail / (law.tail - 2)
    flutter = np.zeros((len(hum), 2 if law.spike_chance else 1, 3))
    flutter[:, 0, 0], flutter[:, 0, 2] = 1 - law.spike_chance, hum * law.flutter**2
    flutter[:, 1:] = law.spike_chance, law.spike, law.spike_spread**2
    return motion, noise[:, None] * variances[:, None], weights, flutter


def _usual_spike(trips: Sequence[Series]) -> float:
    away = np.concatenate([trip.values - ndimage.median_filter(trip.values, 5) for trip in trips])
    side = np.sign(np.sum(away**3))
    return float(side * np.quantile(side * away, 0.95))


def _grid(trips: Sequence[Series], step: float, low: float, high: float) -> _Grid:
    """The readings moved to their nearest steps. Of a long recording, pieces from all along it."""
    pieces: list[tuple[np.ndarray, np.ndarray]] = []
    for times, values, _ in trips:
        exact = (times - times[0]) / step
        steps = np.rint(exact).astype(int)
        readings = np.full(steps[-1] + 1, np.nan)
        nearest_last = np.argsort(-abs(steps - exact))
        readings[steps[nearest_last]] = (values + np.gradient(values, exact) * (steps - exact))[nearest_last]
        before = np.interp(np.arange(len(readings)) - 1, exact, ndimage.median_filter(values, 3))
        heights = (before - low) / (high - low or 1) * 2 - 1
        starts = np.unique(steps[np.searchsorted(steps, np.arange(0, steps[-1], _PIECE))])[1:]
        pieces += zip(np.split(readings, starts), np.split(heights, starts), strict=True)
    keep = min(1.0, MAX_STEPS / sum(len(piece) for piece, _ in pieces))
    pieces = [pieces[int(index)] for index in np.arange(0, len(pieces), 1 / keep)]
    fresh = np.concatenate([np.arange(len(piece)) == 0 for piece, _ in pieces])
    readings, heights = map(np.concatenate, zip(*pieces, strict=True))
    return _Grid(readings, fresh, heights)
