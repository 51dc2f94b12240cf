"""Posto's ways to name a model and an initial set."""

import ast
import math
from os import PathLike
from pathlib import Path
from typing import Any

from posto_stream.errors import InputError, located
from posto_stream.model.loading import NETWORK_SUFFIXES, GivenConstraints, States, load_model
from posto_stream.model.model import Model
from posto_stream.model.noise import checked_range
from posto_stream.records import Interval


def checked_mode(model_path: str | PathLike[str], mode: str | None) -> str:
    suffix = Path(model_path).suffix.lower().partition(":")[0]
    actual = "ann" if suffix in NETWORK_SUFFIXES else "dev" if suffix == ".py" else "equation"
    if mode and mode.lower() != actual:
        raise InputError(f"{model_path}: the mode for this file is {actual}, not {mode}; it may be left out")
    return actual


def load_posto_model(
    model_path: str | PathLike[str],
    mode: str | None = None,
    states: States = None,
    constraints: GivenConstraints = None,
) -> Model:
    checked_mode(model_path, mode)
    return load_model(model_path, states=states, constraints=constraints)


def initial_box(model: Model, given: Any) -> dict[str, Interval]:
    """From a range for each state, as a list or as text with or without the outer brackets."""
    with located("--init"):
        if given is None:
            if missing := [state for state in model.states if state not in model.initial]:
                raise InputError(f'it is needed, since the model has no "initial" for {", ".join(missing)}')
            return {}
        wanted = f"give one [low, high] for each of {', '.join(model.states)}"
        try:
            pairs = ast.literal_eval(given.strip()) if isinstance(given, str) else given
            if len(pairs) and not hasattr(pairs[0], "__len__"):
                pairs = [pairs]
            ranges = [(float(low), float(high)) for low, high in pairs]
        except (ValueError, SyntaxError, TypeError, LookupError, OverflowError, RecursionError, MemoryError):
            raise InputError(f"{wanted}, such as {','.join(['[0.8,1]'] * len(model.states))}") from None
        if len(ranges) != len(model.states):
            raise InputError(f"{wanted}; this has {len(ranges)}")
        box = dict(zip(model.states, map(checked_range, ranges), strict=True))
        for state, (low, high) in box.items():
            if state in model.integers and math.ceil(low) > high:
                raise InputError(f"{state} takes whole numbers, and [{low}, {high}] holds none")
        return box
