"""The MODEL argument of the commands that ask about a model, and the options that adjust it."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posto_stream.cli.options import refuse_overwriting_input
from posto_stream.errors import InputError, located, suggestion
from posto_stream.records import Interval

if TYPE_CHECKING:
    from posto_stream.model.model import Model

Command = Callable[..., Any]

set_values = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="NAME=VALUE",
    help="Change a constant or an input, narrow a parameter, or say where a state starts. "
    "LOW:HIGH gives a range. Repeatable.",
)
save_option = click.option(
    "--save", type=click.Path(dir_okay=False, path_type=Path), help="Write the counterexample here."
)
_OPTIONS = (
    click.argument("path", metavar="MODEL"),
    set_values,
    click.option("--states", metavar="NAMES", help="The states of a network or Python model, as x,y."),
    click.option(
        "--constraints", metavar="TEXT", help="Unsafe conditions, or a file of them, for the model's."
    ),
)


def with_model(*, input_ranges: bool = False) -> Callable[[Command], Command]:
    """Hands the command a loaded `model` and, if it takes them, `input_ranges`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def loading(
            path: str, assignments: tuple[str, ...], states: str, constraints: str, **rest: Any
        ) -> Any:
            values = assigned(assignments)
            model = load_adjusted(
                path, values, states=states, constraints=constraints, input_ranges=input_ranges
            )
            if input_ranges:
                rest["input_ranges"] = {name: values[name] for name in values if name in model.inputs}
            return command(model, **rest)

        for option in reversed(_OPTIONS):
            loading = option(loading)
        return loading

    return decorate


def assigned(assignments: Iterable[str]) -> dict[str, Interval]:
    from posto_stream.model.noise import checked_range

    values = {}
    for assignment in assignments:
        name, _, text = (part.strip() for part in assignment.partition("="))
        with located(f"--set {assignment}"):
            try:
                parts = text[1:-1].split(",", 1) if text[:1] + text[-1:] == "[]" else text.split(":", 1)
                ends = [float(part) for part in parts]
            except ValueError:
                raise InputError("write NAME=VALUE or NAME=LOW:HIGH") from None
            if name in values:
                raise InputError(f"{name} is set twice")
            values[name] = checked_range((ends[0], ends[-1]))
    return values


def load_adjusted(
    path: str, values: Mapping[str, Interval], *, input_ranges: bool = False, **loading: Any
) -> "Model":
    from posto_stream.model.loading import load_model

    model = load_model(path, **loading)
    known = [*model.constants, *model.inputs, *model.parameters, *model.states]
    for name, (low, high) in values.items():
        with located(f"--set {name}"):
            if name not in known:
                raise InputError(f"this is no constant, input, parameter or state{suggestion(name, known)}")
            if low < high and (name in model.constants or (name in model.inputs and not input_ranges)):
                raise InputError("this takes one number, not a range")
            if name in model.integers and math.ceil(low) > high:
                raise InputError("this takes whole numbers")
    # Loaded again, since a constant may stand in a formula's time bounds.
    if constants := {name: low for name, (low, _) in values.items() if name in model.constants}:
        model = load_model(path, constants=constants, **loading)
    return replace(
        model,
        inputs={name: values[name][0] if name in values else value for name, value in model.inputs.items()},
        parameters={name: values.get(name, ends) for name, ends in model.parameters.items()},
        initial={**model.initial, **{name: values[name] for name in values if name in model.states}},
    )


def check_save(save: Path | None) -> None:
    """Before the search, whose result would otherwise be lost."""
    if save:
        refuse_overwriting_input("save")
        if not save.parent.is_dir():
            raise InputError(f"--save: there is no folder {save.parent}")


def require_start(model: "Model") -> None:
    if missing := [state for state in model.states if state not in model.initial]:
        raise InputError(
            f'nothing says where {", ".join(missing)} starts; give the model an "initial", '
            f"or --set {missing[0]}=VALUE or --set {missing[0]}=LOW:HIGH"
        )
