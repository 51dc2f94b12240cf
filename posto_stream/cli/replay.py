"""`posto-stream replay`."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posto_stream.cli import options
from posto_stream.cli.batch import report_logs
from posto_stream.cli.progress import stage
from posto_stream.cli.service_options import as_keys, positive, service_options
from posto_stream.errors import InputError

if TYPE_CHECKING:
    from posto_stream.service.config import Config

_OUTPUTS = {"sinks": "--sink", "metrics": "--metrics", "counterexamples": "--counterexamples"}


@click.command("replay")
@click.argument(
    "logs",
    metavar="LOG...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
)
@click.option("--config", type=options.FILE, help="A TOML file with the model and the mapping.")
@click.option(
    "--speed", type=float, callback=positive, metavar="X", help="X times real time.  [default: full speed]"
)
@click.option("--to", metavar="URL", help="Publish the records, as a vehicle would, and monitor nothing.")
@service_options
def command(
    logs: tuple[Path, ...],
    config: Path | None,
    speed: float | None,
    to: str | None,
    as_json: bool,
    **flags: Any,
) -> int:
    """Monitor a recording as if it were live, or publish it.

    LOG is a .lg, JSON Lines or CSV file, a ROS bag, an MCAP file or a MAVLink tlog. Several logs give one
    summary table. The sources, sinks and state folder of the configuration are not used. For --speed, a step
    counts as one second unless the model has step_seconds.

    \b
    Examples:
      posto-stream replay configs/jet.lg --model configs/jet.json
      posto-stream replay configs/jet.lg --to zmq+push://127.0.0.1:5555 --speed 100
    """
    from posto_stream.service import commands
    from posto_stream.service.config import load_config
    from posto_stream.service.rules import Rules

    settings = commands.offline(load_config(config)).overridden(**as_keys(**flags))
    unused = [flag for key, flag in _OUTPUTS.items() if flags[key]]
    if to:
        if unused:
            raise click.UsageError(f"--to only publishes, so {unused[0]} does not go with it")
        return commands.run_to_end(_publish(logs, to, settings, speed, as_json))
    if len(logs) > 1:
        if unused or speed:
            raise click.UsageError(
                f"several logs give only a table, so {[*unused, '--speed'][0]} needs a single one"
            )
        return report_logs("replay", logs, settings, Rules(settings), as_json)
    _refuse_overwriting(logs, settings.sinks)
    with _progress_bar("Replaying", prints=True) as progress:
        display = commands.display_for(as_json)
        return commands.run_to_end(commands.replay(settings, logs[0], speed, display, progress))


def _progress_bar(name: str, prints: bool) -> AbstractContextManager[Callable[[float], None] | None]:
    """None where printed lines may reach the terminal, also through a pipe, and would tear the bar."""
    tears = prints and (sys.stdout.isatty() or not sys.stdout.seekable())
    return stage(name) if sys.stderr.isatty() and not tears else nullcontext()


async def _publish(
    logs: tuple[Path, ...], url: str, config: "Config", speed: float | None, as_json: bool
) -> int:
    from posto_stream.events import Status
    from posto_stream.replay.logs import is_piped
    from posto_stream.service.vehicle import publish, recorded_messages

    _refuse_overwriting(logs, [url])
    with _progress_bar("Publishing", prints=url == "-") as progress:
        messages = (each for log in logs for each in recorded_messages(log, config, bool(speed), progress))
        sent = await publish(messages, url, config, speed, any(map(is_piped, logs)))
    if not sent:
        raise InputError(f"{logs[0]}: there are no records in it")
    detail = f"{sent:,} record{'s' * (sent != 1)}"
    if as_json and url != "-":
        options.print_json(Status("", None, "published", detail))
    else:
        click.echo(f"Published {detail}", err=True)
    return 0


def _refuse_overwriting(logs: tuple[Path, ...], urls: list[str]) -> None:
    for url in urls:
        if url != "-" and "://" not in url and Path(url).resolve() in (log.resolve() for log in logs):
            raise InputError(f"{url} is the log itself")
