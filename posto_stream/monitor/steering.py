"""The compiled arithmetic of aiming, for each trajectory on its own.

A trajectory's readings are taken as linear in its m steering normals: `offset + slopes @ axes @ a`,
with `slopes` lower triangular and `axes` orthonormal. Then `u = axes @ a` is standard normal too, and
each reading confines one entry of u to an interval, given the entries before it (the GHK simulator).
Readings are measured from the middle of their box, in half-widths, so each box is [-1, 1].
"""

import numpy as np

from posto_stream.model.driver import Array
from posto_stream.model.jit import compiled, inlined, wide_vectors
from posto_stream.model.vector_math import exp, normal_cdf, normal_quantile

TRUSTED_MOVE = 2.5
TOLERANCE = 0.03

# Each entry is drawn from a mixture of ever wider boxes. The last is all of the prior, so that the
# weights are right however badly the straight line fits.
_WIDENINGS = (1.04, 2.0, 8.0, 1e300)
_SHARES = (0.94, 0.04, 0.015, 0.005)
_ROOT_TWO_PI = 2.5066282746310002


@inlined
def wildest(aimed: int) -> float:
    """The squared length that `aimed` standard normals exceed about once in a billion."""
    return 34.5 + 3.1 * aimed


@compiled
def shifted(rest: Array, columns: Array, directions: Array, steer: Array) -> Array:
    """rest[:, columns] + directions.T @ steer, with the same bits for a trajectory in any company."""
    wide_vectors()
    normals = np.empty((len(rest), len(columns)))
    for d in range(len(rest)):
        row, source = normals[d], rest[d]
        for i in range(len(row)):
            row[i] = source[np.uint64(columns[i])]
        for j in range(len(directions)):
            factor, along = directions[j, d], steer[j]
            for i in range(len(row) if factor else 0):
                row[i] += factor * along[i]
    return normals


@compiled
def project(normals: Array, directions: Array) -> Array:
    wide_vectors()
    along = np.zeros((len(directions), normals.shape[1]))
    for j in range(len(directions)):
        row = along[j]
        for d in range(len(normals)):
            factor, normal = directions[j, d], normals[d]
            for i in range(len(row) if factor else 0):
                row[i] += factor * normal[i]
    return along


@compiled
def refit(gradients: Array, columns: Array, slopes: Array, axes: Array) -> None:
    """Factors gradients (direction, reading, column) by Gram-Schmidt. A singular one keeps its old fit."""
    m = len(gradients)
    lower, basis = np.zeros((m, m)), np.empty((m, m))
    for i in range(len(columns)):
        sound = True
        for j in range(m):
            size = 0.0
            for k in range(m):
                basis[j, k] = gradients[k, j, i]
                size += basis[j, k] ** 2
            for earlier in range(j):
                overlap = 0.0
                for k in range(m):
                    overlap += basis[j, k] * basis[earlier, k]
                lower[j, earlier] = overlap
                for k in range(m):
                    basis[j, k] -= overlap * basis[earlier, k]
            left = 0.0
            for k in range(m):
                left += basis[j, k] ** 2
            sound &= 1e-12 * size < left < np.inf
            lower[j, j] = np.sqrt(left)
            for k in range(m):
                basis[j, k] *= 1 / lower[j, j]
        for j in range(m if sound else 0):
            for k in range(m):
                slopes[columns[i], j, k], axes[columns[i], j, k] = lower[j, k], basis[j, k]


@compiled
def approach(
    readings: Array, columns: Array, steer: Array, slopes: Array, axes: Array, offsets: Array, moving: bool
) -> Array:
    """One Newton step towards the likeliest point of the box, from the readings at `steer`.

    Returns whether each trajectory is done: its old line foretold these readings, or it is hopeless.
    """
    m = len(readings)
    done, here, goal = np.ones(len(columns), np.bool_), np.empty(m), np.empty(m)
    for i in range(len(columns)):
        c, distance, length, error = columns[i], 0.0, 0.0, 0.0
        for j in range(m):
            here[j] = 0.0
            for k in range(m):
                here[j] += axes[c, j, k] * steer[k, c]
            offset, reached = readings[j, i], 0.0
            for k in range(j):
                offset -= slopes[c, j, k] * here[k]
                reached += slopes[c, j, k] * goal[k]
            slope = slopes[c, j, j]
            offset -= slope * here[j]
            if np.isfinite(offset):
                error = max(error, abs(offset - offsets[c, j]) / min(1.0, 3 * slope))
                offsets[c, j] = offset
            middle, half = -(offsets[c, j] + reached) / slope, 1 / slope
            inside = max(half - 0.5 / (1 + max(abs(middle) - half, 0.0)), 0.0)
            goal[j] = min(max(0.0, middle - inside), middle + inside)
            distance += (goal[j] - here[j]) ** 2
            length += here[j] ** 2
        done[i] = (error < TOLERANCE and distance < 0.1) or length > 1.5 * wildest(m)
        share = min(1.0, TRUSTED_MOVE / np.sqrt(distance))
        for k in range(m if moving and distance > 0 else 0):
            for j in range(m):
                steer[k, c] += share * (goal[j] - here[j]) * axes[c, j, k]
    return done


@inlined
def _narrow(middle: float, half: float) -> bool:
    """Whether the normal density is nearly flat here. Its mass would then be lost to rounding."""
    return half * (1 + abs(middle)) < 0.3


@compiled
def _mass(middle: float, half: float) -> tuple[float, float]:
    """The normal mass below the interval and within it, mirrored into the lower tail, where it is precise."""
    below = normal_cdf(-abs(middle) - half)
    return below, normal_cdf(-abs(middle) + half) - below


@compiled
def propose(
    slopes: Array, axes: Array, offsets: Array, uniforms: Array, steer: Array, weights: Array
) -> None:
    """Draws `steer`, and multiplies `weights` by prior over proposal."""
    m = offsets.shape[1]
    drawn = np.empty(m)
    for c in range(len(weights)):
        length = 0.0
        for j in range(m):
            reached = offsets[c, j]
            for k in range(j):
                reached += slopes[c, j, k] * drawn[k]
            middle, half = -reached / slopes[c, j, j], 1 / slopes[c, j, j]
            if not abs(middle) - half < 9:  # out of reach by this line, so the prior is all that there is
                middle, half = 0.0, 1e6
            chosen, choice, spot = 0, uniforms[2 * j, c], uniforms[2 * j + 1, c]
            while chosen < 3 and choice >= _SHARES[chosen]:
                choice -= _SHARES[chosen]
                chosen += 1
            reach = min(half * _WIDENINGS[chosen], 1e9)
            if _narrow(middle, reach):
                value = middle + reach * (2 * spot - 1)
            else:
                below, mass = _mass(middle, reach)
                value = normal_quantile(below + spot * mass) * (-1.0 if middle > 0 else 1.0)
            ratio, flat = _SHARES[3], _ROOT_TWO_PI * exp(0.5 * value * value)
            for part in range(3):
                reach = half * _WIDENINGS[part]
                if part == chosen or abs(value - middle) <= reach:
                    density = flat / (2 * reach) if _narrow(middle, reach) else 1 / _mass(middle, reach)[1]
                    ratio += _SHARES[part] * density
            weights[c] /= ratio
            drawn[j] = value
            length += value * value
        if not length < wildest(m):
            weights[c] = 0.0
        for k in range(m):
            steer[k, c] = 0.0
            for j in range(m if weights[c] else 0):
                steer[k, c] += drawn[j] * axes[c, j, k]
