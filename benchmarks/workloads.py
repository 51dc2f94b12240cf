"""Models and logs that the benchmarks share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from posto_stream.model.building import build
from posto_stream.model.layers import Layer
from posto_stream.model.loading import model_from_dict, model_from_dynamics
from posto_stream.model.model import Model
from posto_stream.model.networks import Network
from posto_stream.model.python_dynamics import dynamics_of
from posto_stream.model.schema import ModelFile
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


class Workload(NamedTuple):
    """A model twice: as the product takes it, and as one step of rows (states, n) in whole-array NumPy."""

    model: Model
    step: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    start: tuple[float, ...]
    half_width: float

    def log(self, count: int, logged: float = 0.05, seed: int = 0, *, regular: bool = False) -> list[Record]:
        random = np.random.default_rng(seed)
        t, rows, records = 0, np.array(self.start, float)[:, None], []
        for gap in [round(1 / logged)] * count if regular else random.geometric(logged, count).tolist():
            boxes = [(value - self.half_width, value + self.half_width) for value in rows[:, 0].tolist()]
            records.append(Record(t, dict(zip(self.model.states, boxes, strict=True))))
            for _ in range(gap):
                rows = np.asarray(self.step(rows, random))
            t += gap
        return records


def equation_model(equations: dict[str, str], **more) -> Model:
    """With a limit on its first state that no run comes near."""
    limit = {"unsafe": f"{next(iter(equations))} > 1e6"}
    return model_from_dict(
        {"state_vars": list(equations), "equations": equations, "safety_constraints": [limit], **more}
    )


def _jet_rows(rows, random):
    return jet_step(rows[0], rows[1], random.uniform(0, 0.002, len(rows[0])))


def jet() -> Workload:
    return Workload(model_from_dict(JET), _jet_rows, (0.3, 0.7), 0.02)


def python_jet() -> Workload:
    def step(states, rng):
        return _jet_rows(states, rng)

    return jet()._replace(model=model_from_dynamics(dynamics_of(step), "x,y", JET["safety_constraints"]))


def pendulum() -> Workload:
    def step(rows, random):
        angle, speed = rows
        return angle + 0.05 * speed, 0.95 * speed - 0.1 * np.sin(angle) + random.normal(0, 0.01, len(speed))

    equations = {"angle": "angle + 0.05 * speed", "speed": "0.95 * speed - 0.1 * sin(angle) + e"}
    return Workload(equation_model(equations, noise={"e": {"normal": [0, 0.01]}}), step, (1, 0), 0.12)


def ring(size: int, function: str = "") -> Workload:
    """Each state decays and is pushed by the next, through a NumPy function of that name if one is given."""
    bend = getattr(np, function) if function else np.asarray

    def step(rows, random):
        rows = np.asarray(rows)
        return 0.8 * rows + 0.1 * bend(np.roll(rows, -1, axis=0)) + random.uniform(-0.01, 0.01, rows.shape)

    equations = {f"x{i}": f"0.8 * x{i} + 0.1 * {function}(x{(i + 1) % size}) + e{i}" for i in range(size)}
    model = equation_model(equations, ranges={f"e{i}": [-0.01, 0.01] for i in range(size)})
    return Workload(model, step, (0,) * size, 0.0255 + 0.005 * float(np.log(size)))


def network_loop() -> Workload:
    """A cart that a 2-32-32-1 tanh network steers."""
    random = np.random.default_rng(0)
    sizes = ((2, 32), (32, 32), (32, 1))
    first, second, last = (random.normal(size=size) / size[0] ** 0.5 for size in sizes)

    def step(rows, random):
        x, v = rows
        push = (last.T @ np.tanh(second.T @ np.tanh(first.T @ np.asarray(rows))))[0]
        return x + 0.1 * v, 0.8 * v - 0.1 * x + 0.02 * push + random.uniform(-0.01, 0.01, len(x))

    layers = (
        Layer(first, np.zeros(32), "tanh"),
        Layer(second, np.zeros(32), "tanh"),
        Layer(last, np.zeros(1)),
    )
    file = ModelFile(
        ["x", "v"],
        {"x": "x + 0.1 * v", "v": "0.8 * v - 0.1 * x + 0.02 * steer(x, v) + e"},
        ranges={"e": (-0.01, 0.01)},
        safety_constraints=["x > 1e6"],
    )
    return Workload(build(file, "cart", {"steer": Network(2, 1, layers, "random")}), step, (0, 0), 0.035)


def queues() -> Workload:
    """A Markov chain: two stations in a row, each with a server for every job. A step is one unit of time."""
    changes = np.array([[1, -1, 0], [0, 1, -1]])

    def step(rows, random):
        rows = np.array(rows)
        clock = np.zeros(rows.shape[1])
        while True:
            first = 1 + 0.25 * rows[0]
            total = first + 0.25 * rows[1]
            clock += random.standard_exponential(len(clock)) / total
            if not (jumps := clock < 1).any():
                return rows
            pick = random.random(len(clock)) * total
            rows += changes[:, (pick >= 1).astype(int) + (pick >= first)] * jumps

    model = {
        "state_vars": ["a", "b"],
        "integers": ["a", "b"],
        "transitions": [
            {"rate": 1, "update": {"a": "a + 1"}},
            {"guard": "a > 0", "rate": "0.25 * a", "update": {"a": "a - 1", "b": "b + 1"}},
            {"guard": "b > 0", "rate": "0.25 * b", "update": {"b": "b - 1"}},
        ],
        "safety_constraints": ["b > 100"],
    }
    return Workload(model_from_dict(model), step, (8, 8), 6)


def drone() -> Workload:
    """Six precise sensors: over 20 steps, fewer than one blind try in ten million lands in a box."""

    def step(rows, random):
        return np.concatenate(
            [rows[:3] + 0.05 * rows[3:], rows[3:] + 0.05 * random.uniform(-6, 6, rows[3:].shape)]
        )

    equations = {axis: f"{axis} + 0.05 * v{axis}" for axis in "xyz"}
    equations |= {f"v{axis}": f"v{axis} + 0.05 * a{axis}" for axis in "xyz"}
    model = equation_model(equations, ranges={f"a{axis}": [-6, 6] for axis in "xyz"})
    return Workload(model, step, (0,) * 6, 0.05)
