"""From a model file's contents to a checked Model."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from posto_stream.errors import InputError, located, suggestion
from posto_stream.model.constraints import constraints_of
from posto_stream.model.expression import CONNECTIVES, FUNCTIONS, Node, Tally
from posto_stream.model.model import Distribution, Dynamics, Model, Property, Transition
from posto_stream.model.noise import checked_range, distribution_of
from posto_stream.model.parser import KEYWORDS, MAX_DEPTH, is_word
from posto_stream.model.schema import Expression, ModelFile
from posto_stream.records import Interval

if TYPE_CHECKING:
    from posto_stream.model.networks import Network

MAX_NAMES = 1_000
MAX_NAME_LENGTH = 100


def build(
    file: ModelFile, name: str, networks: Mapping[str, "Network"], dynamics: Dynamics | None = None
) -> Model:
    """A model without its fingerprint."""
    if not file.state_vars:
        raise InputError("state_vars: name at least one state")
    if dynamics is None and bool(file.equations) == bool(file.transitions):
        raise InputError('give either "equations" or "transitions"')
    noise = _noise(file)
    _check_names(file, noise)
    if file.step_seconds is not None and not 0 < file.step_seconds < math.inf:
        raise InputError(f"step_seconds: must be above 0, not {file.step_seconds}")
    for key, values in (("constants", file.constants), ("inputs", file.inputs)):
        _ranges(key, values, values, ())
    with located("integers"):
        _require_known(file.integers, [*file.state_vars, *file.parameters, *file.inputs])
    model = Model(
        name=file.name or name,
        fingerprint="",
        states=tuple(file.state_vars),
        dynamics=dynamics,
        constants=file.constants,
        noise=noise,
        parameters=_ranges("parameters", file.parameters, file.parameters, file.integers),
        inputs=file.inputs,
        definitions=dict.fromkeys(file.definitions, Node("number")),
        initial=_ranges("initial", file.initial, file.state_vars, file.integers),
        integers=frozenset(file.integers),
        networks=networks,
        step_seconds=file.step_seconds,
    )
    tally = Tally()
    model = replace(model, definitions=_definitions(file.definitions, model, tally))
    model = replace(
        model,
        equations=_equations(file.equations, model, tally),
        transitions=_transitions(file, model, tally),
        properties=_properties(file.properties, model, tally),
    )
    return replace(model, constraints=constraints_of(file.safety_constraints, model))


def _noise(file: ModelFile) -> dict[str, Distribution]:
    # As in Posto, a range that names a state is ignored.
    ranges = {name: bounds for name, bounds in file.ranges.items() if name not in file.state_vars}
    noise = {
        name: Distribution("uniform", pair) for name, pair in _ranges("ranges", ranges, ranges, ()).items()
    }
    for name, entry in file.noise.items():
        with located(f"noise.{name}"):
            if name in noise:
                raise InputError("this name is also in ranges")
            noise[name] = distribution_of(entry)
    if noise and file.transitions:
        raise InputError("a model with transitions has no noise but its jumps")
    return noise


def _check_names(file: ModelFile, noise: Collection[str]) -> None:
    groups = (file.constants, noise, file.parameters, file.inputs, file.definitions, file.networks)
    names = Counter([*file.state_vars, *(name for group in groups for name in group)])
    if len(names) + len(file.properties) + len(file.transitions) > MAX_NAMES:
        raise InputError(f"the model has more than {MAX_NAMES:,} names and transitions")
    for name, count in names.items():
        if count > 1:
            raise InputError(f"the name {name!r} is declared twice")
        if not is_word(name) or len(name) > MAX_NAME_LENGTH:
            raise InputError(
                f"{name[:MAX_NAME_LENGTH]!r} is not a name: "
                f"use a letter or underscore, then those or digits, {MAX_NAME_LENGTH} at most"
            )
        if name in KEYWORDS or (name in file.networks and name in FUNCTIONS):
            raise InputError(f"the name {name!r} is reserved")
    for key, labels in (("properties", file.properties), ("name", [file.name] if file.name else [])):
        for label in labels:
            if not (0 < len(label) <= MAX_NAME_LENGTH and label.isprintable()):
                raise InputError(f"{key}: a name has 1 to {MAX_NAME_LENGTH} printable characters")


def _require_known(names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"unknown name {name!r}{suggestion(name, known)}")


def _ranges(
    key: str, entries: Mapping[str, float | Interval], known: Collection[str], integers: Collection[str]
) -> dict[str, Interval]:
    with located(key):
        _require_known(entries, known)
    ranges = {}
    for name, entry in entries.items():
        with located(f"{key}.{name}"):
            low, high = ranges[name] = checked_range(entry)
            if name in integers and math.ceil(low) > high:
                raise InputError(f"[{low}, {high}] holds no whole number")
    return ranges


def _expression(place: str, text: Expression, model: Model, tally: Tally) -> Node:
    with located(place):
        return tally.add(model.parse(str(text)))


def _definitions(texts: Mapping[str, Expression], model: Model, tally: Tally) -> dict[str, Node]:
    parsed = {name: _expression(f"definitions.{name}", text, model, tally) for name, text in texts.items()}
    uses = {name: sorted(node.names() & parsed.keys()) for name, node in parsed.items()}
    try:
        ordered = {name: parsed[name] for name in TopologicalSorter(uses).static_order()}
    except CycleError as error:
        raise InputError(f"definitions: they depend on each other: {' -> '.join(error.args[1])}") from None
    # A condition's margin is found by recursion through the conditions that it names.
    depths: dict[str, int] = {}
    for name, node in ordered.items():
        if node.op in (*CONNECTIVES, "if", "name"):
            depths[name] = _depth(node, depths)
            if depths[name] > MAX_DEPTH:
                raise InputError(f"definitions.{name}: conditions are nested more than {MAX_DEPTH} deep")
    return ordered


def _depth(node: Node, depths: Mapping[str, int]) -> int:
    return 1 + max((_depth(arg, depths) for arg in node.args), default=depths.get(node.name, 0))


def _updates(key: str, texts: Mapping[str, Expression], model: Model, tally: Tally) -> dict[str, Node]:
    updates = {}
    for primed, text in texts.items():
        state = primed.strip().removesuffix("'")
        with located(key):
            _require_known([state], model.states)
            if state in updates:
                raise InputError(f"{state} has two equations")
        updates[state] = _expression(f"{key}.{primed}", text, model, tally)
    return {state: updates[state] for state in model.states if state in updates}


def _equations(texts: Mapping[str, Expression], model: Model, tally: Tally) -> dict[str, Node]:
    if not texts:
        return {}
    equations = _updates("equations", texts, model, tally)
    for state in model.states:
        if state not in equations:
            raise InputError(
                f'equations: {state}\' is missing; a state that stays has "{state}\'": "{state}"'
            )
    return equations


def _transitions(file: ModelFile, model: Model, tally: Tally) -> tuple[Transition, ...]:
    transitions = []
    for position, entry in enumerate(file.transitions):
        key = f"transitions[{position}]"
        guard, rate = (
            _expression(f"{key}.guard", entry.guard, model, tally),
            _expression(f"{key}.rate", entry.rate, model, tally),
        )
        if "t" not in model.declared and "t" in model.sources(guard) | model.sources(rate):
            raise InputError(f"{key}: a guard or rate cannot depend on t, since it holds between jumps")
        transitions.append(Transition(guard, rate, _updates(f"{key}.update", entry.update, model, tally)))
    return tuple(transitions)


def _properties(texts: Mapping[str, str], model: Model, tally: Tally) -> dict[str, Property]:
    properties = {}
    for name, text in texts.items():
        with located(f"properties.{name}"):
            formula = model.parse(text, formula=True, calls=("polyhedron",))
            properties[name] = Property(text, tally.add(formula))
    return properties
