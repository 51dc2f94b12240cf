"""A parsed formula, split into its predicates and the temporal structure above them."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple, NoReturn

from posto_stream.errors import InputError
from posto_stream.logic.polyhedron import MAX_COMPILED_FACES, polyhedron_condition
from posto_stream.model.expression import CONNECTIVES, TEMPORAL, Node, Window
from posto_stream.model.margins import signed
from posto_stream.model.model import Model
from posto_stream.model.parser import error_at

PAST = frozenset("HOS")
ROUNDING = 1e-9
"""In steps: 0.3 s is three steps of 0.1 s, although the quotient falls just short."""

_BARE_ALWAYS = re.compile(r"\s*G(\s*\[[^\]]*\]\s*|\s+)[^\s(\[<>=!*/+]")


class Formula(NamedTuple):
    """Every temporal operator in `tree` has a window, `->` is gone, and a leaf is Node("probe", value=i).

    A probe is a predicate's robustness, which is never 0. So 0 is free to stand for "unknown", and `min`,
    `max` and negation then give Kleene's three-valued logic.
    """

    tree: Node
    probes: tuple[Node, ...]
    text: str = ""


def fail(text: str, node: Node, problem: str) -> NoReturn:
    raise error_at(text, node.column, problem) if text else InputError(problem)


def refuse_loose_always(text: str, tree: Node) -> None:
    """`G p and q` asks for q at the first step only, which nobody means, and which would pass as SAFE."""
    if tree.op in ("and", "or", "->") and _BARE_ALWAYS.match(text) and _is_temporal(tree.args[0]):
        while tree.args[0].op in ("and", "or", "->") and _is_temporal(tree.args[1]) and tree.op != "->":
            tree = tree.args[0]
        if tree.op == "->" or not _is_temporal(tree.args[1]):
            fail(text, tree, f"G ends before this {tree.op!r}; put brackets around all that G should cover")


def _is_temporal(tree: Node) -> bool:
    return any(node.op in TEMPORAL for node in tree.walk())


def split(
    tree: Node,
    text: str = "",
    *,
    window: Callable[[Window], Window],
    constants: Mapping[str, float] | None = None,
    lagged: Collection[str] = (),
    max_faces: int = MAX_COMPILED_FACES,
) -> Formula:
    """`window` converts bounds to the trace's unit. A predicate on `lagged` names arrives a sample late."""
    probes: dict[Node, int] = {}

    def plain(node: Node) -> Node:
        if node.op == "call" and node.name == "polyhedron":
            node = node.mapped(listed)
            try:
                return polyhedron_condition(node, constants or {}, max_faces)
            except InputError as error:
                fail(text, node, str(error))
        if node.op in TEMPORAL:
            fail(text, node, f"{node.op} gives a truth, not a number: put it outside the comparison or sum")
        if node.op in ("list", "P", "E"):
            home = "polyhedron(...)" if node.op == "list" else "a query"
            fail(text, node, f"this can stand only in {home}")
        return node.mapped(plain)

    def listed(node: Node) -> Node:
        return node.mapped(listed) if node.op == "list" else plain(node)

    def structure(node: Node) -> Node:
        if node.op not in TEMPORAL | CONNECTIVES:
            index = probes.setdefault(signed(plain(node)), len(probes))
            if node.names().isdisjoint(lagged):
                return Node("probe", value=index, column=node.column)
            return Node("X", (Node("probe", value=index, name="late"),), window=Window(1, 1))
        node = node.mapped(structure)
        if node.op == "->":
            return replace(node, op="or", args=(Node("not", node.args[:1]), node.args[1]))
        if node.op in CONNECTIVES:
            return node
        if node.window is None:
            return replace(node, window=Window(1, 1) if node.op == "X" else Window(0, math.inf))
        try:
            return replace(node, window=window(node.window))
        except InputError as error:
            fail(text, node, str(error))

    return Formula(structure(tree), tuple(probes), text)


def in_steps(window: Window, step_seconds: float | None) -> Window:
    """The whole steps that lie in a window."""
    if window.seconds and step_seconds is None:
        raise InputError("a bound in seconds needs the model's step_seconds, or the samples' times")
    low, high = (bound / (step_seconds if window.seconds and step_seconds else 1) for bound in window[:2])
    if low > 2**53:
        raise InputError("this window starts too late")
    first, last = math.ceil(low - ROUNDING), math.floor(high + ROUNDING) if high < 2**53 else math.inf
    if first > last:
        raise InputError(f"no step lies in this window, which runs from {low:g} to {high:g} steps")
    return Window(first, last)


def for_model(tree: Node, model: Model, text: str = "") -> Formula:
    """A formula on a model's trajectories: in steps, or in a chain's own time. Probes are a Simulator's."""

    def window(bounds: Window) -> Window:
        if not model.transitions:
            return in_steps(bounds, model.step_seconds)
        unit = (model.step_seconds or 1) if bounds.seconds else 1
        return Window(bounds.low / unit, bounds.high / unit)

    return split(tree, text, window=window, constants=model.constants, lagged=model.noisy)


def bounds(node: Node) -> tuple[float, float]:
    return node.window[:2] if node.window else (0, 0)


def horizon(node: Node) -> float:
    """How far beyond a sample the trace must go to decide a tree there. On a chain, X counts as 1."""
    low, high = bounds(node)
    ahead = [horizon(arg) for arg in node.args]
    if node.op in PAST:
        return max(0, ahead[-1] - low, *ahead[:-1])
    return high + max(ahead, default=0)


def hindsight(node: Node) -> float:
    """At most how far before a sample a tree looks."""
    return (bounds(node)[1] if node.op in PAST else 0) + max(map(hindsight, node.args), default=0)


def span(node: Node) -> float:
    """At most how many steps a tree's windows cover together. One without an end counts to its start."""
    low, high = bounds(node)
    return (high if high < math.inf else low) + sum(map(span, node.args))
