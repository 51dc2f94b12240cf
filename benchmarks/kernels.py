"""Stepping alone: noise, equations and the constraint's margin, on one core."""

import math
from collections.abc import Iterable

import numba
import numpy as np

from benchmarks import workloads
from benchmarks.harness import Figure, best_seconds
from posto_stream.model.model import Model
from posto_stream.model.randomness import next_uniform
from posto_stream.model.simulator import Leg, Simulator

STEPS = 200
UNIT = "million steps/s"


def rate(work, count: int) -> float:
    return count * STEPS / best_seconds(work, 25) / 1e6


def compiled_rate(model: Model, rows: np.ndarray) -> float:
    simulator = Simulator(model)
    return rate(lambda: simulator.advance(rows, Leg(0, STEPS)), rows.shape[1])


def jet_figure(count: int) -> Figure:
    jet, random = workloads.jet(), np.random.default_rng(0)
    start = np.repeat(np.array(jet.start)[:, None], count, axis=1)

    def whole_arrays():
        rows, least = start, np.full(count, np.inf)
        for _ in range(STEPS):
            rows = jet.step(rows, random)
            np.minimum(least, np.minimum(*rows), out=least)

    ours, baseline = compiled_rate(jet.model, start), rate(whole_arrays, count)
    return Figure(
        f"Stepping {count:,} Jet trajectories", ours, baseline, UNIT, "whole-array NumPy", at_least=8
    )


def library_loop(function):
    """The same blocks and the same generator, with the C library's function."""

    @numba.njit(error_model="numpy")
    def run(rows, generator, scale):
        for first in range(0, rows.shape[1], 256):
            x, v = rows[0, first : first + 256].copy(), rows[1, first : first + 256].copy()
            most, e = x.copy(), np.empty(len(x))
            for _ in range(STEPS):
                for i in range(len(x)):
                    e[i] = next_uniform(generator, 256, i) - 0.5
                for i in range(len(x)):
                    x[i], v[i] = 0.9 * x[i] + 0.1 * v[i], 0.9 * v[i] - 0.1 * function(scale * x[i]) + e[i]
                    most[i] = max(most[i], x[i])
        return most

    return run


def function_figure(name: str, scale: float = 1.0, count: int = 2048) -> Figure:
    equations = {"x": "0.9 * x + 0.1 * v", "v": f"0.9 * v - 0.1 * {name}(scale * x) + e"}
    model = workloads.equation_model(equations, ranges={"e": [-0.5, 0.5]}, constants={"scale": scale})
    random = np.random.default_rng(0)
    rows, generator = random.uniform(-1, 1, (2, count)), random.integers(1, 2**63, 512, np.uint64)
    loop = library_loop(getattr(math, name))
    return Figure(
        f"Stepping a model with {name}" + (f" of about {scale:g}" if scale > 1 else ""),
        compiled_rate(model, rows),
        rate(lambda: loop(rows, generator, scale), count),
        UNIT,
        "numba with scalar library calls",
        at_least=3,
    )


def figures() -> Iterable[Figure]:
    yield from map(jet_figure, (1146, 11_460))
    yield from map(function_figure, ("sin", "cos", "exp", "tanh"))
    yield from (function_figure("sin", scale) for scale in (1e9, 1e22))
