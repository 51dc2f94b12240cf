"""Temporal formulas against mstlo, on one recorded trace and live on many trajectories."""

from collections.abc import Iterable

import mstlo_python as mstlo
import numpy as np

from benchmarks.harness import Figure, best_seconds
from posto_stream import robustness
from posto_stream.logic.live import watcher_for
from posto_stream.model.loading import model_from_dict
from posto_stream.model.simulator import Leg, Simulator
from posto_stream.model.starts import draw_start

FORMULAS = {
    "always": ("G[0,{w}](x < 3)", "G[0,{w}](x < 3)"),
    "response": ("x > 1 -> F[0,{w}](y > 1)", "(x > 1) -> (F[0,{w}](y > 1))"),
    "until": ("(x < 3) U[0,{w}] (y > 1)", "(x < 3) U[0,{w}] (y > 1)"),
}
WINDOW, LONG_WINDOW = 100, 10_000
SAMPLES, PEER_SAMPLES = 200_000, 5_000
TRAJECTORIES, PEER_TRAJECTORIES, STEPS, STEPS_A_RECORD = 1_146, 10, 1_000, 20

_MODEL = {
    "state_vars": ["x", "y"],
    "initial": {"x": 0, "y": 0},
    "ranges": {"e": [-1, 1], "f": [-1, 1]},
    "equations": {"x'": "0.9*x + e", "y'": "0.9*y + f"},
}


def _peer_seconds(text: str, traces: np.ndarray) -> float:
    """For one sample, by the faster of mstlo's two ways in. `traces` is (trajectories, samples, 2)."""
    names = sorted(mstlo.Monitor(mstlo.parse_formula(text)).get_signal_identifiers())
    updates = [
        [(name, sample["xy".index(name)], float(t)) for t, sample in enumerate(trace) for name in names]
        for trace in traces.tolist()
    ]

    def run(batched: bool) -> None:
        for own in updates:
            monitor = mstlo.Monitor(mstlo.parse_formula(text), semantics="DelayedQuantitative")
            if batched:
                monitor.update_batch(own)
            else:
                for update in own:
                    monitor.update(*update)

    seconds = min(best_seconds(lambda batched=batched: run(batched)) for batched in (False, True))
    return seconds / traces[:, :, 0].size


def _offline(name: str, ours: str, theirs: str, trace: np.ndarray) -> Iterable[Figure]:
    signals = dict(zip("xy", np.ascontiguousarray(trace.T), strict=True))
    uneven = np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, SAMPLES))
    peer = 1 / _peer_seconds(theirs.format(w=WINDOW), trace[None, :PEER_SAMPLES])
    for kind, times in (("even", None), ("uneven", uneven)):
        short, long = (
            best_seconds(lambda w=w, times=times: robustness(ours.format(w=w), signals, times), 15)
            for w in (WINDOW, LONG_WINDOW)
        )
        work = f"robustness, {name}, {kind} times"
        yield Figure(work, SAMPLES / short, peer, "samples/s", "mstlo", at_least=30)
        yield Figure(f"{work}, window {LONG_WINDOW:,}", long, short, "s", f"window {WINDOW}", at_most=1.5)


def _live(name: str, ours: str, theirs: str, trace: np.ndarray) -> Figure:
    """Our time includes stepping the model, and carrying each formula's memory from record to record."""
    model = model_from_dict(_MODEL | {"properties": {name: f"G({ours.format(w=WINDOW)})"}})
    simulator = Simulator(model, watcher=watcher_for(model))

    def run() -> None:
        rows = simulator.begin(draw_start(simulator, {}, TRAJECTORIES, 0), 0).rows
        for start in range(0, STEPS, STEPS_A_RECORD):
            rows = simulator.advance(rows, Leg(start, start + STEPS_A_RECORD)).rows

    traces = trace[: PEER_TRAJECTORIES * STEPS].reshape(PEER_TRAJECTORIES, STEPS, 2)
    peer = 1 / _peer_seconds(theirs.format(w=WINDOW), traces)
    rate = TRAJECTORIES * STEPS / best_seconds(run, 5)
    return Figure(
        f"live, {name}", rate, peer, "samples/s", "an mstlo monitor for each trajectory", at_least=30
    )


def figures() -> Iterable[Figure]:
    simulator = Simulator(model_from_dict(_MODEL))
    trace = simulator.trace(draw_start(simulator, {}, 1, 0), Leg(0, SAMPLES - 1)).values[:, :, 0]
    for name, (ours, theirs) in FORMULAS.items():
        yield from _offline(name, ours, theirs, trace)
        yield _live(name, ours, theirs, trace)
