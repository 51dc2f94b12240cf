"""What a query asks: a probability, a comparison of one with a threshold, or an expected value."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

from posto_stream.errors import InputError
from posto_stream.model.expression import CONNECTIVES, TEMPORAL, Node
from posto_stream.model.intervals import Enclosure
from posto_stream.model.model import Model
from posto_stream.model.parser import error_at

QUANTITIES = ("at", "when", "time_until", "sum_until", "mean_until", "max_until", "min_until")

FORMS = """A query is one of
  P=? [F[0,10] x > 1]      a probability, with G, F, U and X inside
  P>=0.4 [F[0,10] x > 1]   a test of one
  E[at(x, 10)]             the expected value at a time, or when a condition first holds: at(x, y > 1)
  E[time_until(x > 1)]     the expected time until it holds
  E[sum_until(x, 10)]      also mean_until, max_until and min_until, up to a time or a condition"""


class Quantity(NamedTuple):
    """What a path gives up to the first moment at which `stop` holds, or to time `limit`."""

    kind: str  # at, time, sum, mean, max or min
    value: Node | None
    stop: Node | None
    limit: float


def parse_query(model: Model, text: str) -> Node:
    """A checked tree. Its root is P, E, or a condition over tests."""
    text = _respelled(model, text)
    try:
        tree = _regrouped(text, model.parse(text, formula=True, calls=[*QUANTITIES, "polyhedron"]))
        if tree.op == "E":
            _check_expectation(model, text, tree)
        elif tree.op == "P" or any(node.op == "P" for node in tree.walk()):
            _check_formula(model, text, tree.args[0] if tree.op == "P" else tree, temporal=tree.op == "P")
        else:
            raise InputError("this asks nothing; put it inside P=? [...] or E[...]")
    except InputError as error:
        raise InputError(f"{error}\n{FORMS}") from None
    for node in tree.walk():
        if node.op == "P" and not 0 <= node.value <= 1:
            raise error_at(text, node.column, "a probability lies between 0 and 1")
        if node.op == "name" and model.transitions and reads_time(model, node):
            problem = "t changes between a Markov chain's jumps; use time bounds or time_until instead"
            raise error_at(text, node.column, problem)
    return tree


def quantity_of(model: Model, node: Node) -> Quantity:
    if node.name == "time_until":
        return Quantity("time", None, node.args[0], math.inf)
    kind, (value, end) = "at" if node.name == "when" else node.name.removesuffix("_until"), node.args
    if _constant(model, value) is not None and _constant(model, end) is None and not is_condition(model, end):
        value, end = end, value  # at(10, x)
    elif is_condition(model, value) and not is_condition(model, end) and _constant(model, end) is None:
        value, end = end, value  # when(y > 1, x)
    if (limit := _constant(model, end)) is not None:
        if not 0 <= limit < 2**53 or (limit % 1 and not model.transitions) or (kind == "mean" and not limit):
            raise InputError(
                f"{limit:g} is no time for {node.name}" + " in whole steps" * (not model.transitions)
            )
        return Quantity(kind, value, None, limit)
    if not is_condition(model, end):
        raise InputError(f"{node.name} ends at a time or a condition, such as 10 or x > 1")
    return Quantity(kind, value, end, math.inf)


def is_condition(model: Model, node: Node) -> bool:
    while node.op == "name" and node.name in model.definitions:
        node = model.definitions[node.name]
    return node.op in CONNECTIVES or node.op[0] in "<>=!P"


def own_nodes(node: Node) -> list[Node]:
    """A tree without what lies inside its nested tests."""
    return [node] if node.op == "P" else [node, *(each for arg in node.args for each in own_nodes(arg))]


def is_temporal(node: Node) -> bool:
    return any(each.op in TEMPORAL for each in own_nodes(node))


def _constant(model: Model, node: Node) -> float | None:
    if any(each.op == "P" for each in node.walk()) or not node.names() <= model.constants.keys():
        return None
    return Enclosure(model, node)([])[0]


def reads_time(model: Model, node: Node) -> bool:
    return "t" not in model.declared and "t" in model.sources(node)


def _respelled(model: Model, text: str) -> str:
    """PRISM's `F<=10` and `P = ?` mean what they seem to."""

    def window(found: re.Match[str]) -> str:
        return found[0] if found[1] in model.names else f"{found[1]}[0,{found[2]}]"

    return re.sub(r"\b([FGU])\s*<=\s*((?:[\w.]|(?<=\de)-)+)", window, re.sub(r"= {1,9}\?", "=?", text))


def _regrouped(text: str, node: Node) -> Node:
    """As in PRISM, `P=? [F a and b]` asks for both at once. Nobody means b at the start alone."""

    def depth(node: Node) -> int:
        return text.count("(", 0, node.column - 1) - text.count(")", 0, node.column - 1)

    def widened(node: Node) -> Node:
        if node.op not in ("and", "or", "->"):
            return node
        left, right = map(widened, node.args)
        if left.op in TEMPORAL and depth(left) == depth(node) and not is_temporal(right):
            return replace(left, args=(*left.args[:-1], widened(replace(node, args=(left.args[-1], right)))))
        if right.op == "U" and node.op != "->" and depth(right) == depth(node) and not is_temporal(left):
            return replace(right, args=(replace(node, args=(left, right.args[0])), right.args[1]))
        return replace(node, args=(left, right))

    node = node.mapped(lambda arg: _regrouped(text, arg))
    return node.mapped(widened) if node.op == "P" else node


def _check_formula(model: Model, text: str, node: Node, *, temporal: bool, joined: bool = True) -> None:
    """`joined` says that only connectives and temporal operators stand above the node."""
    problem = None
    if node.op == "E" or (node.name in QUANTITIES and node.op == "call" and node.name not in model.networks):
        problem = "this belongs directly inside an outer E[...]"
    elif node.op == "P" and node.name == "=?":
        problem = "an inner P needs a threshold, as in P>=0.4 [...]"
    elif node.op in TEMPORAL and not temporal:
        problem = f"{node.op} belongs inside P [...]"
    elif (node.op == "P" or node.op in TEMPORAL) and not joined:
        problem = f"{node.op} can be joined only by and, or, not and ->"
    if problem:
        raise error_at(text, node.column, problem)
    for arg in node.args:
        still_joined = joined and (node.op == "P" or node.op in CONNECTIVES | TEMPORAL)
        _check_formula(model, text, arg, temporal=temporal or node.op == "P", joined=still_joined)


def _check_expectation(model: Model, text: str, tree: Node) -> None:
    quantity = tree.args[0]
    if quantity.op != "call" or quantity.name not in QUANTITIES:
        raise error_at(text, tree.column, "E takes one path quantity, which says when to look")
    if len(quantity.args) != (wanted := 1 if quantity.name == "time_until" else 2):
        takes = "a condition" if wanted == 1 else "a value, and a time or a condition"
        raise error_at(text, quantity.column, f"{quantity.name} takes {takes}")
    for arg in quantity.args:
        if listed := next((node for node in own_nodes(arg) if node.op == "list"), None):
            raise error_at(text, listed.column, "a list can stand only in a polyhedron inside P [...]")
        _check_formula(model, text, arg, temporal=False)
    quantity_of(model, quantity)
