"""What a slower, noisier link would have delivered of a recorded trip."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from posto_stream.analysis.trips import Moment, Trip
from posto_stream.ingest.mapper import Values
from posto_stream.ingest.mapping import TimeConfig
from posto_stream.ingest.streams import Stream
from posto_stream.model.model import Model
from posto_stream.records import Record

SIGMAS = 3.0
"""The noise added to a flat box has a deviation of its tolerance over this."""


class Link(NamedTuple):
    every: float  # seconds between two messages of a kind
    period: float  # the same in the recording
    phase: float  # the share of `every` that passes before the first
    time: TimeConfig
    noise: np.random.Generator | None


def delivered(trip: Trip, model: Model, link: Link) -> Iterator[tuple[int, Record]]:
    """The records, each with its place in the trip."""
    stream = Stream("backtest", link.time, 0)
    start = trip[0].time + link.every * link.phase - link.period / 2
    due: dict[tuple[str, ...], float] = {}  # for each kind of message
    for at, moment in enumerate(trip):
        kind = (*moment.readings, *(moment.record.inputs or ()))
        if moment.time < due.get(kind, start):
            continue
        due[kind] = moment.time + link.every - min(link.period, link.every) / 2
        values = _sensed(moment, link.noise)
        if moment.record.time is None:
            yield at, replace(moment.record, state=values.state, handling="sample")
        else:
            items = stream.timed(values, moment.time, model, stamped=True, stale=False)
            yield from ((at, item) for item in items if type(item) is Record)


def _sensed(moment: Moment, noise: np.random.Generator | None) -> Values:
    record = moment.record
    values = Values({}, dict(record.inputs or {}), dict(record.deviations or {}), dict(record.periods or {}))
    for name, (low, high) in moment.readings.items():
        normal, tolerance = noise.standard_normal() if noise else 0.0, (high - low) / 2
        if name in values.deviations:
            error = values.deviations[name] * normal
        else:
            error = tolerance * min(max(normal / SIGMAS, -1), 1)
        values.state[name] = (low + error, high + error)
    return values
