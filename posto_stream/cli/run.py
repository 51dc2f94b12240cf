"""`posto-stream run`."""

from pathlib import Path
from typing import Any

import click

from posto_stream.cli import options
from posto_stream.cli.service_options import as_keys, positive, service_options


@click.command("run")
@click.argument("config", type=options.FILE, required=False)
@click.option(
    "--source", "sources", multiple=True, metavar="URL", help="Where records come from. May be repeated."
)
@service_options
@click.option("--state", metavar="FOLDER", help="Keep a journal and checkpoints here, and resume from them.")
@click.option("--expect", multiple=True, metavar="STREAM", help="A stream that must speak. May be repeated.")
@click.option(
    "--stale-after",
    type=float,
    callback=positive,
    metavar="SECONDS",
    help="The silence after which a stream is UNKNOWN.  [default: 30]",
)
@click.option(
    "--control", metavar="HOST:PORT", help="Listen for `control`, or off.  [default: 127.0.0.1:9471]"
)
def command(config: Path | None, as_json: bool, **flags: Any) -> int:
    """Monitor live records until Ctrl-C or SIGTERM.

    CONFIG is a TOML file, and flags override its keys. A source is mqtt://HOST/TOPIC, zmq+pull://HOST:PORT,
    zmq+sub://HOST:PORT/TOPIC, a file or -. A sink is mqtt://HOST/PREFIX, zmq+push://HOST:PORT,
    zmq+pub://HOST:PORT, a file or -.

    \b
    Example:
      posto-stream run --model configs/jet.json --source zmq+pull://127.0.0.1:5555
    """
    from posto_stream.service import commands
    from posto_stream.service.config import load_config

    settings = load_config(config).overridden(**as_keys(**flags))
    return commands.run_to_end(commands.run(settings, commands.display_for(as_json)))
