"""Checking a whole log: against NumPy rejection sampling, and as a whole process."""

import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Figure, best_seconds
from posto_stream import Settings, check, load_model, read_log

SHARED = Path(__file__).resolve().parents[2] / "shared"
POSTO = SHARED / "posto"
BATCHES = (4096, 16384)  # the baseline gets the better


def jet(x, y, rng):
    ep = rng.uniform(0, 0.002, len(x))
    square = x * x
    x, y = x + 0.01 * (0.5 - y - square * (1.5 - 0.5 * x)) + ep, y + 0.01 * (3 * x - y) + ep
    return x, y, np.minimum(x, y) <= -0.1


def van_der_pol(x, y, rng):
    ep, mu = rng.uniform(0, 0.004, len(x)), rng.uniform(1, 1.01, len(x))
    x, y = x + 0.01 * y + ep, y + 0.01 * (mu * (1 - x * x) * y - x) + ep
    return x, y, y >= 2.78


def mountain_car(layers, p, v, rng):
    u = np.stack([p, v], axis=1)
    for layer in layers:
        u = u @ layer.weights
        u += layer.bias
        if layer.activation == "relu":
            np.maximum(u, 0, out=u)
    p, v = p + v, v + 0.0015 * u[:, 0] - 0.0025 * np.cos(3 * p)
    return p, v, v >= 0.055


def rejection(step: Callable, records: list, batch: int) -> None:
    """Posto's question on whole arrays. A trajectory is dropped at the first record that it misses."""
    rng, valid = np.random.default_rng(0), 0
    while valid < Settings().required:
        x, y = (rng.uniform(low, high, batch) for low, high in records[0].state)
        unsafe, t = np.zeros(batch, bool), records[0].t
        for record in records[1:]:
            for _ in range(record.t - t):
                x, y, now = step(x, y, rng)
                unsafe |= now
            t, ((x_low, x_high), (y_low, y_high)) = record.t, record.state
            inside = (x_low <= x) & (x <= x_high) & (y_low <= y) & (y <= y_high)
            x, y, unsafe = x[inside], y[inside], unsafe[inside]
        assert not unsafe.any()
        valid += len(x)


def safe_check(model, records) -> None:
    assert check(model, records, seed=1).verdict == "SAFE"


def process_seconds(*arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    return best_seconds(lambda: subprocess.run(command, check=True, capture_output=True), 5)


def figures() -> Iterable[Figure]:
    if not POSTO.is_dir():
        print("offline: skipped, since ../shared is absent", file=sys.stderr)
        return
    car = load_model(SHARED / "cases/models/mountain-car.json")
    for log, model, step, target in (
        ("A3a.lg", load_model(POSTO / "Jet.json"), jet, 12),
        ("A4a.lg", load_model(POSTO / "VDP.json"), van_der_pol, 12),
        ("B6a.lg", car, partial(mountain_car, car.networks["controller"].layers), 3),
    ):
        records = list(read_log(POSTO / log))
        ours = best_seconds(partial(safe_check, model, records), 10)
        baseline = min(best_seconds(partial(rejection, step, records, batch), 2) for batch in BATCHES)
        yield Figure(f"check {log}", 1 / ours, 1 / baseline, "logs/s", "NumPy rejection", at_least=target)
    flags = "--model", POSTO / "Jet.json", "--log", POSTO / "A3a.lg", "--no-plots"
    yield Figure(
        "warm checkSafety of A3a.lg, whole process",
        process_seconds("-m", "posto_stream", "checkSafety", *flags),
        process_seconds("-c", "import numba"),
        "s",
        "import numba",
        at_most=3,
    )
