"""Posto's flags, shared by the commands that take them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posto_stream.cli.options import FILE, print_json
from posto_stream.errors import printable
from posto_stream.publish.status import status

if TYPE_CHECKING:
    from posto_stream.ingest.mapping import MappingConfig

FOLDER = click.Path(file_okay=False, path_type=Path)

init = click.option(
    "--init",
    metavar="BOX",
    help='A range for each state: "[0.8,1],[0.8,1]".  [default: the model\'s initial]',
)
timestamp = click.option(
    "--timestamp", "steps", type=int, required=True, metavar="T", help="Run steps 0 to T-1."
)


def model_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the keywords of `load_posto_model`."""
    for option in (
        click.option("--constraints", help="A JSON file or an inline list, in place of the model's own."),
        click.option("--states", metavar="NAMES", help="The states of a network or function, such as p,v."),
        click.option(
            "--mode",
            type=click.Choice(["equation", "ann", "dev"], case_sensitive=False),
            help="The kind of model.  [default: by the file's name]",
        ),
        click.option(
            "--model", "--model_path", "--model-path", "model_path", required=True, metavar="MODEL",
            help="A .json, .h5 or .keras file, or file.py:name.",
        ),
    ):  # fmt: skip
        command = option(command)
    return command


def log_options(command: Callable[..., Any]) -> Callable[..., Any]:
    config = click.option("--config", type=FILE, help="A configuration that maps a recording's fields.")
    stream = click.option("--stream", metavar="NAME", help="Which stream, if the log has several.")
    return config(stream(command))


def mapping_in(config: Path | None) -> "MappingConfig | None":
    if config is None:
        return None
    from posto_stream.service.config import load_config

    return load_config(config)


@contextmanager
def working(task: str) -> Iterator[Callable[[str], None]]:
    """Yields a way to show progress on a terminal. What a Python model prints stays out of the results."""
    with redirect_stdout(sys.stderr), status(task) as say:
        yield say


def report(result: Any, lines: list[str], as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join(map(printable, lines)))
