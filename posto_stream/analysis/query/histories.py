"""Any temporal formula, decided on whole paths that are lengthened until it is."""

import math
from dataclasses import replace

import numpy as np

from posto_stream.analysis.query.runs import Batch, Decide, Piece, Reader, Runner
from posto_stream.analysis.query.statistics import UNFINISHED
from posto_stream.logic import traces
from posto_stream.logic.formula import Formula, for_model, horizon
from posto_stream.model.expression import Node, named
from posto_stream.model.margins import signed
from posto_stream.model.model import Model
from posto_stream.model.simulator import Array, Leg

_FIRST_STEPS = 32


def split_formula(model: Model, tree: Node) -> tuple[Formula, dict[Node, Node]]:
    """The formula, and for each of its probes that stands for a nested test, that test."""
    tests: dict[Node, Node] = {}

    def without_tests(node: Node) -> Node:
        if node.op != "P":
            return node.mapped(without_tests)
        stand_in = named(f"test {len(tests)}")
        tests[signed(stand_in)] = node
        return stand_in

    # Without noise, since a piece already has each step's noise at that step's sample.
    return for_model(without_tests(tree), replace(model, noise={})), tests


class Histories:
    def __init__(self, model: Model, tree: Node, decide: Decide, cap: int) -> None:
        self._formula, tests = split_formula(model, tree)
        reader, self._cap = Reader(decide), cap
        self._signals = [decide(tests[p]) if p in tests else reader.value(p) for p in self._formula.probes]
        self.runner = Runner(model, reader.probes)
        self.reach = math.inf if model.transitions else horizon(self._formula.tree)

    def outcomes(self, batch: Batch) -> Array:
        results = np.full(batch.rows.shape[1], UNFINISHED)
        span = self.runner.span(batch, _FIRST_STEPS)
        self._follow(
            results,
            np.arange(len(results)),
            batch._replace(past=batch.past and self._read(batch.past)),
            span,
            0,
        )
        return results

    def _follow(self, results: Array, ids: Array, batch: Batch, span: float, taken: int) -> None:
        """Depth first, on fewer paths at a time as they grow. `batch.past` holds the signals so far."""
        runner, (rows, t, inputs, key, past) = self.runner, batch
        if past:
            truths = self._decide(past)
            results[ids] = np.where(truths == 0, UNFINISHED, (np.sign(truths) + 1) / 2)
            ids, rows, past = ids[truths == 0], rows[:, truths == 0], past.only(truths == 0)
        if not len(ids) or taken > self._cap or span > 1e30:
            return
        enough = batch.origin + horizon(self._formula.tree)
        enough = enough + 1e-9 * max(1, abs(enough)) if runner.chain else enough + 1
        until = max(t + span, runner.after(t))
        leg = Leg(t, min(until, enough) if t < enough else until, inputs)
        steps = runner.simulator.advance(rows, leg, key=key, ids=ids).longest if runner.chain else leg.end - t
        for lanes, piece, final in runner.pieces(rows, leg, key, ids, int(steps), taken):
            piece = self._read(piece)
            if past:
                before = past.only(lanes)
                piece = Piece(
                    *map(np.concatenate, zip(before._replace(clock=before.clock[:-1]), piece, strict=True))
                )
            going = np.flatnonzero(piece.clock[-1] == leg.end)
            further = Batch(final[:, going], leg.end, inputs, key, piece.only(going))
            if len(going):
                self._follow(results, ids[lanes][going], further, 2 * span, taken + int(steps))

    def _read(self, piece: Piece) -> Piece:
        signals = np.stack([signal(piece) for signal in self._signals], axis=1)
        return Piece(piece.rows if self.runner.chain else piece.rows[:, :0], signals, piece.clock)

    def _decide(self, past: Piece) -> Array:
        if not self.runner.chain:
            return traces.decide(self._formula, past.probes)
        # The end of a leg is no jump, so such samples go to the back, where the last state repeats.
        changed = np.ones(past.clock.shape, dtype=bool)
        changed[1:-1] = (np.diff(past.rows, axis=0) != 0).any(axis=1) | (
            past.probes[1:] != past.probes[:-1]
        ).any(axis=1)
        changed[-1] = False
        order = np.argsort(~changed, axis=0, kind="stable")[: changed.sum(axis=0).max() + 1]
        order[~np.take_along_axis(changed, order, axis=0)] = len(changed) - 1
        probes = np.take_along_axis(past.probes, order.clip(max=len(changed) - 2)[:, None], axis=0)
        return traces.decide(self._formula, probes, np.take_along_axis(past.clock, order, axis=0))
