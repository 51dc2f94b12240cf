"""`posto-stream infer`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from posto_stream.analysis.tables import figure, trajectory_table
from posto_stream.cli import options
from posto_stream.cli.model_options import with_model
from posto_stream.cli.posto_options import FOLDER, log_options, mapping_in, report, working
from posto_stream.errors import located, printable
from posto_stream.events import EXIT_STATUS

if TYPE_CHECKING:
    from posto_stream.analysis.infer.inference import Inference, Spread
    from posto_stream.model.model import Model


@click.command("infer")
@with_model()
@click.argument("log", type=click.Path(exists=True, allow_dash=True, path_type=Path))
@log_options
@click.option(
    "--samples", type=click.IntRange(100, 200_000), default=4_000, show_default=True,
    help="Trajectories to draw, where they cannot all be listed.",
)  # fmt: skip
@click.option("--out", type=FOLDER, help="Where the plot goes.  [default: img/ beside the log]")
@options.seed
@options.as_json
@options.no_plots
def command(
    model: "Model", log: Path, config: Path | None, stream: str | None, samples: int, out: Path | None,
    seed: int | None, as_json: bool, no_plots: bool,
) -> int:  # fmt: skip
    """Can the model explain the log, and with which values of its parameters?

    Exit status: 0 it can, 3 nothing that fits was found.

    \b
    Example:
      posto-stream infer configs/node-path-node.json configs/node-path-node.jsonl --out img
    """
    from posto_stream.analysis.safety import read_whole_log

    records = read_whole_log(log, model, mapping_in(config), stream)
    with working("Inferring") as say, located(log):
        from posto_stream.analysis.infer.inference import infer

        findings = infer(
            model,
            records,
            seed=seed or 0,
            samples=samples,
            progress=lambda share: say(f"Sampling: {share:.0%}"),
        )
    lines = _lines(findings.inference, model)
    report(findings.inference, lines, as_json)
    if findings.inference.parameters and not no_plots:
        from posto_stream.analysis.infer.plot import save_parameter_plot

        path = (out or log.parent / "img") / f"{log.stem}_parameters.png"
        title = f"The parameters that fit {log.name} ({findings.inference.method})"
        try:
            save_parameter_plot(findings, path, title, dict(model.parameters))
            click.echo(printable(f"Saved {path}"), err=as_json)
        except OSError as error:  # a read-only folder must not hide the answer
            click.echo(printable(f"Warning: not saved ({error}); choose a folder with --out"), err=True)
    return 0 if findings.inference.consistent else EXIT_STATUS["UNKNOWN"]


def _lines(inference: "Inference", model: "Model") -> list[str]:
    if failed := inference.first_unexplained:
        if inference.consistent is None:
            return [
                f"UNKNOWN: the search fell short at the record at t={figure(failed.t)}",
                f"  {failed.detail}",
            ]
        how = "exact: every possibility was tried" if inference.exact else "sampled: a rare one may be missed"
        return [
            f"NOTHING FITS ({how})",
            f"  first unexplained record: t={figure(failed.t)}",
            f"  {failed.detail}",
            *(
                []
                if failed.scarce_from is None
                else [f"  hardly any trajectory passed t={failed.scarce_from}"]
            ),
        ]
    if inference.exact:
        how = f"exact: {inference.fitting:,} of {inference.combinations:,} combinations of parameters fit"
    else:
        kind = "independent" if inference.independent else "resampled"
        how = f"sampled: {inference.samples:,} {kind} trajectories"
    lines = [f"CONSISTENT ({how if model.parameters else how.partition(':')[0]})"]
    width = max(map(len, model.parameters), default=0)
    for name, ends in inference.parameters.items():
        described = _described(*ends, inference.distributions[name], name in model.integers)
        lines.append(f"  {name:{width}}  {described}")
    found = inference.witness
    assert found is not None
    columns = found.inputs | found.observed | found.states
    table = trajectory_table(found.t0, found.clock, columns, found.noise, found.parameters)
    return [*lines, "One trajectory that fits:", *(f"  {line}" for line in table)]


def _described(low: float, high: float, spread: "Spread", whole: bool) -> str:
    if low == high:
        return figure(low)
    digits = max(len(f"{max(abs(low), abs(high)) / (high - low):.0f}") + 2, 4)  # to tell the ends apart
    figures = (figure(value, digits) for value in (low, high, spread.median, *spread.central_90))
    text = "{} to {}  (median {}, 90% within {} to {})".format(*figures)
    if whole and (values := spread.values) and len(values) <= high - low:
        text += f"; only {', '.join(map(figure, values[:12]))}" + ", ..." * (len(values) > 12)
    return text
