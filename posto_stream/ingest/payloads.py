"""Bytes to messages, and the product's own two record formats: the `.lg` line and native JSON."""

import json
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Literal

import msgspec
from msgspec import Struct

from posto_stream.errors import InputError
from posto_stream.records import DEFAULT_STREAM, Handling, Interval, Reading, Record
from posto_stream.schemas import convert

MAX_NESTING = 32

Reason = Literal[
    "size", "nesting", "syntax", "schema", "unmapped", "time", "value", "stream", "stream_limit", "model"
]
Format = Literal["auto", "json", "msgpack"]


class Rejected(InputError):
    """A message that cannot be used. `reason` is from a small set, since it becomes a metric label."""

    def __init__(self, reason: Reason, detail: str, stream: str = "") -> None:
        super().__init__(reason, detail, stream)
        self.reason, self.stream = reason, stream
        self.detail = detail if len(detail) <= 1500 else detail[:1500] + "..."

    def __str__(self) -> str:
        return self.detail


class Native(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A record as JSON."""

    t: int | float
    state: dict[str, Reading | None] | tuple[Reading, ...]
    inputs: dict[str, float] | None = None
    stream: str | int | None = None
    time: float | None = None
    seq: int | None = None
    deviations: dict[str, float] | None = None
    periods: dict[str, float] | None = None
    handling: Handling = "sample"
    at_step: dict[str, Interval] | None = None

    def record(self, stream: str) -> Record:
        state: Any = self.state
        if type(state) is dict and None in state.values():
            state = {name: reading for name, reading in state.items() if reading is not None}
        for widths in (self.deviations, self.periods):
            if widths and not all(0 < width < 1e300 for width in widths.values()):
                raise Rejected("value", "deviations and periods must be above 0")
        if self.at_step and not all(
            name in state and -1e300 < low <= high < 1e300 for name, (low, high) in self.at_step.items()
        ):
            raise Rejected("value", "at_step must hold finite intervals for signals in state")
        name = stream if self.stream in (None, "") else str(self.stream)
        return Record(
            self.t, state, self.inputs, name, self.time,
            self.deviations, self.periods, self.handling, self.at_step,
        )  # fmt: skip


_decode_native = msgspec.json.Decoder(Native).decode
_decode_intervals = msgspec.json.Decoder(tuple[Interval, ...]).decode

_NUMBER = rb"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf)"
_PAIR = re.compile(rb"\s*[\[(]\s*(%s)\s*,\s*(%s)\s*[\])]\s*(?:,\s*|(?=\Z))" % (_NUMBER, _NUMBER), re.I)
_NUMPY_SCALAR = re.compile(rb"np\.float(?:32|64)\(([^()]*)\)")
LG_STEP = re.compile(rb"\s*t\s*=\s*(%s)\s*:" % _NUMBER, re.I)


def parse_record(payload: bytes, stream: str = DEFAULT_STREAM) -> Record:
    """A `.lg` line or a native JSON record. `stream` serves if the record names none."""
    if record := parse_lg(payload, stream):
        return record
    return (quick_native(payload) or native(decode(payload))).record(stream)


def format_record(record: Record) -> bytes:
    """A `.lg` line if that can hold the record, else native JSON. There is no line end."""
    state = record.state
    if isinstance(state, Mapping) or record != Record(record.t, state):
        return format_json(record)
    pairs = (reading if hasattr(reading, "__len__") else (reading, reading) for reading in state)
    intervals = [[float(low), float(high)] for low, high in pairs]  # type: ignore[misc]
    return f"t={record.t}: {intervals}".encode()


def format_json(record: Record) -> bytes:
    return msgspec.json.encode(record, enc_hook=lambda value: value.tolist())  # NumPy's numbers


def parse_lg(payload: bytes, stream: str) -> Record | None:
    """None if the payload does not start like a `.lg` line."""
    if not (start := LG_STEP.match(payload)):
        return None
    step, rest = start[1], payload[start.end() :]
    try:
        intervals = _decode_intervals(rest)
    except msgspec.DecodeError:
        intervals = _python_intervals(rest)
    if len(step) < 19 and step.isdigit():
        return Record(int(step), intervals, None, stream)
    t = float(step)
    return Record(int(t) if t.is_integer() else t, intervals, None, stream)


def _python_intervals(text: bytes) -> tuple[Interval, ...]:
    """What Python prints and JSON does not allow: tuples, `.5`, `nan`, `np.float64(0.5)`."""
    text = _NUMPY_SCALAR.sub(rb"\1", text.partition(b"#")[0]).strip()
    found, position, end = [], 1, len(text) - 1
    while pair := _PAIR.match(text, position, end):
        found.append((float(pair[1]), float(pair[2])))
        position = pair.end()
    if position != end or text[:1] + text[-1:] not in (b"[]", b"()"):
        raise Rejected("syntax", f"expected [[low, high], ...] after the step, found {_excerpt(text)}")
    return tuple(found)


def quick_native(payload: bytes) -> Native | None:
    """The usual case in one call. None leaves the payload to `decode` and `native`, which explain."""
    try:
        return _decode_native(payload)
    except ValueError:
        return None


def is_native(message: Any) -> bool:
    return type(message) is dict and "t" in message and isinstance(message.get("state"), dict | list)


def native(message: Any) -> Native:
    """Keys of the sender's own are ignored, unless they look like a misspelling of ours."""
    known = Native.__struct_fields__
    if isinstance(message, dict):
        absent = [key for key in known if key not in message]
        message = {
            key: value
            for count, (key, value) in enumerate(message.items())
            if key in known or (count < 30 and get_close_matches(str(key).lower()[:20], absent, 1, 0.8))
        }
    try:
        return convert(message, Native)
    except InputError as error:
        raise Rejected("schema", f"not a record: {error}") from None


def decode(payload: bytes, kind: Format = "auto") -> Any:
    """JSON or MessagePack. No JSON text starts with a byte that starts a MessagePack map, array or float."""
    packed = kind == "msgpack" or (kind == "auto" and b"\x80" <= payload[:1] < b"\xe0")
    try:
        message = msgspec.msgpack.decode(payload) if packed else _decode_json(payload)
        if packed or payload.count(b"[") + payload.count(b"{") > MAX_NESTING:
            _check_nesting(message)
    except RecursionError:
        raise Rejected("nesting", f"the message is nested more than {MAX_NESTING} deep") from None
    except (ValueError, OverflowError) as error:
        if not packed and (why := wrong_encoding(payload)):
            raise Rejected("syntax", why) from None
        wanted = "MessagePack" if packed else "JSON or a line such as t=0: [[0.1, 0.2]]"
        raise Rejected("syntax", f"expected {wanted}, found {_excerpt(payload)} ({error})") from None
    return message


def wrong_encoding(text: bytes) -> str | None:
    """PowerShell's `>` and Notepad's "Unicode" write UTF-16."""
    encoding = json.detect_encoding(text)[:6].upper()
    return f"the text seems to be {encoding}; it must be UTF-8" if encoding in ("UTF-16", "UTF-32") else None


def _decode_json(payload: bytes) -> Any:
    try:
        return msgspec.json.decode(payload)
    except msgspec.DecodeError:
        return json.loads(payload.decode("utf-8-sig"))  # senders write NaN, which JSON lacks


def _check_nesting(message: Any) -> None:
    level = [message]
    for _ in range(MAX_NESTING + 1):
        groups = [
            each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)
        ]
        if not groups:
            return
        level = [each for group in groups for each in group]
    raise RecursionError


def _excerpt(text: bytes) -> str:
    return repr(text[:60].strip().decode(errors="replace")) + "..." * (len(text) > 60)
