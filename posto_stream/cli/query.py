"""`posto-stream query`"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posto_stream.cli import options
from posto_stream.cli.model_options import require_start, with_model
from posto_stream.cli.posto_options import log_options, mapping_in, report, working
from posto_stream.errors import InputError
from posto_stream.events import EXIT_STATUS

if TYPE_CHECKING:
    from posto_stream.analysis.query.answers import Answer
    from posto_stream.model.model import Model


@click.command("query")
@with_model()
@click.argument("text", metavar="QUERY")
@click.option(
    "--log", type=click.Path(exists=True, path_type=Path), help="Count only paths that fit these records."
)
@log_options
@click.option(
    "--from", "start", metavar="first|last|T",
    help="With --log, the record or time at which paths start.  [default: first]",
)  # fmt: skip
@click.option("--confidence", type=options.SHARE, help="Of intervals and tests.  [default: 0.99]")
@click.option("--alpha", type=options.SHARE, help="1 minus the confidence.")
@click.option(
    "--width", "--delta", type=options.POSITIVE,
    help="Sample until the interval is no wider.  [default: at most 0.01 for a probability]",
)  # fmt: skip
@click.option(
    "--indifference", type=options.SHARE, help="A test may err this near its threshold.  [default: 0.01]"
)
@click.option(
    "--cap",
    type=click.IntRange(1, 10**9),
    help="The most steps or jumps of a path.  [default: 100000; 2000 in Python]",
)
@click.option(
    "--max-samples", type=click.IntRange(1), default=100_000_000, show_default=True, help="The most paths."
)
@options.seed
@options.as_json
def command(
    model: "Model", text: str, log: Path | None, config: Path | None, stream: str | None, start: str | None,
    confidence: float | None, alpha: float | None, seed: int | None, as_json: bool, **effort: Any,
) -> int:  # fmt: skip
    """Estimate a probability or an expected value, or test a probability against a threshold.

    Exit status: 0 answered, whatever the answer; 3 short of the precision asked for, with the reason.

    \b
    Example:
      posto-stream query configs/vehicle.json "P=? [F[0,10] abs(position) == 3]"
      posto-stream query configs/tandem.json "P>=0.4 [F[0,0.25] a == 5]"
      posto-stream query configs/tandem.json "E[at(a + b, 1)]"
    """
    from posto_stream.analysis.query.language import parse_query

    if alpha and confidence:
        raise InputError("give either --confidence or --alpha")
    if not log and (start or config or stream):
        raise InputError("--from, --config and --stream need --log")
    parse_query(model, text)  # before the slow imports
    if not log:
        require_start(model)
    with working("Sampling") as say:
        from posto_stream.analysis.safety import read_whole_log

        records = read_whole_log(log, model, mapping_in(config), stream) if log else []
        from posto_stream.analysis.query.answers import query

        answer = query(
            model, text, records=records, start=start or "first", seed=seed or 0,
            confidence=confidence or 1 - (alpha or 0.01), progress=lambda count: say(f"{count:,} paths"),
            **effort,
        )  # fmt: skip
    report(answer, _lines(answer), as_json)
    return EXIT_STATUS["UNKNOWN"] if answer.reason else 0


def _lines(answer: "Answer") -> list[str]:
    lines, level = [], f"{100 * answer.confidence:.10g}%"
    if isinstance(answer.holds, bool):
        line = str(answer.holds).lower()
        if answer.indifference:
            line += (
                f"  ({level} sure, unless the probability is within {answer.indifference:g} of the threshold)"
            )
        lines.append(line)
    if answer.interval:
        (low, high), value = answer.interval, answer.estimate
        digits = max(1 - math.floor(math.log10(high - low)), 0) if 1e-12 < high - low < math.inf else 6
        interval = f"{level} interval {low:.{digits}f} to {high:.{digits}f}"
        lines.append(f"no estimate  ({interval})" if value is None else f"{value:.{digits}f}  ({interval})")
    counts = [f"{answer.samples:,} path{'s' * (answer.samples != 1)}"]
    if answer.independent is not None:
        counts[0] += " through the records" + ("" if answer.since is None else f", from t={answer.since}")
    extras = {
        "for inner tests": answer.nested_samples,
        "unfinished": answer.unfinished,
        "without a value": answer.numeric,
    }
    lines.append(", ".join(counts + [f"{count:,} {what}" for what, count in extras.items() if count]))
    if answer.independent is False:
        lines.append("Approximate: the paths were resampled along the log.")
    return [*lines, f"UNKNOWN: {answer.reason}"] if answer.reason else lines
