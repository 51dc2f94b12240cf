"""Proving each claim of a model in turn."""

import time
from collections.abc import Callable, Collection, Mapping
from functools import partial

import z3

from posto_stream.analysis.prove.formulas import Unsupported, violated
from posto_stream.analysis.prove.replay import replayed
from posto_stream.analysis.prove.search import Answer, InvariantFails, Search
from posto_stream.analysis.prove.system import System
from posto_stream.analysis.prove.terms import TRUE
from posto_stream.errors import InputError, located
from posto_stream.events import Counterexample, Message
from posto_stream.model.expression import Node
from posto_stream.model.model import Model
from posto_stream.records import Interval

METHODS = ("induction", "spacer")


class Claim(Message, frozen=True):
    text: str
    proved: bool
    property: str | None = None  # None for the constraints, which are one claim
    method: str | None = None
    depth: int | None = None  # of the induction
    reason: str | None = None  # why it is not proved
    counterexample: Counterexample | None = None


class Proof(Message, frozen=True):
    proved: bool
    claims: list[Claim]
    arithmetic: str
    counterexample: Counterexample | None = None  # the shortest of the claims'
    reason: str | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, claims: list[Claim], notes: Collection[str] = ()) -> "Proof":
        found = [claim.counterexample for claim in claims if claim.counterexample]
        shortest = min(found, key=lambda each: each.violation.t, default=None)
        reason = next((c.reason for c in claims if c.reason and c.counterexample is shortest), None)
        proved = all(claim.proved for claim in claims)
        return cls(proved, claims, "exact integers and reals", shortest, reason, tuple(notes))


def prove(
    model: Model,
    *,
    invariant: str | None = None,
    input_ranges: Mapping[str, Interval] | None = None,
    seconds: float = 30,
    methods: Collection[str] = METHODS,
    progress: Callable[[Proof], None] = lambda _: None,
) -> Proof:
    """Prove the constraints and each property, for all time, noise, parameters and inputs.

    `invariant` is a condition that helps the induction; it is proved too, never assumed. `progress` gets
    what stands if the rest runs out of time.
    """
    texts: dict[str | None, str] = {}
    if model.constraints:
        texts[None] = "never " + " or ".join(constraint.text for constraint in model.constraints)
    texts |= {name: each.text for name, each in model.properties.items()}
    if not texts:
        raise InputError("the model has no safety_constraints or properties to prove")
    prover = _Prover(model, _parsed(model, invariant), input_ranges or {}, methods)
    claims = [Claim(text, False, name, reason="the time limit was reached") for name, text in texts.items()]
    deadline = time.monotonic() + seconds
    for index, (name, text) in enumerate(texts.items()):
        progress(Proof.of(claims, prover.notes))
        share = (deadline - time.monotonic()) / (len(texts) - index)
        method, depth, found, reason = prover.settle(name, time.monotonic() + share)
        if found:
            reason = f"it fails at {'time' if model.transitions else 'step'} {found.violation.t:g}"
        claims[index] = Claim(text, method is not None, name, method, depth, reason, found)
    return Proof.of(claims, prover.notes)


def _parsed(model: Model, invariant: str | None) -> Node | None:
    if invariant is None:
        return None
    with located("invariant"):
        node = model.parse(invariant)
        if noisy := node.names() & model.noisy:
            raise InputError(f"it is about the state, so it cannot read the noise in {min(noisy)!r}")
    return node


class _Prover:
    def __init__(
        self, model: Model, invariant: Node | None, ranges: Mapping[str, Interval], methods: Collection[str]
    ) -> None:
        self.model, self.invariant, self.ranges, self.methods = model, invariant, ranges, methods
        self.proved: list[Node] = []
        self.notes = [
            f"the input {name} may take any value at any step; --set {name}=LOW:HIGH bounds it"
            for name in model.inputs
            if name not in ranges
        ]

    def settle(self, name: str | None, deadline: float) -> Answer:
        """The constraints if `name` is None, else that property."""
        model = self.model
        if model.dynamics:
            return Answer(reason="the solver cannot read a Python function; give the model equations")
        try:
            answer = self._search(name).answer(deadline)
        except Unsupported as reason:
            return Answer(reason=str(reason))
        except InvariantFails as step:
            self.notes.append(f"the invariant can fail at step {step}, so it was left out")
            self.invariant = None
            return self.settle(name, deadline)
        if answer.counterexample and (
            loose := [state for state in model.states if state not in model.initial]
        ):
            return Answer(
                reason=f"nothing says where {', '.join(loose)} starts, and some starts fail; "
                f'give the model an "initial", or --set {loose[0]}=LOW:HIGH'
            )
        if answer.method:
            self.proved += [Node("not", (c.unsafe,)) for c in model.constraints if name is None]
            self.proved += [self.invariant] if self.invariant else []
        return answer

    def _search(self, name: str | None) -> Search:
        model = self.model
        system = System(model, self.ranges, [self.invariant] if self.invariant else [])
        for lemma in self.proved:
            system.assume(lemma)
        if name is None:
            bad = z3.Or([system.holds(constraint.unsafe) for constraint in model.constraints])
        else:
            with located(f"properties.{name}"):
                bad = violated(system, model.properties[name].formula)
        invariant = system.holds(self.invariant) if self.invariant else TRUE
        return Search(system, bad, invariant, partial(replayed, name), self.methods)
