"""The options that `run` and `replay` share. Each has the name of its key in the configuration."""

from collections.abc import Callable
from typing import Any

import click

from posto_stream.cli import options
from posto_stream.cli.batch import cluster_options

_SHARED = (
    click.option("--model", metavar="FILE", help="A JSON model, a Keras network or file.py:name."),
    click.option("--states", metavar="NAMES", help="The states of a network or Python model, such as x,y."),
    click.option("--constraints", metavar="TEXT", help="A file or inline text, in place of the model's own."),
    click.option("--sink", "sinks", multiple=True, metavar="URL", help="Where events go. May be repeated."),
    click.option("--metrics", metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz."),
    click.option(
        "--counterexamples", metavar="FOLDER", help="Save each counterexample as JSON, with a plot."
    ),
    options.no_plots,
    options.seed,
    options.confidence,
    click.option("--horizon", type=float, metavar="STEPS", help="Forecast the risk of a violation this far."),
    cluster_options,
    options.as_json,
)


def service_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_SHARED):
        command = option(command)
    return command


def as_keys(*, no_plots: bool, states: str | None, horizon: float | None, **flags: Any) -> dict[str, Any]:
    keys = {name: list(value) if isinstance(value, tuple) else value for name, value in flags.items()}
    keys["horizon"] = int(horizon) if horizon is not None and horizon.is_integer() else horizon
    return keys | {"plots": False if no_plots else None, "states": states and states.split(",")}


def positive(context: click.Context, parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not value > 0:  # click's ranges let NaN through
        raise click.BadParameter("must be above 0")
    return value
