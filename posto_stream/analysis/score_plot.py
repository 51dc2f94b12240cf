"""A backtest as a picture."""

from pathlib import Path

import numpy as np

from posto_stream.analysis.backtest import Cases
from posto_stream.analysis.scores import Score, against_margin
from posto_stream.publish.plots.canvas import BLUE, GRID, INK, ORANGE, canvas, tidy


def save_score_plot(score: Score, cases: Cases, unit: str, path: Path) -> None:
    title = f"Backtest of {score.signal}, read every {score.every:g} {unit}: {score.crossings:,} crossings"
    with canvas(path, title, 10, 4.6) as figure:
        catches, calibration = figure.subplots(1, 2)
        figure.subplots_adjust(left=0.07, right=0.98, bottom=0.13, top=0.83, wspace=0.24)
        curve = against_margin(cases, tuple(np.geomspace(0.01, 1, 80)))
        caught = [level.caught for level in curve]
        catches.plot([level.false_alarms for level in curve], caught, color=BLUE, label="monitor")
        catches.plot(
            [level.margin_false_alarms for level in curve], caught, color=ORANGE, label="plain margin"
        )
        if score.recommended_risk:
            best = score.at(score.recommended_risk)
            catches.plot(best.false_alarms, best.caught, "o", color=BLUE, label=f"paging at {best.risk:.0%}")
        catches.axhline(score.crossings, color=INK, linewidth=0.7, linestyle=":", label="all crossings")
        catches.set(xlabel="false alarms", ylabel="crossings caught", title="Up and to the left is better")
        catches.set_xlim(0, 1.5 * max(curve[0].false_alarms, 1))
        catches.set_ylim(0, 1.05 * max(score.crossings, 1))

        ends = np.array([3e-3, 1])
        calibration.fill_between(ends, ends / 2, ends * 2, color=GRID, label="within a factor of two")
        calibration.plot(ends, ends, color=INK, linewidth=0.7)
        for enough, face, label in ((True, BLUE, "risk band"), (False, "white", "too few cases to judge")):
            if bands := [band for band in score.bands[1:] if band.cases and band.enough == enough]:
                rates = np.array(
                    [(band.predicted / band.cases, band.observed / band.cases) for band in bands]
                )
                calibration.plot(
                    *rates.clip(ends[0]).T, "o", color=BLUE, markerfacecolor=face, label=label, clip_on=False
                )
        calibration.set(
            xscale="log", yscale="log", xlim=ends, ylim=ends, title="Does a risk come true that often?"
        )
        calibration.set(xlabel="mean risk_now", ylabel="share that crossed")
        for axis in (calibration.xaxis, calibration.yaxis):
            axis.set_major_formatter(lambda share, _: f"{share:.0%}")
        for axes in (catches, calibration):
            tidy(axes)
            axes.title.set_size(10)
            axes.legend(loc="lower right", frameon=False, fontsize=9)
