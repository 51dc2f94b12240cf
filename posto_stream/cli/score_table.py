"""A backtest's score in words and tables."""

from typing import TYPE_CHECKING

import click

from posto_stream.errors import printable

if TYPE_CHECKING:
    from posto_stream.analysis.scores import Score

MISMATCHES_TOLERATED = 0.003


def print_score(score: "Score", unit: str) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    def table(*headings: str) -> Table:
        made = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for heading in headings:
            made.add_column(heading, justify="right")
        return made

    passes = f" in {score.passes} passes" * (score.passes > 1)
    click.echo(
        f"{printable(score.signal)}, read every {score.every:g} {unit}: {score.records:,} records{passes}, "
        f"{score.crossings:,} crossings in {score.cases:,} cases"
    )
    others = "".join(f", {count:,} {cause}" for cause, count in score.unknown.items() if cause != "mismatch")
    hidden = f"; the {score.unjudged:,} crossings in those stretches count as missed" * bool(score.unjudged)
    share = score.mismatches / max(score.records, 1)
    click.echo(f"UNKNOWN: {score.mismatches:,} mismatch ({share:.2%}){others}{hidden}\n")
    levels = table(
        "page at risk", "caught", "false alarms", "plain margin\nfor that catch", "its false\nalarms"
    )
    for level in score.levels:
        cells = (
            f"{level.caught:,}",
            f"{level.false_alarms:,}",
            f"{level.margin:.3g}",
            f"{level.margin_false_alarms:,}",
        )
        levels.add_row(
            f"{level.risk:.0%}", *cells, style="bold" if level.risk == score.recommended_risk else None
        )
    bands = table("risk_now", "cases", "crossings\npredicted", "observed", "")
    for band in score.bands:
        remark = (
            "too few" if not band.enough else f"off by {band.factor:.1f}x" if band.factor > 2 else "agree"
        )
        bands.add_row(
            f"{band.low * 100:.0f}-{band.high:.0%}",
            f"{band.cases:,}",
            f"{band.predicted:,.0f}",
            f"{band.observed:,}",
            remark,
        )
    Console(highlight=False).print(levels, "", bands, "")
    for line in _advice(score, share):
        click.echo(line)


def _advice(score: "Score", mismatches: float) -> list[str]:
    lines = []
    if mismatches > MISMATCHES_TOLERATED:
        lines.append(
            "The model misses many records: it needs heavier tails (student_t) or a wider tolerance."
        )
    if score.recommended_risk is None:
        return [*lines, "Too few crossings to recommend a risk: try a longer --every, or a longer recording."]
    best = score.at(score.recommended_risk)
    lines.append(
        f"Page at a risk of {best.risk:.0%} (critical_risk = {best.risk} under [monitor]). That catches "
        f"{best.caught / score.crossings:.0%} of the crossings\nwith {best.false_alarms:,} false alarms; "
        f"a plain margin needs {best.margin_false_alarms:,}."
    )
    if best.false_alarms >= best.margin_false_alarms:
        lines.append(f"Here the model is no better than a margin of {best.margin:.3g} on the readings.")
    return lines
