"""posto-stream generateLog"""

from pathlib import Path
from typing import Any

import click

from posto_stream.cli import options, posto_options


@click.command("generateLog")
@click.option(
    "--log", type=click.Path(dir_okay=False, path_type=Path), required=True,
    help="The .lg file to write. Plots go to img/ beside it.",
)  # fmt: skip
@posto_options.init
@posto_options.timestamp
@click.option("--prob", type=float, required=True, help="The percentage of steps to log; 0.5 is 1 in 200.")
@click.option("--dtlog", type=float, required=True, help="Each state is logged as its value ± this.")
@posto_options.model_options
@options.seed
@options.as_json
@options.no_plots
def command(
    log: Path, init: str | None, steps: int, prob: float, dtlog: float,
    seed: int | None, as_json: bool, no_plots: bool, **source: Any,
) -> None:  # fmt: skip
    """Simulate one run and log some of its steps, as a noisy sensor would.

    \b
    Example:
      posto-stream generateLog --model=configs/jet.json --log=jet.lg --timestamp=2000 --prob=5 --dtlog=0.02
    """
    from posto_stream.analysis.posto_inputs import load_posto_model
    from posto_stream.analysis.simulations import make_log

    options.refuse_overwriting_input("log")
    with posto_options.working("Simulating") as say:
        images = None if no_plots else log.parent / "img"
        result = make_log(load_posto_model(**source), init, steps, prob, dtlog, log, images, seed or 0, say)
    posto_options.report(result, result.lines(), as_json)
