"""Aimed sampling: steer the noise into a record's box, and weigh each try by prior over proposal.

A stretch's randomness is written as standard normals. The few directions among them that move the
readings are found once. Each try draws the rest from the prior, solves for the few by Newton's method,
and draws them around the solution. A poor solution costs efficiency, never correctness.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from posto_stream.model.distributions import shape_steps
from posto_stream.model.jit import compiled, wide_vectors
from posto_stream.model.keys import derive
from posto_stream.model.randomness import uniforms
from posto_stream.model.simulator import Array
from posto_stream.monitor import jolts, sieve, steering
from posto_stream.monitor.pools import Aim, Pool, Stretch
from posto_stream.monitor.sampler import Sampler

Starts = Callable[[Array, Array], Array]
"""The start rows of some of a batch's columns, given the normals that move the start."""

MAX_NORMALS = 20_000
CHUNK_CELLS = 150_000  # normals at a time, to stay in the second-level cache

_ROUNDS, _REFITS = 16, (1, 4, 6, 8, 10, 11, 12, 13, 14)  # a refit costs a round for each reading
_NUDGE = 1e-5
_GAUSSIAN_BOX = 2.2  # deviations: the flat box that best serves as a proposal for a Gaussian error


class Steered(NamedTuple):
    start_normals: Array
    noise: Array
    weights: Array


def can_aim(sampler: Sampler, stretch: Stretch, start_normals: int) -> bool:
    model = sampler.model
    if model.dynamics or model.transitions or not len(stretch.bounds):
        return False
    smooth = start_normals + stretch.steps * sum(law.kind != "choice" for law in model.noise.values())
    return smooth > 0 and stretch.steps * len(model.noise) <= MAX_NORMALS


def plan(
    sampler: Sampler, stretch: Stretch, starts: Starts, start_normals: int, unaimed: tuple[int, ...]
) -> tuple[Aim | None, float]:
    """An aim for starts like columns 0 to 3, if the noise moves any reading, and the steps it took."""
    count = start_normals + int(stretch.steps) * len(sampler.model.noise)
    step = [law.kind != "choice" for law in sampler.model.noise.values()]
    smooth = np.flatnonzero([True] * start_normals + step * int(stretch.steps))
    bases = 4 if count <= 256 else 1
    gradient, resting = np.zeros((len(stretch.bounds), count)), []
    for chunk in np.array_split(smooth, -(-len(smooth) * 2 * bases * count // (20 * CHUNK_CELLS))):
        # A wide secant sees past kinks such as a dead band.
        nudges = np.zeros((count, bases, 2, len(chunk)))
        nudges[chunk, :, :, np.arange(len(chunk))] = (1.0, -1.0)
        columns = np.repeat(np.arange(bases), 2 * len(chunk))
        normals = nudges.reshape(count, -1)
        rows = starts(columns, normals[:start_normals])
        found = _readings(sampler, stretch, stretch.bounds, rows, normals[start_normals:])
        found = found.reshape(-1, bases, 2, len(chunk))
        gradient[:, chunk] = (
            np.nan_to_num(found[:, :, 0] - found[:, :, 1], posinf=0, neginf=0).mean(axis=1) / 2
        )
        resting.append(np.abs(found).max(axis=(1, 2, 3)))
        usual = np.nan_to_num(found.mean(axis=(1, 2, 3)), posinf=0, neginf=0)
    sizes = np.linalg.norm(gradient, axis=1)
    # A box that the noise cannot miss needs no aim.
    waiting = [j for j, size in enumerate(sizes) if not max(each[j] for each in resting) + 5 * size < 1]
    waiting = [j for j in waiting if j not in unaimed]
    chosen, directions, left = [], [], gradient.copy()
    while waiting:
        lengths = np.linalg.norm(left[waiting], axis=1)
        length, reading = lengths.max(), waiting.pop(int(lengths.argmax()))
        if length > 1e-4 * sizes[reading]:
            chosen.append(reading)
            directions.append(left[reading] / length)
            left -= np.outer(left @ directions[-1], directions[-1])
    steps = 2 * bases * len(smooth) * stretch.steps
    if not chosen:
        return None, steps
    basis, shares = np.array(directions), jolts.first_shares(sampler.model, stretch)
    moved_by = (gradient[chosen] != 0).astype(float)
    linked = np.linalg.matrix_power(moved_by @ moved_by.T > 0, len(chosen))
    slopes = np.tril(gradient[chosen] @ basis.T)
    guess = np.linalg.solve(slopes, -usual[chosen])
    guess /= max(1.0, np.linalg.norm(guess) / steering.TRUSTED_MOVE)
    parts = tuple(linked.argmax(axis=1).tolist())
    return Aim(basis, slopes, guess, stretch.bounds[chosen], start_normals, unaimed, shares, parts), steps


def hit_rates(sampler: Sampler, stretch: Stretch, pool: Pool) -> Array:
    """For each reading by itself, the share of the pool's blind tries that land in its box."""
    wanted = stretch.bounds[:, sieve.ROW]
    values = sampler.simulator.observe(pool.rows, stretch.leg, wanted, key=pool.epoch.key, ids=pool.ids)
    _centre(values, stretch.bounds)
    return (np.abs(values) <= 1).mean(axis=1)


def steer(sampler: Sampler, stretch: Stretch, aim: Aim, starts: Starts, key: int, ids: Array) -> Steered:
    """Each try depends on the key and its id alone, so that it can be recomputed."""
    normals, ratios = jolts.drawn_apart(sampler.model, stretch, aim, key, ids)
    weights, spots = (
        jolts.weights(aim, ratios),
        uniforms(derive(key, stretch.index), ids, 2 * len(aim.slopes)),
    )
    along = steering.propose(*_lines(sampler, stretch, aim, starts, normals), spots, weights)
    steering.shift(normals, aim.directions, along, normals)
    noise = _noise(sampler, stretch, normals[aim.start_normals :])
    # One factor for all tries keeps many narrow boxes from underflowing the weights.
    return Steered(normals[: aim.start_normals], noise, weights * scale(aim))


def _lines(sampler: Sampler, stretch: Stretch, aim: Aim, starts: Starts, rest: Array) -> list[Array]:
    """Each try's offsets, slopes and axes near its box. The shared slopes serve for the first move."""
    aimed, tries = len(aim.slopes), rest.shape[1]
    lines = [
        np.full((aimed, tries), 1e300),
        *(np.repeat(m[..., None], tries, 2) for m in (aim.slopes, np.eye(aimed))),
    ]
    columns, along, open_lines = np.arange(tries), np.repeat(aim.guess[:, None], tries, 1), lines
    normals, rows = np.empty_like(rest), None if aim.start_normals else starts(columns, rest[:0])

    def readings(along: Array) -> Array:
        steering.shift(rest, aim.directions, along, normals)
        start = starts(columns, normals[: aim.start_normals]) if rows is None else rows
        return _readings(sampler, stretch, aim.bounds, start, normals[aim.start_normals :])

    for round_ in range(_ROUNDS):
        found = readings(along)
        moved, done = steering.approach(found, along, *open_lines)
        if round_ == _ROUNDS - 1:
            done[:] = True
        if round_ not in (0, _REFITS[0]) and done.any():
            for whole, part in zip(lines, open_lines, strict=True):
                if whole is not part:
                    whole[..., columns[done]] = part[..., done]
            if not len(going := np.flatnonzero(~done)):
                break
            columns, rest, along, moved, found, *open_lines = (
                each.take(going, axis=-1) for each in (columns, rest, along, moved, found, *open_lines)
            )
            normals, rows = np.empty_like(rest), rows if rows is None else rows.take(going, axis=1)
        if round_ in _REFITS:
            # The parts may touch after all, away from where the aim was planned. Later refits find that.
            parts = np.array(aim.parts) * (round_ == _REFITS[0])
            same = parts[:, None] == parts
            turns = np.tril(same, -1).sum(axis=1)
            nudged = np.array(
                [readings(along + _NUDGE * (turns == k)[:, None]) for k in range(turns.max() + 1)]
            )
            steering.refit((nudged - found)[turns] * (same / _NUDGE)[..., None], *open_lines[1:])
            moved, _ = steering.approach(found, along, *open_lines)
        along = moved
    return lines


def scale(aim: Aim) -> float:
    """The factor by which an aim's weights exceed probabilities."""
    return float(np.prod(np.diag(aim.slopes).clip(1)))


def _noise(sampler: Sampler, stretch: Stretch, normals: Array) -> Array:
    """In place of the normals."""
    noise = normals.reshape(int(stretch.steps), len(sampler.model.noise), normals.shape[1])
    shape_steps(sampler.simulator.kernel.laws, noise)
    return noise


def _readings(sampler: Sampler, stretch: Stretch, bounds: Array, rows: Array, normals: Array) -> Array:
    """(readings, columns), from the middle of each box in half-widths. It uses up the normals."""
    noise = _noise(sampler, stretch, normals)
    values = sampler.simulator.observe(rows, stretch.leg, bounds[:, sieve.ROW], noise=noise)
    _centre(values, bounds)
    return values


@compiled
def _centre(values: Array, bounds: Array) -> None:
    wide_vectors()
    for k in range(len(values)):
        value, (_, low, high, deviation, period) = values[k], bounds[k]
        middle, turns = 0.5 * (low + high), 1 / period if period else 0.0
        per_half = 1 / (_GAUSSIAN_BOX * deviation if deviation else 0.5 * (high - low))
        for i in range(len(value)):
            miss = value[i] - middle
            value[i] = (miss - period * np.rint(miss * turns)) * per_half
