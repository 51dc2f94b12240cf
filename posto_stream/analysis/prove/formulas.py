"""A temporal property as a condition on one step of a system, which remembers what it needs of the past."""

import math
from collections.abc import Iterable
from dataclasses import replace

import z3

from posto_stream.analysis.prove.system import System
from posto_stream.analysis.prove.terms import Term
from posto_stream.logic.formula import PAST, bounds, for_model, horizon, in_steps
from posto_stream.logic.polyhedron import MAX_COMPILED_FACES, polyhedron_condition
from posto_stream.model.expression import TEMPORAL, Node, Window
from posto_stream.model.model import Model

MAX_SIZE = 100_000


class Unsupported(Exception):
    """Why a claim cannot be put to the solver."""


def violated(system: System, formula: Node) -> Term:
    """True at the first step at which no future can satisfy the formula any more."""
    if system.model.transitions:
        raise Unsupported("properties of a Markov chain are not supported")
    for_model(formula, system.model)  # for its checks
    return _term(_Encoder(system).violated(_in_steps(formula, system.model)))


def _in_steps(node: Node, model: Model) -> Node:
    """With a window of whole steps on every temporal operator, and polyhedra as conditions."""
    if node.op == "call" and node.name == "polyhedron":
        return polyhedron_condition(node, model.constants, MAX_COMPILED_FACES)
    node = node.mapped(lambda arg: _in_steps(arg, model))
    if node.op not in TEMPORAL:
        return node
    window = Window(1, 1) if node.op == "X" else node.window or Window(0, math.inf)
    return replace(node, op="F" if node.op == "X" else node.op, window=in_steps(window, model.step_seconds))


class _Encoder:
    """Offsets count from the present step. Truths are Python's where they are known, else Z3's."""

    def __init__(self, system: System) -> None:
        self.system, self.size = system, 0
        self.known: dict[tuple[int, int, bool], Term] = {}
        self.history: dict[Node, list[Term]] = {}

    def violated(self, formula: Node) -> Term:
        if formula.op == "and":
            return _any(map(self.violated, formula.args))
        if formula.op == "not" and (inner := formula.args[0]).op == "F":
            formula = Node("G", (Node("not", inner.args),), window=inner.window)
        low, high = bounds(formula) if formula.op == "G" else (0, 0)
        body = formula.args[0] if formula.op == "G" else formula
        if math.isinf(ahead := horizon(body)):
            raise Unsupported("only an outer G may lack an upper bound")
        cases = []
        for back in self.steps(ahead):
            step = self.system.step - back
            due = _all([step >= low, math.isinf(high) or step <= high])
            cases.append(_all([due, _not(self.holds(body, -back, True))]))
        return _any(cases)

    def steps(self, last: float) -> range:
        self.size += int(last) + 1
        if self.size > MAX_SIZE:
            raise Unsupported("its time bounds are too long to unroll")
        return range(int(last) + 1)

    def holds(self, node: Node, offset: int, hopeful: bool) -> Term:
        """What lies in the future counts as true if `hopeful`, and as false if not."""
        key = id(node), offset, hopeful
        if key not in self.known:
            self.known[key] = node, self._holds(node, offset, hopeful)  # the node is kept, and so is its id
        return self.known[key][1]

    def _holds(self, node: Node, offset: int, hopeful: bool) -> Term:
        op, args = node.op, node.args
        if not any(each.op in TEMPORAL for each in node.walk()):
            return hopeful if offset > 0 else self.remembered(node, -offset)
        if op == "not":
            return _not(self.holds(args[0], offset, not hopeful))
        if op == "->":
            return _any(
                [_not(self.holds(args[0], offset, not hopeful)), self.holds(args[1], offset, hopeful)]
            )
        if op in ("and", "or"):
            return (_all if op == "and" else _any)(self.holds(arg, offset, hopeful) for arg in args)
        low, high = bounds(node)
        if op in ("G", "H"):
            dual = Node("F" if op == "G" else "O", (Node("not", args),), window=node.window)
            return _not(self.holds(dual, offset, not hopeful))
        direction = -1 if op in PAST else 1
        goal = args[-1]
        if math.isinf(high):
            if any(each.op in TEMPORAL - PAST for each in node.walk()):
                raise Unsupported("a past operator without an upper bound holds a future one")
            goal, high = Node("since", args), low
        cases, meanwhile = [], True
        for distance in self.steps(high):
            at = offset + direction * distance
            if distance >= low:
                reached = (
                    self.since(goal, at, hopeful) if goal.op == "since" else self.holds(goal, at, hopeful)
                )
                cases.append(_all([meanwhile, direction > 0 or self.system.step + at >= 0, reached]))
            if len(args) == 2:
                meanwhile = _all([meanwhile, self.holds(args[0], at, hopeful)])
        return _any(cases)

    def since(self, node: Node, offset: int, hopeful: bool) -> Term:
        """`O` or `S` without bounds, which takes one bit of memory."""
        if node not in self.history:
            earlier = z3.FreshBool()
            kept = _all([earlier, *(self.holds(arg, 0, True) for arg in node.args[:-1])])
            now = _term(_any([self.holds(node.args[-1], 0, True), kept]))
            self.system.carry(earlier, now)
            self.history[node] = [now, earlier]
        return hopeful if offset > 0 else self.remembered(node, -offset)

    def remembered(self, node: Node, back: int) -> Term:
        if node not in self.history:
            self.history[node] = [self.system.holds(node)]
        values = self.history[node]
        while len(values) <= back:
            values.append(z3.FreshBool())
            self.system.carry(values[-1], values[-2])
        return values[back]


def _term(value: Term) -> Term:
    return z3.BoolVal(value) if isinstance(value, bool) else value


def _not(value: Term) -> Term:
    return not value if isinstance(value, bool) else z3.Not(value)


def _joined(values: Iterable[Term], deciding: bool) -> Term:
    listed = list(values)
    if any(value is deciding for value in listed):
        return deciding
    terms = [value for value in listed if not isinstance(value, bool)]
    return (z3.Or if deciding else z3.And)(terms) if len(terms) > 1 else terms[0] if terms else not deciding


def _any(values: Iterable[Term]) -> Term:
    return _joined(values, True)


def _all(values: Iterable[Term]) -> Term:
    return _joined(values, False)
