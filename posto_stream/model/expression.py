"""The syntax tree of the one expression language."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from posto_stream.errors import InputError

MAX_OPERATIONS = 20_000

COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
CONNECTIVES = frozenset({"and", "or", "not", "->"})
TEMPORAL_PREFIXES = frozenset("GFXHO")
TEMPORAL = TEMPORAL_PREFIXES | {"U", "S"}

FUNCTIONS = {
    **dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"], 1),
    **dict.fromkeys(["exp", "log", "log2", "log10", "sqrt", "abs", "sign", "floor", "ceil", "round"], 1),
    **dict.fromkeys(["atan2", "hypot", "min", "max"], 2),
    "clip": 3,
}
"""Each function's number of arguments. The parser folds longer calls of min, max and hypot into pairs."""


class Window(NamedTuple):
    low: float
    high: float
    seconds: bool = False


@dataclass(frozen=True, slots=True)
class Node:
    """One operation. Truth is 1 and falsehood 0, and any number but 0 counts as true.

    op                     args             other fields
    number                                  value
    name                                    name (`t` is the step)
    neg, not               1
    + - * / // % ^         2                `//` and `%` round down, as in Python
    < <= > >= == !=        2                a chain becomes a conjunction
    and, or, ->            2
    if                     test, yes, no
    call                   any              name; value: which output of a network, `net(x)[1]`
    G F X H O              1                window, or None
    U S                    2                window, or None
    list                   any              only in formulas
    P                      path             name: a comparison or "=?"; value: the threshold
    E                      quantity
    """

    op: str
    args: tuple["Node", ...] = ()
    value: float = 0.0
    name: str = ""
    window: Window | None = None
    column: int = field(default=0, compare=False)

    def walk(self) -> Iterator["Node"]:
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting.extend(reversed(node.args))

    def names(self) -> set[str]:
        return {node.name for node in self.walk() if node.op == "name"}

    def mapped(self, change: Callable[["Node"], "Node"]) -> "Node":
        """This node with `change` applied to each argument."""
        return replace(self, args=tuple(map(change, self.args))) if self.args else self


class Tally:
    """Counts a model's operations as it is read, so that a huge one is refused early."""

    def __init__(self, operations: int = 0) -> None:
        self.operations = operations

    def add(self, tree: Node) -> Node:
        self.operations += max(1, sum(bool(node.args) for node in tree.walk()))
        if self.operations > MAX_OPERATIONS:
            raise InputError(f"the model has more than {MAX_OPERATIONS:,} operations")
        return tree


def number(value: float) -> Node:
    return Node("number", value=float(value))


def named(name: str) -> Node:
    return Node("name", name=name)


def call(name: str, *args: Node) -> Node:
    return Node("call", args, name=name)
