"""`posto-stream control`."""

from typing import Any

import click

from posto_stream.cli import options
from posto_stream.errors import printable


@click.command("control")
@click.argument("action", type=click.Choice(["list", "reset", "end"]))
@click.argument("stream", required=False)
@click.option(
    "--control", "address", metavar="HOST:PORT", help="As given to `run`.  [default: 127.0.0.1:9471]"
)
@options.as_json
def command(action: Any, stream: str | None, address: str | None, as_json: bool) -> None:
    """List, reset or end the streams of a running monitor.

    `reset` closes a stream's incidents and forgets its verdict. `end` also forgets the stream, which resolves
    its stale alert.

    \b
    Example:
      posto-stream control reset rover-7
    """
    from posto_stream.events import Status
    from posto_stream.service import control
    from posto_stream.service.config import parse_address

    if (stream is None) != (action == "list"):
        raise click.UsageError("list takes no stream" if stream else f"{action} needs the name of a stream")
    host, port = parse_address(address or control.DEFAULT_ADDRESS, "--control")
    reply = control.ask(host, port, control.Request(action, stream or ""))
    if stream is not None:
        done = "ended" if action == "end" else "reset"
        later = None if reply.done else "once the records that it has already sent have their verdicts"
        if as_json:
            options.print_json(Status(stream, None, done, later))
        else:
            click.echo(printable(f"{stream} will be {done} {later}" if later else f"{stream} is {done}"))
    elif as_json:
        for row in reply.streams:
            options.print_json(row)
    else:
        _print_table(reply.streams)


def _print_table(rows: list[Any]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(
        "stream", "now", "so far", "state", "t", "open incidents", "queued", box=None, pad_edge=False
    )
    for row in rows:
        cells = (row.stream, row.now, row.verdict, row.state, row.t, row.open_incidents, row.queued)
        table.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in cells))
    Console().print(table)
