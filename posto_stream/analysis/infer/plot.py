"""The distribution of each parameter that fits a log, and how the most entangled pair go together."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from posto_stream.analysis.infer.inference import Findings, Spread
from posto_stream.publish.plots.canvas import BLUE, INK, canvas, legend_below, plain, tidy
from posto_stream.records import Interval

_MOST_PANELS, _MOST_POINTS = 12, 3_000


def save_parameter_plot(findings: Findings, path: Path, title: str, allowed: dict[str, Interval]) -> None:
    inference, values, _ = findings
    varying = [k for k, (low, high) in enumerate(inference.parameters.values()) if low < high]
    names = list(inference.parameters)
    shown = names[: _MOST_PANELS - 1]
    panels = len(shown) + (len(varying) > 1)
    columns = 2 if panels == 4 else min(panels, 3)
    rows = math.ceil(panels / columns)
    width, height = max(3.6 * columns, 6), 1.1 + 2.9 * rows
    with canvas(path, title, width, height) as figure:
        grid = figure.add_gridspec(
            rows, columns, hspace=0.35, wspace=0.45,
            left=0.8 / width, right=1 - 0.25 / width, top=1 - 0.65 / height, bottom=0.95 / height,
        )  # fmt: skip
        for place, name in enumerate(shown):
            axes = figure.add_subplot(grid[place])
            _distribution(axes, inference.distributions[name], allowed[name])
            axes.set_xlabel(f"{plain(name, 20)}, of {allowed[name][0]:g} to {allowed[name][1]:g}")
        if len(varying) > 1:
            links = np.nan_to_num(np.triu(abs(np.corrcoef(values[varying])) + 1, 1))
            pair = [varying[k] for k in np.unravel_index(links.argmax(), links.shape)]
            axes = figure.add_subplot(grid[panels - 1])
            tidy(axes)
            points = np.unique(values[pair], axis=1)
            points = points[:, np.random.default_rng(0).permutation(points.shape[1])[:_MOST_POINTS]]
            axes.plot(*points, ".", c=BLUE, ms=3 if points.shape[1] > 300 else 7, alpha=0.6, mew=0)
            axes.set(xlabel=plain(names[pair[0]], 20), ylabel=plain(names[pair[1]], 20))
        for axes in figure.axes:
            axes.ticklabel_format(useOffset=False)
            axes.locator_params(axis="x", nbins=3)
        legend_below(figure)


def _distribution(axes: Any, spread: Spread, allowed: Interval) -> None:
    tidy(axes)
    shares = 100 * np.array(spread.shares)
    if spread.edges:
        axes.stairs(shares, spread.edges, fill=True, color=BLUE)
    else:
        axes.vlines(spread.values, 0, shares, color=BLUE, lw=min(6, 100 / len(shares)))
        if np.ptp(spread.values or 0) > (allowed[1] - allowed[0]) / 20 or len(shares) == 1:
            axes.update_datalim([(end, 0) for end in allowed])
    axes.axvline(spread.median, c=INK, ls="--", lw=1, label="median")
    axes.set(ylabel="probability (%)", ylim=(0, None))
