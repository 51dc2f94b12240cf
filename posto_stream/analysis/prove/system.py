"""A model as a transition system for Z3."""

from collections.abc import Mapping, Sequence

import z3

from posto_stream.analysis.prove.terms import (
    TRUE,
    Term,
    Terms,
    all_of,
    exact,
    numeric,
    real,
    truth,
    within,
)
from posto_stream.model.expression import Node, call
from posto_stream.model.intervals import ANYTHING
from posto_stream.model.model import Distribution, Model
from posto_stream.records import Interval


class System:
    """Each step sets the `carried` variables to their `following` terms, and chooses the `chosen` afresh."""

    def __init__(self, model: Model, input_ranges: Mapping[str, Interval], asked: Sequence[Node]) -> None:
        self.model = model
        self.carried: list[Term] = []
        self.following: list[Term] = []
        self.starts: list[Term] = []
        self.first: list[Term | None] = []  # the start of each, if it has only one
        self.needs: list[Term] = []  # for all that is computed in a step to have a value
        self.moves: Term = TRUE  # a step is possible
        self.variables = {
            name: z3.FreshInt() if name in model.integers else z3.FreshReal()
            for name in (*model.states, *model.parameters, *model.inputs)
        }
        self.variables |= {name: _noise_variable(law) for name, law in model.noise.items()}
        self._chosen = [self.variables[name] for name in (*model.inputs, *model.noise)]
        self._allowed = [_support(self.variables[name], law) for name, law in model.noise.items()]
        ranges = {**input_ranges, **model.parameters}
        self._allowed += [within(self.variables[name], bounds) for name, bounds in ranges.items()]
        self._step: Term = None
        if "t" not in model.declared and any("t" in node.names() for node in (*model.expressions, *asked)):
            self._use_time()
        self.terms = Terms(model, self.variables)
        following = self._jump() if model.transitions else self._equations()
        for name in (*model.states, *model.parameters):
            variable = self.variables[name]
            self.carry(variable, following.get(name, variable), model.initial.get(name, ANYTHING))

    @property
    def chosen(self) -> list[Term]:
        return self._chosen + self.terms.free

    @property
    def allowed(self) -> Term:
        """What holds at every step."""
        return all_of(*self._allowed, *self.terms.facts)

    @property
    def step(self) -> Term:
        """A counter, which is left out unless something reads it."""
        if self._step is None:
            self._step = z3.FreshInt()
            self.carry(self._step, self._step + 1, (0, 0))
            self._allowed.append(self._step >= 0)
        return self._step

    def _use_time(self) -> None:
        if self.model.transitions:
            self.variables["t"] = z3.FreshReal()
            self._chosen.append(self.variables["t"])
            self._allowed.append(self.variables["t"] >= 0)
        else:
            self.variables["t"] = self.step

    def carry(self, variable: Term, following: Term, start: Interval = ANYTHING) -> None:
        """A truth starts as false."""
        self.carried.append(variable)
        self.following.append(real(following) if z3.is_real(variable) else following)
        self.starts.append(z3.Not(variable) if z3.is_bool(variable) else within(variable, start))
        low, high = start
        single = low == high and (z3.is_real(variable) or not low % 1)
        self.first.append(z3.simplify(variable.sort().cast(exact(low))) if single else None)

    def assume(self, condition: Node) -> None:
        """Take as given what has been proved."""
        self._allowed.append(truth(self.terms.of(condition).term))

    def holds(self, condition: Node) -> Term:
        """Where a condition has no value it is neither true nor false, so see `needs` too."""
        term, defined = self.terms.of(condition)
        self.needs.append(defined)
        return truth(term)

    def _update(self, state: str, expression: Node) -> tuple[Term, Term]:
        whole = state in self.model.integers
        term, defined = self.terms.of(call("round", expression) if whole else expression)
        return numeric(term), defined

    def _equations(self) -> dict[str, Term]:
        updates = {state: self._update(state, equation) for state, equation in self.model.equations.items()}
        self.moves = all_of(*(defined for _, defined in updates.values()))
        self.needs.append(self.moves)
        return {state: term for state, (term, _) in updates.items()}

    def _jump(self) -> dict[str, Term]:
        """Any transition whose rate is above 0 may come next."""
        self.transition, self.rates = z3.FreshInt(), []
        self._chosen.append(self.transition)
        following = {state: self.variables[state] for state in self.model.states}
        possible = []
        for index, transition in enumerate(self.model.transitions):
            term, defined = self.terms.of(transition.guarded_rate)
            self.rates.append(numeric(term))
            updates = {state: self._update(state, each) for state, each in transition.update.items()}
            computable = all_of(*(defined for _, defined in updates.values()))
            self.needs += [defined, self.rates[-1] >= 0, z3.Implies(self.rates[-1] > 0, computable)]
            possible.append(z3.And(self.transition == index, defined, self.rates[-1] > 0, computable))
            for state, (term, _) in updates.items():
                following[state] = z3.If(self.transition == index, term, following[state])
        self.moves = z3.Or(possible)
        return following


def _noise_variable(law: Distribution) -> Term:
    whole = law.kind == "choice" and all(value % 1 == 0 for value in law.values)
    return z3.FreshInt() if whole else z3.FreshReal()


def _support(variable: Term, law: Distribution) -> Term:
    """Bounds, wherever they say it all: the solver would split on every value of a choice."""
    (low, high), bounds = law.support, within(variable, law.support)
    if law.kind != "choice" or (z3.is_int(variable) and len(set(law.values)) > high - low):
        return bounds
    return z3.And(bounds, z3.Or([variable == exact(value) for value in law.values]))
