"""Models and logs that the benchmarks share."""

from collections.abc import Iterator

import numpy as np

from posto_stream.records import DEFAULT_STREAM, Record

JET = {
    "state_vars": ["x", "y"],
    "constants": {"dt": 0.01},
    "ranges": {"ep": [0.0, 0.002]},
    "equations": {
        "x'": "x + dt * (0.5 - y - 1.5 * x * x + 0.5 * x * x * x) + ep",
        "y'": "y + dt * (3 * x - y) + ep",
    },
    "safety_constraints": [{"state": name, "op": "le", "const": -0.1} for name in "xy"],
}


def jet_step(x, y, ep):
    """For numbers or whole arrays."""
    return x + 0.01 * (0.5 - y - 1.5 * x * x + 0.5 * x * x * x) + ep, y + 0.01 * (3 * x - y) + ep


def jet_log(
    count: int, *, logged: float = 0.05, half_width: float = 0.02, seed: int = 0, stream: str = DEFAULT_STREAM
) -> Iterator[Record]:
    """`count` records of a true, safe run, made as they are asked for. `logged` is the share of steps."""
    random = np.random.default_rng(seed)
    t, x, y = 0, 0.3, 0.7
    for _ in range(count):
        box = {"x": (x - half_width, x + half_width), "y": (y - half_width, y + half_width)}
        yield Record(t, box, stream=stream)
        for ep in random.uniform(0, 0.002, random.geometric(logged)).tolist():
            x, y = jet_step(x, y, ep)
            t += 1
