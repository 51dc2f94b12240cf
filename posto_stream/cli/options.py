"""Options that mean the same in every command."""

import sys
from pathlib import Path
from typing import Any

import click

from posto_stream.events import encode

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
POSITIVE = click.FloatRange(0, 1e300, min_open=True)

seed = click.option("--seed", type=int, help="Fixes every random draw.  [default: 0]")
confidence = click.option(
    "--confidence",
    type=SHARE,
    help="SAFE rules out a risk of 1 minus this.  [default: 0.99]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, and no more.")
no_plots = click.option("--no-plots", is_flag=True, help="Draw nothing.")


def print_json(result: Any) -> None:
    sys.stdout.buffer.write(encode(result) + b"\n")
    sys.stdout.buffer.flush()
