"""Options that mean the same in every command."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from posto_stream.errors import InputError
from posto_stream.events import encode

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
POSITIVE = click.FloatRange(0, 1e300, min_open=True)
_INPUT_FILES = {"path", "model_path", "constraints", "log", "config"}

seed = click.option("--seed", type=int, help="Fixes every random draw.  [default: 0]")
confidence = click.option(
    "--confidence",
    type=SHARE,
    help="SAFE rules out a risk of 1 minus this.  [default: 0.99]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, and no more.")
no_plots = click.option("--no-plots", is_flag=True, help="Draw nothing.")


def refuse_overwriting_input(name: str) -> None:
    """The file that the option `name` writes must not be one that the command reads."""
    given = click.get_current_context().params
    read = (given.get(other) for other in _INPUT_FILES - {name})
    if os.path.realpath(given[name]) in map(os.path.realpath, filter(None, read)):
        raise InputError(f"--{name}: this would overwrite the input {given[name]}; choose another name")


def print_json(result: Any) -> None:
    sys.stdout.buffer.write(encode(result) + b"\n")
    sys.stdout.buffer.flush()
