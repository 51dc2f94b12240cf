"""Formulas on unit steps, reduced to `min`, `max` and shifts in time.

A window of n steps is two overlapping windows of half the length, so it takes about log2(n) terms. Equal
terms are one object. `Terms.known` then rewrites any term into one that looks only at the past.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

from posto_stream.errors import InputError

MAX_TERMS = 100_000


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """A value at each sample. True is +inf and false is -inf.

    op         args                 detail
    probe                           (its index, 1 or -1 to multiply by)
    late       a probe              it is about the step just taken, so a restart leaves it in doubt
    during                          (first, last): true at those samples of the run, counting from 0
    min, max   2
    neg        1                    only of a term that does not look ahead
    later      1                    (steps,)
    earlier    1                    (steps, the truth before the run)
    since      hold, reached        (1,) for the unbounded S, (-1,) for its dual
    countdown  start, hold          (samples,): positive for that long after a start, while `hold` lasts
    """

    op: str
    args: tuple["Term", ...]
    detail: tuple[Any, ...]
    earliest: float  # for fewer steps after its sample than this, it cannot be known to be true
    latest: int  # this many steps after its sample, it is known exactly
    index: int  # greater than its arguments'


class Terms:
    def __init__(self) -> None:
        self._made: dict[tuple[Any, ...], Term] = {}
        self._known: dict[tuple[Term, int], Term] = {}
        self.true, self.false = self.during(0, math.inf), self.make("during", (), (1, 0), math.inf)

    def make(
        self,
        op: str,
        args: tuple[Term, ...],
        detail: tuple[Any, ...] = (),
        earliest: float = 0,
        latest: int = 0,
    ) -> Term:
        key = (op, args, detail)
        if key not in self._made:
            self._made[key] = Term(op, args, detail, earliest, latest, len(self._made))
        self._spend()
        return self._made[key]

    def _spend(self) -> None:
        if len(self._made) + len(self._known) > MAX_TERMS:
            raise InputError("its nested windows take too much work for each step; shorten the inner ones")

    def during(self, first: float, last: float) -> Term:
        return self.make("during", (), (first, last))

    def constant(self, truth: bool) -> Term:
        return self.true if truth else self.false

    def all(self, *terms: Term) -> Term:
        return reduce(lambda a, b: self.join(False, a, b), terms, self.true)

    def any(self, *terms: Term) -> Term:
        return reduce(lambda a, b: self.join(True, a, b), terms, self.false)

    def join(self, either: bool, a: Term, b: Term) -> Term:
        """`a or b` if `either`, else `a and b`."""
        if a.index > b.index:
            a, b = b, a
        if a is b or a is self.constant(either):
            return a
        if a is self.constant(not either):
            return b
        if a.op == b.op == "during":
            (first, last), (other_first, other_last) = sorted([a.detail, b.detail])
            if either and other_first <= last + 1:
                return self.during(first, max(last, other_last))
        earliest = (min if either else max)(a.earliest, b.earliest)
        return self.make("max" if either else "min", (a, b), (), earliest, max(a.latest, b.latest))

    def negated(self, term: Term) -> Term:
        if term in (self.true, self.false):
            return self.constant(term is self.false)
        return term.args[0] if term.op == "neg" else self.make("neg", (term,))

    def later(self, term: Term, steps: int) -> Term:
        if not steps or term in (self.true, self.false):
            return term
        return self.make("later", (term,), (steps,), term.earliest + steps, term.latest + steps)

    def earlier(self, term: Term, steps: int, before: bool = False) -> Term:
        if not steps or term is self.constant(before):
            return term
        if term.op == "during" and term is not self.false and not before:
            return self.during(term.detail[0] + steps, term.detail[1] + steps)
        if term.op == "earlier" and term.detail[1] == before:
            term, steps = term.args[0], steps + term.detail[0]
        earliest = 0 if before else max(0, term.earliest - steps)
        return self.make("earlier", (term,), (steps, before), earliest, max(0, term.latest - steps))

    def until(
        self, hold: Term, reached: Term, low: int, high: float, *, past: bool, dual: bool = False
    ) -> Term:
        """`hold U[low,high] reached`, or S if `past`. Its dual swaps `and` with `or`, and true with false."""
        if high < low:
            return self.constant(dual)

        def shifted(term: Term, steps: int) -> Term:
            return self.earlier(term, steps, dual) if past else self.later(term, steps)

        def after(steps: int, term: Term) -> Term:
            if hold is self.constant(not dual):
                return shifted(term, steps)
            throughout = self.until(self.constant(dual), hold, 0, steps - 1, past=past, dual=not dual)
            return self.join(dual, throughout, shifted(term, steps))

        if low:
            return after(low, self.until(hold, reached, 0, high - low, past=past, dual=dual))
        if high == math.inf:
            return self._since(hold, reached, dual)
        covered = 1
        while covered <= high:
            steps = min(covered, int(high) + 1 - covered)
            reached = self.join(not dual, reached, after(steps, reached))
            covered += steps
        return reached

    def _since(self, hold: Term, reached: Term, dual: bool) -> Term:
        if reached.op == "during" and hold is self.true and reached is not self.false and not dual:
            return self.during(reached.detail[0], math.inf)
        return self.make("since", (hold, reached), (-1 if dual else 1,), 0, max(hold.latest, reached.latest))

    def known(self, term: Term, age: int) -> Term:
        """The least that `term` can still turn out to be, at the sample `age` steps ago.

        It means nothing until the run is that old, so whoever uses it must mask its start.
        """
        if age < term.earliest:
            return self.false
        if age > term.latest:
            return self.earlier(self.known(term, term.latest), age - term.latest)
        if (term, age) not in self._known:
            self._known[term, age] = self._rewritten(term, age)
            self._spend()
        return self._known[term, age]

    def _rewritten(self, term: Term, age: int) -> Term:
        if term.op in ("min", "max"):
            return self.join(term.op == "max", *(self.known(arg, age) for arg in term.args))
        if term.op == "later":
            return self.known(term.args[0], age - term.detail[0])
        if term.op == "earlier":
            (steps, before), inner = term.detail, term.args[0]
            if inner.latest == 0:
                return self.earlier(self.known(inner, 0), steps, before)
            return self._in_run(self.known(inner, age + steps), age + steps, before)
        if term.op != "since":
            return term
        (hold, reached), dual = term.args, term.detail[0] < 0
        if age == term.latest:
            masked = self._in_run(self.known(reached, age), age, dual)
            return self._since(self._in_run(self.known(hold, age), age, not dual), masked, dual)
        if (term, age + 1) not in self._known:
            for older in range(term.latest, age, -1):  # in this order, so that recursion stays shallow
                self.known(term, older)
        so_far = self.join(
            dual, self.known(hold, age), self._in_run(self.known(term, age + 1), age + 1, dual)
        )
        return self.join(not dual, self.known(reached, age), so_far)

    def _in_run(self, term: Term, age: int, before: bool) -> Term:
        """`term` once the run is `age` steps old, and `before` until then."""
        if not age:
            return term
        return (
            self.any(term, self.during(0, age - 1)) if before else self.all(term, self.during(age, math.inf))
        )
