"""A model's expressions as Z3 terms over exact integers and reals.

What Z3 cannot express becomes a free value within known bounds. That only adds behaviour, so a proof
stays sound, while a counterexample may be spurious and must be replayed.
"""

import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple, cast

import z3

from posto_stream.model.expression import Node, call, named, number
from posto_stream.model.graph import Graph, Value
from posto_stream.model.intervals import ANYTHING, Enclosure
from posto_stream.model.model import Model
from posto_stream.model.networks import Network
from posto_stream.records import Interval

Term = Any

MAX_EXACT_WEIGHTS = 2_000
TRUE = z3.BoolVal(True)


class Partial(NamedTuple):
    term: Term
    defined: Term = TRUE


def exact(value: float) -> Term:
    """The decimal that was written, not the nearest binary fraction."""
    fraction = Fraction(repr(float(value)))
    return z3.IntVal(fraction.numerator) if fraction.denominator == 1 else z3.RealVal(fraction)


def within(term: Term, bounds: Interval) -> Term:
    low, high = bounds
    return all_of(low == -math.inf or term >= exact(low), high == math.inf or term <= exact(high))


def all_of(*conditions: Term) -> Term:
    kept = [each for each in conditions if each is not True and each is not TRUE]
    return z3.And(kept) if len(kept) > 1 else kept[0] if kept else TRUE


def numeric(term: Term) -> Term:
    return z3.If(term, 1, 0) if z3.is_bool(term) else term


def truth(term: Term) -> Term:
    return term if z3.is_bool(term) else term != 0


def real(term: Term) -> Term:
    return z3.ToReal(term) if z3.is_int(term) else term


def floor(term: Term) -> Term:
    return term if z3.is_int(term) else z3.ToInt(term)


def _rounded(term: Term) -> Term:
    """To the nearest whole number, and a tie to the even one."""
    if z3.is_int(term):
        return term
    up = floor(term + exact(0.5))
    return z3.If(z3.And(up == term + exact(0.5), up % 2 == 1), up - 1, up)


def _floor_divide(a: Term, b: Term) -> Term:
    # Z3's integer division rounds down only when the divisor is positive.
    if z3.is_int(a) and z3.is_int(b):
        return z3.simplify(z3.If(b > 0, a / b, (-a) / (-b)))
    return floor(real(a) / real(b))


_EXACT: dict[str, Callable[..., Term]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "neg": operator.neg,
    "/": lambda a, b: real(a) / real(b), "//": _floor_divide, "%": lambda a, b: a - b * _floor_divide(a, b),
    "min": lambda a, b: z3.If(a < b, a, b), "max": lambda a, b: z3.If(a > b, a, b),
    "abs": lambda a: z3.If(a < 0, -a, a), "sign": lambda a: z3.If(a > 0, 1, z3.If(a < 0, -1, 0)),
    "floor": floor, "ceil": lambda a: -floor(-a), "round": _rounded,
}  # fmt: skip
_COMPARE = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
_DOMAINS: dict[str, Callable[..., Term]] = {
    **dict.fromkeys(["/", "//", "%"], lambda _, b: b != 0),
    **dict.fromkeys(["log", "log2", "log10"], lambda a: a > 0),
    **dict.fromkeys(["asin", "acos"], lambda a: z3.And(a >= -1, a <= 1)),
    "sqrt": lambda a: a >= 0,
    "^": lambda a, b: z3.Or(a > 0, z3.And(a == 0, b >= 0), z3.And(a < 0, b == floor(b))),
}
_FACTS: dict[str, Callable[..., Term]] = {
    "sqrt": lambda y, a: z3.Implies(a >= 0, y * y == a),
    "hypot": lambda y, a, b: y * y == a * a + b * b,
    "sin": lambda y, a: _EXACT["abs"](y) <= _EXACT["abs"](a),
    **dict.fromkeys(
        ["tanh", "atan"], lambda y, a: z3.If(a > 0, z3.And(y > 0, y < a), z3.And(y <= 0, y >= a))
    ),
    "exp": lambda y, a: z3.And(y > 0, y >= 1 + a, (y <= 1) == (a <= 0)),
    "log": lambda y, a: z3.Implies(a > 0, z3.And(y <= a - 1, (y >= 0) == (a >= 1))),
    "^": lambda y, a, b: z3.And(z3.Implies(a > 0, y > 0), z3.Implies(b == 0, y == 1)),
}


class Terms:
    """Translates expressions over `variables`, and collects what that leaves free."""

    def __init__(self, model: Model, variables: Mapping[str, Term]) -> None:
        self.free: list[Term] = []
        self.facts: list[Term] = []  # about `free`; they can be met whatever the variables are
        self.approximated: set[str] = set()
        self.distances: list[Term] = []  # of reals from where a comparison flips
        self._model, self._variables = model, variables
        leaves = {name: Value("name", detail=name) for name in variables}
        leaves |= {name: Value("number", detail=float(value)) for name, value in model.constants.items()}
        self._graph = Graph(model, leaves)
        self._done: dict[int, Partial] = {}

    def of(self, node: Node) -> Partial:
        root = self._graph.of(node)
        for position in self._graph.needed([root], stop_at=self._done):
            if position not in self._done:
                self._done[position] = self._translate(self._graph.values[position])
        return self._done[root]

    def _translate(self, value: Value) -> Partial:
        op, detail = value.op, cast(Any, value.detail)
        if op in ("name", "number"):
            return Partial(self._variables[detail] if op == "name" else exact(detail))
        args = [self._done[arg] for arg in value.args]
        if op == "if":
            return _choice(*args)
        if op == "unless_nan":
            return args[1]
        defined = all_of(*(arg.defined for arg in args))
        if op == "not":
            return Partial(z3.Not(truth(args[0].term)), defined)
        if op == "output":
            return Partial(args[0].term[int(detail)], defined)
        terms = [numeric(arg.term) for arg in args]
        if op == "network":
            return Partial(self._network(detail, terms), defined)
        if op in _COMPARE:
            if not z3.is_int(distance := terms[0] - terms[1]):
                self.distances.append(distance)
            return Partial(_COMPARE[op](*terms), defined)
        if op in _DOMAINS and not z3.is_true(domain := z3.simplify(_DOMAINS[op](*terms))):
            defined = all_of(defined, domain)
        if op in ("floor", "ceil", "round", "sign") and not z3.is_int(terms[0]):
            shifted = terms[0] + exact(0.5 * (op == "round"))
            self.distances.append(shifted if op == "sign" else shifted - floor(shifted + exact(0.5)))
        return Partial(_EXACT[op](*terms) if op in _EXACT else self._bounded(op, terms), defined)

    def _new(self, bounds: Interval) -> Term:
        self.free.append(z3.FreshReal())
        self.facts.append(within(self.free[-1], bounds))
        return self.free[-1]

    def _bounded(self, op: str, terms: list[Term]) -> Term:
        known = [as_number(z3.simplify(term)) for term in terms]
        args = [named(self._model.states[0]) if value is None else number(value) for value in known]
        # Interval bounds take each use of a name on its own, so any one name stands for any argument.
        enclosure = Enclosure(self._model, Node(op, tuple(args)) if op == "^" else call(op, *args))
        low, high = enclosure([ANYTHING] * len(enclosure.variables))
        if low == high and math.isfinite(low):
            return exact(low)
        result = self._new((_widened(low, -1), _widened(high, 1)) if low < high else ANYTHING)
        if op in _FACTS:
            self.facts.append(_FACTS[op](result, *terms))
        if op not in ("sqrt", "hypot"):
            self.approximated.add("a power" if op == "^" else op)
        return result

    def _network(self, name: str, terms: list[Term]) -> list[Term]:
        network: Network = self._model.networks[name]
        if network.layers is None or sum(layer.weights.size for layer in network.layers) > MAX_EXACT_WEIGHTS:
            self.approximated.add(name)
            last = network.layers[-1].activation if network.layers else ""
            return [self._new(_SQUASHED.get(last, ANYTHING)) for _ in range(network.outputs)]
        for weights, bias, activation, alpha in network.layers:
            sums = [
                reduce(
                    operator.add, (exact(w) * term for w, term in zip(column, terms, strict=True)), exact(b)
                )
                for column, b in zip(weights.T, bias, strict=True)
            ]
            if activation in _PIECEWISE_LINEAR:
                terms = [_PIECEWISE_LINEAR[activation](each, exact(alpha)) for each in sums]
            elif activation == "tanh":
                terms = [self._bounded("tanh", [each]) for each in sums]
            else:
                self.approximated.add(name)
                terms = [self._new(_SQUASHED.get(activation, ANYTHING)) for _ in sums]
        return terms


_PIECEWISE_LINEAR: dict[str, Callable[[Term, Term], Term]] = {
    "linear": lambda x, _: x,
    **dict.fromkeys(["relu", "leaky_relu"], lambda x, slope: z3.If(x > 0, x, slope * x)),
    "capped_relu": lambda x, cap: z3.If(x > cap, cap, z3.If(x > 0, x, 0)),
}
_SQUASHED: dict[str, Interval] = {
    **dict.fromkeys(["tanh", "softsign"], (-1, 1)),
    **dict.fromkeys(["sigmoid", "hard_sigmoid", "softmax"], (0, 1)),
}


def _widened(bound: float, direction: int) -> float:
    """A bound such as pi / 2 has been rounded."""
    return bound if math.isinf(bound) or bound % 1 == 0 else bound + 2 * direction * math.ulp(bound)


def _choice(test: Partial, yes: Partial, no: Partial) -> Partial:
    """Only the side that is taken needs a value. `and` and `or` arrive as choices between truths."""
    condition, sides = truth(test.term), [yes.term, no.term]
    if all(z3.is_bool(side) or as_number(side) in (0, 1) for side in sides):
        term = z3.If(condition, *map(truth, sides))
    else:
        term = z3.If(condition, *map(numeric, sides))
    both = yes.defined is TRUE and no.defined is TRUE
    return Partial(term, all_of(test.defined, both or z3.If(condition, yes.defined, no.defined)))


def as_number(term: Term) -> float | None:
    """A numeral's value, or None for any other term."""
    if z3.is_algebraic_value(term):
        term = term.approx(20)
    if not (z3.is_int_value(term) or z3.is_rational_value(term)):
        return None
    try:
        return float(term.as_long() if z3.is_int_value(term) else term.as_fraction())
    except (OverflowError, ValueError):
        return None
