"""`posto-stream robustness`"""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posto_stream.cli import options
from posto_stream.cli.posto_options import log_options, report
from posto_stream.cli.progress import stage
from posto_stream.errors import InputError
from posto_stream.events import EXIT_STATUS, encode

if TYPE_CHECKING:
    from posto_stream.analysis.robustness import Assessment
    from posto_stream.service.config import Config

_FIRST_DATE = 9e8  # seconds; an earlier time counts from a boot or from the recording's start


@click.command("robustness")
@click.argument("formula")
@click.argument("log", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--signal", "signals", multiple=True, metavar="NAME=FIELD",
    help="A name for a field such as pose.position.z. Repeatable.",
)  # fmt: skip
@click.option("--topic", help="The topic, or MAVLink message type, that has the signals.")
@click.option(
    "--time", metavar="FIELD", help="The field with the time, or arrival.  [default: one with a usual name]"
)
@click.option(
    "--time-unit", type=click.Choice(["h", "min", "s", "ms", "us", "ns", "step"]), help="Of that field."
)
@click.option("--model", metavar="FILE", help="Lends its states, constants, definitions and properties.")
@click.option("--states", metavar="NAMES", help="The states of a .lg file, such as x,y.")
@log_options
@click.option("--each", is_flag=True, help="Print the robustness at every sample, as CSV.")
@options.as_json
def command(
    formula: str, log: Path, topic: str | None, model: str | None, states: str | None, config: Path | None,
    stream: str | None, each: bool, as_json: bool, **flags: Any,
) -> int:  # fmt: skip
    """By how much the samples of a recording satisfy a temporal formula.

    FORMULA names the fields of LOG, which is a CSV, JSON Lines or .lg file, a ROS bag, an MCAP file or a
    MAVLink tlog. Only the samples count: checkSafety also looks between them.
    Exit status: 0 satisfied, 1 violated, 3 left open by missing values.

    \b
    Example:
      posto-stream robustness "G(x < 0.2 -> F[0,300](y < 1))" configs/jet.lg --states x,y
      posto-stream robustness "G(speed > 33 -> F[0,2s](speed < 33))" drive.csv
    """
    from posto_stream.analysis.recorded_signals import Recording
    from posto_stream.analysis.robustness import assess
    from posto_stream.logic.windows import expect_one_trace
    from posto_stream.model.loading import load_model
    from posto_stream.service.config import load_config

    expect_one_trace()
    mapping = _with_flags(load_config(config), topic, **flags)
    lender = load_model(model, states=states, constants=mapping.constants) if model else None
    names = lender.states if lender else [name.strip() for name in states.split(",")] if states else ()
    with stage("Reading") as progress:
        found = assess(formula, Recording(log, mapping, names, topic), lender, stream, progress)
    if not each:
        report(found.summary, _lines(found), as_json)
    elif as_json:
        click.echo(b"\n".join(map(encode, found.each())))
    else:
        rows = (
            f"{row.t:.15g},{row.robustness!r},{'' if row.satisfied is None else int(row.satisfied)}"
            for row in found.each()
        )
        click.echo("\n".join(["t,robustness,satisfied", *rows]))
    satisfied = found.summary.satisfied
    return EXIT_STATUS["UNKNOWN" if satisfied is None else "SAFE" if satisfied else "UNSAFE"]


def _with_flags(
    config: "Config", topic: str | None, signals: tuple[str, ...], time: str | None, time_unit: Any
) -> "Config":
    from msgspec.structs import replace

    from posto_stream.ingest.mapping import SignalConfig
    from posto_stream.model.parser import is_word

    named = dict(config.signals)
    for pair in signals:
        name, _, field = (part.strip() for part in pair.partition("="))
        if not (is_word(name) and field):
            raise InputError(f"--signal {pair}: write NAME=FIELD, as in height=pose.position.z")
        named[name] = SignalConfig(field, topic)
    clock = replace(config.time, field=time or config.time.field, unit=time_unit or config.time.unit)
    return replace(config, signals=named, time=clock)


def _lines(found: "Assessment") -> list[str]:
    from posto_stream.analysis.tables import figure

    summary, trace = found.summary, found.trace

    def when(t: float) -> str:
        if trace.unit != "seconds" or not _FIRST_DATE < t < 10 * _FIRST_DATE:
            return f"t={figure(t, 10)}"
        return datetime.fromtimestamp(t, UTC).isoformat(" ", "milliseconds" if t % 1 else "seconds")

    if summary.satisfied is None:
        lines = ["UNKNOWN: empty or NaN readings leave it open"]
    else:
        lines = [f"{'SATISFIED' if summary.satisfied else 'VIOLATED'}: robustness {summary.robustness:.6g}"]
    if summary.first_failure is not None:
        cut = ", where the recording ends before the formula's windows do" * summary.cut_short
        lines.append(f"  first fails  at {when(summary.first_failure)}{cut}")
    if summary.closest is not None:
        lines.append(
            f"  {'closest' if summary.first_failure is None else 'worst':<13}at {when(summary.closest)}"
        )
    lines.append(
        f"  samples      {summary.samples:,}, from {when(trace.times[0])} to {when(trace.times[-1])}"
    )
    if trace.unit == "samples":
        lines.append("  bounds       count samples, since no time was found; name its field with --time")
    if trace.intervals:
        lines.append("  intervals    each counts as its middle")
    return lines
