"""posto-stream checkSafety"""

from pathlib import Path
from typing import Any

import click

from posto_stream.cli import options, posto_options
from posto_stream.cli.batch import cluster_options, report_many
from posto_stream.errors import printable
from posto_stream.events import EXIT_STATUS

LOG = click.Path(exists=True, allow_dash=True, path_type=Path)


@click.command("checkSafety")
@click.argument("more_logs", nargs=-1, type=LOG, metavar="[LOG]...")
@click.option("--log", "logs", multiple=True, type=LOG, help="The log to check. Several give a table.")
@posto_options.model_options
@posto_options.log_options
@click.option(
    "--out", type=posto_options.FOLDER,
    help="Where plots and a counterexample go.  [default: img/ beside the log]",
)  # fmt: skip
@options.seed
@options.confidence
@options.as_json
@options.no_plots
@cluster_options
def command(
    logs: tuple[Path, ...], more_logs: tuple[Path, ...], config: Path | None, stream: str | None,
    out: Path | None, seed: int | None, confidence: float | None, as_json: bool, no_plots: bool,
    workers: int | None, scheduler: str | None, **source: Any,
) -> int:  # fmt: skip
    """Could the system have been unsafe, at a record of the log or between two?

    Exit status: 0 SAFE, 1 UNSAFE, 2 bad input, 3 UNKNOWN.

    \b
    Example:
      posto-stream checkSafety --model=configs/jet.json --log=configs/jet.lg --out=img
    """
    from posto_stream.analysis.posto_inputs import load_posto_model
    from posto_stream.analysis.safety import check_log, read_whole_log, require_constraints, save_findings
    from posto_stream.analysis.simulations import saved_lines
    from posto_stream.monitor.settings import Settings

    if not (logs := logs + more_logs):
        raise click.UsageError("Missing option '--log'.")
    settings = Settings(confidence=confidence) if confidence else Settings()
    model = load_posto_model(**source)
    require_constraints(model)
    if len(logs) > 1 or workers or scheduler:
        if config or stream or out:
            raise click.UsageError("--config, --stream and --out are for one log, checked in this process.")
        return report_many(
            "check", logs, model, seed=seed, settings=settings,
            workers=workers, scheduler=scheduler, as_json=as_json,
        )  # fmt: skip
    log = logs[0]
    records = read_whole_log(log, model, posto_options.mapping_in(config), stream)
    with posto_options.working("Sampling") as say:
        findings = check_log(model, records, seed or 0, settings, not no_plots, say)
    for alarm in findings.examination.alarms if as_json else ():
        options.print_json(alarm)
    posto_options.report(findings.verdict, findings.lines(), as_json)
    if out or not no_plots:
        try:
            with posto_options.working("Drawing") as say:
                saved = save_findings(findings, out or log.parent / "img", log.stem, not no_plots, say)
        except OSError as error:  # a read-only folder must not hide the verdict
            click.echo(printable(f"Warning: not saved ({error}); choose a folder with --out"), err=True)
        else:
            for line in saved_lines(saved):
                click.echo(printable(line), err=as_json)
    return EXIT_STATUS[findings.verdict.verdict]
