"""A system's first steps laid out for the solver: the base and the step of k-induction."""

import time
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import z3

from posto_stream.analysis.prove.system import System
from posto_stream.analysis.prove.terms import Term, all_of, as_number, exact


class OutOfTime(Exception):
    """The solver gave no answer."""


def satisfiable(solver: z3.Solver, until: float, *assumptions: Term) -> bool:
    if (left := until - time.monotonic()) > 0:
        solver.set(timeout=min(int(left * 1000) + 1, 2**31))
        if (answer := solver.check(*assumptions)) != z3.unknown:
            return answer == z3.sat
    raise OutOfTime


class Unrolling:
    """Paths of `depth` steps, from a start or, for induction, from any state."""

    def __init__(self, system: System, *, from_start: bool) -> None:
        self.system, self.solver = system, z3.Solver()
        self._variables, self._allowed = system.carried + system.chosen, system.allowed
        self._frames: list[list[tuple[Term, Term]]] = []
        self._add_frame(system.first if from_start else ())
        if from_start:
            self.solver.add(self.at(0, all_of(*system.starts)))

    @property
    def depth(self) -> int:
        return len(self._frames) - 1

    def at(self, step: int, term: Term) -> Term:
        return z3.substitute(term, self._frames[step])

    def reaches(self, condition: Term, until: float) -> bool:
        """Whether a path can end in `condition`."""
        return satisfiable(self.solver, until, self._named(self.at(-1, condition)))

    def extend(self, meanwhile: Term) -> None:
        """Go one step on, along the paths on which `meanwhile` holds at the present end."""
        self.solver.add(self.at(-1, z3.And(meanwhile, self.system.moves)))
        self._add_frame([z3.simplify(self.at(-1, following)) for following in self.system.following])

    def solutions(self, condition: Term, until: float) -> Iterator[z3.ModelRef]:
        """The path that `reaches` has just found, then some that keep clear of where rounding matters."""
        yield self.solver.model()
        goal, steps = self._named(self.at(-1, condition)), range(self.depth + 1)
        distances = [self.at(step, each) for step in steps for each in self.system.terms.distances]
        for clearance in map(exact, (1e-4, 1e-9) if distances else ()):
            wishes: Sequence[Term] = [self._named(z3.Or(d > clearance, d < -clearance)) for d in distances]
            while not satisfiable(self.solver, until, goal, *wishes):
                conflict = {each.get_id() for each in self.solver.unsat_core()} - {goal.get_id()}
                # The earliest tie is the likeliest to be forced, by a start value for one.
                forced = next(wish for wish in wishes if wish.get_id() in conflict)
                wishes = [wish for wish in wishes if wish is not forced]
            yield self.solver.model()

    def _named(self, condition: Term) -> Term:
        name = z3.FreshBool()
        self.solver.add(z3.Implies(name, condition))
        return name

    def _add_frame(self, values: Sequence[Term]) -> None:
        """A known number stands for itself, so that timers and counters cost the solver nothing."""
        frame = []
        for variable, value in zip_longest(self._variables, values):
            known = value is not None and as_number(value) is not None
            frame.append((variable, value if known else z3.FreshConst(variable.sort())))
            if value is not None and not known:
                self.solver.add(frame[-1][1] == value)
        self._frames.append(frame)
        self.solver.add(self.at(-1, self._allowed))
