"""Following paths up to a condition or a time, with no memory of where they have been.

This gives every path quantity, and the usual formulas: one F, G or U whose window starts at once.
"""

import math

import numpy as np

from posto_stream.analysis.query.language import Quantity, is_temporal, own_nodes
from posto_stream.analysis.query.resting import Resting
from posto_stream.analysis.query.runs import Batch, Decide, Piece, Reader, Runner, has_test
from posto_stream.analysis.query.statistics import UNFINISHED
from posto_stream.model.expression import Node, Window, number
from posto_stream.model.jit import compiled
from posto_stream.model.model import Model
from posto_stream.model.simulator import Array, Leg

_AT, _TIME, _SUM, _MEAN, _MAX, _MIN = range(6)
_KINDS = {"at": _AT, "truth": _AT, "time": _TIME, "sum": _SUM, "mean": _MEAN, "max": _MAX, "min": _MIN}
_FIRST_STEPS, _MOST_STEPS = 16, 128


def as_quantity(formula: Node, window: Window | None) -> Quantity | None:
    """`p U q` is the truth of q at the first moment at which q holds or p does not.

    `window` is the outer operator's, in the model's time.
    """
    op, args = formula.op, formula.args
    if any(node.op == "list" for node in own_nodes(formula)):
        return None
    if not is_temporal(formula):
        return Quantity("truth", formula, None, 0)
    if op not in ("F", "G", "U") or any(map(is_temporal, args)) or (window and window.low):
        return None
    failing = Node("not", args[:1])
    stop = args[0] if op == "F" else failing if op == "G" else Node("or", (args[1], failing))
    return Quantity("truth", args[-1], stop, window.high if window else math.inf)


class Walk:
    def __init__(self, model: Model, quantity: Quantity, decide: Decide, cap: int) -> None:
        self._kind, value, stop, self.reach = quantity
        self._cap, reader = cap, Reader(decide)
        self._stop = reader.condition(stop or number(0))
        self._tested = bool(stop and has_test(stop))
        self._signed = self._kind == "truth" or bool(value and has_test(value))
        self._value = (reader.condition if self._signed else reader.value)(value or number(0))
        on_state = not (self._tested or (stop and stop.names() & model.noisy))
        # Where only the end matters, a path is traced only on the leg on which it stops.
        self._skims = on_state and _KINDS[self._kind] in (_AT, _TIME) and not model.dynamics
        # F and G need no trace at all: to stop is to be true, or false.
        self._truth_at_stop = 0
        if self._skims and self._kind == "truth" and value:
            self._truth_at_stop = (stop == value) - (stop == Node("not", (value,)))
        self.runner = Runner(model, reader.probes, stop if self._skims else None)
        self._resting = Resting(model, stop) if math.isinf(self.reach) and stop else None

    def outcomes(self, batch: Batch) -> Array:
        tally = _Tally(batch.rows.shape[1], _KINDS[self._kind], batch.origin, self.reach)
        if batch.past:
            self._take(tally, np.arange(batch.rows.shape[1]), batch.past)
        self._follow(tally, batch)
        if self._signed and _KINDS[self._kind] == _AT:
            return np.where(tally.done, (tally.results + 1) / 2, UNFINISHED)
        return np.where(tally.done, tally.results, UNFINISHED)

    def _take(self, tally: "_Tally", ids: Array, piece: Piece) -> None:
        """Nested tests are dear, so they are put a few samples at a time, and only to paths that go on."""
        first, count = 0, 1 if self._tested else len(piece.rows)
        while first < len(piece.rows) and len(ids):
            part = piece.samples(first, first + count)
            values = (self._value(part) + 1) / 2 if self._signed and tally.kind != _AT else self._value(part)
            _reduce(values, self._stop(part), part.clock, ids, *tally.arguments)
            first, count = first + count, 1 + first // 4
            if first < len(piece.rows) and not (going := ~tally.done[ids]).all():
                ids, piece = ids[going], piece.only(going)

    def _follow(self, tally: "_Tally", batch: Batch) -> None:
        runner, simulator, truth = self.runner, self.runner.simulator, self._truth_at_stop
        ids = np.flatnonzero(~tally.done)
        if not len(ids):
            return
        rows, t, taken = batch.rows.take(ids, axis=1), batch.t, 0
        end = tally.end if runner.chain or math.isinf(tally.end) else math.floor(tally.end)
        span, growth = runner.span(batch, _FIRST_STEPS), 4 if truth else 2
        due = np.zeros(len(ids), dtype=bool)
        if self._skims:
            due = ~(simulator.begin(rows, t, batch.inputs).margins[0] > 0)
        while len(ids) and (taken <= self._cap or t >= end):
            last = t >= end
            leg = Leg(t, runner.after(t) if last else min(max(t + span, runner.after(t)), end), batch.inputs)
            before, steps, traced = rows, int(leg.end - leg.start), np.arange(len(ids))
            if runner.chain or (self._skims and not last):
                rows, margins, _, steps = simulator.advance(before, leg, key=batch.key, ids=ids)
                if self._skims and not last:
                    # A stop at the very end of this leg is the first sample of the next.
                    stopping = ~(margins[0] > 0)
                    unsure, due = stopping | due, stopping
                    if truth:
                        tally.settle(ids[margins[0] < 0], truth)
                    traced = np.flatnonzero(unsure & ~tally.done[ids])
            else:
                rows = np.empty_like(before)
            starts = before.take(traced, axis=1)
            for lanes, piece, final in runner.pieces(starts, leg, batch.key, ids[traced], steps):
                self._take(tally, ids[traced[lanes]], piece)
                rows[:, traced[lanes]] = final
            going = ~tally.done[ids]
            if runner.chain:
                going &= rows[simulator.clock_row] >= leg.end
            if truth and leg.end >= end:
                tally.settle(ids[going & ~due], -truth)
                going &= due
            if self._resting and taken:
                resting = going & ~due & self._resting(before, rows, batch.inputs)
                self._settle_resting(tally, ids[resting], rows[:, resting], batch._replace(t=leg.end))
                going &= ~resting
            if not going.all():
                ids, rows, due = ids[going], rows.compress(going, axis=1), due[going]
            t, taken = leg.end, taken + steps
            span = min(span * min(growth, _MOST_STEPS / steps), 1e30)
            span = span if runner.chain else round(span)

    def _settle_resting(self, tally: "_Tally", ids: Array, rows: Array, batch: Batch) -> None:
        """A formula is decided on a path that can never move again. A quantity stays unfinished."""
        if self._kind == "truth":
            leg = Leg(batch.t, self.runner.after(batch.t), batch.inputs)
            for lanes, piece, _ in self.runner.pieces(rows, leg, batch.key, ids, 1):
                tally.settle(ids[lanes], self._value(piece)[0])


class _Tally:
    def __init__(self, count: int, kind: int, origin: float, limit: float) -> None:
        self.kind, self.end = kind, float(origin + limit)
        self.results = np.full(count, -np.inf if kind == _MAX else np.inf if kind == _MIN else 0.0)
        self.done = np.zeros(count, dtype=bool)
        self.arguments = kind, float(origin), self.end, self.results, self.done

    def settle(self, ids: Array, results: Array | float) -> None:
        self.results[ids], self.done[ids] = results, True


_TABLE = "Array(float64, 2, 'A', readonly=True)"  # any layout, so that it is compiled once


@compiled(f"void({_TABLE}, {_TABLE}, {_TABLE}, int64[::1], int64, float64, float64, float64[::1], b1[::1])")
def _reduce(
    values: Array, stops: Array, clock: Array, ids: Array, kind: int, origin: float, end: float,
    results: Array, done: Array,
) -> None:  # fmt: skip
    """Sums leave out the moment at which a path ends, and extremes take it in."""
    for k in range(len(values)):
        for i, lane in enumerate(ids):
            if done[lane]:
                continue
            value, stop, now, result = values[k, i], stops[k, i], clock[k, i], results[lane]
            until = now if stop > 0 else min(clock[k + 1, i], end)
            last = stop > 0 or clock[k + 1, i] > end
            if kind in (_SUM, _MEAN):
                result += value * (until - now) if until > now else 0.0
                if kind == _MEAN and last:
                    result = result / (until - origin) if until > origin else value
            elif kind in (_MAX, _MIN):
                result = value if value != value or (value > result) == (kind == _MAX) else result
            elif last:
                result = value if kind == _AT else until - origin
            failed = stop != stop or not abs(result) < np.inf
            results[lane], done[lane] = np.nan if failed else result, last or failed
