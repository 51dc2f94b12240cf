"""`posto-stream falsify`"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from posto_stream.cli import options
from posto_stream.cli.model_options import check_save, require_start, save_option, with_model
from posto_stream.cli.posto_options import log_options, mapping_in, report, working
from posto_stream.cli.service_options import positive
from posto_stream.errors import InputError
from posto_stream.events import EXIT_STATUS, encode
from posto_stream.records import Interval

if TYPE_CHECKING:
    from posto_stream.analysis.falsify.search import Falsification, Finding
    from posto_stream.model.model import Model


@click.command("falsify")
@with_model(input_ranges=True)
@click.option("--log", type=click.Path(exists=True, path_type=Path), help="Runs must pass these records.")
@log_options
@click.option(
    "--steps", "--horizon", type=click.FloatRange(0), metavar="N",
    help="How far runs go, beyond any log.  [default: 0 with a log; else 100, or what the properties need]",
)  # fmt: skip
@click.option(
    "--segments", type=click.IntRange(1, 200), default=5, show_default=True,
    help="How many values an input takes in turn, if --set gives it a range.",
)  # fmt: skip
@click.option(
    "--budget", type=options.POSITIVE, callback=positive, metavar="STEPS",
    help="About how many steps to simulate at most.  [default: some 15 seconds' worth]",
)  # fmt: skip
@save_option
@options.seed
@options.as_json
def command(
    model: "Model", input_ranges: dict[str, Interval], log: Path | None, config: Path | None,
    stream: str | None, steps: float | None, save: Path | None, as_json: bool, **effort: Any,
) -> int:  # fmt: skip
    """Search for a run that breaks a constraint or a property, and estimate how likely that is.

    It searches the noise, the start, the parameters, and each input that --set gives a range.
    Exit status: 1 a counterexample, 3 none found, which proves nothing.

    \b
    Example:
      posto-stream falsify configs/vehicle.json --set gain=4 --save gusts.json
      posto-stream falsify configs/jet.json --log configs/jet.lg
    """
    from posto_stream.analysis.falsify.course import steps_ahead
    from posto_stream.analysis.safety import read_whole_log, require_constraints
    from posto_stream.logic.live import watcher_for

    if not log and (config or stream):
        raise InputError("--config and --stream need --log")
    check_save(save)
    require_constraints(model)
    watcher_for(model)
    if not log:
        require_start(model)
    with working("Searching") as say:
        records = read_whole_log(log, model, mapping_in(config), stream) if log else []
        steps = steps_ahead(model, records, steps)  # the last check before the slow imports
        from posto_stream.analysis.falsify.search import falsify

        result = falsify(
            model, records, steps=steps, progress=lambda share: say(f"Searching: {share:.0%} of the budget"),
            input_ranges={name: ends for name, ends in input_ranges.items() if log or ends[0] < ends[1]},
            **effort,
        )  # fmt: skip
    lines = _lines(result, logged=bool(log))
    if save and result.counterexample:
        save.write_bytes(encode(result.counterexample) + b"\n")
        lines.append(f"Saved the counterexample as {save}.")
    report(result, lines, as_json)
    return EXIT_STATUS[result.verdict]


def _lines(result: "Falsification", logged: bool) -> list[str]:
    from posto_stream.analysis.tables import figure, trajectory_table

    if result.detail:
        return [f"UNKNOWN: {result.detail}"]
    runs = f"runs from t={figure(result.start)} to t={figure(result.end)}{' through the records' * logged}"
    details = [line for finding in result.findings for line in _finding_lines(finding)]
    effort = f"Simulated {result.runs:,} {runs}."
    if not (found := result.counterexample):
        return ["UNKNOWN: no violation was found, which proves nothing", *details, effort]
    what = found.violation
    broken = f"breaks {what.property}" if what.property else f"reaches {what.constraint}"
    lines = [f"UNSAFE: a run {broken} at t={figure(what.t)} (possible, not observed)", *details]
    if result.risk and sum(bool(each.risk) for each in result.findings) > 1:
        lines.append(f"  any of them: risk {result.risk:.2g}")
    table = trajectory_table(
        found.t0, found.clock, found.states | found.inputs, found.noise, found.parameters
    )
    return [*lines, effort, "", *table]


def _finding_lines(finding: "Finding") -> list[str]:
    if finding.risk:
        words = f"risk {finding.risk:.2g}"
    elif finding.violated:
        words = "possible, but too rare to estimate"
        words += f": risk below {bound:.0g}" if (bound := finding.risk_below or 1) < 0.01 else ""
    elif finding.robustness < math.inf:
        words = f"not found; least robustness {finding.robustness:.4g}"
    else:
        words = "not found; no run got as far as deciding it"
    caution = ["    the runs had little room to move, so this is rough"] * finding.rough
    return [f"  {finding.property or finding.constraint}: {words}", *caution]
