"""posto-stream verify"""

from pathlib import Path
from typing import Any

import click

from posto_stream.cli import options, posto_options
from posto_stream.cli.model_options import assigned, load_adjusted, set_values

REJECTED = 1


@click.command("verify")
@click.argument("counterexample", type=options.FILE)
@posto_options.model_options
@click.option("--log", type=click.Path(exists=True, path_type=Path), help="The records that it must pass.")
@posto_options.log_options
@set_values
@options.as_json
def command(
    counterexample: Path, log: Path | None, config: Path | None, stream: str | None, as_json: bool,
    model_path: str, mode: str | None, assignments: tuple[str, ...], **source: Any,
) -> int:  # fmt: skip
    """Re-check a counterexample in mpmath arithmetic, and name the first step that fails.

    COUNTEREXAMPLE is a saved one, an event that holds one, or the output of --json.
    Exit status: 0 accepted, 1 rejected, 2 bad input.

    \b
    Example:
      posto-stream verify img/jet_counterexample.json --model configs/jet.json --log jet.lg
    """
    from posto_stream.analysis.counterexample_files import read_counterexamples
    from posto_stream.analysis.posto_inputs import checked_mode
    from posto_stream.analysis.safety import read_whole_log
    from posto_stream.analysis.verify import verify

    checked_mode(model_path, mode)
    model = load_adjusted(model_path, assigned(assignments), input_ranges=True, **source)
    mapping, status, logs = posto_options.mapping_in(config), 0, {}
    for found, its_stream in read_counterexamples(counterexample):
        with posto_options.working("Verifying"):
            if (name := stream or its_stream) not in logs:
                logs[name] = read_whole_log(log, model, mapping, name) if log else None
            result = verify(found, model, logs[name])
        place = "" if result.t is None else f" at t={result.t}"
        line = f"ACCEPTED: {result.detail}{place}" if result.accepted else f"REJECTED{place}: {result.detail}"
        posto_options.report(result, [line], as_json)
        status = status if result.accepted else REJECTED
    return status
