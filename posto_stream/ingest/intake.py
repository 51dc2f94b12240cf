"""The one path from a payload to records, for live and recorded data. It does no I/O and reads no clock."""

from collections.abc import Callable, Mapping
from typing import Any
from zlib import crc32

import msgspec
from msgspec.structs import replace

from posto_stream.errors import InputError, suggestion
from posto_stream.events import Status
from posto_stream.ingest import fields, payloads
from posto_stream.ingest.clock import Clock
from posto_stream.ingest.fields import MISSING, lookup
from posto_stream.ingest.mapper import Values, addressed, raw_value, read_values, stream_name
from posto_stream.ingest.mapping import MappingConfig, SignalConfig
from posto_stream.ingest.ordering import REMEMBERED
from posto_stream.ingest.payloads import Rejected
from posto_stream.ingest.streams import Stream
from posto_stream.model.model import Model
from posto_stream.monitor.settings import Settings
from posto_stream.records import DEFAULT_STREAM, Record

MAX_STREAM_NAME = 200

PATIENCE = 50
"""A mapped field that none of this many messages had is reported."""

Items = list[Record | Status]

_AS_NAMED = SignalConfig()


def check_mapping(mapping: MappingConfig, model: Model) -> None:
    """Raise InputError if the mapping cannot serve this model."""
    known = (*model.signals, *model.inputs)
    for name in mapping.signals:
        if name not in known:
            raise InputError(
                f"signals.{name}: the model has no such signal or input{suggestion(name, known)}"
            )
    if mapping.time.field and mapping.time.unit != "step":
        _need_step_seconds(model)


def _need_step_seconds(model: Model) -> None:
    if not (model.step_seconds or model.transitions):
        raise Rejected(
            "time",
            'times in seconds need "step_seconds" in the model; '
            'if a field counts steps, name it under [time] with unit = "step"',
        )


class Intake:
    """`late_records` is the monitor's setting: how many records back a late one can be put in its place."""

    def __init__(
        self,
        mapping: MappingConfig,
        model_for: Callable[[str], Model],
        late_records: int = Settings().late_records,
    ) -> None:
        self._mapping, self._model_for, self._window = mapping, model_for, late_records
        self._clock = Clock(mapping.time)
        self._streams: dict[str, Stream] = {}
        self._unnamed = mapping.stream.name or DEFAULT_STREAM
        self._plain = mapping.is_native and not (
            mapping.sign_off or mapping.stream.field or mapping.stream.topic
        )
        self._quick_json = self._plain and mapping.payload != "msgpack" and not mapping.sequence
        self._unseen = {name for name, signal in mapping.signals.items() if signal.field}
        self._seen_instead: dict[str, None] = {}
        self._messages = 0

    def accept(
        self,
        payload: bytes | Mapping[str, Any],
        *,
        topic: str = "",
        stream: str = "",
        arrival: float | None = None,
        retained: bool = False,
    ) -> Items:
        """What one message amounts to, which may be nothing. If it raises Rejected, nothing has changed.

        `stream` is what the source's wildcards matched, and `arrival` is in epoch seconds.
        """
        if not isinstance(payload, bytes):
            return self._message(dict(payload), topic, stream, arrival, retained)
        if len(payload) > self._mapping.max_message_bytes:
            limit = self._mapping.max_message_bytes
            raise Rejected("size", f"the message has {len(payload):,} bytes; max_message_bytes is {limit:,}")
        if self._quick_json and payload[:1] == b"{" and (native := payloads.quick_native(payload)):
            record = native.record(stream or self._unnamed)
            return self._native(record, crc32(payload), native.seq, topic, arrival, retained)
        if line := payloads.parse_lg(payload, stream or self._unnamed):
            if self._mapping.stream.topic and not self._mapping.stream.field:
                line = replace(line, stream=stream_name(self._mapping, None, topic, stream))
            return self._native(line, crc32(payload), None, topic, arrival, retained)
        return self._message(self._decode(payload, topic), topic, stream, arrival, retained)

    def save(self, stream: str, newest: int = REMEMBERED) -> bytes:
        """With the memory of this many records, by which duplicates are known."""
        return (self._streams.get(stream) or self._new_stream(stream)).save(newest)

    def restore(self, stream: str, data: bytes) -> None:
        restored = self._new_stream(stream)
        restored.restore(data)
        self._streams[stream] = restored

    def forget(self, stream: str) -> None:
        self._streams.pop(stream, None)

    def _new_stream(self, name: str) -> Stream:
        return Stream(name, self._mapping.time, self._window)

    def _stream(self, name: str) -> Stream:
        return self._streams.get(name) or self._streams.setdefault(name, self._new_stream(name))

    def _model(self, name: str) -> Model:
        if name not in self._streams and (
            len(name) > MAX_STREAM_NAME or name != name.encode(errors="replace").decode()
        ):
            raise Rejected("stream", f"a stream's name must be text of at most {MAX_STREAM_NAME} characters")
        return self._model_for(name)

    def _decode(self, payload: bytes, topic: str) -> Any:
        """Topics of one value each also carry words and empty payloads."""
        try:
            return payloads.decode(payload, self._mapping.payload)
        except Rejected as error:
            text, signals = payload.decode(errors="replace").strip(), self._mapping.signals.values()
            by_topic = bool(signals) and all(signal.topic for signal in signals)
            plain = error.reason == "syntax" and text[:1] not in ("{", "[")
            if plain and (by_topic or self._signs_off(text, topic)):
                return text
            raise

    def _signs_off(self, message: Any, topic: str) -> bool:
        config = self._mapping.sign_off
        return bool(
            config
            and (config.topic is None or fields.match_topic(config.topic, topic) is not None)
            and (
                config.payload is None
                or (type(message) is not dict and str(message).lower() == config.payload.lower())
            )
            and fields.satisfies(message, config.where)
        )

    def _message(
        self, message: Any, topic: str, matched: str, arrival: float | None, retained: bool
    ) -> Items:
        mapping = self._mapping
        if not (mapping.sign_off and self._signs_off(message, topic)):
            return self._readings(message, topic, matched, arrival, retained)
        name = stream_name(mapping, message, topic, matched, mapping.sign_off.topic)
        self._model(name)
        try:  # a last message may hold readings too
            items = self._readings(message, topic, matched, arrival, retained)
        except Rejected:
            items = []
        return [*items, self._stream(name).sign_off()]

    def _readings(
        self, message: Any, topic: str, matched: str, arrival: float | None, retained: bool
    ) -> Items:
        mapping = self._mapping
        wanted = not mapping.where or fields.satisfies(message, mapping.where)
        signals = addressed(mapping.signals, message, topic) if wanted else {}
        found = self._find(signals, message)
        if (mapping.is_native and (type(message) is not dict or "state" in message)) or (
            not found and payloads.is_native(message)
        ):
            return self._native_message(message, topic, matched, arrival, retained)
        if not wanted or (mapping.signals and not signals):
            return self._count_only(message, topic, matched)
        pattern = next((signals[name].topic for name in found or signals), None)
        name = stream_name(mapping, message, topic, matched, pattern)
        model = self._model(name)
        if mapping.is_native or not mapping.signals:
            signals = dict.fromkeys((*model.signals, *model.inputs), _AS_NAMED) | signals
            found = self._find(signals, message)
        try:
            if not found:
                paths = (signal.field or name for name, signal in signals.items())
                raise Rejected("unmapped", fields.never_appeared(paths, fields.paths(message)))
            values = read_values(found, signals, message, model.inputs)
            items = (
                self._place(values, message, model, name, arrival, retained)
                if values.state or values.inputs
                else []
            )
        except Rejected as error:
            error.stream = name
            raise
        if self._unseen:
            items += self._report_unseen(found, message, name)
        return self._count(message, topic, name) + items if mapping.sequence else items

    @staticmethod
    def _find(signals: Mapping[str, SignalConfig], message: Any) -> dict[str, Any]:
        raw = ((name, raw_value(name, signal, message)) for name, signal in signals.items())
        return {name: value for name, value in raw if value is not MISSING}

    def _place(
        self, values: Values, message: Any, model: Model, name: str, arrival: float | None, retained: bool
    ) -> Items:
        config = self._mapping.time
        _check_fit(Record(0, values.state, values.inputs, name), model)
        in_steps = config.unit == "step" or (
            not config.field and lookup(message, "t") is not MISSING and not config.unit
        )
        field = config.field or ("t" if in_steps else None)
        if field is None:
            if arrival is None:
                listed = ", ".join(list(fields.paths(message))[: fields.MAX_LISTED])
                raise Rejected("time", f"no step `t`: set `field` under [time] to one of {listed}")
            _need_step_seconds(model)
            return self._stream(name).timed(values, arrival, model, False, retained)
        stamp = lookup(message, field)
        if stamp is MISSING:
            raise Rejected("time", fields.never_appeared([field], fields.paths(message)))
        try:
            if fields.is_blank(stamp):
                raise ValueError("the time is empty")
            time = fields.number(stamp) if in_steps else self._clock.seconds(stamp)
        except (ValueError, OverflowError) as error:
            raise Rejected("time", f"{field}: {error}") from None
        if in_steps:
            t = int(time) if time.is_integer() else time
            record = Record(
                t,
                values.state,
                values.inputs or None,
                name,
                None,
                values.deviations or None,
                values.periods or None,
            )
            _check_fit(record, model)
            return self._stream(name).stepped(record, crc32(msgspec.msgpack.encode(values)), model, retained)
        _need_step_seconds(model)
        return self._stream(name).timed(
            values, time, model, True, retained and not self._fresh(time, arrival)
        )

    def _native_message(
        self, message: Any, topic: str, matched: str, arrival: float | None, retained: bool
    ) -> Items:
        native = payloads.native(message)
        native.stream = stream_name(self._mapping, message, topic, matched)
        record = native.record(native.stream)
        number = self._sequence_number(message) if self._mapping.sequence else native.seq
        return self._native(record, crc32(repr(record).encode()), number, topic, arrival, retained)

    def _native(
        self,
        record: Record,
        checksum: int,
        number: int | None,
        topic: str,
        arrival: float | None,
        retained: bool,
    ) -> Items:
        model = self._model(record.stream)
        if self._mapping.signals:
            record = self._with_tolerances(record, model)
        _check_fit(record, model)
        if type(record.t) is float and not model.transitions:
            record = replace(record, t=int(record.t))
        stream = self._stream(record.stream)
        items = stream.stepped(record, checksum, model, retained and not self._fresh(record.time, arrival))
        if number is None or not abs(number) < 2**63:
            return items
        sequence = self._mapping.sequence
        return stream.count(number, topic, sequence.modulo if sequence else None) + items

    def _with_tolerances(self, record: Record, model: Model) -> Record:
        state = record.state
        if not isinstance(state, Mapping) and len(state) != len(model.states):
            return record
        values = Values()
        for name, reading in (
            state.items() if isinstance(state, Mapping) else zip(model.states, state, strict=True)
        ):
            values.observe(name, self._mapping.signals.get(name, _AS_NAMED), reading)
        deviations, periods = (
            {**values.deviations, **(record.deviations or {})},
            {**values.periods, **(record.periods or {})},
        )
        return replace(record, state=values.state, deviations=deviations or None, periods=periods or None)

    def _fresh(self, time: float | None, arrival: float | None) -> bool:
        return time is not None and arrival is not None and abs(arrival - time) <= self._mapping.time.fresh

    def _sequence_number(self, message: Any) -> int | None:
        number = lookup(message, self._mapping.sequence.field) if self._mapping.sequence else None
        return number if type(number) is int and abs(number) < 2**63 else None

    def _count(self, message: Any, topic: str, name: str) -> Items:
        number, config = self._sequence_number(message), self._mapping.sequence
        if number is None or config is None or name not in self._streams:
            return []
        return self._streams[name].count(number, topic, config.modulo)

    def _count_only(self, message: Any, topic: str, matched: str) -> Items:
        """A message that is filtered out has used up a sequence number all the same."""
        if self._sequence_number(message) is None:
            return []
        try:
            return self._count(message, topic, stream_name(self._mapping, message, topic, matched))
        except Rejected:
            return []

    def _report_unseen(self, found: Mapping[str, Any], message: Any, name: str) -> Items:
        self._unseen -= found.keys()
        self._messages += 1
        if len(self._seen_instead) < 1000:
            self._seen_instead.update(dict.fromkeys(fields.paths(message)))
        if self._messages < PATIENCE or not self._unseen:
            return []
        wanted = sorted(str(self._mapping.signals[each].field) for each in self._unseen)
        self._unseen = set()
        detail = f"after {PATIENCE} messages, {fields.never_appeared(wanted, self._seen_instead)}"
        return [Status(name, None, "missing_field", detail)]


def _check_fit(record: Record, model: Model) -> None:
    """A record that the monitor would refuse must not move the stream's clock."""
    try:
        model.readings(record)
    except InputError as error:
        raise Rejected("model", str(error), record.stream) from None
