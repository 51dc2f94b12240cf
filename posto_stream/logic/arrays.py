"""Plain expressions on NumPy arrays, for recorded signals, where compiling a kernel would not pay."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from posto_stream.model.expression import FUNCTIONS, Node
from posto_stream.model.margins import signed_definition


def _choose(test: Any, yes: Any, no: Any) -> Any:
    return np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))


def _comparison(compare: np.ufunc) -> Callable[..., Any]:
    return lambda left, right: np.where(np.isnan(left) | np.isnan(right), np.nan, compare(left, right))


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in FUNCTIONS},
    "min": np.minimum, "max": np.maximum, "neg": np.negative,
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide,
    "//": np.floor_divide, "%": np.remainder, "^": np.power,
    "<": _comparison(np.less), "<=": _comparison(np.less_equal), "==": _comparison(np.equal),
    ">": _comparison(np.greater), ">=": _comparison(np.greater_equal), "!=": _comparison(np.not_equal),
    "if": _choose,
    "not": lambda value: _choose(value, 0.0, 1.0),
    "and": lambda left, right: _choose(left, _choose(right, 1.0, 0.0), 0.0),
    "or": lambda left, right: _choose(left, 1.0, _choose(right, 1.0, 0.0)),
    "->": lambda left, right: _choose(left, _choose(right, 1.0, 0.0), 1.0),
}  # fmt: skip


def evaluate(root: Node, values: Mapping[str, Any], definitions: Mapping[str, Node] | None = None) -> Any:
    """From floats or arrays of them. NaN in means NaN out, except on a branch that is not taken."""
    uses: Counter[int] = Counter()
    waiting = [root]
    while waiting:
        node = waiting.pop()
        uses[id(node)] += 1
        waiting.extend(node.args if uses[id(node)] == 1 else ())
    known: dict[int | str, Any] = {}  # only what is needed again, since each entry is a whole signal

    def value_of(node: Node) -> Any:
        if node.op == "number":
            return node.value
        if node.op == "name":
            if node.name in values:
                return values[node.name]
            if node.name not in known:
                meanings = definitions or {}
                known[node.name] = value_of(signed_definition(node.name, meanings) or meanings[node.name])
            return known[node.name]
        if id(node) in known:
            return known[id(node)]
        operation, args = _OPERATIONS[node.name or node.op], list(map(value_of, node.args))
        # Fresh memory costs more than the arithmetic does, so a spent intermediate takes the result.
        spent = (
            node.args[0].args and uses[id(node.args[0])] == 1 and np.ndim(args[0]) and args[0].dtype == float
        )
        if spent and isinstance(operation, np.ufunc) and np.shape(args[-1]) in ((), args[0].shape):
            result = operation(*args, out=args[0])
        else:
            result = operation(*args)
        if uses[id(node)] > 1:
            known[id(node)] = result
        return result

    with np.errstate(all="ignore"):
        return value_of(root)
