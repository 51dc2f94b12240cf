"""Draws the kinds of figure in Posto's paper: python configs/studies/figures.py [--out FOLDER] [STUDY]..."""

import statistics
from pathlib import Path
from typing import NamedTuple

import click

from posto_stream import Settings, load_model
from posto_stream.analysis.safety import check_log, save_findings
from posto_stream.analysis.simulations import make_log, show_behaviour
from posto_stream.publish.plots.canvas import BLUE, canvas, tidy
from posto_stream.replay.generator import generate_log

CONFIGS = Path(__file__).resolve().parents[1]


class Study(NamedTuple):
    steps: int
    percent: float
    radius: float


STUDIES = {
    "jet": Study(1000, 3, 0.02),
    "van-der-pol": Study(1000, 1, 0.1),
    "mountain-car": Study(60, 10, 0.004),
}
OUTCOMES = {
    None: "safe",
    "record": "unsafe-record",
    "measured": "unsafe-record",
    "trajectory": "unsafe-trajectory",
}
MOST_LOGS, TIMED_LOGS, FEWEST_RECORDS = 300, 9, 6


def checked(model, study, seed, *, confidence=0.99, plots=False):
    records, _ = generate_log(model, {}, *study, seed)
    return check_log(model, records, seed, Settings(confidence=confidence), plots)


def draw_outcomes(model, study, folder):
    """Generates logs until each outcome has turned up. Returns the seeds of the SAFE ones."""
    missing, safe = set(OUTCOMES.values()), []
    for seed in range(MOST_LOGS):
        findings = checked(model, study, seed)
        outcome = OUTCOMES.get(findings.verdict.cause) if len(findings.records) >= FEWEST_RECORDS else None
        safe += [seed] * (outcome == "safe")
        if outcome in missing:
            missing.remove(outcome)
            save_findings(checked(model, study, seed, plots=True), folder / outcome, model.name)
        if not missing and len(safe) >= TIMED_LOGS:
            break
    if missing:
        raise click.ClickException(f"{model.name}: none of {MOST_LOGS} logs was {' or '.join(missing)}")
    return safe[:TIMED_LOGS]


def draw_cost(path, title, label, findings):
    """`findings` has several checks for each value of the setting; their medians are drawn."""
    measures = {
        "milliseconds": lambda each: 1000 * each.seconds,
        "trajectories tried": lambda each: each.examination.tried,
    }
    with canvas(path, title, 10, 4) as figure:
        figure.subplots_adjust(left=0.08, right=0.98, bottom=0.14, wspace=0.25)
        for axes, (name, measure) in zip(figure.subplots(1, 2), measures.items(), strict=True):
            tidy(axes)
            medians = [statistics.median(map(measure, checks)) for checks in findings.values()]
            axes.plot(list(map(str, findings)), medians, "o-", c=BLUE)
            axes.set(xlabel=label, ylabel=name, ylim=(0, 1.1 * max(medians)))


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(STUDIES)))
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="figures", show_default=True)
def main(names, out):
    for name in names or STUDIES:
        model, study, folder = load_model(CONFIGS / f"{name}.json"), STUDIES[name], out / name
        show_behaviour(model, None, study.steps, folder)
        make_log(model, None, *study, folder / "log.lg", folder)
        seeds = draw_outcomes(model, study, folder)
        by_percent = {
            percent: [checked(model, study._replace(percent=percent), seed) for seed in seeds]
            for percent in (study.percent * factor for factor in (1, 2, 3, 5, 8))
        }
        by_confidence = {
            confidence: [checked(model, study, seed, confidence=confidence) for seed in seeds]
            for confidence in (0.9, 0.95, 0.99, 0.995, 0.999)
        }
        title = f"{name}: the cost of checking a log (median of {len(seeds)})"
        draw_cost(folder / "cost-by-probability.png", title, "logging probability (%)", by_percent)
        draw_cost(folder / "cost-by-confidence.png", title, "confidence", by_confidence)
        click.echo(f"Saved {len(list(folder.rglob('*.png')))} figures in {folder}")


if __name__ == "__main__":
    main()
