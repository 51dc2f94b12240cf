"""References for the sampler, each simple enough to trust on the models that it serves.

A trajectory's *peak* is its greatest `score(values, t)`. With the default score that is 1 if it was ever
unsafe, else 0; with a `Watch` one sample gives the risk of every limit.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Watch(NamedTuple):
    """A score: one state, during the steps from `first` to `last`."""

    state: str
    first: float = -math.inf
    last: float = math.inf

    def __call__(self, values, t):
        return values[self.state] if self.first <= t <= self.last else -math.inf


class Peaks(NamedTuple):
    """Of equally likely valid trajectories, which are worth `effective` independent ones."""

    values: np.ndarray
    effective: float

    def risks(self, limits):
        return (self.values[:, None] >= limits).mean(axis=0)


def select(values, chosen):
    return {name: row[chosen] for name, row in values.items()}


def begin(values, t, score):
    count = len(next(iter(values.values())))
    return values | {"peak": np.broadcast_to(score(values, t), count).astype(float)}


def walk(model, values, start, end, random, score):
    for t in range(start, end):
        values = model.step(values, model.draw_noise(random, len(values["peak"])), t)
        values["peak"] = np.maximum(values["peak"], score(values, t + 1))
    return values


def survivors(model, values, records, random, score):
    """Of trajectories that stand at the first record, those that pass through all the others."""
    for before, record in pairwise(records):
        values = walk(model, values, before.t, record.t, random, score)
        values = select(values, model.inside(values, record))
    return values


def settled_pool(model, records, count, random, score):
    """A bootstrap filter, for a stretch of log that is too long for rejection and holds no surprise."""
    values = begin(model.start(records[0], random, count), records[0].t, score)
    for pair in pairwise(records):
        values = survivors(model, values, pair, random, score)
        values = select(values, random.integers(len(values["peak"]), size=count))
    return values


def rejection(model, records, tries, random, score=None, *, settled=0, batch=20_000):
    """Blind tries from the first record, or from a filter's pool at record number `settled`."""
    score = score or model.unsafe
    pool = settled_pool(model, records[: settled + 1], batch, random, score) if settled else None
    found = []
    for done in range(0, tries, batch):
        values = pool or begin(model.start(records[0], random, min(batch, tries - done)), records[0].t, score)
        found.append(survivors(model, values, records[settled:], random, score)["peak"])
    peaks = np.concatenate(found)
    return Peaks(peaks, len(peaks))


def noise_free(model, records, count, random, score):
    """Rejection from a box that is turned and shrunk, again and again, to fit the valid starts."""
    ranges = model.start_ranges(records[0])
    low, high = np.array(list(ranges.values())).T

    def launch(starts):
        starts = starts[((low <= starts) & (starts <= high)).all(axis=1)]
        return begin(dict(zip(ranges, starts.T, strict=True)), records[0].t, score) | {"start": starts}

    values = launch(random.uniform(low, high, (count, len(low))))
    for index in range(1, len(records)):
        if len(starts := values["start"]) < count / 16:
            middle = starts.mean(axis=0)
            axes = np.linalg.svd(starts - middle, full_matrices=False)[2]
            turned = (starts - middle) @ axes.T
            padding = 0.15 * np.ptp(turned, axis=0)
            fresh = random.uniform(
                turned.min(axis=0) - padding, turned.max(axis=0) + padding, (count, len(low))
            )
            values = survivors(model, launch(middle + fresh @ axes), records[:index], random, score)
        values = survivors(model, values, records[index - 1 : index + 1], random, score)
    return Peaks(values["peak"], len(values["peak"]))


def linear_maps(model, records, watch):
    """The readings and the watched steps as affine maps: a column for 1, each start value and each noise."""
    names, steps = list(model.start_ranges(records[0])), range(records[0].t, records[-1].t)
    columns = np.arange(1 + len(names) + len(steps) * len(model.noise))
    units = (1.0 * (columns == column) for column in columns[1:])
    values = {name: next(units) for name in names}
    boxes = {record.t: model.box(record) for record in records}
    read, watched = [], [watch(values, steps[0])]
    for t in steps:
        noise = {name: law.numbers[0] + law.numbers[1] * next(units) for name, law in model.noise.items()}
        values = model.step(values, noise, t)
        read += [values[name] for name in boxes.get(t + 1, ())]
        watched.append(watch(values, t + 1))
    maps = np.array(read), np.array([row for row in watched if np.ndim(row)])
    for each in maps:
        each[:, 1:] -= each[:, :1]
    return [np.split(each, [1 + len(names)], axis=1) for each in maps]


def linear_gaussian(model, records, count, random, watch):
    """For linear equations with normal noise, however tight the boxes.

    The start and the readings are drawn uniformly from their boxes and weighed by the readings' exact
    density; the watched steps are then drawn from their exact conditional distribution.
    """
    (read_mean, read_noise), (watched_mean, watched_noise) = linear_maps(model, records, watch)
    readings = [
        (low, high, (record.deviations or {}).get(name, 0.0))
        for record in records[1:]
        for name, (low, high) in model.box(record).items()
    ]
    low, high, deviation = np.array(readings).T
    half = np.where(deviation > 0, 0, (high - low) / 2)
    bounds = np.array([(1, 1), *model.start_ranges(records[0]).values()])
    starts = random.uniform(*bounds.T, (count, len(bounds)))
    misses = (low + high) / 2 + half * random.uniform(-1, 1, (count, len(half))) - starts @ read_mean.T
    precision = np.linalg.inv(read_noise @ read_noise.T + np.diag(deviation**2))
    log_weights = -0.5 * ((misses @ precision) * misses).sum(axis=1)
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    chosen = random.choice(count, count // 2, p=weights)
    gain = watched_noise @ read_noise.T @ precision
    variances, axes = np.linalg.eigh((watched_noise - gain @ read_noise) @ watched_noise.T)
    scatter = random.normal(size=(len(chosen), len(axes))) * np.sqrt(variances.clip(0)) @ axes.T
    paths = starts[chosen] @ watched_mean.T + misses[chosen] @ gain.T + scatter
    return Peaks(paths.max(axis=1), 1 / (weights @ weights + 1 / len(chosen)))


class GridFilter:
    """Exact up to the width of a cell, for a state whose equation is a function of itself plus one noise."""

    effective = math.inf

    def __init__(self, model, records, watch, noise, reach, cells=600):
        self.watch, self.edges = watch, np.linspace(-reach, reach, cells + 1)
        self.boxes = {record.t: model.box(record)[watch.state] for record in records}
        middles = (self.edges[1:] + self.edges[:-1]) / 2
        calm = dict.fromkeys(model.noise, 0.0)
        moved = model.step(dict.fromkeys(model.states, middles), calm, 0)[watch.state]
        self.moves = np.diff(model.noise[noise].distribution.cdf(self.edges[:, None] - moved), axis=0)
        self.moves[self.moves < 1e-30] = 0  # subnormal products are slow

    def below(self, limits):
        """The share of each cell that lies below each limit."""
        return ((np.asarray(limits) - self.edges[:-1, None]) / np.diff(self.edges)[:, None]).clip(0, 1)

    def risks(self, limits):
        safe = self.below([*limits, math.inf])  # the last column keeps every valid trajectory
        mass, first = np.ones_like(safe), min(self.boxes)
        for t in range(first, max(self.boxes) + 1):
            if t > first:
                mass = self.moves @ mass
            if t in self.boxes:
                mass *= np.diff(self.below(self.boxes[t]))
                mass /= mass[:, -1].sum()
            if self.watch.first <= t <= self.watch.last:
                mass *= safe
        return (1 - mass[:, :-1].sum(axis=0) / mass[:, -1].sum()).clip(0)


def assert_recomputes(model, counterexample, records):
    """The counterexample follows from its noise, passes its records, and is unsafe where it says."""
    states, t0 = counterexample.states, counterexample.t0
    values = {name: path[0] for name, path in states.items()} | counterexample.parameters
    by_time = {record.t: record for record in records}
    length, violated = len(states[model.states[0]]), False
    for index, t in enumerate(range(t0, t0 + length)):
        if index:
            noise = {name: counterexample.noise[name][index - 1] for name in model.noise}
            for name, value in noise.items():
                low, high = model.noise[name].distribution.support()
                assert low - 1e-15 <= value <= high + 1e-15
            values = model.step(values, noise, t - 1)
        for name in model.states:
            assert math.isclose(values[name], states[name][index], rel_tol=1e-9, abs_tol=1e-9)
        assert t not in by_time or model.inside(values, by_time[t], slack=1e-8)
        violated |= t == counterexample.violation.t and bool(model.unsafe(values, t))
    assert violated
    assert t0 in by_time and t0 + length - 1 in by_time
