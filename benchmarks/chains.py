"""Jumps of a continuous-time Markov chain, on one core."""

from collections.abc import Iterable

import numpy as np

from benchmarks.harness import Figure, best_seconds
from posto_stream import load_model
from posto_stream.analysis.query.answers import query
from posto_stream.model.simulator import Leg, Simulator
from posto_stream.model.starts import draw_start
from tests.analysis.exact import CONFIGS

HORIZON, CAPACITY = 10, 5
BASELINE = "whole-array NumPy"


def whole_arrays(count: int) -> int:
    """Gillespie's method for all paths at once, watching for a full queue. Returns the jumps."""
    random, jumps, clock, full = np.random.default_rng(0), 0, np.zeros(count), np.zeros(count, bool)
    a, b, slow = np.zeros(count, np.int8), np.zeros(count, np.int8), np.zeros(count, bool)
    while True:
        busy = a > 0
        arrive = 20.0 * (a < CAPACITY)
        stall = arrive + 0.2 * (busy & ~slow)
        serve = stall + (1.8 + 0.2 * slow) * (busy & (b < CAPACITY))
        total = serve + 4.0 * (b > 0)
        clock += random.standard_exponential(count) / total
        going = clock < HORIZON
        if not (moved := np.count_nonzero(going)):
            return jumps
        jumps += moved
        pick = random.random(count) * total
        first, second, third = going & (pick < arrive), going & (pick < stall), going & (pick < serve)
        served = third & ~second
        a += first
        a -= served
        b += served
        b -= going & ~third
        slow = (slow | (second & ~first)) & ~served
        full |= slow & (a + b == 2 * CAPACITY)


def figures() -> Iterable[Figure]:
    model = load_model(CONFIGS / "tandem.json")
    simulator, leg = Simulator(model), Leg(0, HORIZON)
    for count in (4_096, 40_960):
        rows = draw_start(simulator, {}, count, 0)
        # Only real jumps count, not the idle steps of a path that ends before its block does.
        jumps = int((simulator.trace(rows, leg).values[1:, simulator.clock_row] < HORIZON).sum())
        ours = jumps / best_seconds(lambda rows=rows: simulator.advance(rows, leg), 25)
        baseline = whole_arrays(count) / best_seconds(lambda count=count: whole_arrays(count), 10)
        work = f"Jumps of {count:,} tandem queues"
        yield Figure(work, ours / 1e6, baseline / 1e6, "million/s", BASELINE, at_least=10)

    text = f"P=? [F[0,{HORIZON}] full]"
    paths = query(model, text, width=0.001).samples / best_seconds(lambda: query(model, text, width=0.001))
    yield Figure(f"`{text}`", paths / 1e3, baseline * count / jumps / 1e3, "thousand paths/s", BASELINE)
