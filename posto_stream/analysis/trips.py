"""A recording in memory, cut at silences and reboots into trips, for `fit` and `backtest`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from posto_stream.errors import InputError
from posto_stream.model.model import Model
from posto_stream.records import Interval, Record

Half = Literal["first", "second"]

SHORTEST_TRIP = 4
_RARE = 0.02
_REORDERED = 5  # periods by which a record may lie behind the one before it


class Moment(NamedTuple):
    time: float  # seconds, or steps if the recording has no clock
    readings: dict[str, Interval]
    record: Record


Trip = list[Moment]


class Series(NamedTuple):
    """One signal over one trip, at distinct times. Angles are unwrapped."""

    times: np.ndarray
    values: np.ndarray
    tolerances: np.ndarray


def moments_of(records: Iterable[Record], model: Model) -> list[list[Moment]]:
    """Each stream's moments, in the order of the recording."""
    streams = defaultdict(list)
    for record in records:
        time = record.t * (model.step_seconds or 1) if record.time is None else record.time
        streams[record.stream].append(Moment(time, model.readings(record), record))
    return list(streams.values())


def usual_period(trips: Sequence[Trip], signal: str) -> float:
    """The time between two readings of a signal: the mean, but for dropouts and bursts."""
    spans = np.concatenate(
        [np.diff([each.time for each in trip if signal in each.readings]) for trip in [*trips, []]]
    )
    ordered = np.sort(abs(spans[spans != 0]))
    if len(ordered) < SHORTEST_TRIP:
        raise InputError(f"the recording has too few readings of {signal} at different times")
    middle = ordered[len(ordered) // 2]
    return float(ordered[abs(ordered - middle) < 0.4 * middle].mean())


def cut(streams: Sequence[Trip], period: float, max_gap: float) -> list[Trip]:
    trips = []
    for moments in streams:
        spans = np.diff([each.time for each in moments])
        breaks = np.flatnonzero((spans > max_gap) | (spans < -_REORDERED * period)) + 1
        for first, end in pairwise([0, *breaks, len(moments)]):
            if end - first >= SHORTEST_TRIP:
                trips.append(sorted(moments[first:end], key=lambda each: each.time))
    if not trips:
        raise InputError(f"no {SHORTEST_TRIP} records follow each other within time.max_gap, {max_gap:g} s")
    return trips


def share(trips: Sequence[Trip], start: float, end: float) -> list[Trip]:
    """The part between two shares of all the records."""
    total = sum(map(len, trips))
    first, last, kept = round(start * total), round(end * total), []
    for trip in trips:
        if len(piece := trip[max(first, 0) : max(last, 0)]) >= SHORTEST_TRIP:
            kept.append(piece)
        first, last = first - len(trip), last - len(trip)
    return kept


def half(trips: list[Trip], which: Half | None) -> list[Trip]:
    kept = trips if which is None else share(trips, 0, 0.5) if which == "first" else share(trips, 0.5, 1)
    if not kept:
        raise InputError(f"the {which} half of the recording has too few records")
    return kept


def series(trip: Trip, signal: str) -> Series:
    having = [each for each in trip if signal in each.readings]
    times, first = np.unique([each.time for each in having], return_index=True)
    low, high = np.array([each.readings[signal] for each in having]).reshape(-1, 2)[first].T
    values = (low + high) / 2
    if having and (period := (having[0].record.periods or {}).get(signal)):
        values = np.unwrap(values, period=period)
    return Series(times, values, (high - low) / 2)


def without_glitches(parts: Sequence[Series]) -> list[Series]:
    """Leaves out rare, lone readings far beyond all the rest, such as a logger's 65535 for "no value"."""
    from scipy.ndimage import median_filter

    smooth = [median_filter(each.values, 9, mode="mirror") for each in parts]
    reach = 3 * np.ptp(np.concatenate(smooth))
    wild = [
        abs(each.values - own) > reach + 10 * each.tolerances for each, own in zip(parts, smooth, strict=True)
    ]
    if np.concatenate(wild).mean() > _RARE:
        return list(parts)
    return [Series(*(column[~out] for column in each)) for each, out in zip(parts, wild, strict=True)]


def span_of(trips: Sequence[Trip], signal: str) -> tuple[float, float]:
    """The least and the greatest of a signal's readings, but for glitches."""
    values = np.concatenate(
        [each.values for each in without_glitches([series(trip, signal) for trip in trips])]
    )
    return float(values.min()), float(values.max())


def observed(trips: Sequence[Trip]) -> list[str]:
    return list(dict.fromkeys(name for trip in trips for each in trip for name in each.readings))


def watched(model: Model, trips: Sequence[Trip]) -> str:
    """The first signal that both has a limit and was recorded, else the first that was recorded."""
    if not (signals := observed(trips)):
        raise InputError("there are no readings in it")
    limited = (name for each in model.constraints for name in sorted(each.unsafe.names()) if name in signals)
    return next(limited, signals[0])


def default_every(period: float) -> float:
    return rounded(5 * period, 3)


def rounded(value: float, digits: int = 4) -> float:
    return float(f"{value:.{digits}g}")
