"""Simulating a batch of paths leg by leg, and reading a query's conditions and values along them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posto_stream.model.expression import Node, number
from posto_stream.model.model import Constraint, Model
from posto_stream.model.simulator import Array, Leg, Paths, Simulator

MAX_CELLS = 2_000_000
"""Of a piece that is held at once."""


class Piece(NamedTuple):
    """Sample k of a path holds from `clock[k]` until just before `clock[k + 1]`."""

    rows: Array  # (K, states and parameters, n)
    probes: Array  # (K, P, n)
    clock: Array  # (K + 1, n)

    def only(self, lanes: Array | slice) -> "Piece":
        return Piece(*(part[..., lanes] for part in self))

    def samples(self, first: int, stop: int) -> "Piece":
        return Piece(self.rows[first:stop], self.probes[first:stop], self.clock[first : stop + 1])


class Batch(NamedTuple):
    """Paths that stand at time `t`. If they began earlier, as in a log, `past` leads up to it."""

    rows: Array
    t: int | float
    inputs: tuple[float, ...]
    key: int
    past: Piece | None = None

    @property
    def origin(self) -> float:
        return float(self.past.clock[0, 0]) if self.past else self.t


Signal = Callable[[Piece], Array]
Decide = Callable[[Node], Signal]
"""Gives the truth of a nested test at each sample."""


class Reader:
    """Collects what the kernel must compute. A condition reads as 1 or -1, and as NaN if it has no value."""

    def __init__(self, decide: Decide) -> None:
        self.probes: list[Node] = []
        self._decide = decide

    def value(self, node: Node) -> Signal:
        if node not in self.probes:
            self.probes.append(node)
        index = self.probes.index(node)
        return lambda piece: piece.probes[:, index]

    def condition(self, node: Node) -> Signal:
        if not has_test(node):
            return self.value(Node("if", (node, number(1), number(-1))))
        if node.op == "P":
            return self._decide(node)
        first, *rest = map(self.condition, node.args)
        if node.op == "not":
            return lambda piece: -first(piece)
        join, sign = np.minimum if node.op == "and" else np.maximum, -1 if node.op == "->" else 1
        return lambda piece: join(sign * first(piece), rest[0](piece))


def has_test(node: Node) -> bool:
    return any(each.op == "P" for each in node.walk())


class Runner:
    """`watched`, if given, takes the place of the constraints, so that a margin tells when it has held."""

    def __init__(self, model: Model, probes: Sequence[Node], watched: Node | None = None) -> None:
        constraints = (Constraint("", watched),) if watched else ()
        self.simulator = Simulator(replace(model, constraints=constraints, properties={}), probes)
        self.probes, self.chain = probes, bool(model.transitions)
        reads = [{name.partition(" ")[0] for name in probe.names()} for probe in probes]
        self._lagged = [index for index, names in enumerate(reads) if names & model.noisy]
        self.row_cells = self.simulator.height + len(probes) + len(self.simulator.noise_names) + 1

    def after(self, t: float) -> float:
        """Where a run must end to hold the sample at `t`."""
        return math.nextafter(t, math.inf) if self.chain else t + 1

    def span(self, batch: Batch, steps: int) -> float:
        """A time in which the first few of these paths take about that many steps."""
        if not self.chain:
            return steps
        rows = batch.rows[:, :32]
        noise = np.stack([np.ones((1, rows.shape[1])), np.zeros((1, rows.shape[1]))], axis=1)
        waits = self.simulator.advance(rows, Leg(0, 1e30, batch.inputs), noise=noise).rows[
            self.simulator.clock_row
        ]
        return max(steps * float(waits.min()), 1e-9 * abs(batch.t)) or 1.0

    def piece(self, paths: Paths, start: float) -> Piece:
        values, margins, probes, _ = paths
        probes[:-1, self._lagged] = probes[1:, self._lagged]
        # A comparison with a state that is not finite would pass for plain falsehood.
        if (broken := np.isnan(margins[:, :1])).any():
            np.copyto(probes, np.nan, where=broken)
        if self.chain:
            clock = values[:, self.simulator.clock_row]
        else:
            clock = np.broadcast_to(start + np.arange(len(values), dtype=float)[:, None], values[:, 0].shape)
        return Piece(values[:-1, : len(self.simulator.names)], probes[:-1], clock)

    def pieces(
        self, rows: Array, leg: Leg, key: int, ids: Array, steps: int, held: int = 0
    ) -> Iterator[tuple[slice, Piece, Array]]:
        """The leg for as many paths at a time as fit beside `held` earlier samples, and their final rows."""
        width = max(MAX_CELLS // ((held + steps + 1) * self.row_cells), 1)
        for first in range(0, len(ids), width):
            lanes = slice(first, first + width)
            paths = self.simulator.trace(rows[:, lanes], leg, key=key, ids=ids[lanes])
            yield lanes, self.piece(paths, leg.start), paths.values[-1]
