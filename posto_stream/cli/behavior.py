"""posto-stream behavior"""

from pathlib import Path
from typing import Any

import click

from posto_stream.cli import options, posto_options


@click.command("behavior")
@click.option(
    "--log", "folder", type=posto_options.FOLDER, default=".", help="Plots go to img/ in this folder."
)
@posto_options.init
@posto_options.timestamp
@posto_options.model_options
@options.seed
@options.as_json
@options.no_plots
def command(
    folder: Path, init: str | None, steps: int, seed: int | None, as_json: bool, no_plots: bool, **source: Any
) -> None:
    """Draw random trajectories of a model, for each pair of states.

    \b
    Example:
      posto-stream behavior --model=configs/jet.json --init="[0.8,1],[0.8,1]" --timestamp=2000
    """
    from posto_stream.analysis.posto_inputs import load_posto_model
    from posto_stream.analysis.simulations import show_behaviour

    with posto_options.working("Simulating") as say:
        images = None if no_plots else folder / "img"
        result = show_behaviour(load_posto_model(**source), init, steps, images, seed or 0, say)
    posto_options.report(result, result.lines(), as_json)
