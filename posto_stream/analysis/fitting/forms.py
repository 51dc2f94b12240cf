"""A model of a ready form for whatever signals a recording has."""

from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from posto_stream.analysis.fitting.axes import fit_axis
from posto_stream.analysis.fitting.equations import model_file
from posto_stream.analysis.fitting.kinematics import find_drives, form_of, undriven
from posto_stream.analysis.trips import SHORTEST_TRIP, Series, Trip, rounded, series, without_glitches
from posto_stream.errors import InputError

FEWEST_READINGS = 30

MOST_STEPS = 20
"""Between two live records. Finer steps cost time and show nothing more."""


class Fitted(NamedTuple):
    file: dict[str, Any]  # as in a model file
    form: str
    notes: list[str]


def choose_step(trips: Sequence[Trip], signal: str, period: float, every: float) -> float:
    """The recording's own period, so that the model is as fine as what is known of the vehicle."""
    spans = np.concatenate([np.diff(series(trip, signal).times) for trip in trips]) / period
    irregular = np.mean(abs(spans - np.rint(spans)) > 0.2) > 0.1
    step = period / 2 if irregular else period
    step *= max(1, np.ceil(every / MOST_STEPS / step - 0.05))
    return next(
        rounded(step, digits) for digits in (1, 2, 3, 4) if abs(rounded(step, digits) / step - 1) < 0.003
    )


def fit_form(
    trips: Sequence[Trip], signals: Sequence[str], step: float, seed: int, progress: Callable[[float], None]
) -> Fitted:
    rows = [[series(trip, name) for name in signals] for trip in trips]
    rows = [row for row in rows if all(len(each.times) >= SHORTEST_TRIP for each in row)]
    recording = {name: [row[index] for row in rows] for index, name in enumerate(signals)}
    notes: list[str] = []
    for name, parts in recording.items():
        recording[name] = _checked(name, parts, trips, notes)
    periods = {
        name: period
        for trip in trips
        for each in trip
        for name, period in (each.record.periods or {}).items()
    }
    drives = find_drives(recording, periods)
    free = [name for name in signals if name not in (*drives, *periods)]
    floored = {name for name in free if _rests_at_zero(recording[name])}
    order = TopologicalSorter(
        {name: sorted(drives[name].sources) if name in drives else [] for name in signals}
    )
    axes = {}
    for name in order.static_order():
        own = undriven(recording, name, drives[name]) if name in drives else recording[name]
        axes[name] = fit_axis(own, step, slanted=name in free, seed=seed)
        progress(len(axes) / len(signals))
    notes += [f"{name} is moved by {' and '.join(sorted(drive.sources))}" for name, drive in drives.items()]
    notes += [f"{name} rests at 0 and never goes below" for name in signals if name in floored]
    return Fitted(model_file(axes, drives, floored, step), form_of(signals, drives), notes)


def _checked(name: str, parts: list[Series], trips: Sequence[Trip], notes: list[str]) -> list[Series]:
    """The readings that are fit for use. What the user should know of them goes into `notes`."""
    if (count := sum(len(each.times) for each in parts)) < FEWEST_READINGS:
        raise InputError(
            f"a fit needs {FEWEST_READINGS} readings of {name} beside the other signals, not {count}"
        )
    if sum(name in each.readings for trip in trips for each in trip) > 1.5 * count:
        notes.append(f"many readings of {name} share a time; if they are of several vehicles, give --stream")
    parts = without_glitches(parts)
    values, tolerances = np.hstack([each[1:] for each in parts])
    if len(values) < count:
        notes.append(f"{name} has wild readings, which were left out: {count - len(values)}")
    if np.ptp(values) <= np.median(tolerances):
        notes.append(f"{name} never moves by more than its tolerance, so the model expects it to stay")
    return parts


def _rests_at_zero(parts: Sequence[Series]) -> bool:
    values = np.concatenate([each.values for each in parts])
    return bool(values.min() == 0 < values.max() and np.count_nonzero(values == 0) >= 5)
