"""Recordings of every format, as the messages that a live source would have delivered."""

from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any

from posto_stream.errors import InputError
from posto_stream.ingest import fields, payloads
from posto_stream.ingest.intake import Intake, check_mapping
from posto_stream.ingest.mapper import addressed, raw_value
from posto_stream.ingest.mapping import MappingConfig, SignalConfig
from posto_stream.model.model import Model
from posto_stream.records import Record
from posto_stream.replay import robot_logs
from posto_stream.replay.entries import Entry, Progress
from posto_stream.replay.logs import AnyPath, is_piped, numbered_lines, open_bytes
from posto_stream.replay.newest_first import oldest_first
from posto_stream.replay.tables import read_table

__all__ = ["Entry", "read_recording", "read_records"]

_TABLES = (".csv", ".tsv")
_ROBOT_LOGS = {
    ".bag": robot_logs.read_bag,
    ".db3": robot_logs.read_bag,
    ".mcap": robot_logs.read_mcap,
    ".tlog": robot_logs.read_tlog,
}


def read_records(
    path: AnyPath, model: Model, mapping: MappingConfig | None = None, progress: Progress | None = None
) -> Iterator[Record]:
    """A recording's records, as the live monitor would get them."""
    mapping = mapping or MappingConfig()
    check_mapping(mapping, model)
    intake = Intake(mapping, lambda _: model)
    for payload, topic, arrival, place in read_recording(path, mapping, progress):
        try:
            items = intake.accept(payload, topic=topic, arrival=arrival)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        yield from (item for item in items if type(item) is Record)


def read_recording(
    path: AnyPath, mapping: MappingConfig | None = None, progress: Progress | None = None
) -> Iterator[Entry]:
    """The messages that concern the mapping. A mapped field that never appears is an InputError."""
    mapping = mapping or MappingConfig()
    entries = read_messages(Path(path), mapping, progress or (lambda share: None))
    return entries if mapping.is_native or not mapping.signals else _relevant(entries, mapping, Path(path))


def read_messages(path: Path, mapping: MappingConfig, progress: Progress) -> Iterator[Entry]:
    """Every message, but for those on topics that the mapping rules out."""
    suffix, decode = path.suffix.lower(), partial(message_of, mapping=mapping)
    if suffix in _TABLES:
        yield from oldest_first(read_table(path, _named_fields(mapping), progress), mapping, decode, 1)
    elif reader := robot_logs.read_bag if path.is_dir() else _ROBOT_LOGS.get(suffix):
        patterns = [topic_of(signal, mapping, path) for signal in mapping.signals.values()] or ["#"]
        patterns += [mapping.sign_off.topic or "#"] if mapping.sign_off else []
        patterns += ["#"] if mapping.sequence else []
        yield from reader(
            path, lambda topic: any(fields.match_topic(p, topic) is not None for p in patterns), progress
        )
    elif is_piped(path):  # reading ahead would hold back verdicts
        yield from _read_lines(path, progress)
    else:
        yield from oldest_first(_read_lines(path, progress), mapping, decode, 4)
    progress(1.0)


def topic_of(signal: SignalConfig, mapping: MappingConfig, path: Path) -> str:
    """A pattern for the topics that can hold a signal. In a tlog, a message's type is its topic."""
    kind = (mapping.where | signal.where).get("type") if path.suffix.lower() == ".tlog" else None
    return signal.topic or (kind if isinstance(kind, str) else "#")


def _named_fields(mapping: MappingConfig) -> set[str]:
    signals, stream = mapping.signals, mapping.stream.field
    named = [mapping.time.field or "t", mapping.sequence and mapping.sequence.field, *mapping.where]
    named += stream if isinstance(stream, list) else [stream or "stream"]
    for name, signal in signals.items():
        named += [signal.field or name, signal.tolerance_field, *signal.where]
    return {name for name in named if name}


def _read_lines(path: Path, progress: Progress) -> Iterator[Entry]:
    with open_bytes(path) as file:
        size = path.stat().st_size if path.is_file() else 0
        lines = numbered_lines(file, path)
        if size and _is_unsorted_lg(file, path):
            lines = iter(sorted(lines, key=lambda numbered: _step(numbered[1])))
        prefix = f"{path}, line "
        for count, (number, line) in enumerate(lines, 1):
            if not count % 512 and size:
                progress(file.tell() / size)
            yield Entry(line, "", None, f"{prefix}{number}")


def _step(line: bytes) -> float:
    """A line that has none comes first, so that its error does."""
    start = payloads.LG_STEP.match(line)
    return float(start[1]) if start else float("-inf")


def _is_unsorted_lg(file: IO[bytes], path: Path) -> bool:
    """A `.lg` file is a set of records, not a history of arrivals: its order means nothing."""
    first = next(numbered_lines(file, path), (0, b""))[1]
    file.seek(0)
    steps = (_step(line) for _, line in numbered_lines(file, path))
    unsorted = bool(payloads.LG_STEP.match(first)) and any(a > b for a, b in pairwise(steps))
    file.seek(0)
    return unsorted


def _relevant(entries: Iterator[Entry], mapping: MappingConfig, path: Path) -> Iterator[Entry]:
    """A recording holds all that the vehicle said, and most of that is no reading of ours."""
    unseen, native = dict(mapping.signals), False
    first_topics: dict[str, str] = {}
    for entry in entries:
        message = message_of(entry, mapping)
        if type(message) is not dict or payloads.is_native(message):
            native = True
            yield entry
            continue
        signals = (
            addressed(mapping.signals, message, entry.topic)
            if fields.satisfies(message, mapping.where)
            else {}
        )
        present = [
            name for name, signal in signals.items() if raw_value(name, signal, message) is not fields.MISSING
        ]
        for name in present:
            _check_one_topic(name, first_topics.setdefault(name, entry.topic), entry, mapping)
            if name in unseen and not fields.is_blank(raw_value(name, signals[name], message)):
                del unseen[name]
        if path.suffix.lower() in _TABLES and signals.keys() - present:  # every row has the same fields
            unseen = {name: signals[name] for name in signals.keys() - present}
            break
        if present or not signals or _may_sign_off(mapping, message):
            yield entry
    if unseen and not native:
        name, signal = next(iter(unseen.items()))
        raise InputError(f"{path}: signals.{name}: {_why_unseen(path, signal.field or name, signal.topic)}")


def _check_one_topic(name: str, first: str, entry: Entry, mapping: MappingConfig) -> None:
    """MAVLink's `vz` is in cm/s in one message and in m/s in another."""
    signal = mapping.signals[name]
    if entry.topic != first and not (signal.topic or signal.where or mapping.where or mapping.stream.topic):
        raise InputError(
            f"{entry.place}: the field {signal.field or name!r} is in both {first} and {entry.topic}; "
            f"choose one with `topic` under [signals.{name}] (for fit, --topic)"
        )


def _may_sign_off(mapping: MappingConfig, message: Any) -> bool:
    return bool(
        mapping.sign_off
        and mapping.sign_off.payload is None
        and fields.satisfies(message, mapping.sign_off.where)
    )


def message_of(entry: Entry, mapping: MappingConfig) -> Any:
    """The entry's payload, decoded. None if it cannot be, which the intake will explain."""
    if not isinstance(entry.payload, bytes):
        return entry.payload
    try:
        return payloads.decode(entry.payload, mapping.payload)
    except payloads.Rejected:
        return None


def survey(path: Path, limit: int = 20_000) -> dict[str, dict[str, Any]]:
    """The fields of each topic among the first messages, each with a value that it had."""
    found: dict[str, dict[str, Any]] = {}
    everything = MappingConfig()
    for entry in (
        islice(read_messages(path, everything, lambda share: None), limit) if str(path) != "-" else ()
    ):
        message, known = message_of(entry, everything), found.setdefault(entry.topic, {})
        for field in fields.paths(message):
            if known.get(field) is None and len(known) < 2000:
                known[field] = fields.lookup(message, field)
    return found


def _why_unseen(path: Path, field: str, pattern: str | None) -> str:
    if not (found := survey(path)):
        return "there are no rows or messages in it"
    topics = [topic for topic in found if fields.match_topic(pattern or "#", topic) is not None]
    if pattern and not topics:
        return (
            f"no message on the topic {pattern!r}. Topics found: {', '.join(filter(None, found)) or 'none'}"
        )
    names = dict.fromkeys(name for topic in topics for name in found[topic])
    if field in names or f"message.{field}" in names:
        return f"the field {field!r} is empty or ruled out by `where` in every message"
    return fields.never_appeared([field], names)
