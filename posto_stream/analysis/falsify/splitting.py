"""Multilevel splitting: a rare event as a product of common ones.

At each level, chains sample the runs whose score is below it. The best tenth of all their samples sets the
next level and starts its chains. The shares multiply to the probability of a score below 0.
"""

import math
from typing import NamedTuple

import numpy as np

from posto_stream.analysis.falsify.goals import Goal
from posto_stream.analysis.falsify.moves import Moves
from posto_stream.model.simulator import Array

DECADES = 30
"""No probability below 10 to the minus this is estimated."""

_PATIENCE = 8  # how much longer the chains may run where most scores are equal
_LEVELS_AHEAD = 8  # that the budget must still pay for when sluggish chains run longer
_ROUGH = 4


class Shape(NamedTuple):
    chains: int
    moves: int  # of each chain at each level


class Descent(NamedTuple):
    points: Array  # one for each chain, below the last level
    probability: float  # of a score below that level
    arrived: bool  # that level is 0


def descend(moves: Moves, goal: Goal, starts: Array, shape: Shape, *, to_records: bool = False) -> Descent:
    """From points that are distributed as all runs are. A way `to_records` goes on however rare it gets."""
    points, level, probability = starts.copy(), math.inf, 1.0
    trail: list[tuple[float, float]] = []
    moves.reset()
    while True:
        if to_records:
            moves.study(points)
        below, level, share = _next_level(moves, goal, points, level, shape, local=not to_records)
        if not share:
            return Descent(points, probability, False)
        picks = np.resize(moves.generator.permutation(below.shape[1]), shape.chains)
        points, probability = below.take(picks, axis=1), probability * share
        trail.append((level, -math.log10(max(probability, 1e-300))))
        if not level or moves.meter.exhausted or _hopeless(trail, 300 if to_records else DECADES):
            return Descent(points, probability, not level)


def _next_level(
    moves: Moves, goal: Goal, points: Array, level: float, shape: Shape, *, local: bool
) -> tuple[Array, float, float]:
    """Samples below the next level, that level, and the share of all samples that are below it."""
    standing, tenth = goal(points), shape.chains * shape.moves // 10
    scores, kept, cut = np.empty(0), [], level
    cost = _LEVELS_AHEAD * shape.chains * shape.moves * moves.space.steps
    affordable = max(1, (moves.meter.limit - moves.meter.spent) / cost)
    for move in range(1, _PATIENCE * shape.moves + 1):
        for _ in range(round(min(moves.sluggishness, affordable))):
            standing = moves.step(points, standing, goal, level, local=local)
        scores = np.concatenate([scores, standing.scores])
        if cut:  # at 0 there are enough already
            cut = max(0.0, np.partition(scores, tenth)[tenth]) if len(scores) > tenth else level
            low = standing.scores < cut
            kept.append((points[:, low], standing.scores[low]))
        enough = (scores < cut).sum() >= tenth / 8
        if move >= shape.moves and (enough or moves.meter.exhausted):
            break
    moves.rough |= moves.sluggishness > _ROUGH * affordable
    below = np.hstack([some[:, theirs < cut] for some, theirs in kept])
    return below, float(cut), float((scores < cut).mean())


def _hopeless(trail: list[tuple[float, float]], decades: float) -> bool:
    """Whether the levels, which have stopped gathering pace, would not reach 0 within so many decades."""
    if len(trail) < 5:
        return False
    (first, start), (middle, halfway), (level, depth) = trail[-5::2]
    if depth >= decades or depth == halfway or halfway == start:
        return True
    earlier, pace = (first - middle) / (halfway - start), (middle - level) / (depth - halfway)
    return pace < earlier and level > pace * (decades - depth)
