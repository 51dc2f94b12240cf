"""`falsify` on models whose risk, near 1e-7, is known by a computation that samples nothing."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import expm
from scipy.stats import norm, uniform

from benchmarks.harness import Figure
from posto_stream import Record
from posto_stream.analysis.falsify.search import falsify
from posto_stream.analysis.verify import verify
from posto_stream.model.loading import model_from_dict

LONG = True
SEEDS = 100


class Case(NamedTuple):
    model: dict[str, Any]
    steps: int  # of a run; for a chain, its length in time
    risk: Callable[[], float]
    log: tuple[Record, ...] = ()
    valid_share: float = 1.0  # of blind runs, through the log


def _line(equation: str, noise: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {
        "state_vars": ["x"],
        "initial": {"x": 0},
        "noise": {"e": noise},
        "equations": {"x": equation},
    } | more


def _unsafe(condition: str) -> dict[str, Any]:
    return {"safety_constraints": [{"unsafe": condition}]}


def _on_grid(decay: float, law: Any, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For x' = decay*x + e: the chance of each cell after one step from 0, and from each cell's middle."""
    middles = (edges[1:] + edges[:-1]) / 2
    return -np.diff(law.sf(edges)), -np.diff(law.sf(edges - decay * middles[:, None]))


def _crossing(decay: float, law: Any, limit: float, steps: int, box: float = math.inf) -> float:
    """That x reaches the limit, given that it ends within ±box."""
    edges = limit * np.arange(-1000, 1501) / 1000
    safe, moves = _on_grid(decay, law, edges)
    crossed, beyond = np.zeros_like(safe), edges[:-1] >= limit
    for _ in range(steps - 1):
        safe, crossed = safe @ moves, crossed @ moves
        safe, crossed = safe * ~beyond, crossed + safe * beyond
    within = np.abs(edges[1:] + edges[:-1]) / 2 <= box
    return crossed[within].sum() / (safe + crossed)[within].sum()


def _staying(decay: float, limit: float, samples: int, steps: int) -> float:
    """That x, under standard normal noise, is above the limit for so many samples in a row."""
    edges = limit + np.arange(-900, 501) / 50
    first, moves = _on_grid(decay, norm, edges)
    above, by_length, risk = edges[:-1] >= limit, np.vstack([first, np.zeros((samples - 1, len(first)))]), 0.0
    for _ in range(steps):
        risk += by_length[-1] @ above
        by_length = np.vstack([by_length.sum(axis=0) * ~above, by_length[:-1] * above]) @ moves
    return risk


def _ruin(up: float, height: int, steps: int) -> float:
    moves = np.diag([up] * height, 1) + np.diag([1 - up] * (height - 1) + [0], -1)
    moves[0, 0], moves[-1, -1] = 1 - up, 1
    return np.linalg.matrix_power(moves, steps)[0, -1]


def _overflow(service: float, height: int, time: float) -> float:
    rates = np.diag([1.0] * height, 1) + np.diag([service] * (height - 1) + [0], -1)
    return expm((rates - np.diag(rates.sum(axis=1))) * time)[0, -1]


_NORMAL, _COIN = {"normal": [0, 1]}, {"choice": [1, -1, -1]}
_QUEUE = {
    "state_vars": ["n"], "integers": ["n"], "initial": {"n": 0},
    "transitions": [
        {"guard": "n >= 0", "rate": 1, "update": {"n": "n + 1"}},
        {"guard": "n > 0", "rate": 3, "update": {"n": "n - 1"}},
    ],
}  # fmt: skip
_CORNER = {
    "state_vars": ["x"], "initial": {"x": [0, 1]}, "parameters": {name: [0, 1] for name in "abc"},
    "equations": {"x": "x + (a + b + c)/10"},
}  # fmt: skip

CASES = {
    "random walk": Case(
        _line("x + e", _NORMAL, **_unsafe("x >= 37")), 50, lambda: _crossing(1, norm, 37, 50)
    ),
    "bounded noise": Case(
        _line("0.9*x + e", {"uniform": [-1, 1]}, **_unsafe("x >= 6.6")), 100,
        lambda: _crossing(0.9, uniform(-1, 2), 6.6, 100),
    ),
    "whole numbers": Case(
        _line("max(x + e, 0)", _COIN, integers=["x"], **_unsafe("x >= 26")), 100,
        lambda: _ruin(1 / 3, 26, 100),
    ),
    "property": Case(
        _line("0.8*x + e", _NORMAL, properties={"returns": "G(x > 7 -> F[0,5](x <= 7))"}), 60,
        lambda: _staying(0.8, 7, 6, 60),
    ),
    "faults in a row": Case(
        _line("e", {"choice": [0, 0, 0, 1]}, properties={"recovers": "G(x == 1 -> F[0,12](x == 0))"}), 20,
        lambda: 0.25**13 * (1 + 7 * 0.75),
    ),
    "start and parameters": Case(_CORNER | _unsafe("x >= 3.96"), 10, lambda: 0.04**4 / 24),
    "through a log": Case(
        _line("x + e", _NORMAL, **_unsafe("x >= 17.5")), 40, lambda: _crossing(1, norm, 17.5, 40, box=1.05),
        (Record(0, {"x": 0}), Record(40, {"x": (-1.05, 1.05)})), 2 * norm.cdf(1.05 / 40**0.5) - 1,
    ),
    "Markov chain": Case(_QUEUE | _unsafe("n >= 16"), 10, lambda: _overflow(3, 16, 10)),
}  # fmt: skip


class Tally(NamedTuple):
    risk: float
    accepted: int  # counterexamples, by `verify`
    estimates: list[float]
    runs: float  # of a whole search, on average; all are of one length
    blind_runs: float  # to a first counterexample, on average


def measure(case: Case, seeds: int) -> Tally:
    model, log, risk = model_from_dict(case.model), list(case.log), case.risk()
    found = [falsify(model, log, steps=None if log else case.steps, seed=seed) for seed in range(seeds)]
    paths = [each.counterexample for each in found if each.counterexample]
    return Tally(
        risk,
        sum(verify(path, model, log or None).accepted for path in paths),
        [each.risk or 0.0 for each in found],
        float(np.mean([each.runs for each in found])),
        1 / (risk * case.valid_share),
    )


def figures() -> Iterable[Figure]:
    for name, case in CASES.items():
        tally, work = measure(case, SEEDS), f"falsify, {name}"
        yield Figure(f"{work}: verified", tally.accepted, SEEDS, "seeds", "all", at_least=0.99)
        yield Figure(f"{work}: effort", tally.runs, tally.blind_runs, "runs", "blind sampling", at_most=0.01)
        median = float(np.median(tally.estimates))
        yield Figure(f"{work}: median risk", median, tally.risk, "", "exact", at_least=1 / 3, at_most=3)
