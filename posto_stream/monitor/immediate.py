"""Whether a record's own box reaches an unsafe region. It needs no sampling, and keeps no state."""

import heapq
import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import count, islice, product
from typing import Literal, NamedTuple

from posto_stream.events import Alarm
from posto_stream.model.expression import COMPARISONS, CONNECTIVES, Node
from posto_stream.model.intervals import ANYTHING, Enclosure
from posto_stream.model.margins import signed, untied
from posto_stream.model.model import Model
from posto_stream.records import Interval, Record

SEARCH_OPERATIONS = 40_000
"""What one search of a box may cost: some tens of milliseconds."""

_CORNERS, _GUESSES, _FAR = 16, 27, 1e30

Box = list[Interval]


class _Finding(NamedTuple):
    cause: Literal["measured", "record"]
    margin: float


class RecordCheck:
    def __init__(self, model: Model) -> None:
        self._model = model
        conditions = (n for n, node in model.definitions.items() if node.op in COMPARISONS | CONNECTIVES)
        self._whole = model.integers.union(conditions)
        self._ranges = [self._safe_range(constraint.unsafe) for constraint in model.constraints]
        self._enclosure = lru_cache(maxsize=1024)(self._enclose)

    def alarm(self, record: Record, readings: Mapping[str, Interval] | None = None) -> Alarm | None:
        """`measured` if the whole box is unsafe, else `record` if part of it is, else None.

        A signal that the record leaves out may have any value, and is taken to have a safe one.
        """
        if readings is None:
            readings = self._model.readings(record)
        found = None
        for index, (name, floor, ceiling) in enumerate(self._ranges):
            reading = readings.get(name)
            if reading is not None and floor < reading[0] and reading[1] < ceiling:
                continue
            finding = self._judge(index, record, readings)
            if finding and (found is None or (finding.cause, found.cause) == ("measured", "record")):
                text, margin = self._model.constraints[index].text, untied(finding.margin)
                found = Alarm(
                    record.stream, record.t, finding.cause, text, dict(readings), margin, record.time
                )
        return found

    def _safe_range(self, unsafe: Node) -> tuple[str, float, float]:
        """For `signal op number`, an open range of the signal in which it is safe."""
        if unsafe.op in ("<", "<=", ">", ">="):
            left, right = unsafe.args
            for signal, limit, above in ((left, right, ">"), (right, left, "<")):
                if signal.op == "name" and limit.op in ("number", "name"):
                    value = limit.value if limit.op == "number" else self._model.constants.get(limit.name)
                    if value is not None:
                        is_ceiling = unsafe.op[0] == above
                        return (
                            (signal.name, -math.inf, value) if is_ceiling else (signal.name, value, math.inf)
                        )
        return "", 0.0, 0.0

    def _enclose(self, index: int, observed: tuple[str, ...]) -> Enclosure:
        return Enclosure(self._model, signed(self._model.constraints[index].unsafe), observed)

    def _judge(self, index: int, record: Record, readings: Mapping[str, Interval]) -> _Finding | None:
        unsafety = self._enclosure(index, tuple(readings))
        box: Box = []
        hidden: list[int] = []
        for name in unsafety.variables:
            if name in readings:
                box.append(_whole_numbers(readings[name]) if name in self._whole else readings[name])
            elif name == "t" and name not in self._model.declared:
                box.append((float(record.t),) * 2)
            elif record.inputs and name in record.inputs:
                box.append((float(record.inputs[name]),) * 2)
            else:
                hidden.append(len(box))
                box.append(self._model.parameters.get(name, ANYTHING))
        low, high = unsafety(box)
        if not high > 0 or (hidden and len(hidden) == len(box) and not low > 0):
            return None
        whole = [name in self._whole for name in unsafety.variables]
        return _Search(unsafety, box, hidden, whole).finding()


def _whole_numbers(reading: Interval) -> Interval:
    low, high = float(math.ceil(reading[0])), float(math.floor(reading[1]))
    return (low, high) if low <= high else reading


class _Search:
    """Interval arithmetic overestimates, so halve the box until a point or a bound settles the matter."""

    def __init__(self, unsafety: Enclosure, box: Box, hidden: list[int], whole: list[bool]) -> None:
        self.unsafety, self.box, self.hidden = unsafety, box, hidden
        self.free = [i for i, (low, high) in enumerate(box) if low < high and i not in hidden]
        self.whole = [is_whole and low % 1 == 0 for is_whole, (low, _) in zip(whole, box, strict=True)]

    def finding(self) -> _Finding | None:
        guess = self._safest_guess()
        if guess is None:
            return None
        corners = product(*(self.box[i] for i in self.free))
        points = [self._middle(self.box), *(self._at(corner) for corner in islice(corners, _CORNERS))]
        depths = [self._surely(point) for point in points]
        depth = max((each for each in depths if each > 0), default=None)
        if depth is None:
            depth = self._above_zero(self._surely, lambda piece: self._possibly(piece, guess))
        # Doubt raises an alarm, unless it comes from what the record or the bounds cannot tell.
        if depth is None or (depth == 0 and (self.hidden or not self.unsafety.converges)):
            return None
        everywhere = all(each > 0 for each in depths) and self._above_zero(self._safety, self._safety) is None
        return _Finding("measured" if everywhere else "record", -depth)

    def _surely(self, piece: Box) -> float:
        return self.unsafety(piece)[0]

    def _safety(self, piece: Box) -> float:
        return -self._surely(piece)

    def _possibly(self, piece: Box, guess: tuple[float, ...]) -> float:
        piece = piece.copy()
        for i, value in zip(self.hidden, guess, strict=True):
            piece[i] = (value, value)
        return self.unsafety(piece)[1]

    def _safest_guess(self) -> tuple[float, ...] | None:
        """Values of the hidden signals that leave little of the box unsafe, or None if some leave none."""
        if not self.hidden:
            return ()
        choices = [(0.0, _FAR, -_FAR) if self.box[i] == ANYTHING else self.box[i] for i in self.hidden]
        guesses = [*zip(*choices, strict=False), *islice(product(*choices), _GUESSES)]
        safest, least = guesses[0], math.inf
        for guess in guesses:
            if (high := self._possibly(self.box, guess)) < 0:
                return None
            if high < least:
                safest, least = guess, high
        return safest

    def _above_zero(self, value: Callable[[Box], float], bound: Callable[[Box], float]) -> float | None:
        """A positive value at some point; None if the bound rules that out; 0 if the budget ends first."""
        order = count(0, -1)  # among equal bounds, the newest and smallest piece comes first
        waiting = [(-math.inf, 0, self.box)] if bound(self.box) > 0 else []
        # Besides a hidden signal's doubt, which never ends, a sampled trajectory judges the record too.
        budget = SEARCH_OPERATIONS // (10 if self.hidden else 1)
        for _ in range(budget // (2 * self.unsafety.cost + 20) + 1):
            if not waiting:
                break
            piece = heapq.heappop(waiting)[2]
            if (found := value(self._middle(piece))) > 0:
                return found
            for half in self._halves(piece):
                if (highest := bound(half)) > 0:
                    heapq.heappush(waiting, (-highest, next(order), half))
        return 0.0 if waiting else None

    def _at(self, values: tuple[float, ...]) -> Box:
        point = self.box.copy()
        for i, value in zip(self.free, values, strict=True):
            point[i] = (value, value)
        return point

    def _centre(self, piece: Box, i: int) -> float:
        centre = (piece[i][0] + piece[i][1]) / 2
        return centre // 1 if self.whole[i] else centre

    def _middle(self, piece: Box) -> Box:
        return self._at(tuple(self._centre(piece, i) for i in self.free))

    def _halves(self, piece: Box) -> list[Box]:
        """Split along the signal that has been split least."""
        shares = {i: (piece[i][1] - piece[i][0]) / (self.box[i][1] - self.box[i][0]) for i in self.free}
        if not any(shares.values()):
            return []
        i = max(shares, key=shares.__getitem__)
        (low, high), centre = piece[i], self._centre(piece, i)
        if self.whole[i] and high < 2**53 and low > -(2**53):
            parts = (low, centre), (centre + 1, high)
        else:
            parts = ((low, centre), (centre, high)) if low < centre < high else ((low, low), (high, high))
        return [[*piece[:i], part, *piece[i + 1 :]] for part in parts]
