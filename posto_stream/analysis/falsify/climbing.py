"""Plain optimisation, for violations that are possible but too rare for splitting to reach."""

import numpy as np

from posto_stream.analysis.falsify.goals import Violating
from posto_stream.analysis.falsify.moves import Moves
from posto_stream.model.simulator import Array

_PAIRS = 64
_REACH = 8  # deviations: a bounded noise is then at its bound
_STRIDES = np.geomspace(0.5, 200, 32)
_ROUNDS, _PATIENCE = 400, 12


def climb(moves: Moves, goal: Violating, points: Array) -> None:
    """An evolution strategy with a line search, from the best of the points. The goal keeps the result."""

    def scored(points: Array) -> Array:
        scores, _, fits = goal(points.clip(-_REACH, _REACH, out=points))
        return np.where(fits > -np.inf, scores, np.inf)

    scores, stretches, _ = goal(points)
    best, smooth = scores.argmin(), moves.smooth
    point, score, idle = points[:, [best]], scores[best], 0
    # A log's other stretches have little to give, and many boxes to miss.
    parts = (
        [smooth, moves.around(stretches[best])]
        if moves.space.readings and not moves.space.seeded
        else [smooth]
    )
    sizes = [0.5] * len(parts)
    for turn in range(_ROUNDS if smooth.stop else 0):
        if goal.least < 0 or idle > _PATIENCE * len(parts) or goal.meter.exhausted:
            return
        part = turn % len(parts)
        rows, (directions, factors) = parts[part], moves.stiffness(parts[part])
        fresh = moves.normals(rows.stop - rows.start, _PAIRS)
        steps = np.zeros((len(point), _PAIRS))
        steps[rows] = sizes[part] * (fresh + directions.T @ ((factors - 1) * (directions @ fresh)))
        tried = point + (steps := np.hstack([steps, -steps]))
        scores = scored(tried)
        downhill = steps[:, np.argsort(scores)[: _PAIRS // 2]].mean(axis=1, keepdims=True)
        line = point + downhill * _STRIDES
        tried, fitting, scores = (
            np.hstack([tried, line]),
            np.isfinite(scores).mean(),
            np.r_[scores, scored(line)],
        )
        gain = score - scores.min()
        if gain > 0:
            point, score = tried[:, [scores.argmin()]], scores.min()
        idle = 0 if gain > 1e-3 * abs(score) else idle + 1
        flat = (scores == scores[0]).all() and fitting
        sizes[part] = min(2.0, sizes[part] * (1.3 if flat or (gain > 0 and fitting > 0.3) else 0.6))
