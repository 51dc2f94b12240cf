"""The compiled arithmetic of aiming. Trajectories run along the last axis, and none affects another.

A trajectory's readings are taken as linear in its m steering normals: `offsets + slopes @ axes @ a`,
with `slopes` lower triangular and `axes` orthonormal. Then `u = axes @ a` is standard normal too, and
each reading confines one entry of u to an interval, given the entries before it (the GHK simulator).
Readings are measured from the middle of their box, in half-widths, so each box is [-1, 1].
"""

import numpy as np

from posto_stream.model.driver import Array, copy_lanes, fill_lanes
from posto_stream.model.jit import compiled, fma, inlined, select, wide_vectors
from posto_stream.model.vector_math import exp, normal_cdf, normal_quantile

TRUSTED_MOVE = 2.5
TOLERANCE = 0.03

# Each entry is drawn from a mixture of ever wider boxes. What the shares leave goes to all of the prior,
# so that the weights are right however badly the straight line fits.
_WIDENINGS = (1.01, 1.15, 3.5)
_WIDER_SHARES, _PRIOR_SHARE = (0.4, 0.08), 0.005
_ROOT_TWO_PI = 2.5066282746310002


@inlined
def wildest(aimed: int) -> float:
    """The squared length that `aimed` standard normals exceed about once in a billion."""
    return 34.5 + 3.1 * aimed


@compiled(_nrt=False)
def _add(target: Array, factor: float, row: Array) -> None:
    wide_vectors()
    for i in range(len(target) if factor else 0):
        target[i] = fma(factor, row[i], target[i])


@compiled(_nrt=False)
def _add_product(target: Array, sign: float, first: Array, second: Array) -> None:
    wide_vectors()
    for i in range(len(target)):
        target[i] = fma(sign * first[i], second[i], target[i])


@compiled(_nrt=False)
def shift(rest: Array, directions: Array, along: Array, normals: Array) -> None:
    """normals = rest + directions.T @ along. BLAS would round a trajectory by the company that it keeps."""
    wide_vectors()
    for d in range(len(rest)):
        copy_lanes(rest[d], 0, normals[d], 0, rest.shape[1] * (rest.ctypes.data != normals.ctypes.data))
        for j in range(len(directions)):
            _add(normals[d], directions[j, d], along[j])


@compiled
def project(normals: Array, directions: Array) -> Array:
    along = np.zeros((len(directions), normals.shape[1]))
    for d in range(len(normals)):
        for j in range(len(directions)):
            _add(along[j], directions[j, d], normals[d])
    return along


@compiled(_nrt=False)
def magnified_density(rest: Array, rows: Array, directions: Array, scale: float, ratio: Array) -> None:
    """Over the prior's: one of `rows` was scaled, and then the part along the directions was taken away."""
    wide_vectors()
    extra = scale * scale - 1
    fill_lanes(ratio, 0, len(ratio), 0.0)
    for row in rows:
        variance, normal = 1 + extra, rest[row]
        for j in range(len(directions)):
            variance -= extra * directions[j, row] ** 2
        sharpness, share = 0.5 * extra / variance, 1 / (len(rows) * np.sqrt(variance))
        for i in range(len(ratio)):
            power = sharpness * normal[i] * normal[i]
            ratio[i] += share * exp(select(power < 200, power, 200.0))


@compiled
def refit(gradients: Array, slopes: Array, axes: Array) -> None:
    """Factors gradients (direction, reading, n) by Gram-Schmidt, in place. If singular, the old fit stays."""
    wide_vectors()
    m, _, n = gradients.shape
    lower, size, unsound = np.zeros((m, m, n)), np.empty(n), np.zeros(n)
    for j in range(m):
        left = lower[j, j]
        fill_lanes(size, 0, n, 0.0)
        for k in range(m):
            _add_product(size, 1.0, gradients[k, j], gradients[k, j])
        for earlier in range(j):
            for k in range(m):
                _add_product(lower[j, earlier], 1.0, gradients[k, j], gradients[k, earlier])
            for k in range(m):
                _add_product(gradients[k, j], -1.0, lower[j, earlier], gradients[k, earlier])
        for k in range(m):
            _add_product(left, 1.0, gradients[k, j], gradients[k, j])
        for i in range(n):
            unsound[i] += select((1e-12 * size[i] < left[i]) & (left[i] < np.inf), 0.0, 1.0)
            left[i] = np.sqrt(left[i])
            size[i] = 1 / left[i]
        for k in range(m):
            row = gradients[k, j]
            for i in range(n):
                row[i] *= size[i]
    for j in range(m):
        for k in range(m):
            _keep_unless(unsound, lower[j, k], slopes[j, k])
            _keep_unless(unsound, gradients[k, j], axes[j, k])


@compiled(_nrt=False)
def _keep_unless(unsound: Array, new: Array, kept: Array) -> None:
    wide_vectors()
    for i in range(len(kept)):
        kept[i] = select(unsound[i] != 0, kept[i], new[i])


@compiled
def approach(
    readings: Array, along: Array, offsets: Array, slopes: Array, axes: Array
) -> tuple[Array, Array]:
    """Moves each line's `offsets` so that it passes through the readings at `along`.

    Returns one Newton step on from `along`, towards the likeliest point of the box, and whether each
    trajectory is done: its old line foretold these readings, or it is hopeless.
    """
    wide_vectors()
    m, n = readings.shape
    here, goal, sums = np.zeros((m, n)), np.empty((m, n)), np.zeros((5, n))
    distance, length, error, offset, reached = sums[0], sums[1], sums[2], sums[3], sums[4]
    for j in range(m):
        for k in range(m):
            _add_product(here[j], 1.0, axes[j, k], along[k])
        copy_lanes(readings[j], 0, offset, 0, n)
        fill_lanes(reached, 0, n, 0.0)
        for k in range(j + 1):
            _add_product(offset, -1.0, slopes[j, k], here[k])
        for k in range(j):
            _add_product(reached, 1.0, slopes[j, k], goal[k])
        slope, kept, at, aim = slopes[j, j], offsets[j], here[j], goal[j]
        for i in range(n):
            new = select(abs(offset[i]) < np.inf, offset[i], kept[i])
            miss = abs(new - kept[i]) / select(slope[i] < 1 / 3, 3 * slope[i], 1.0)
            error[i], kept[i] = select(miss > error[i], miss, error[i]), new
        for i in range(n):
            half = 1 / slope[i]
            middle = -(kept[i] + reached[i]) * half
            inside = half - 0.5 / (1 + _at_least(abs(middle) - half, 0.0))
            aim[i] = np.copysign(_at_least(abs(middle) - _at_least(inside, 0.0), 0.0), middle)
        for i in range(n):
            distance[i] += (aim[i] - at[i]) ** 2
            length[i] += at[i] ** 2
    done, moved = np.empty(n, np.bool_), along.copy()
    for i in range(n):
        done[i] = ((error[i] < TOLERANCE) & (distance[i] < 0.1)) | (length[i] > 1.5 * wildest(m))
        distance[i] = TRUSTED_MOVE / _at_least(np.sqrt(distance[i]), TRUSTED_MOVE)
    for j in range(m):
        at, aim = here[j], goal[j]
        for i in range(n):
            aim[i] = (aim[i] - at[i]) * distance[i]
        for k in range(m):
            _add_product(moved[k], 1.0, aim, axes[j, k])
    return moved, done


@inlined
def _at_least(value: float, floor: float) -> float:
    return select(value > floor, value, floor)


@compiled(_nrt=False)
def _masses(middle: Array, half: Array, widening: float, below: Array, mass: Array) -> None:
    """The normal mass below each interval and within it, mirrored into the lower tail, where it is precise.

    Where the density is nearly flat, rounding would take the mass. It is then 0, and the draw uniform.
    """
    wide_vectors()
    curved = 0
    for i in range(len(mass)):
        mass[i] = select(widening * half[i] * (1 + abs(middle[i])) < 0.3, 0.0, 1.0)
        curved += mass[i] != 0
    for i in range(len(mass) if curved else 0):
        below[i] = normal_cdf(-abs(middle[i]) - widening * half[i])
    for i in range(len(mass) if curved else 0):
        mass[i] *= normal_cdf(-abs(middle[i]) + widening * half[i]) - below[i]


@compiled
def propose(offsets: Array, slopes: Array, axes: Array, uniforms: Array, weights: Array) -> Array:
    """Draws the steering normals, and multiplies `weights` by prior over proposal."""
    wide_vectors()
    m, n = offsets.shape
    caution = min(1.0, 2 / m)  # or else few tries would be in the first box for every entry
    second, third, prior = caution * _WIDER_SHARES[0], caution * _WIDER_SHARES[1], caution * _PRIOR_SHARE
    shares = (1 - second - third - prior, second, third)
    drawn, below, masses, rows = np.empty((m, n)), np.zeros((3, n)), np.empty((3, n)), np.zeros((7, n))
    middle, half, rank, reach, flat, ratio, length = (
        rows[0],
        rows[1],
        rows[2],
        rows[3],
        rows[4],
        rows[5],
        rows[6],
    )
    for j in range(m):
        copy_lanes(offsets[j], 0, middle, 0, n)
        for k in range(j):
            _add_product(middle, 1.0, slopes[j, k], drawn[k])
        slope, choice, spot, value = slopes[j, j], uniforms[2 * j], uniforms[2 * j + 1], drawn[j]
        for i in range(n):
            # Out of reach by this line, the prior is all that there is.
            within = (abs(middle[i]) - 1) / slope[i] < 9
            middle[i], half[i] = select(within, -middle[i] / slope[i], 0.0), select(within, 1 / slope[i], 1e6)
        copy_lanes(spot, 0, rank, 0, n)
        fill_lanes(reach, 0, n, 0.0)
        first = 0.0
        for part in range(3):
            low, mass, widening, last = below[part], masses[part], _WIDENINGS[part], first + shares[part]
            _masses(middle, half, widening, low, mass)
            for i in range(n):
                chosen = (first <= choice[i]) & (choice[i] < last)
                rank[i] = select(chosen & (mass[i] != 0), low[i] + spot[i] * mass[i], rank[i])
                reach[i] = select(chosen & (mass[i] == 0), widening * half[i], reach[i])
            first = last
        for i in range(n):
            curved = normal_quantile(rank[i]) * select(middle[i] > 0, -1.0, 1.0)
            value[i] = select(reach[i] != 0, middle[i] + reach[i] * (2 * spot[i] - 1), curved)
        for i in range(n):
            flat[i], ratio[i] = _ROOT_TWO_PI / 2 * exp(0.5 * value[i] * value[i]), prior
        first = 0.0
        for part in range(3):
            mass, widening, last = masses[part], _WIDENINGS[part], first + shares[part]
            for i in range(n):
                chosen, extent = (first <= choice[i]) & (choice[i] < last), widening * half[i]
                density = select(mass[i] == 0, flat[i], 1.0) / select(mass[i] == 0, extent, mass[i])
                ratio[i] += select(
                    chosen | (abs(value[i] - middle[i]) <= extent), shares[part] * density, 0.0
                )
            first = last
        for i in range(n):
            weights[i] /= ratio[i]
            length[i] += value[i] * value[i]
    for i in range(n):
        weights[i] = select(length[i] < wildest(m), weights[i], 0.0)
    along = np.zeros((m, n))
    for j in range(m):
        value = drawn[j]
        for i in range(n):
            value[i] = select(weights[i] != 0, value[i], 0.0)
        for k in range(m):
            _add_product(along[k], 1.0, value, axes[j, k])
    return along
