"""States over time: trajectories, records, limits and a counterexample."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from posto_stream.events import Box, Counterexample, Limit
from posto_stream.publish.plots.canvas import (
    BLUE,
    INK,
    ORANGE,
    RED,
    canvas,
    drawable,
    legend_below,
    plain,
    strokes,
    tidy,
)

MOST_PANELS = 5


class Scene(NamedTuple):
    """What a plot of states shows. Any part may be absent."""

    records: Sequence[Box] = ()
    limits: Sequence[Limit] = ()
    unsafe_times: Collection[float] = ()  # of the records that reach an unsafe region
    times: Any = ()  # (T,), or (T, N) where each trajectory has a clock of its own
    paths: Mapping[str, np.ndarray] = {}  # (T, N) by state
    paths_label: str = "valid trajectories"
    counterexample: Counterexample | None = None
    jumps: bool = False  # a Markov chain, whose state holds between samples


def save_state_plot(scene: Scene, state: str, path: str | Path, title: str) -> None:
    _save(scene, [state], path, title)


def save_counterexample_plot(counterexample: Counterexample, path: str | Path, title: str = "") -> None:
    """The states that the broken constraint names come first; a large model's last ones are left out."""
    scene = Scene(
        counterexample.records,
        counterexample.limits,
        counterexample=counterexample,
        jumps=counterexample.clock is not None,
    )
    violation, blamed = counterexample.violation, _blamed(counterexample)
    states = sorted(counterexample.states, key=lambda state: state not in blamed)[:MOST_PANELS]
    finding = f"{violation.constraint} at t={violation.t:.12g} (possible, not observed)"
    _save(scene, states, path, f"{title}: {finding}" if title else finding)


def _blamed(counterexample: Counterexample) -> set[str]:
    return set(re.findall(r"\w+", counterexample.violation.constraint))


def _save(scene: Scene, states: Sequence[str], path: str | Path, title: str) -> None:
    height = 1.5 + max(3.0, 1.9 * len(states))
    with canvas(path, title, 10, height) as figure:
        near = _close_up(scene, states[0])
        grid = figure.add_gridspec(
            len(states), 2 if near else 1, width_ratios=[2.6, 1] if near else None,
            left=0.085, right=0.98, top=1 - 0.65 / height, bottom=1.0 / height, hspace=0.22, wspace=0.16,
        )  # fmt: skip
        unit = "time" if scene.jumps else "step"
        for row, state in enumerate(states):
            axes = figure.add_subplot(grid[row, 0], sharex=figure.axes[0] if row else None)
            _draw(axes, scene, state)
            axes.set_ylabel(plain(state, 24))
        axes.set_xlabel(unit)
        if near:
            axes = figure.add_subplot(grid[:, 1])
            _draw(axes, scene, states[0])
            axes.set(xlim=near[0], ylim=near[1], xlabel=f"{unit}: {plain(states[0], 12)} near the violation")
            axes.locator_params(nbins=4)
        legend_below(figure)


def _clock(counterexample: Counterexample) -> np.ndarray:
    if counterexample.clock is not None:
        return drawable(counterexample.clock)
    return counterexample.t0 + np.arange(len(next(iter(counterexample.states.values()))))


def _close_up(scene: Scene, state: str) -> tuple[tuple[float, float], tuple[float, float]] | None:
    """The ranges around a violation, if it would be a speck on the whole plot."""
    found = scene.counterexample
    if not found or state not in _blamed(found) or len(found.states[state]) < 200:
        return None
    times, values = _clock(found), drawable(found.states[state])
    at = int(np.searchsorted(times, found.violation.t))
    nearby = slice(max(0, at - 30), at + 31)
    low, high = np.fmin.reduce(values[nearby]), np.fmax.reduce(values[nearby])
    if not high > low:
        return None
    return (times[nearby][0], times[nearby][-1]), (low - (high - low) / 3, high + (high - low) / 3)


def _draw(axes: Any, scene: Scene, state: str) -> None:
    tidy(axes)
    style = "steps-post" if scene.jumps else "default"
    if state in scene.paths and (paths := scene.paths[state].T).size:
        times = np.broadcast_to(np.transpose(scene.times), paths.shape)
        width, alpha = (0.6, 0.55) if len(paths) > 1 else (1.4, 1)
        axes.plot(
            strokes(times), strokes(paths), c=BLUE, lw=width, alpha=alpha, ds=style, label=scene.paths_label
        )
    _draw_records(axes, scene, state)
    if found := scene.counterexample:
        times, values = _clock(found), drawable(found.states[state])
        axes.plot(times, values, c=RED, lw=1.6, ds=style, label="counterexample")
        at = max(0, int(np.searchsorted(times, found.violation.t, side="right")) - 1)
        label = f"violation at t={found.violation.t:.12g}"
        axes.plot(
            found.violation.t, values[at], "o", c=RED, mfc="white", mew=1.8, ms=7, zorder=5, label=label
        )
    _draw_limits(axes, [limit for limit in scene.limits if limit.signal == state])


def _draw_records(axes: Any, scene: Scene, state: str) -> None:
    boxes = np.array([(box.t, *box.state[state]) for box in scene.records if state in box.state]).reshape(
        -1, 3
    )
    unsafe = np.isin(boxes[:, 0], list(scene.unsafe_times))
    width = 1.6 if len(boxes) < 150 else 0.6
    for rows, colour, thick, label in (
        (boxes[~unsafe], INK, width, "records"),
        (boxes[unsafe], ORANGE, 2.4, "unsafe records"),
    ):
        if len(rows):
            times, ends = strokes(rows[:, [0, 0]]), strokes(rows[:, 1:])
            axes.plot(times, ends, "_", c=colour, ms=3 * thick, mew=thick, zorder=3)
            axes.plot(times, ends, c=colour, lw=thick, solid_capstyle="butt", zorder=3, label=label)


def _draw_limits(axes: Any, limits: Sequence[Limit]) -> None:
    """A limit so far away that it would flatten the curves is named and not drawn."""
    low, high = axes.get_ylim()
    span = high - low
    near = [limit for limit in limits if low - 3 * span < limit.value < high + 3 * span]
    low = min([low, *(limit.value - 0.08 * span for limit in near)])
    high = max([high, *(limit.value + 0.08 * span for limit in near)])
    for limit in near:
        axes.axhline(limit.value, c=RED, ls="--", lw=1, zorder=1.5)
        edge = low - span if "<" in limit.op else high + span
        axes.axhspan(limit.value, edge, color=RED, alpha=0.09, lw=0, label=f"unsafe: {_text(limit)}")
    axes.set_ylim(low, high)
    if far := [_text(limit) for limit in limits if limit not in near]:
        note = "off the chart, unsafe: " + ", ".join(far[:4])
        axes.text(1, 1.01, note, transform=axes.transAxes, ha="right", va="bottom", size=8.5, color=RED)


def _text(limit: Limit) -> str:
    return plain(f"{limit.signal} {limit.op} {limit.value:g}")
