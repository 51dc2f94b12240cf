"""One stream's memory: it gives each record its step and its handling."""

import math
from itertools import islice
from zlib import crc32

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from posto_stream.errors import InputError
from posto_stream.events import Status
from posto_stream.ingest.alignment import Alignment
from posto_stream.ingest.mapper import Values
from posto_stream.ingest.mapping import TimeConfig
from posto_stream.ingest.ordering import NEW_SEGMENT, Duplicates, Place, Timeline, missed
from posto_stream.ingest.payloads import Rejected
from posto_stream.model.model import Model
from posto_stream.records import Handling, Record

ARRIVAL_JITTER = 0.05
"""Seconds by which a time of arrival is taken to be off, unless the configuration says."""

MAX_COUNTERS = 64
REORDERED = 32
"""A sequence number at most this far back came late. One further back has started again."""

_FORMAT = 1
_WHY = {
    "silence": "a silence longer than time.max_gap",
    "clock_set_back": "the sender's clock went back",
    "after_wild": "the previous timestamp was wild",
    "retained": "a retained message of unknown or great age",
    "resumed": "the first message after a sign-off or a retained one",
}


class _Saved(Struct):
    format: int
    timeline: Timeline
    alignment: Alignment
    seen: list[tuple[float, int]]
    counters: dict[str, int]
    origin: tuple[float, float] | None
    broken: bool


class Stream:
    def __init__(self, name: str, config: TimeConfig, window: int) -> None:
        self.name, self._config, self._window = name, config, window
        self._timeline, self._alignment, self._duplicates = Timeline(), Alignment(), Duplicates()
        self._counters: dict[str, int] = {}  # the latest sequence number on each topic
        self._origin: tuple[float, float] | None = None  # a time in seconds, and its step
        self._broken = False  # nothing is known of the time between the last record and the next

    def stepped(self, record: Record, checksum: int, model: Model, stale: bool) -> list[Record | Status]:
        """Take a record that has its step already. `stale`: it was retained, and may be old."""
        t = record.t
        if self._duplicates.repeats(t, checksum):
            return [Status(self.name, t, "duplicate", time=record.time)]
        max_gap = self._config.max_gap / model.step_seconds if model.step_seconds else math.inf
        place = self._timeline.place(t, self._window, max_gap)
        if record.handling != "sample":
            if record.handling == "gap":
                self._timeline.restart(t)
                self._broken = False
            if record.handling != "check" or place not in NEW_SEGMENT:
                return [record]
        if place == "next" and not (stale or self._broken):
            return [record]
        if why := self._why_new_segment(place, stale):
            if place != "silence":
                self._restart(t, place)
            self._broken = False
            return self._segment(replace(record, handling="gap"), why)
        return self._late(replace(record, handling="check")) if place == "late" else [record]

    def timed(
        self, values: Values, seconds: float, model: Model, stamped: bool, stale: bool
    ) -> list[Record | Status]:
        """Take readings with a time in seconds: the sender's if `stamped`, else that of their arrival."""
        step_seconds = model.step_seconds or 1.0
        origin = self._origin or (seconds, 0)
        time = origin[1] + (seconds - origin[0]) / step_seconds
        if not abs(time) < 2**52:
            raise Rejected("time", f"the time {seconds} s is too many steps from the stream's start")
        t = time if model.transitions else round(time)
        if stamped and self._duplicates.repeats(seconds, crc32(msgspec.msgpack.encode(values))):
            return [Status(self.name, t, "duplicate", time=seconds)]
        self._origin, timeline = origin, self._timeline
        max_gap = max(self._config.max_gap / step_seconds, 1)
        lags = bool(timeline.recent) and timeline.recent[-1] - max_gap <= t < timeline.recent[-1]
        lags = lags and self._alignment.lags(values, time)
        place = timeline.place(t, self._window, max_gap, zero=time - seconds / step_seconds, lags=lags)
        handling: Handling = "gap"
        if why := self._why_new_segment(place, stale):
            if place == "clock_set_back":
                t = timeline.recent[-1] + 1  # steps go on counting through a reboot
            if place != "silence":
                self._restart(t, place)
            self._origin, time, self._alignment = (seconds, t), t, Alignment()
        else:
            sampled = place != "late" and self._alignment.stands_for(values, time, t)
            handling = "sample" if sampled else "check"
        self._alignment.note(values, time, t, handling != "check")
        at_step = None
        if handling == "sample":
            jitter = self._config.jitter
            jitter = (0.0 if stamped else ARRIVAL_JITTER) if jitter is None else jitter
            at_step = self._alignment.at_step(values, t - time, jitter / step_seconds)
        record = Record(
            t, values.state, values.inputs or None, self.name, seconds,
            values.deviations or None, values.periods or None, handling, at_step,
        )  # fmt: skip
        self._broken = stale and not stamped
        return self._segment(record, why) if why else self._late(record) if place == "late" else [record]

    def count(self, number: int, topic: str, modulo: int | None) -> list[Record | Status]:
        """Take a sequence number, and report any that were skipped."""
        last = self._counters.get(topic)
        lost = 0 if last is None else missed(last, number, modulo)
        if (lost >= 0 or lost < -REORDERED or number < 2) and (
            last is not None or len(self._counters) < MAX_COUNTERS
        ):
            self._counters[topic] = number
        if lost <= 0:
            return []
        detail = f"{lost} message{'s' * (lost > 1)} missing between sequence numbers {last} and {number}"
        return [Status(self.name, self._latest, "sequence_gap", detail)]

    def sign_off(self) -> Status:
        self._broken = bool(self._timeline.recent)
        self._counters.clear()
        return Status(self.name, self._latest, "signed_off")

    def save(self, newest: int) -> bytes:
        seen = list(islice(reversed(self._duplicates.seen), newest))[::-1]
        parts = (self._timeline, self._alignment, seen, self._counters)
        return msgspec.msgpack.encode(_Saved(_FORMAT, *parts, self._origin, self._broken))

    def restore(self, data: bytes) -> None:
        try:
            saved = msgspec.msgpack.decode(data, type=_Saved)
        except ValueError as error:
            raise InputError(f"the saved order of records is damaged: {error}") from None
        if saved.format != _FORMAT:
            raise InputError(f"the saved order of records has format {saved.format}, not {_FORMAT}")
        self._timeline, self._alignment = saved.timeline, saved.alignment
        self._duplicates, self._counters = Duplicates(saved.seen), saved.counters
        self._origin, self._broken = saved.origin, saved.broken

    @property
    def _latest(self) -> int | float | None:
        return self._timeline.recent[-1] if self._timeline.recent else None

    def _why_new_segment(self, place: Place, stale: bool) -> str | None:
        if stale or place in NEW_SEGMENT:
            return _WHY["retained" if stale else place]
        return _WHY["resumed"] if self._broken and place == "next" else None

    def _restart(self, t: float, place: Place) -> None:
        self._timeline.restart(t)
        if place == "clock_set_back":
            self._duplicates.keep_last()

    def _segment(self, record: Record, why: str) -> list[Record | Status]:
        return [Status(self.name, record.t, "segment", why, time=record.time), record]

    def _late(self, record: Record) -> list[Record | Status]:
        detail = "too late to be put in its place; checked against the constraints only"
        return [Status(self.name, record.t, "late", detail, time=record.time), record]
