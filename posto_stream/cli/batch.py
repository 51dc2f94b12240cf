"""Progress and the summary table for many logs."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posto_stream.cli.options import print_json
from posto_stream.errors import InputError, printable
from posto_stream.events import EXIT_STATUS, worst

if TYPE_CHECKING:
    from posto_stream.model.model import Model
    from posto_stream.monitor.settings import Settings
    from posto_stream.service.batch import Kind, Summary
    from posto_stream.service.config import Config
    from posto_stream.service.rules import Rules

_COLOURS = {"SAFE": "green", "UNSAFE": "red", "UNKNOWN": "yellow", "error": "magenta"}


def cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    workers = click.option(
        "--workers", type=click.IntRange(1, 1024), metavar="N", help="Use N cores, through Dask."
    )
    scheduler = click.option("--scheduler", metavar="ADDRESS", help="Use an existing Dask cluster.")
    return workers(scheduler(command))


def report_many(
    kind: "Kind",
    logs: Sequence[Path],
    model: "Model",
    *,
    seed: int | None,
    settings: "Settings | None",
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
) -> int:
    """`report_logs` for a command that has a model and no configuration."""
    from posto_stream.service.config import Config
    from posto_stream.service.rules import Rules

    config = Config().overridden(seed=seed, monitor=settings, workers=workers, scheduler=scheduler)
    return report_logs(kind, logs, config, Rules(config, model), as_json)


def report_logs(kind: "Kind", logs: Sequence[Path], config: "Config", rules: "Rules", as_json: bool) -> int:
    """Returns the exit status of the worst verdict, unless a log could not be read."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from posto_stream.service.batch import summarize_all

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    ) as progress:
        task = progress.add_task("logs", total=len(logs))
        summaries = summarize_all(
            kind, [Path(log) for log in logs], config, rules, lambda _: progress.advance(task)
        )
    if as_json:
        for summary in summaries:
            print_json(summary)
    else:
        _print_table(summaries)
    if errors := [each.error for each in summaries if each.error]:
        raise InputError("\n".join(errors))
    return EXIT_STATUS[worst(*(each.verdict for each in summaries))]


def _print_table(summaries: list["Summary"]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from posto_stream.publish.lines import percent, step

    numbers = (Column(title, justify="right") for title in ("risk", "first unsafe", "records", "incidents"))
    table = Table(Column("log", overflow="fold"), "verdict", "cause", *numbers, box=None, pad_edge=False)
    outcomes = ["error" if each.error else each.verdict for each in summaries]
    for each, outcome in zip(summaries, outcomes, strict=True):
        table.add_row(
            Text(printable(each.log)),
            Text(outcome, _COLOURS[outcome]),
            each.cause or "-",
            "-" if each.risk is None else percent(each.risk),
            "-" if each.first_unsafe is None else f"t={step(each.first_unsafe)}",
            f"{each.records:,}",
            "-" if each.incidents is None else str(each.incidents),
        )
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 1000
    console.print(table)
    console.print(
        f"{len(summaries)} logs: " + ", ".join(f"{n} {name}" for name, n in Counter(outcomes).items())
    )
