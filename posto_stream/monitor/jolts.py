"""Rare values of the noise, in aimed tries.

Heavy tails and rare choices explain a surprise by one large jolt, which no fixed direction can supply. So
in some tries one normal of such a noise is magnified, and all tries are weighed against that mixture. The
heavy-tailed noises form one group, since the aim couples them. Each choice is a group of its own.
"""

import numpy as np

from posto_stream.model.keys import derive
from posto_stream.model.model import Model
from posto_stream.model.randomness import standard_normals, uniforms
from posto_stream.model.simulator import Array
from posto_stream.monitor import steering
from posto_stream.monitor.pools import Aim, Pool, Stretch

_SCALE = 3.0
_HEAVY_SHARE, _CHOICE_SHARE = 0.4, 0.25
_RARE = 0.05


def groups(model: Model) -> list[list[int]]:
    laws = list(enumerate(model.noise.values()))
    heavy = [k for k, law in laws if law.kind in ("student_t", "exponential")]
    rare = [[k] for k, law in laws if law.kind == "choice" and min(law.weights, default=1) < _RARE]
    return [heavy, *rare] if heavy else rare


def first_shares(model: Model, stretch: Stretch) -> Array:
    """Of the tries, that have a jolt in each group."""
    kinds, found = [law.kind for law in model.noise.values()], groups(model) if stretch.steps else []
    return np.array(
        [_CHOICE_SHARE / len(found) if kinds[each[0]] == "choice" else _HEAVY_SHARE for each in found]
    )


def drawn_apart(model: Model, stretch: Stretch, aim: Aim, key: int, ids: Array) -> tuple[Array, Array]:
    """The tries' normals less their part along the aim, and each group's density over the prior's."""
    key = derive(key, stretch.index)
    normals = standard_normals(key, ids, aim.directions.shape[1])
    steps = aim.start_normals + len(model.noise) * np.arange(int(stretch.steps))[:, None]
    places = [(steps + group).ravel() for group in groups(model)] if len(aim.jolts) else []
    spots = uniforms(key + 1, ids, len(places)) if places else ()
    for rows, share, spot in zip(places, aim.jolts, spots, strict=True):
        jolted = np.flatnonzero(spot < share)
        normals[rows[(spot[jolted] / share * len(rows)).astype(int)], jolted] *= _SCALE
    steering.shift(normals, aim.directions, -steering.project(normals, aim.directions), normals)
    ratios = np.empty((len(places), len(ids)))
    for rows, ratio in zip(places, ratios, strict=True):
        steering.magnified_density(normals, rows, aim.directions, _SCALE, ratio)
    return normals, ratios


def weights(aim: Aim, ratios: Array) -> Array:
    return 1 / (1 + aim.jolts[:, None] * (ratios - 1)).prod(axis=0)


def learnt(model: Model, stretch: Stretch, aim: Aim, key: int, pool: Pool) -> Array:
    """Shares for the next draw: how much of a pilot's weight each group's jolts account for."""
    _, ratios = drawn_apart(model, stretch, aim, key, pool.ids)
    jolted = aim.jolts[:, None] * ratios
    shares = np.average(jolted / (jolted + 1 - aim.jolts[:, None]), axis=1, weights=pool.weights)
    return shares.clip(aim.jolts / 2, 0.85)
