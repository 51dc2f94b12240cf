"""Safety constraints, in each of the forms that Posto and our own files give them."""

from collections.abc import Sequence
from dataclasses import replace

from posto_stream.errors import InputError, located, suggestion
from posto_stream.model.expression import COMPARISONS, CONNECTIVES, Node, Tally
from posto_stream.model.model import Constraint, Model
from posto_stream.model.schema import ConstraintEntry, Constraints

_OPERATORS = {"ge": ">=", "le": "<=", "gt": ">", "lt": "<", "eq": "==", "ne": "!="} | {
    op: op for op in sorted(COMPARISONS)
}


def constraints_of(entries: Constraints, model: Model, order: Sequence[str] = ()) -> tuple[Constraint, ...]:
    """`order` is what an index counts in, where a constraints file has its own `state_vars`."""
    found, tally = [], Tally(replace(model, constraints=()).operations)
    for position, entry in enumerate(entries):
        with located(f"safety_constraints[{position}]"):
            text = _text(entry, model, order or model.states)
            unsafe = tally.add(model.parse(text))
            if noisy := unsafe.names() & model.noisy:
                raise InputError(
                    f"a constraint is about the state, so it cannot read the noise in {min(noisy)!r}"
                )
            if not _is_condition(unsafe, model):
                raise InputError(f"{text!r} is not a condition; compare it with a limit")
            found.append(Constraint(text, unsafe))
    return tuple(found)


def _is_condition(node: Node, model: Model) -> bool:
    while node.op == "name" and node.name in model.definitions:
        node = model.definitions[node.name]
    if node.op == "name":
        return node.name in model.integers
    return node.op in COMPARISONS or node.op in CONNECTIVES or node.op == "if"


def _text(entry: ConstraintEntry | tuple | str, model: Model, order: Sequence[str]) -> str:
    if isinstance(entry, str):
        return entry.strip()
    if isinstance(entry, ConstraintEntry):
        spellings = [(entry.state, entry.state_idx), (entry.op, entry.inequal), (entry.const, entry.value)]
        parts = [{part for part in pair if part is not None} for pair in spellings]
        if entry.unsafe is not None and not any(parts):
            return entry.unsafe.strip()
        if entry.unsafe is not None or any(len(part) != 1 for part in parts):
            raise InputError('give either "unsafe", or one each of "state", "op" and "const"')
        entry = tuple(part.pop() for part in parts)
    state, op, limit = entry
    if isinstance(state, int) or (state.isdecimal() and len(state) < 10):
        if not 0 <= int(state) < len(order):
            raise InputError(f"there is no state {state}; the {len(order)} states count from 0")
        state = order[int(state)]
    if state not in model.signals:
        raise InputError(f"unknown state {state!r}{suggestion(state, model.signals)}")
    if (symbol := _OPERATORS.get(op.strip().lower())) is None:
        raise InputError(f"unknown operator {op!r}; use one of {', '.join(_OPERATORS)}")
    if isinstance(limit, str):
        return f"{state} {symbol} {limit if model.parse(limit).op in ('number', 'name') else f'({limit})'}"
    return f"{state} {symbol} {repr(limit).removesuffix('.0')}"
