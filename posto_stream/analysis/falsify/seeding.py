"""The first points of a search through a log: runs that pass every record."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from posto_stream.analysis.falsify.goals import fitting
from posto_stream.analysis.falsify.moves import Moves
from posto_stream.analysis.falsify.space import Space
from posto_stream.analysis.falsify.splitting import Shape, descend
from posto_stream.model.simulator import Array
from posto_stream.monitor.check import posterior
from posto_stream.monitor.lineage import concatenated
from posto_stream.records import Record


class Unexplained(Exception):
    """No run was found that passes the records."""


def first_points(moves: Moves, records: Sequence[Record], shape: Shape, seed: int) -> Array:
    """The monitor's own trajectories, where its noise can be handed back. Otherwise splitting finds some."""
    space, model = moves.space, moves.space.sampler.model
    points = moves.normals(space.size, shape.chains)
    if not space.readings:
        return points
    if not (model.dynamics or model.transitions):
        sampled = posterior(model, records, shape.chains, seed=seed)
        if (failure := sampled.first_unexplained) and failure.mismatch is not None:
            raise Unexplained(f"the model does not explain the log: {failure.detail}")
        run = [] if failure else sampled.run
        if run and run[0].leg.start == space.stretches[0].leg.end:
            paths = concatenated(run)
            points = _inverted(space, space.drawn_in(paths.values[0], paths.noise), points)
            if len(passing := np.flatnonzero(space.fits(space.outcomes(points).offsets) > -np.inf)):
                return points.take(np.resize(passing, shape.chains), axis=1)
    points = moves.normals(space.size, shape.chains)
    descent = descend(moves, fitting(space, moves.meter), points, shape, to_records=True)
    if not descent.arrived:
        raise Unexplained(
            "the search found no run through all the records; checkSafety tells if there is one"
        )
    return descent.points


def _inverted(space: Space, draws: Array, blind: Array) -> Array:
    """Points whose first coordinates give these draws. `blind` points fill in what they leave open."""
    known, model = len(draws), space.sampler.model

    def edge(short: np.ufunc) -> Array:
        points, step = np.zeros_like(blind), 4.0
        for _ in range(52):
            points[:known] += short(space.draws(points)[:known], draws) * (2 * step) - step
            step /= 2
        return points[:known]

    low = edge(np.less)
    if model.integers or any(law.kind == "choice" for law in model.noise.values()):
        high = edge(np.less_equal)  # a whole range of coordinates gives one value
        shares = ndtr(low) + ndtr(blind[:known]) * (ndtr(high) - ndtr(low))
        low = ndtri(shares).clip(np.minimum(low, high), high)
    return np.vstack([low, blind[known:]])
