"""Exports of dashboards and databases often begin with the latest row."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from posto_stream.ingest import fields
from posto_stream.ingest.clock import Clock
from posto_stream.ingest.mapper import stream_name
from posto_stream.ingest.mapping import MappingConfig
from posto_stream.replay.entries import Entry

SAMPLE = 200
"""The order is judged by this many entries."""


def oldest_first(
    entries: Iterator[Entry], mapping: MappingConfig, decode: Callable[[Entry], Any], tolerated: int
) -> Iterator[Entry]:
    """The entries, turned round if time runs backwards. `tolerated` steps back are only late records."""
    start = list(islice(entries, SAMPLE))
    clock = Clock(replace(mapping.time, unit=mapping.time.unit or "ns"))  # any unit gives the same order
    latest: dict[str, float] = {}
    falls = rises = 0
    for message in map(decode, start):
        try:
            time = clock.seconds(fields.lookup(message, mapping.time.field or "t"))
            stream = stream_name(mapping, message, "", "")
        except (ValueError, OverflowError):
            continue  # the intake will explain
        falls += time < latest.get(stream, time)
        rises += time > latest.get(stream, time)
        latest[stream] = time
    yield from reversed([*start, *entries]) if falls > tolerated + 10 * rises else chain(start, entries)
