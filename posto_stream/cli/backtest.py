"""`posto-stream backtest`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from posto_stream.cli import options
from posto_stream.cli.progress import stage
from posto_stream.cli.score_table import print_score
from posto_stream.errors import InputError, located, suggestion

if TYPE_CHECKING:
    from posto_stream.analysis.trips import Half

recording = click.argument("log", type=click.Path(exists=True, path_type=Path))
every = click.option(
    "--every",
    type=options.POSITIVE,
    metavar="SECONDS",
    help="How often the live link delivers a record.  [default: five times the recording's period]",
)
half = click.option(
    "--half", type=click.Choice(["first", "second"]), help="Use only this half of the records."
)


@click.command("backtest")
@recording
@click.option(
    "--config", type=options.FILE, help="A TOML file with the model and the mapping, as fit writes."
)
@click.option("--model", "model_path", metavar="MODEL", help="In place of the configuration's.")
@every
@half
@click.option("--signal", help="The signal to score.  [default: the first that has a limit]")
@click.option(
    "--limits",
    type=click.IntRange(1, 1000),
    default=80,
    show_default=True,
    help="How many limits to sweep over the signal's range.",
)
@click.option(
    "--side",
    type=click.Choice(["upper", "lower", "both"]),
    default="both",
    show_default=True,
    help="Which kind of limit they are.",
)
@click.option("--own-limits", is_flag=True, help="Score the model's own limits on the signal, not a sweep.")
@click.option(
    "--passes",
    type=click.IntRange(1, 100),
    default=3,
    show_default=True,
    help="Each keeps other readings and adds other noise.",
)
@click.option("--no-noise", is_flag=True, help="Add no sensor noise to the readings that are kept.")
@click.option(
    "--miss-cost",
    type=options.POSITIVE,
    default=4,
    show_default=True,
    help="False alarms that one missed crossing is worth.",
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    default="backtest.png",
    show_default=True,
    help="Where to save the picture.",
)
@options.no_plots
@options.seed
@options.confidence
@options.as_json
def command(
    log: Path, config: Path | None, model_path: str | None, every: float | None, half: "Half | None",
    signal: str | None, limits: int, side: str, own_limits: bool, passes: int, no_noise: bool,
    miss_cost: float, plot: Path, no_plots: bool, seed: int | None, confidence: float | None, as_json: bool,
) -> None:  # fmt: skip
    """Score the monitor against a full-rate recording, beside a plain margin on the readings.

    The recording is thinned to the live rate and given sensor noise. For each stretch between two readings,
    and each limit that both respect, the full-rate signal says whether the limit was crossed.

    \b
    Example:
      posto-stream backtest drive.csv --config fitted.toml --every 5 --half second
    """
    from posto_stream.analysis import trips as recorded
    from posto_stream.replay.recordings import read_records
    from posto_stream.service.config import load_config
    from posto_stream.service.rules import Rules

    settings = load_config(config).overridden(model=model_path, seed=seed, confidence=confidence)
    if not settings.model:
        raise click.UsageError("give --config with a model in it, or --model; `posto-stream fit` writes both")
    if not no_plots and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError("--plot must end in .png, .svg or .pdf")
    model = Rules(settings.overridden(streams=())).profile_for("").model
    if model.transitions:
        raise InputError("a Markov chain has no steps to thin; backtest needs equations")
    with stage("Reading") as progress:
        streams = recorded.moments_of(read_records(log, model, settings, progress), model)
    with located(log):
        signal = signal or recorded.watched(model, streams)
        if signal not in (known := recorded.observed(streams)):
            raise InputError(f"it has no readings of {signal!r}{suggestion(signal, known)}")
        period = recorded.usual_period(streams, signal)
        every = every or recorded.default_every(period)
        if every < 1.5 * period:
            raise InputError(
                f"its readings are {period:.3g} apart, so --every {every:g} would leave none out"
            )
        longest = max(settings.time.max_gap, 2 * every) if model.step_seconds else 6 * every
        trips = recorded.half(recorded.cut(streams, period, longest), half)
        if not any(trip[-1].time - trip[0].time >= every for trip in trips):
            raise InputError(f"no part of it runs for --every {every:g} without a break")
        recorded.usual_period(trips, signal)

    from posto_stream.analysis.backtest import Plan, run_backtest, swept_limits
    from posto_stream.analysis.scores import score

    upper = lower = swept_limits(trips, signal, limits)
    if own_limits:
        upper, lower = (
            [each.value for each in model.limits if (each.signal, each.op[0]) == (signal, op)] for op in "><"
        )
        if not upper + lower:
            raise InputError(f"the model has no limit such as {signal} > 1")
    plan = Plan(
        signal,
        every,
        upper * (side != "lower"),
        lower * (side != "upper"),
        passes,
        not no_noise,
        settings.seed,
    )
    with stage("Monitoring") as progress:
        cases = run_backtest(model, trips, plan, settings.time, settings.monitor, progress)
    result = score(cases, plan, miss_cost)
    unit = "s" if model.step_seconds else "steps"
    if as_json:
        options.print_json(result)
    else:
        print_score(result, unit)
    if not no_plots:
        from posto_stream.analysis.score_plot import save_score_plot

        save_score_plot(result, cases, unit, plot)
        click.echo(f"Saved {plot}", err=as_json)
