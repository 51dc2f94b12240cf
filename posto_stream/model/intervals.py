"""Bounds on an expression over a box, in pure Python.

Rounding to the nearest is monotone, so the bounds hold for what floating-point arithmetic computes.
They cover only the points at which the expression has a value, and are NaN if there is none.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from math import inf, nan
from typing import cast

from posto_stream.model.expression import Node
from posto_stream.model.graph import Graph, Value
from posto_stream.model.model import Model
from posto_stream.records import Interval

ANYTHING: Interval = (-inf, inf)
_UNDEFINED: Interval = (nan, nan)


class Enclosure:
    """Call it with an interval for each of `.variables` to bound the expression.

    A definition is expanded unless its name is in `given`.
    """

    def __init__(self, model: Model, expression: Node, given: Collection[str] = ()) -> None:
        expanded = {name: node for name, node in model.definitions.items() if name not in given}
        leaves = {name: Value("name", detail=name) for name in sorted(model.names - expanded.keys())}
        leaves |= {name: Value("number", detail=float(value)) for name, value in model.constants.items()}
        graph = Graph(replace(model, definitions=expanded), leaves)
        slots = {position: slot for slot, position in enumerate(graph.needed([graph.of(expression)]))}
        self.variables: list[str] = []
        self.converges = True  # the bounds close in as the box shrinks
        self.cost = len(slots)  # of a call, in operations
        self._values = [_UNDEFINED] * len(slots)
        self._variable_slots: list[int] = []
        self._program: list[tuple[int, Callable[..., Interval], list[int]]] = []
        for position, slot in slots.items():
            op, args, detail = graph.values[position]
            if op == "name":
                self.variables.append(str(detail))
                self._variable_slots.append(slot)
            elif op == "number":
                self._values[slot] = (cast(float, detail),) * 2
            elif op == "output":
                from posto_stream.model.network_bounds import NetworkBounds

                _, args, label = graph.values[args[0]]
                network = NetworkBounds(model.networks[str(label)], int(cast(float, detail)))
                self.converges &= network.converges
                self.cost += network.cost
                self._program.append((slot, network, [slots[arg] for arg in args]))
            elif op != "network":
                operation = _WITH_ITSELF.get(op) if args[:1] == args[1:] else None
                self._program.append((slot, operation or _OPERATIONS[op], [slots[arg] for arg in args]))

    def __call__(self, box: Sequence[Interval]) -> Interval:
        values = self._values.copy()
        for slot, interval in zip(self._variable_slots, box, strict=True):
            values[slot] = interval
        for slot, operation, args in self._program:
            if len(args) == 2:
                a, b = values[args[0]], values[args[1]]
                if a[0] == a[0] and b[0] == b[0]:
                    values[slot] = operation(a, b)
            else:
                operands = [values[arg] for arg in args]
                if operation is _choose or all(low == low for low, _ in operands):
                    values[slot] = operation(*operands)
        return values[-1]


def _ordered(low: float, high: float) -> Interval:
    """Infinity minus infinity could be anything."""
    return (low if low == low else -inf, high if high == high else inf)


def _multiply(a: Interval, b: Interval) -> Interval:
    products = [x * y if x and y else 0.0 for x in a for y in b]
    return min(products), max(products)


def _divide(a: Interval, b: Interval) -> Interval:
    if b[0] < 0 < b[1]:
        return a if a == (0, 0) else ANYTHING
    if b == (0, 0):
        return _UNDEFINED if a == (0, 0) else _multiply(a, (inf, inf))
    beside_zero = math.copysign(inf, b[0] + b[1])
    ratios = [0.0 if not x or math.isinf(y) else x / y if y else x * beside_zero for x in a for y in b]
    return min(ratios), max(ratios)


def _floor_divide(a: Interval, b: Interval) -> Interval:
    if b[0] <= 0 <= b[1] or not all(map(math.isfinite, (*a, *b))):
        return _UNDEFINED if b == (0, 0) else ANYTHING
    quotients = [x // y for x in a for y in b]
    return min(quotients), max(quotients)


def _modulo(a: Interval, b: Interval) -> Interval:
    if b == (0, 0):
        return _UNDEFINED
    low, high = _floor_divide(a, b)
    if low != high:
        return min(b[0], 0.0), max(b[1], 0.0)
    remainders = [x % y for x in a for y in b]
    return min(remainders), max(remainders)


def _absolute(a: Interval) -> Interval:
    return max(a[0], -a[1], 0.0), max(-a[0], a[1])


def _raised(base: float, exponent: float) -> float:
    """For a base of 0 or more."""
    try:
        return base**exponent
    except (OverflowError, ZeroDivisionError):
        return inf


def _power(a: Interval, b: Interval) -> Interval:
    if b[0] == b[1] and b[0] % 2 == 1:
        odd = tuple(math.copysign(_raised(abs(x), abs(b[0])), x) for x in a)
        return (odd[0], odd[1]) if b[0] > 0 else _divide((1.0, 1.0), (odd[0], odd[1]))
    if b[0] == b[1] and b[0] % 2 == 0:
        a = _absolute(a)
    elif a[0] < 0 and _floor(b[1]) >= b[0]:  # a negative base has a value at whole exponents
        if a[0] == a[1] and _floor(b[1]) - 1 < b[0]:
            return _power(a, (_floor(b[1]),) * 2)
        largest = _power(_absolute(a), b)[1]
        return -largest, largest
    elif a[1] < 0:
        return _UNDEFINED
    powers = [_raised(max(x, 0.0), y) for x in a for y in b]
    return min(powers), max(powers)


def _truth(a: Interval) -> Interval:
    return float(not a[0] <= 0 <= a[1]), float(a != (0, 0))


def _negation(a: Interval) -> Interval:
    return float(a == (0, 0)), float(a[0] <= 0 <= a[1])


def _equal(a: Interval, b: Interval) -> Interval:
    return float(a[0] == a[1] == b[0] == b[1]), float(a[0] <= b[1] and b[0] <= a[1])


def _least(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), min(a[1], b[1])


def _greatest(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), max(a[1], b[1])


def _choose(test: Interval, yes: Interval, no: Interval) -> Interval:
    if test[0] != test[0]:
        return _UNDEFINED
    surely, possibly = _truth(test)
    taken = [side for side, open_ in ((yes, possibly), (no, not surely)) if open_ and side[0] == side[0]]
    return (min(side[0] for side in taken), max(side[1] for side in taken)) if taken else _UNDEFINED


def _rising(function: Callable[[float], float], low: float, high: float, a: Interval) -> Interval:
    """A function that never falls, with its domain."""
    if a[1] < low or a[0] > high:
        return _UNDEFINED
    return function(max(a[0], low)), function(min(a[1], high))


def _saturating(function: Callable[[float], float], x: float) -> float:
    """A function that keeps the sign of a huge argument, and whose result may not fit."""
    try:
        return float(function(x))
    except OverflowError:
        return math.copysign(inf, x)
    except ValueError:  # the logarithm of 0
        return -inf


_floor = partial(_saturating, math.floor)


def _passes(a: Interval, phase: float, period: float) -> bool:
    """Whether `phase` plus a multiple of `period` may lie inside."""
    if a[0] == a[1]:
        return False
    slack = 1e-15 * max(1.0, -a[0], a[1])
    return _floor((a[1] - phase + slack) / period) >= (a[0] - phase - slack) / period


def _wave(function: Callable[[float], float], crest: float, a: Interval) -> Interval:
    if math.isinf(a[0]) or math.isinf(a[1]):
        return -1.0, 1.0
    ends = function(a[0]), function(a[1])
    low = -1.0 if _passes(a, crest + math.pi, math.tau) else min(ends)
    return low, 1.0 if _passes(a, crest, math.tau) else max(ends)


def _tangent(a: Interval) -> Interval:
    if math.isinf(a[0]) or _passes(a, math.pi / 2, math.pi):
        return ANYTHING
    return math.tan(a[0]), math.tan(a[1])


def _angle(y: Interval, x: Interval) -> Interval:
    if y[0] < 0 <= y[1] and x[0] <= 0:
        return -math.pi, math.pi
    angles = [math.atan2(b + 0.0, a + 0.0) for b in y for a in x]
    return min(angles), max(angles)


def _hypotenuse(a: Interval, b: Interval) -> Interval:
    a, b = _absolute(a), _absolute(b)
    return math.hypot(a[0], b[0]), math.hypot(a[1], b[1])


_RISING: dict[str, tuple[Callable[[float], float], float, float]] = {
    **{name: (getattr(math, name), -inf, inf) for name in ("atan", "sinh", "tanh", "exp", "floor", "ceil")},
    **{name: (getattr(math, name), 0.0, inf) for name in ("sqrt", "log", "log2", "log10")},
    "asin": (math.asin, -1.0, 1.0),
    "round": (round, -inf, inf),
    "sign": (lambda x: (x > 0) - (x < 0), -inf, inf),
}

_OPERATIONS: dict[str, Callable[..., Interval]] = {
    **{
        name: partial(_rising, partial(_saturating, f), low, high) for name, (f, low, high) in _RISING.items()
    },
    "neg": lambda a: (-a[1], -a[0]),
    "+": lambda a, b: _ordered(a[0] + b[0], a[1] + b[1]),
    "-": lambda a, b: _ordered(a[0] - b[1], a[1] - b[0]),
    "*": _multiply,
    "/": _divide,
    "//": _floor_divide,
    "%": _modulo,
    "^": _power,
    "<": lambda a, b: (float(a[1] < b[0]), float(a[0] < b[1])),
    "<=": lambda a, b: (float(a[1] <= b[0]), float(a[0] <= b[1])),
    ">": lambda a, b: (float(a[0] > b[1]), float(a[1] > b[0])),
    ">=": lambda a, b: (float(a[0] >= b[1]), float(a[1] >= b[0])),
    "==": _equal,
    "!=": lambda a, b: _negation(_equal(a, b)),
    "not": _negation,
    "if": _choose,
    "unless_nan": lambda _, result: result,
    "abs": _absolute,
    "min": _least,
    "max": _greatest,
    "sin": partial(_wave, math.sin, math.pi / 2),
    "cos": partial(_wave, math.cos, 0.0),
    "tan": _tangent,
    "acos": lambda a: _rising(math.acos, -1.0, 1.0, a)[::-1],
    "cosh": lambda a: _rising(partial(_saturating, math.cosh), 0.0, inf, _absolute(a)),
    "atan2": _angle,
    "hypot": _hypotenuse,
}

_WITH_ITSELF: dict[str, Callable[..., Interval]] = {
    "*": lambda a, _: _multiply(_absolute(a), _absolute(a)),
    "-": lambda a, _: (0.0, 0.0),
}
