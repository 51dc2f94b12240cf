"""`posto-stream graph`"""

from typing import TYPE_CHECKING

import click

from posto_stream.cli import options
from posto_stream.cli.model_options import with_model

if TYPE_CHECKING:
    from posto_stream.model.model import Model


@click.command("graph")
@with_model()
@click.option("--constants", is_flag=True, help="Show the constants too.")
@options.as_json
def command(model: "Model", constants: bool, as_json: bool) -> None:
    """Print which inputs, noise, parameters and states feed which, as Mermaid text.

    \b
    Example:
      posto-stream graph configs/vehicle.json > vehicle.mmd
    """
    from posto_stream.analysis.graph import mermaid

    text = mermaid(model, constants=constants)
    if as_json:
        options.print_json({"mermaid": text})
    else:
        click.echo(text)
