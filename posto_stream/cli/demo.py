"""`posto-stream demo`."""

from pathlib import Path

import click

from posto_stream.cli import options
from posto_stream.cli.service_options import positive


@click.command("demo")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="posto-demo",
    show_default=True,
    help="The folder for the model, the log and the counterexample.",
)
@click.option("--speed", type=float, default=1.0, callback=positive, metavar="X", help="X times as fast.")
@click.option("--to", metavar="URL", help="Only fly: publish records there until stopped.")
@click.option(
    "--vehicles", type=click.IntRange(1, 1000), default=1, metavar="N", help="How many fly with --to."
)
@options.seed
@options.confidence
@options.as_json
def command(
    out: Path,
    speed: float,
    to: str | None,
    vehicles: int,
    seed: int | None,
    confidence: float | None,
    as_json: bool,
) -> int:
    """Watch the monitor find a dip that no record shows.

    A simulated jet engine publishes over ZeroMQ on loopback. Its telemetry drops out, and the monitor reports
    and plots what may have happened meanwhile.

    \b
    Example:
      posto-stream demo
    """
    from posto_stream.service import commands, demo, vehicle
    from posto_stream.service.config import Config

    if to:
        messages = demo.fleet_messages(vehicles, seed or 0)
        return commands.run_to_end(vehicle.publish(messages, to, Config(), demo.STEPS_PER_SECOND * speed))
    return commands.run_to_end(demo.demo(out, commands.display_for(as_json), seed or 0, confidence, speed))
