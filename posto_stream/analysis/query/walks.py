"""Following paths up to a condition or a time, with no memory of where they have been.

This gives every path quantity, and the usual formulas: one F, G or U whose window starts at once.
"""

import math

import numpy as np

from posto_stream.analysis.query.language import Quantity, own_nodes
from posto_stream.analysis.query.resting import Resting
from posto_stream.analysis.query.runs import Batch, Decide, Piece, Reader, Runner, has_test
from posto_stream.analysis.query.statistics import UNFINISHED
from posto_stream.model.expression import TEMPORAL, Node, Window, number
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
    if not any(node.op in TEMPORAL for node in own_nodes(formula)):
        return Quantity("truth", formula, None, 0)
    nested = any(node.op in TEMPORAL for arg in args for node in own_nodes(arg))
    if op not in ("F", "G", "U") or nested or (window and window.low):
        return None
    failing = Node("not", args[:1])
    stop = args[0] if op == "F" else failing if op == "G" else Node("or", (args[1], failing))
    return Quantity("truth", args[-1], stop, window.high if window else math.inf)


class Walk:
    def __init__(self, model: Model, quantity: Quantity, decide: Decide, cap: int) -> None:
        self._kind, value, stop, self.reach = quantity
        self._cap, reader = cap, Reader(decide)
        self._stop = reader.condition(stop or number(0))
        plain = self._kind != "truth" and not (value and has_test(value))
        self._signed = not plain
        self._value = reader.value(value or number(0)) if plain else reader.condition(value or number(0))
        on_state = not (stop and (has_test(stop) or stop.names() & model.noisy))
        # Where only the end matters, a path is traced only on the leg on which it stops.
        self._skims = on_state and _KINDS[self._kind] in (_AT, _TIME) and not model.dynamics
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
        values = self._value(piece)
        if self._signed and tally.kind != _AT:
            values = (values + 1) / 2
        _reduce(
            values,
            self._stop(piece),
            piece.clock,
            ids,
            tally.kind,
            tally.origin,
            tally.end,
            tally.results,
            tally.done,
        )

    def _follow(self, tally: "_Tally", batch: Batch) -> None:
        runner, simulator = self.runner, self.runner.simulator
        ids = np.flatnonzero(~tally.done)
        if not len(ids):
            return
        rows, t, taken = batch.rows[:, ids], batch.t, 0
        end = tally.end if runner.chain or math.isinf(tally.end) else math.floor(tally.end)
        span = runner.span(batch, _FIRST_STEPS)
        due = self._skims and ~(simulator.begin(rows, t, batch.inputs).margins[0] > 0)
        while len(ids) and (taken <= self._cap or t >= end):
            last = t >= end
            leg = Leg(t, runner.after(t) if last else min(max(t + span, runner.after(t)), end), batch.inputs)
            before, steps, traced = rows, int(leg.end - leg.start), np.arange(len(ids))
            if runner.chain or (self._skims and not last):
                rows, margins, _, steps = simulator.advance(before, leg, key=batch.key, ids=ids)
                if self._skims and not last:
                    # A stop at the very end of this leg is the first sample of the next.
                    stopping = ~(margins[0] > 0)
                    traced, due = np.flatnonzero(stopping | due), stopping
            else:
                rows = np.empty_like(before)
            for lanes, piece, final in runner.pieces(before[:, traced], leg, batch.key, ids[traced], steps):
                self._take(tally, ids[traced[lanes]], piece)
                rows[:, traced[lanes]] = final
            going = ~tally.done[ids]
            if runner.chain:
                going &= rows[simulator.clock_row] >= leg.end
            if self._resting and taken:
                resting = going & np.logical_not(due) & self._resting(before, rows, batch.inputs)
                self._settle(tally, ids[resting], rows[:, resting], batch._replace(t=leg.end))
                going &= ~resting
            if not going.all():
                ids, rows, due = ids[going], rows.compress(going, axis=1), self._skims and due[going]
            t, taken = leg.end, taken + steps
            span = (
                min(span * min(2, _MOST_STEPS / steps), 1e30) if runner.chain else min(2 * span, _MOST_STEPS)
            )

    def _settle(self, tally: "_Tally", ids: Array, rows: Array, batch: Batch) -> None:
        """A formula is decided on a path that can never move again. A quantity stays unfinished."""
        if self._kind == "truth":
            leg = Leg(batch.t, self.runner.after(batch.t), batch.inputs)
            for lanes, piece, _ in self.runner.pieces(rows, leg, batch.key, ids, 1):
                tally.results[ids[lanes]], tally.done[ids[lanes]] = self._value(piece)[0], True


class _Tally:
    def __init__(self, count: int, kind: int, origin: float, limit: float) -> None:
        self.kind, self.origin, self.end = kind, float(origin), float(origin + limit)
        self.results = np.full(count, -np.inf if kind == _MAX else np.inf if kind == _MIN else 0.0)
        self.done = np.zeros(count, dtype=bool)


@compiled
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
