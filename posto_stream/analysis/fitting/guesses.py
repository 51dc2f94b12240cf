"""What a first fit can work out from the recording, so that the user need not say it."""

import keyword
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from posto_stream.analysis.trips import Trip, rounded, series, span_of
from posto_stream.errors import InputError
from posto_stream.ingest.fields import match_topic
from posto_stream.ingest.mapping import MappingConfig
from posto_stream.replay.logs import read_log
from posto_stream.replay.recordings import survey, topic_of

_CLOCKS = (
    "header.stamp.sec", "header.stamp.secs", "message.time_boot_ms", "message.time_usec",
    "timestamp", "time", "datetime", "date_time", "stamp", "tst", "ts", "time_s", "time_ms", "seconds", "t",
)  # fmt: skip


def signals_needed(path: Path) -> InputError:
    if path.suffix.lower() == ".lg":
        list(read_log(path))  # a bad line is the better explanation
        return InputError(f"{path}: a .lg log does not name its signals; give its equations with --model")
    lines = [f"{path}: say what to model, as in --signal speed=FIELD. Its numeric fields are:"]
    for topic, found in survey(path).items():
        numeric = [
            name.removeprefix("message.") for name, value in found.items() if type(value) in (int, float)
        ]
        numeric = [name for name in numeric if not name.startswith("header.")]
        lines.append(f"  {f'--topic {topic}: ' if topic else ''}{', '.join(numeric[:40]) or 'none'}")
    return InputError("\n".join(lines[:200]))


def time_field(path: Path, mapping: MappingConfig) -> str | None:
    """A field with one of the usual names for a clock, in every kind of message that has a signal."""
    wanted = {name: signal.field or name for name, signal in mapping.signals.items()}
    kinds = [
        {name.lower(): name for name in found}
        for topic, found in survey(path).items()
        if any(
            match_topic(topic_of(signal, mapping, path), topic) is not None
            and (wanted[name] in found or f"message.{wanted[name]}" in found)
            for name, signal in mapping.signals.items()
        )
    ]
    for clock in _CLOCKS:
        if kinds and all(clock in kind for kind in kinds):
            return "header.stamp" if clock.startswith("header.") else kinds[0][clock].removeprefix("message.")
    return None


def tolerance(trips: Sequence[Trip], signal: str) -> float:
    """Three deviations of the signal's own scatter, or a small share of its range if it has little."""
    parts = [series(trip, signal).values for trip in trips]
    bends = abs(np.concatenate([np.diff(values, 2) for values in parts]))
    scatter = 1.4826 * np.median(bends) / np.sqrt(6) if len(bends) else 0.0
    return rounded(max(3 * scatter, 0.003 * np.ptp(span_of(trips, signal)), 1e-6), 2)


def envelope(trips: Sequence[Trip], signal: str) -> list[dict[str, str]]:
    """Limits a quarter of the recorded range outside it, to stand in for the user's own."""
    low, high = span_of(trips, signal)
    room = max((high - low) / 4, 4 * max(series(trip, signal).tolerances.max(initial=0) for trip in trips))
    digits = 1 - int(np.floor(np.log10(room)))
    return [
        {"unsafe": f"{signal} {op} {round(float(value), digits)}"}
        for op, value in ((">", high + room), ("<", low - room))
    ]


def check_name(name: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name) or name in ("t", "dt"):
        raise InputError(f"{name!r} cannot be a signal's name; give it one, as in --signal speed=FIELD")
