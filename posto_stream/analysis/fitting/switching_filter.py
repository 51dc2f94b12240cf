"""The likelihood of one axis: a bank of Kalman filters, one for each level of the hidden volatility.

Given the volatility, the weight of the tail and the kind of flutter, an axis is linear and Gaussian. After
each step the filter merges those cases into one Gaussian for each level, which makes the likelihood a
smooth function of the parameters.

A Gaussian is nine numbers: the means of value, rate and push, then the upper half of their covariance.
"""

import math

import numpy as np

from posto_stream.model.jit import compiled, inlined

Array = np.ndarray


@compiled
def log_likelihood(
    readings: Array,  # (steps,): NaN where there is none
    variance: float,  # of a reading
    fresh: Array,  # (steps,): a trip starts here
    slants: Array,  # (steps, 2): factors on the variance of the motion and of the flutter
    motion: Array,  # (levels, 3, 3): takes value, rate and push one step on
    noise: Array,  # (levels, tails, 6): the covariance that one step adds
    tail_weights: Array,  # (tails,)
    flutter: Array,  # (levels, kinds, 3): the weight, mean and variance of each kind
    switch: float,  # the chance that a step draws a new level
    start: Array,  # (9,): the Gaussian before a trip, about its first reading
) -> float:
    levels = len(noise)
    # To merge Gaussians, add up their raw moments, each times its chance.
    chance, moments, pooled = np.empty(levels), np.empty((levels, 9)), np.empty(9)
    before, prior, state = np.empty(9), np.empty(9), np.empty(9)
    total = centre = 0.0
    for step in range(len(readings)):
        if fresh[step]:
            centre = readings[step]
            for level in range(levels):
                chance[level] = 1 / levels
                for entry in range(9):
                    moments[level, entry] = start[entry] / levels
        value, evidence = readings[step] - centre, 0.0
        for entry in range(9):
            pooled[entry] = 0.0
            for level in range(levels):
                pooled[entry] += moments[level, entry] * (switch / levels)
        for level in range(levels):
            weight = (1 - switch) * chance[level] + switch / levels
            for entry in range(9):
                before[entry] = ((1 - switch) * moments[level, entry] + pooled[entry]) / weight
                moments[level, entry] = 0.0
            _add_outer(before, -1.0)
            _move(before, motion, level, prior)
            chance[level] = 0.0
            for tail in range(len(tail_weights)):
                for kind in range(flutter.shape[1] if value == value else 1):
                    for entry in range(9):
                        added = slants[step, 0] * noise[level, tail, entry - 3] if entry >= 3 else 0.0
                        state[entry] = prior[entry] + added
                    part = weight * tail_weights[tail]
                    if value == value:
                        spread = flutter[level, kind, 2] * slants[step, 1] + variance
                        part *= flutter[level, kind, 0] * _observe(
                            state, value - flutter[level, kind, 1], spread
                        )
                        state[0] -= value  # moments about a far origin would lose their digits
                    _add_outer(state, 1.0)
                    chance[level] += part
                    for entry in range(9):
                        moments[level, entry] += part * state[entry]
            evidence += chance[level]
        for level in range(levels):
            chance[level] /= evidence
            for entry in range(9):
                moments[level, entry] /= evidence
        total += math.log(evidence)
        centre += value if value == value else 0.0
    return total


@inlined
def _add_outer(gaussian: Array, sign: float) -> None:
    entry = 3
    for row in range(3):
        for column in range(row, 3):
            gaussian[entry] += sign * gaussian[row] * gaussian[column]
            entry += 1


@inlined
def _move(gaussian: Array, motion: Array, level: int, moved: Array) -> None:
    entry = 3
    for row in range(3):
        x, v, a = motion[level, row, 0], motion[level, row, 1], motion[level, row, 2]
        moved[row] = x * gaussian[0] + v * gaussian[1] + a * gaussian[2]
        with_x = x * gaussian[3] + v * gaussian[4] + a * gaussian[5]
        with_v = x * gaussian[4] + v * gaussian[6] + a * gaussian[7]
        with_a = x * gaussian[5] + v * gaussian[7] + a * gaussian[8]
        for column in range(row, 3):
            moved[entry] = (
                with_x * motion[level, column, 0]
                + with_v * motion[level, column, 1]
                + with_a * motion[level, column, 2]
            )
            entry += 1


@inlined
def _observe(gaussian: Array, reading: float, variance: float) -> float:
    """Kalman's update. The density that it returns has a floor, so that one glitch does not rule the fit."""
    shared = (gaussian[3], gaussian[4], gaussian[5])
    precision, surprise = 1 / (abs(shared[0]) + variance), reading - gaussian[0]
    entry = 3
    for row in range(3):
        gaussian[row] += shared[row] * precision * surprise
        for column in range(row, 3):
            gaussian[entry] -= shared[row] * shared[column] * precision
            entry += 1
    squared = surprise * surprise * precision
    return math.sqrt(precision / math.tau) * (math.exp(-0.5 * min(squared, 200.0)) + 1e-6 / (1 + squared))
