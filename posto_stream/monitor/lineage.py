"""Recomputing the paths of chosen trajectories from their keys and ids."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posto_stream.model.simulator import Array, Leg, Paths, Simulator
from posto_stream.monitor import aiming
from posto_stream.monitor.drawing import begin, starts_in
from posto_stream.monitor.origins import columns_of, normal_count
from posto_stream.monitor.pools import Epoch, Stretch
from posto_stream.monitor.sampler import Sampler, standing_at


class Piece(NamedTuple):
    """Some trajectories along one leg. A run's first piece has no length, and only says where it starts."""

    stretch: Stretch
    leg: Leg
    paths: Paths
    key: int
    ids: Array


def runs_of(
    sampler: Sampler, epoch: Epoch, stretches: Sequence[Stretch], ids: Array, back_to: float = -np.inf
) -> list[list[Piece]]:
    """Unbroken runs, oldest first, from step `back_to` or as near to it as is remembered.

    There are several where copies were loosened, since no noise leads from an ancestor to such a copy.
    """
    runs: list[list[list[Piece]]] = [[]]
    while (origin := epoch.origin) is not None:
        pieces = _replayed(sampler, epoch, stretches, ids)
        if runs[-1]:
            del runs[-1][-1][0]
        runs[-1].append(pieces)
        if origin.pool is None or origin.opens or origin.stretch.leg.end < back_to:
            break
        if normal_count(origin):
            runs.append([])
        ids = origin.pool.ids[columns_of(origin, ids)]
        epoch, stretches = origin.pool.epoch, origin.pool.stretches
    return [[piece for part in reversed(run) for piece in part] for run in reversed(runs) if run]


def _replayed(sampler: Sampler, epoch: Epoch, stretches: Sequence[Stretch], ids: Array) -> list[Piece]:
    simulator, origin = sampler.simulator, epoch.origin
    assert origin is not None
    pool, steered = begin(sampler, epoch, stretches, ids)
    rows, leg = pool.rows, standing_at(origin.stretch.leg)
    paths = simulator.trace(rows, leg)
    if origin.opens:
        rows, paths.margins[0], *_ = simulator.begin(rows, leg.end, leg.inputs)
    else:
        paths.margins[0] = np.inf
    pieces = [Piece(origin.stretch, leg, paths, epoch.key, ids)]
    for position, stretch in enumerate(stretches):
        aim, noise = epoch.aims[position] if position < len(epoch.aims) else None, None
        if aim and aim.start_normals and steered:
            noise = steered.noise
        elif aim:
            noise = aiming.steer(sampler, stretch, aim, starts_in(rows), epoch.key, ids).noise
        paths = simulator.trace(rows, stretch.leg, key=epoch.key, ids=ids, noise=noise)
        pieces.append(Piece(stretch, stretch.leg, paths, epoch.key, ids))
        rows = paths.values[-1]
    return pieces


def concatenated(run: Sequence[Piece], probing: Simulator | None = None) -> Paths:
    """A run as one set of paths. With `probing`, it has that simulator's probes."""
    parts = [piece.paths for piece in run]
    if probing:
        parts = [
            probing.trace(
                paths.values[0],
                leg,
                key=key,
                ids=ids,
                noise=None if probing.model.transitions else paths.noise,
            )
            for _, leg, paths, key, ids in run
        ]
    values, margins, probes = (
        np.concatenate([parts[0][field], *(part[field][1:] for part in parts[1:])]) for field in range(3)
    )
    return Paths(values, margins, probes, np.concatenate([part.noise for part in parts]))
