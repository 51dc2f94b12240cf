"""Settling one claim: bounded search, k-induction and Spacer take turns, each longer than the last."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

import z3

from posto_stream.analysis.prove import spacer
from posto_stream.analysis.prove.system import System
from posto_stream.analysis.prove.terms import Term, all_of
from posto_stream.analysis.prove.unrolling import OutOfTime, Unrolling
from posto_stream.events import Counterexample

_FIRST_TURN_SECONDS, _FIRST_TURN_DEPTH = 0.25, 12
_FURTHER_STEPS, _FURTHER_SECONDS = 30, 3  # to look for a counterexample once no proof is possible

Replay = Callable[[Unrolling, z3.ModelRef], Counterexample | None]


class Answer(NamedTuple):
    method: str | None = None  # of the proof
    depth: int | None = None
    counterexample: Counterexample | None = None
    reason: str | None = None


class InvariantFails(Exception):
    """With the first step at which it can."""


class Search:
    def __init__(self, system: System, bad: Term, invariant: Term, replay: Replay, methods: Collection[str]):
        self.system, self.bad, self.invariant, self.replay = system, bad, invariant, replay
        self.undefined = z3.Not(all_of(*system.needs))
        self.good = z3.And(z3.Not(bad), z3.Not(self.undefined), invariant)
        self.methods = set(methods)
        self.guidances = [False, True]  # Spacer's settings, which alternate
        self.base, self.step = Unrolling(system, from_start=True), Unrolling(system, from_start=False)
        self.obstacle: str | None = None  # to any proof
        self.last_step = self.deadline = float("inf")

    def answer(self, deadline: float) -> Answer:
        self.deadline = deadline
        seconds, depth = _FIRST_TURN_SECONDS, _FIRST_TURN_DEPTH
        while time.monotonic() < self.deadline and self.base.depth <= self.last_step:
            # Spacer gets the most, since it starts afresh each time.
            for turn, share in ((self._bounded_search, 2), (self._induction, 1), (self._spacer, 5)):
                with suppress(OutOfTime):
                    if found := turn(min(self.deadline, time.monotonic() + share * seconds), depth):
                        return found
            seconds, depth = min(2 * seconds, 1e6), 8 * depth
        searched = f"; no counterexample up to step {self.base.depth - 1}" if self.base.depth else ""
        return Answer(reason=self.obstacle or f"the time limit was reached{searched}")

    def _bounded_search(self, until: float, depth: int) -> Answer | None:
        base = self.base
        while base.depth <= min(depth, self.last_step):
            if base.reaches(z3.Not(self.good), until):
                if base.reaches(self.bad, until):
                    for solution in base.solutions(self.bad, self.deadline):
                        if counterexample := self.replay(base, solution):
                            return Answer(counterexample=counterexample)
                    self._give_up_proving(self.obstacle or self._why_spurious(until))
                elif base.reaches(self.undefined, until):
                    self._give_up_proving(self._why_undefined())
                elif not self.obstacle:
                    raise InvariantFails(base.depth)
            base.extend(z3.BoolVal(True) if self.obstacle else self.good)
        return None

    def _induction(self, until: float, depth: int) -> Answer | None:
        # The bounded search has shown `good` for the first `base.depth` samples.
        while "induction" in self.methods and self.step.depth <= self.base.depth:
            if not self.step.reaches(z3.Not(self.good), until):
                return Answer("induction", self.step.depth)
            self.step.extend(self.good)
        return None

    def _spacer(self, until: float, depth: int) -> Answer | None:
        if "spacer" not in self.methods or not self.guidances:
            return None
        self.guidances.reverse()
        holds = spacer.proves(self.system, self.good, until, guided=self.guidances[-1])
        self.guidances.pop()
        if holds is False:
            self.methods.clear()  # which leaves all the time to the search for the shortest counterexample
        return Answer("spacer") if holds else None

    def _give_up_proving(self, obstacle: str) -> None:
        if not self.obstacle:
            self.obstacle, self.last_step = obstacle, self.base.depth + _FURTHER_STEPS
            self.deadline = min(self.deadline, time.monotonic() + _FURTHER_SECONDS)
            self.methods.clear()

    def _why_undefined(self) -> str:
        return (
            f"a value can be undefined at step {self.base.depth}, "
            "as by a division by zero, the root of a negative number or a negative rate"
        )

    def _why_spurious(self, until: float) -> str:
        # An undefined value can be anything to the solver, so it can fake a violation.
        if not self.base.reaches(z3.And(self.bad, z3.Not(self.undefined)), until):
            return self._why_undefined()
        found = f"a violation at step {self.base.depth}"
        if names := sorted(self.system.terms.approximated):
            return (
                f"the solver has only bounds for {', '.join(names)}; they allow {found}, which did not replay"
            )
        return f"exact arithmetic allows {found}, which did not replay in floating point"
