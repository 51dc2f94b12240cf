"""A recording as columns of numbers, with no model of what happens between its samples."""

import math
from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from posto_stream.analysis.fitting.guesses import time_field
from posto_stream.errors import InputError, suggestion
from posto_stream.ingest import fields, payloads
from posto_stream.ingest.clock import Clock
from posto_stream.ingest.mapper import addressed, raw_value, read_values, stream_name
from posto_stream.ingest.mapping import MappingConfig, SignalConfig
from posto_stream.records import Reading, Record
from posto_stream.replay.entries import Entry, Progress
from posto_stream.replay.recordings import message_of, read_messages, read_recording, survey

Unit = Literal["seconds", "steps", "samples"]

ARRIVAL = "arrival"
"""In place of a field: the time at which a bag or a tlog noted each message."""

_SURVEYED = 20_000


class Trace(NamedTuple):
    signals: dict[str, np.ndarray]
    times: np.ndarray
    unit: Unit
    first_whole: int  # the first sample by which every signal has been heard of
    intervals: bool  # some readings were intervals, and these are their middles


class _Sample(NamedTuple):
    stream: str
    time: float | None
    readings: Mapping[str, Reading]


class Recording:
    """`states` name the intervals of `.lg` lines. `topic` serves for fields that the mapping leaves out."""

    def __init__(self, path: Path, mapping: MappingConfig, states: Sequence[str], topic: str | None) -> None:
        self.path, self.mapping, self.states, self.topic = path, mapping, states, topic
        self._intervals = self._has_topics = False
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{path}: a recording is read more than once, so save it as a file first")
        self._own_format = _is_record(next(self._entries(), None), mapping)
        if self._own_format:
            found = (self._own(entry).readings for entry in islice(self._entries(), _SURVEYED))
        else:
            kinds = survey(path, _SURVEYED).items()
            self._has_topics = any(own for own, _ in kinds)
            found = (each for own, each in kinds if fields.match_topic(topic or "#", own) is not None)
        self.fields = list(dict.fromkeys(name.removeprefix("message.") for each in found for name in each))
        if not self.fields:
            for entry in islice(self._entries(), 1 if topic is None else 0):
                self._own(entry)  # to say what is wrong with it
            raise InputError(f"{path}: there are no samples{f' on the topic {topic!r}' * bool(topic)}")

    def read(self, names: Collection[str], stream: str | None, progress: Progress) -> Trace:
        """A signal keeps its value through messages that lack it. An empty cell is NaN."""
        samples, unit = self._samples(names, progress)
        times, values = array("d"), array("d")
        latest, heard, at_this_time = dict.fromkeys(names, math.nan), set[str](), set[str]()
        streams: dict[str, None] = {}
        first_whole = 0
        for place, (own_stream, time, readings) in samples:
            streams[own_stream] = None
            if own_stream != (stream or next(iter(streams))) or (names and not readings):
                continue
            if time is None:
                time, unit = len(times), "samples"
            if not abs(time) < 2**53:
                raise InputError(f"{place}: the time is {time}")
            if times and time < times[-1]:
                raise InputError(
                    f"{place}: the time falls from {times[-1]:.15g} to {time:.15g} {unit}; "
                    f"sort the recording, or choose another clock, such as --time {ARRIVAL} in a bag or tlog"
                )
            if times and time == times[-1] and at_this_time.isdisjoint(readings):
                del times[-1], values[len(values) - len(latest) :]  # one sample, sent in parts
                at_this_time.update(readings)
            else:
                at_this_time = set(readings)
            if len(heard) < len(latest):
                heard.update(readings)
                first_whole = len(times)
            latest.update(readings)  # type: ignore[arg-type]
            times.append(time)
            values.extend(map(self._middle, latest.values()))
        if streams and stream not in streams and (stream or len(streams) > 1):
            hint = suggestion(stream or "", streams)
            raise InputError(f"{self.path}: choose one of its streams with --stream{hint}")
        for name in latest.keys() - heard:
            field = self.mapping.signals.get(name, SignalConfig()).field or name
            ruled_out = f"no message with {field!r} is left by the filters and the stream"
            why = ruled_out if field in self.fields else fields.never_appeared([field], self.fields)
            raise InputError(f"{self.path}: {why}")
        columns = np.array(values).reshape(len(times), len(latest)).T.copy()
        return Trace(
            dict(zip(latest, columns, strict=True)), np.array(times), unit, first_whole, self._intervals
        )

    def _middle(self, reading: Reading) -> float:
        if not isinstance(reading, tuple):
            return reading
        self._intervals |= reading[0] != reading[1]
        return reading[0] / 2 + reading[1] / 2

    def _entries(self, progress: Progress = lambda share: None) -> Iterator[Entry]:
        return read_messages(self.path, self.mapping, progress)

    def _own(self, entry: Entry, names: Collection[str] | None = None) -> _Sample:
        try:
            record = _record(entry)
        except InputError as error:
            raise InputError(f"{entry.place}: {error}") from None
        state = record.state
        if not isinstance(state, Mapping):
            if len(state) != len(self.states):
                raise InputError(f"{entry.place}: name its {len(state)} intervals with --model or --states")
            state = dict(zip(self.states, state, strict=True))
        readings = {**state, **(record.inputs or {})}
        if names is not None:
            readings = {name: readings[name] for name in names if name in readings}
        return _Sample(record.stream, record.t, readings)

    def _samples(
        self, names: Collection[str], progress: Progress
    ) -> tuple[Iterator[tuple[str, _Sample]], Unit]:
        if self._own_format:
            return ((entry.place, self._own(entry, names)) for entry in self._entries(progress)), "steps"
        spelled = {name.lower(): name for name in self.fields} | {name: name for name in self.fields}
        signals = {}
        for name in names:
            signal = self.mapping.signals.get(name) or SignalConfig(spelled.get(name), self.topic)
            signals[name] = replace(
                signal, field=signal.field or (None if signal.topic else name),
                tolerance=0, relative_tolerance=0, tolerance_field=None, error="box",
            )  # fmt: skip
        mapping = replace(self.mapping, signals=signals)
        time = replace(mapping.time, field=mapping.time.field or time_field(self.path, mapping))
        if time.field == ARRIVAL and ARRIVAL not in self.fields:
            time = replace(time, field=None)
        if time.field == "t" and not time.unit and self._is_whole("t"):
            time = replace(time, unit="step")
        mapping = replace(mapping, time=time)
        # With topics, a field can stand in several, and that is checked message by message.
        read = read_recording if self._has_topics else read_messages
        unit: Unit = "steps" if time.unit == "step" else "seconds"
        return _mapped(read(self.path, mapping, progress), mapping), unit

    def _is_whole(self, field: str) -> bool:
        """Whether a field counts steps, as `t` does in the product's own records."""
        first = (
            fields.lookup(message_of(entry, self.mapping), field) for entry in islice(self._entries(), 20)
        )
        return all(type(value) is int and value < 9e8 for value in first)


def _record(entry: Entry) -> Record:
    if isinstance(entry.payload, bytes):
        return payloads.parse_record(entry.payload)
    return payloads.native(entry.payload).record("default")


def _is_record(entry: Entry | None, mapping: MappingConfig) -> bool:
    if entry and isinstance(entry.payload, bytes) and payloads.LG_STEP.match(entry.payload):
        return True
    return bool(entry and payloads.is_native(message_of(entry, mapping)))


def _mapped(entries: Iterator[Entry], mapping: MappingConfig) -> Iterator[tuple[str, _Sample]]:
    clock, field = Clock(mapping.time), mapping.time.field
    filtered = any(signal.topic or signal.where for signal in mapping.signals.values())
    for message, topic, time, place in entries:
        try:
            if isinstance(message, bytes):
                message = payloads.decode(message, mapping.payload)
            if mapping.where and not fields.satisfies(message, mapping.where):
                continue
            signals = addressed(mapping.signals, message, topic) if filtered else mapping.signals
            if not (readings := _readings(signals, message)):
                continue
            if field:
                if (stamp := fields.lookup(message, field)) is fields.MISSING:
                    raise InputError(fields.never_appeared([field], fields.paths(message)))
                time = clock.seconds(stamp)
            stream = stream_name(mapping, message, topic, "")
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        yield place, _Sample(stream, time, readings)


def _readings(signals: Mapping[str, SignalConfig], message: Any) -> dict[str, Reading]:
    readings: dict[str, Reading] = {}
    for name, signal in signals.items():
        raw = raw_value(name, signal, message)
        if type(raw) in (float, int) and abs(raw) < 1e150:
            readings[name] = raw * signal.scale + signal.offset
        elif raw is not fields.MISSING:
            readings[name] = read_values({name: raw}, signals, message, ()).state.get(name, math.nan)
    return readings
