"""A model as the rest of the product sees it: checked, parsed and immutable."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from posto_stream.errors import InputError, suggestion
from posto_stream.events import Limit
from posto_stream.model.expression import Node
from posto_stream.model.parser import error_at, parse
from posto_stream.records import Interval, Record

if TYPE_CHECKING:
    import numpy as np

    from posto_stream.model.networks import Network

CHAIN_NOISE = ("wait", "pick")
"""A chain's noise for each jump: a standard exponential, which is divided by the total rate, and a
uniform in [0, 1), which chooses the first transition whose cumulative rate exceeds that share of it."""


class Distribution(NamedTuple):
    """uniform (low, high), normal (mean, sd), student_t (df, mean, scale), exponential (mean,),
    or choice (the values, with `weights` that sum to 1)."""

    kind: Literal["uniform", "normal", "student_t", "exponential", "choice"]
    values: tuple[float, ...]
    weights: tuple[float, ...] = ()

    @property
    def support(self) -> Interval:
        """The least and the greatest value."""
        if self.kind in ("uniform", "choice"):
            return self.values[0], self.values[-1]
        if self.kind == "normal" and not self.values[1]:
            return self.values[0], self.values[0]
        return 0.0 if self.kind == "exponential" else -float("inf"), float("inf")

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(f'{value:g}' for value in self.values)})"


class Constraint(NamedTuple):
    text: str
    unsafe: Node


class Property(NamedTuple):
    text: str
    formula: Node


class Transition(NamedTuple):
    guard: Node
    rate: Node
    update: Mapping[str, Node]

    @property
    def guarded_rate(self) -> Node:
        return Node("if", (self.guard, self.rate, Node("number")))


def pick_for(rates: Sequence[float], index: int) -> float:
    """The noise that chooses this transition."""
    return (sum(rates[:index]) + rates[index] / 2) / (sum(rates) or float("nan"))


class Dynamics(Protocol):
    """Steps that Python code takes, in place of equations."""

    cost: float  # of one step of one trajectory, roughly, in nanoseconds

    def __call__(self, states: "np.ndarray", t: int, steps: int, seeds: "np.ndarray") -> "np.ndarray":
        """From `states` (S, n) at step t, the next states (steps, S, n).

        Trajectory i depends only on `states[:, i]`, t and `seeds[i]`, so that it can be recomputed alone.
        """


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    fingerprint: str  # changes with anything that could change a verdict
    states: tuple[str, ...]
    equations: Mapping[str, Node] = field(default_factory=dict)  # by state; all read the old state
    transitions: tuple[Transition, ...] = ()
    dynamics: Dynamics | None = None
    constants: Mapping[str, float] = field(default_factory=dict)
    noise: Mapping[str, Distribution] = field(default_factory=dict)
    parameters: Mapping[str, Interval] = field(default_factory=dict)
    inputs: Mapping[str, float] = field(default_factory=dict)
    definitions: Mapping[str, Node] = field(default_factory=dict)  # each after those that it uses
    initial: Mapping[str, Interval] = field(default_factory=dict)
    integers: frozenset[str] = frozenset()  # rounded to the nearest, ties to even, after each step
    networks: Mapping[str, "Network"] = field(default_factory=dict)
    constraints: tuple[Constraint, ...] = ()
    properties: Mapping[str, Property] = field(default_factory=dict)
    step_seconds: float | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "caches"}

    @cached_property
    def caches(self) -> dict[str, Any]:
        """For what is compiled from this model, so that both go away together."""
        return {}

    @cached_property
    def declared(self) -> frozenset[str]:
        groups = (self.constants, self.noise, self.parameters, self.inputs, self.definitions)
        return frozenset(self.states).union(*groups)

    @cached_property
    def names(self) -> frozenset[str]:
        """All that an expression may name. `t` is the step, unless the model declares a `t` of its own."""
        return self.declared | {"t"}

    @cached_property
    def expressions(self) -> tuple[Node, ...]:
        return (
            *self.definitions.values(),
            *self.equations.values(),
            *(node for guard, rate, update in self.transitions for node in (guard, rate, *update.values())),
            *(constraint.unsafe for constraint in self.constraints),
            *(each.formula for each in self.properties.values()),
        )

    @cached_property
    def operations(self) -> int:
        return sum(bool(node.args) for root in self.expressions for node in root.walk())

    def sources(self, expression: Node) -> set[str]:
        """The names that an expression reads, itself or through definitions."""
        found = expression.names()
        for name in reversed(list(self.definitions)):
            if name in found:
                found |= self.definitions[name].names()
        return found

    @cached_property
    def noisy(self) -> frozenset[str]:
        """The noise, and the definitions that read it: these belong to a step, not to a state."""
        found = set(self.noise)
        for name, definition in self.definitions.items():
            if definition.names() & found:
                found.add(name)
        return frozenset(found)

    @cached_property
    def signals(self) -> tuple[str, ...]:
        """What a record may observe."""
        return (*self.states, *(name for name in self.definitions if name not in self.noisy))

    @cached_property
    def limits(self) -> tuple[Limit, ...]:
        """The constraints that compare a name with a number or a constant."""
        found = []
        for unsafe in (each.unsafe for each in self.constraints if each.unsafe.op[0] in "<>"):
            signal, limit = unsafe.args
            if signal.op == "name" and (
                limit.op == "number" or (limit.op == "name" and limit.name in self.constants)
            ):
                value = limit.value if limit.op == "number" else self.constants[limit.name]
                found.append(Limit(signal.name, unsafe.op, value))
        return tuple(found)

    def parse(self, text: str, *, formula: bool = False, calls: Collection[str] = ()) -> Node:
        calls = [*self.networks, *calls]
        tree = parse(text, self.names, calls=calls, formula=formula, constants=self.constants)
        for node in tree.walk():
            if node.op == "call" and (network := self.networks.get(node.name)):
                if len(node.args) != network.inputs:
                    problem = f"{node.name} takes {network.inputs} arguments, not {len(node.args)}"
                    raise error_at(text, node.column, problem)
                if node.value not in range(network.outputs):
                    raise error_at(text, node.column, f"{node.name} has outputs 0 to {network.outputs - 1}")
        return tree

    def readings(self, record: Record) -> dict[str, Interval]:
        """A record's intervals by name. Raises InputError if the record does not fit this model."""
        if not isinstance(record, Record):
            raise InputError(f"expected a Record, not a {type(record).__name__}")
        t, state = record.t, record.state
        if not (abs(t) < 2**53 and (t == int(t) or self.transitions)):
            raise InputError(f"t={t} is not a whole number of steps below 2^53")
        by_position = isinstance(state, (tuple, list))
        if by_position and len(state) != len(self.states):
            raise InputError(
                f"the record at t={t} has {len(state)} intervals, "
                f"but the model's states are {', '.join(self.states)}"
            )
        found = {}
        for name, reading in zip(self.states, state, strict=False) if by_position else state.items():  # type: ignore[union-attr]
            try:
                pair: Any = (
                    reading if type(reading) is tuple or hasattr(reading, "__len__") else (reading, reading)
                )
                low, high = pair
                low, high = float(low), float(high)
            except (TypeError, ValueError):
                raise InputError(f"at t={t}, {name} is neither a number nor [low, high]") from None
            if not by_position and name not in self.signals:
                raise InputError(
                    f"at t={t}, the model has no signal {name!r}{suggestion(name, self.signals)}"
                )
            if -1e300 < low <= high < 1e300:
                found[name] = (low, high)
            elif low == low or high == high:  # NaN means unobserved
                raise InputError(
                    f"at t={t}, {name} is [{low}, {high}], not a finite interval from low to high"
                )
        for name, value in record.inputs.items() if record.inputs else ():
            if name not in self.inputs:
                raise InputError(f"at t={t}, the model has no input {name!r}{suggestion(name, self.inputs)}")
            if not abs(value) < 1e300:
                raise InputError(f"at t={t}, the input {name} is {value}")
        return found
