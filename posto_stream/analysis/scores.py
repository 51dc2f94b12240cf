"""What a backtest's cases say: catches and false alarms beside a plain margin, and calibration."""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from posto_stream.analysis.backtest import Cases, Plan

BANDS = (0.0, 0.01, 0.05, 0.2, 0.5, 1.0)
LEVELS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)

ENOUGH = 20
"""Crossings, predicted or observed, that it takes to judge a band or to recommend a level."""

MISS_COST = 4.0
"""False alarms that one missed crossing is worth. With calibrated risks, the best level is then 20%."""


class Level(Struct):
    """Paging at this risk or more, and the narrowest plain margin that catches as many."""

    risk: float
    caught: int
    false_alarms: int
    margin: float
    margin_false_alarms: int


class Band(Struct):
    low: float
    high: float
    cases: int
    predicted: float  # crossings
    observed: int
    enough: bool

    @property
    def factor(self) -> float:
        """By which the two differ, either way."""
        less, more = sorted((self.predicted, self.observed))
        return more / less if less else float("inf") if more else 1.0


class Score(Struct, tag="backtest"):
    signal: str
    every: float
    passes: int
    records: int
    mismatches: int
    unknown: dict[str, int]  # records, by cause
    cases: int
    crossings: int
    unjudged: int  # crossings while the monitor had no trajectories: not caught, and in no band
    levels: list[Level]
    bands: list[Band]
    recommended_risk: float | None

    def at(self, risk: float) -> Level:
        return next(level for level in self.levels if level.risk == risk)


def score(cases: Cases, plan: Plan, miss_cost: float = MISS_COST) -> Score:
    crossings, levels = int(cases.crossed.sum()), against_margin(cases, LEVELS)
    best = max(reversed(levels), key=lambda level: miss_cost * level.caught - level.false_alarms)
    bands = []
    for low, high in pairwise(BANDS):
        inside = (cases.risk >= low) & ((cases.risk < high) | (high == 1))
        predicted, observed = float(cases.risk[inside].sum()), int(cases.crossed[inside].sum())
        bands.append(
            Band(low, high, int(inside.sum()), predicted, observed, max(predicted, observed) >= ENOUGH)
        )
    return Score(
        plan.signal, plan.every, plan.passes, cases.records, cases.unknown["mismatch"], dict(cases.unknown),
        len(cases.risk), crossings, int(cases.crossed[np.isnan(cases.risk)].sum()), levels, bands,
        best.risk if crossings >= ENOUGH else None,
    )  # fmt: skip


def against_margin(cases: Cases, risks: tuple[float, ...]) -> list[Level]:
    distances, crossing_distances = np.sort(cases.distance), np.sort(cases.distance[cases.crossed])
    levels = []
    for risk in risks:
        paged = cases.risk >= risk
        caught = int(cases.crossed[paged].sum())
        margin = float(crossing_distances[caught - 1]) if caught else 0.0
        by_margin = np.searchsorted(distances, margin, "right") - np.searchsorted(
            crossing_distances, margin, "right"
        )
        levels.append(Level(risk, caught, int(paged.sum()) - caught, margin, int(by_margin)))
    return levels
