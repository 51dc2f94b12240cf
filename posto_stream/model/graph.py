"""A model's expressions as one graph of values, in which each is computed once."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from posto_stream.model.expression import COMPARISONS, Node
from posto_stream.model.margins import signed_definition
from posto_stream.model.model import Model

MAX_UNROLLED_POWER = 64
_CAN_MAKE_NAN = frozenset(
    {"/", "//", "%", "^", "sqrt", "log", "log2", "log10", "asin", "acos", "negative_nan"}
)


class Value(NamedTuple):
    op: str
    args: tuple[int, ...] = ()  # positions in the graph, all before this value's own
    detail: float | str | None = None


class Graph:
    """`leaves` says where each name is read from. Values are known by their position."""

    def __init__(self, model: Model, leaves: Mapping[str, Value]) -> None:
        self.values: list[Value] = []
        self.may_be_nan: list[bool] = []  # even when every state is finite
        self._positions: dict[Value, int] = {}
        self._model = model
        self._names = {name: self.add(*leaf) for name, leaf in leaves.items()}
        for name, definition in model.definitions.items():
            self._names[name] = self.of(definition)

    def add(self, op: str, args: tuple[int, ...] = (), detail: float | str | None = None) -> int:
        value = Value(op, args, detail)
        if value not in self._positions:
            self._positions[value] = len(self.values)
            self.values.append(value)
            self.may_be_nan.append(op in _CAN_MAKE_NAN or any(self.may_be_nan[arg] for arg in args))
        return self._positions[value]

    def apply(self, op: str, *args: int) -> int:
        result = self.add(op, args)
        # A comparison would turn NaN into plain falsehood, and so hide it.
        tested = args if op in COMPARISONS or op == "not" else args[:1] if op == "if" else ()
        for arg in tested:
            if self.may_be_nan[arg]:
                result = self.add("unless_nan", (arg, result))
        return result

    def number(self, value: float) -> int:
        return self.add("number", detail=float(value))

    def of(self, node: Node) -> int:
        if node.op == "number":
            return self.number(node.value)
        if node.op == "name":
            if node.name not in self._names:
                self._names[node.name] = self.of(signed_definition(node.name, self._model.definitions))  # type: ignore[arg-type]
            return self._names[node.name]
        args = [self.of(arg) for arg in node.args]
        if node.op == "call" and node.name in self._model.networks:
            return self.add("output", (self.add("network", tuple(args), node.name),), node.value)
        if node.op == "^":
            return self._power(args[0], args[1], node.args[1])
        if node.op in ("and", "or", "->"):
            truth = self.apply("!=", args[1], self.number(0))
            otherwise = self.number(node.op != "and")
            return self.apply("if", args[0], *((otherwise, truth) if node.op == "or" else (truth, otherwise)))
        if node.name == "clip":
            return self.apply("min", self.apply("max", args[0], args[1]), args[2])
        return self.apply(node.name or node.op, *args)

    def _power(self, base: int, exponent: int, written: Node) -> int:
        known = written.value if written.op == "number" else self._model.constants.get(written.name, math.nan)
        if known == 0.5:
            return self.apply("sqrt", base)
        if not (1 <= abs(known) <= MAX_UNROLLED_POWER and known == int(known)):
            return self.apply("^", base, exponent)
        result = base
        for bit in bin(abs(int(known)))[3:]:
            result = self.apply("*", result, result)
            if bit == "1":
                result = self.apply("*", result, base)
        return result if known > 0 else self.apply("/", self.number(1), result)

    def needed(self, roots: Iterable[int], *, stop_at: Iterable[int] = ()) -> list[int]:
        """What the roots are computed from, themselves included, in an order that works."""
        found, waiting, known = set(), list(roots), set(stop_at)
        while waiting:
            if (position := waiting.pop()) not in found:
                found.add(position)
                if position not in known:
                    waiting.extend(self.values[position].args)
        return sorted(found)
