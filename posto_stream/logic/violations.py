"""From a formula to terms on the past alone: when a violation becomes certain, and what is still pending.

The search follows the negated formula from the outside in. It carries a *demand*: a term that says how
strongly the subformula was called for at the sample `age` steps ago. Where one witness suffices (`or`, F,
U), the demand just moves forward in time, whatever the window. Only where all of several things must
happen, and may become known in any order, does each age need terms of its own.
"""

import math
from typing import NamedTuple

from posto_stream.logic.formula import PAST, Formula, bounds, fail, horizon
from posto_stream.logic.terms import Term, Terms
from posto_stream.model.expression import Node, Window

_UNIVERSAL = frozenset("GH")


class Watch(NamedTuple):
    violation: Term  # the negated robustness of all that becomes certain at this sample
    pending: list[Term]  # countdowns


def watch(formula: Formula, terms: Terms, probes: list[int]) -> Watch:
    """For the formula at a run's first sample. `probes` are the rows of its probes."""
    search = _Search(formula, terms, probes)
    violation = search.found(formula.tree, False, terms.during(0, 0), 0)
    # An obligation of the first sample alone is over once it is violated.
    alive = terms.true if invariant(formula.tree) else terms.negated(violation)
    countdowns = [
        terms.make("countdown", (start, terms.all(hold, alive)), (samples,))
        for start, hold, samples in search.waits
        if samples > 0 and start is not terms.false
    ]
    return Watch(violation, countdowns)


def invariant(tree: Node) -> bool:
    """Whether a formula says the same of every sample: G(...), `not F(...)` or a conjunction of such."""
    if tree.op == "and":
        return all(map(invariant, tree.args))
    outer, op = (tree.args[0], "F") if tree.op == "not" else (tree, "G")
    return outer.op == op and bounds(outer) == (0, math.inf)


def bodies(tree: Node) -> list[Node]:
    """What an invariant asks of every sample, but for its sign."""
    if tree.op in ("and", "not"):
        return [body for arg in tree.args for body in bodies(arg)]
    return [tree.args[0]]


def _negation(node: Node) -> Node:
    return Node("not", (node,), column=node.column)


class _Search:
    """Methods that take `truth` look at the node if it is true, and else at its negation."""

    def __init__(self, formula: Formula, terms: Terms, probes: list[int]) -> None:
        self.text, self.terms, self.probes = formula.text, terms, probes
        self.repeats = False  # whether the search is inside a window without an end
        self.waits: list[tuple[Term, Term, float]] = []
        self._terms: dict[tuple[Node, bool, float], Term] = {}

    def term(self, node: Node, truth: bool, oldest: float) -> Term:
        """Right for all ages up to `oldest`. A window without an end is cut off beyond that."""
        if (node, truth, oldest) not in self._terms:
            self._terms[node, truth, oldest] = self._term(node, truth, oldest)
        return self._terms[node, truth, oldest]

    def _term(self, node: Node, truth: bool, oldest: float) -> Term:
        terms = self.terms
        if node.op == "probe":
            probe = terms.make("probe", (), (self.probes[int(node.value)], 1 if truth else -1))
            return terms.make("late", (probe,)) if node.name == "late" else probe
        if node.op == "not":
            return self.term(node.args[0], not truth, oldest)
        past = node.op in PAST
        args = [self.term(arg, truth, math.inf if past else oldest) for arg in node.args]
        if node.window is None:
            return terms.join((node.op == "or") == truth, *args)
        low, high = bounds(node)
        if high == math.inf and not past:
            if oldest == math.inf:
                self.refuse(node)
            high = max(low, oldest + 1)
        dual = (node.op in _UNIVERSAL) == truth
        hold = args[0] if len(args) == 2 else terms.constant(not dual)
        return terms.until(hold, args[-1], int(low), high, past=past, dual=dual)

    def refuse(self, node: Node) -> None:
        fail(
            self.text,
            node,
            f"this unbounded {node.op} leaves obligations open without limit, so memory cannot be bounded; "
            f"give it a window, as in {node.op}[0,100]",
        )

    def known(self, node: Node, truth: bool, age: int) -> Term:
        return self.terms.known(self.term(node, truth, age if horizon(node) == math.inf else math.inf), age)

    def found(self, node: Node, truth: bool, demand: Term, age: int) -> Term:
        """How strongly, at this sample, the node turns out to hold somewhere that it was demanded."""
        terms = self.terms
        if node.op == "not":
            return self.found(node.args[0], not truth, demand, age)
        if horizon(node) <= age:
            return terms.all(demand, self.known(node, truth, age))
        if node.op in ("and", "or"):
            if (node.op == "or") == truth:
                return terms.any(*(self.found(arg, truth, demand, age) for arg in node.args))
            return self._conjunction(node, truth, demand, age)
        if node.op == "X" or node.op == ("F" if truth else "G"):
            return self._witnessed(None, node, truth, demand, age)
        if node.op == "U" and horizon(node.args[0]) <= 1:
            if truth:
                return self._witnessed(node.args[0], node, truth, demand, age)
            return self.found(_broken_until(node), True, demand, age)
        if node.op in ("F", "G"):
            return self._throughout(node, truth, demand, age)
        latest = self.term(node, truth, math.inf).latest
        self.waits.append((self._undecided(node, truth, demand, age), terms.true, latest - age))
        return self._at_each_age(node, truth, demand, age, max(age, latest))

    def _undecided(self, node: Node, truth: bool, demand: Term, age: int) -> Term:
        return self.terms.all(demand, self.terms.negated(self.known(node, not truth, age)))

    def _at_each_age(self, node: Node, truth: bool, demand: Term, age: int, oldest: int) -> Term:
        terms, term = self.terms, self.term(node, truth, oldest if horizon(node) == math.inf else math.inf)
        result = terms.false
        for each in range(int(min(max(age, term.earliest), oldest + 1)), oldest + 1):
            result = terms.any(result, terms.all(terms.earlier(demand, each - age), terms.known(term, each)))
        return result

    def _conjunction(self, node: Node, truth: bool, demand: Term, age: int) -> Term:
        """Once all but the longest part are known exactly, they join the demand for that part."""
        terms = self.terms
        *others, (last, last_truth) = sorted(_conjuncts(node, truth), key=lambda part: horizon(part[0]))
        exact = terms.all(*(self.term(*part, math.inf) for part in others))
        ready = max(age, exact.latest)
        early = terms.false
        if ready > age:
            self.waits.append((self._undecided(node, truth, demand, age), terms.true, ready - age))
            early = self._at_each_age(node, truth, demand, age, ready - 1)
        demand = terms.all(terms.earlier(demand, ready - age), terms.known(exact, ready))
        return terms.any(early, self.found(last, last_truth, demand, ready))

    def _witnessed(self, hold: Node | None, node: Node, truth: bool, demand: Term, age: int) -> Term:
        """F, X or U: one sample in the window must satisfy the last argument."""
        terms, goal = self.terms, node.args[-1]
        low, high = int(bounds(node)[0]), bounds(node)[1]
        holds = self.term(hold, True, math.inf) if hold else terms.true

        def held(steps: int) -> Term:
            throughout = terms.until(terms.false, holds, 0, steps - 1, past=False, dual=True)
            return terms.all(demand, terms.known(throughout, age))

        # The window's first samples may have passed already, and the goal be known exactly at the oldest.
        settled = int(max(low - 1, min(high, age - max(1, horizon(goal)))))
        result = terms.false
        if settled >= low:
            passed = terms.until(holds, self.term(goal, truth, math.inf), low, settled, past=False)
            result = terms.all(demand, terms.known(passed, age))
        for steps in range(settled + 1, int(min(high + 1, age))):
            result = terms.any(result, self.found(goal, truth, held(steps), age - steps))
        if high < age:
            return result
        demand, still = held(age), terms.known(holds, 1) if hold else terms.true
        low, high = max(0, low - age), high - age
        if high < math.inf or hold:
            self.waits.append(
                (demand, terms.any(still, demand) if holds.latest else terms.known(holds, 0), high)
            )
        else:
            self.waits.append((demand, terms.true, low))
        outside, self.repeats = self.repeats, self.repeats or high == math.inf
        later = self.found(goal, truth, terms.until(still, demand, low, high, past=True), 0)
        self.repeats = outside
        return terms.any(result, later)

    def _throughout(self, node: Node, truth: bool, demand: Term, age: int) -> Term:
        """G: every sample in the window must satisfy the argument, which only the window's end can show."""
        terms, (low, high) = self.terms, bounds(node)
        inner = self.term(node.args[0], truth, math.inf)
        begins = max(age, int(low) + inner.latest)
        start = self._undecided(node, truth, demand, age)
        self.waits.append((start, terms.true, begins - age))
        start = terms.earlier(demand, begins - age) if begins > age else start
        self.waits.append((start, terms.known(inner, inner.latest), high + inner.latest - begins))
        if high < math.inf:
            return self._at_each_age(node, truth, demand, age, max(age, int(high) + inner.latest))
        if node.name != "U" and self.repeats:
            self.refuse(node)
        return terms.false


def _conjuncts(node: Node, truth: bool) -> list[tuple[Node, bool]]:
    if node.op == "not":
        return _conjuncts(node.args[0], not truth)
    if node.op == ("and" if truth else "or"):
        return [part for arg in node.args for part in _conjuncts(arg, truth)]
    return [(node, truth)]


def _broken_until(node: Node) -> Node:
    """`not (p U[a,b] q)`: p fails before the window, or in it before q has come, or q never comes."""
    (low, high), column = bounds(node), node.column
    no_p, no_q = map(_negation, node.args)
    rest = Window(0, high - low)
    broken = Node("U", (no_q, Node("and", (no_p, no_q))), window=rest, column=column)
    failed = Node("or", (broken, Node("G", (no_q,), window=rest, name="U", column=column)))
    if not low:
        return failed
    early, late = Window(0, low - 1), Window(low, low)
    return Node("or", (Node("F", (no_p,), window=early), Node("F", (failed,), window=late)))
