"""ROS 1 and 2 bags, MCAP files and MAVLink telemetry logs, through their usual libraries."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from posto_stream.errors import InputError, import_extra
from posto_stream.ingest.payloads import decode
from posto_stream.replay.entries import Entry, Progress

MAX_ARRAY = 1024
"""Longer arrays are images and scans, and are left out."""

Topics = Callable[[str], bool]


@contextmanager
def _damage(path: Path, kind: str) -> Iterator[None]:
    """These libraries meet a damaged file with errors of every type."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: cannot be read as {kind}: {error or type(error).__name__}") from None


def read_bag(path: Path, wanted: Topics, progress: Progress) -> Iterator[Entry]:
    highlevel = import_extra("rosbags.highlevel", "ros", "Reading a ROS bag")
    typesys = import_extra("rosbags.typesys", "ros", "Reading a ROS bag")
    # Bags from before ROS 2 Iron hold no definitions of their messages.
    standard = None if path.suffix == ".bag" else typesys.get_typestore(typesys.Stores.LATEST)
    with _damage(path, "a ROS bag"), highlevel.AnyReader([path], default_typestore=standard) as reader:
        known = [each for each in reader.connections if each.msgtype in reader.typestore.fielddefs]
        chosen = [each for each in known if wanted(each.topic)]
        total = sum(each.msgcount for each in chosen)
        for count, (connection, nanoseconds, data) in enumerate(reader.messages(chosen) if chosen else (), 1):
            if not count % 256:
                progress(count / max(total, count))
            message = _plain(reader.deserialize(data, connection.msgtype))
            yield Entry(message, connection.topic, nanoseconds / 1e9, f"{path}, message {count}")


def read_mcap(path: Path, wanted: Topics, progress: Progress) -> Iterator[Entry]:
    mcap = import_extra("mcap.reader", "mcap", "Reading an MCAP file")
    size = path.stat().st_size
    with _damage(path, "MCAP"), open(path, "rb") as file:
        decoders: dict[int, Callable[[bytes], Any] | None] = {}
        # Without seeking, a file that was never closed, and so has no index, is read as far as it goes.
        messages = mcap.NonSeekingReader(file).iter_messages(log_time_order=False)
        for count, (schema, channel, message) in enumerate(messages, 1):
            if not count % 256:
                progress(file.tell() / size)
            if channel.id not in decoders:
                decoders[channel.id] = _decoder(schema, channel) if wanted(channel.topic) else None
            if decoder := decoders[channel.id]:
                place = f"{path}, message {count}"
                yield Entry(decoder(message.data), channel.topic, message.log_time / 1e9, place)


def _decoder(schema: Any, channel: Any) -> Callable[[bytes], Any]:
    encoding = channel.message_encoding
    if encoding in ("json", "msgpack"):
        return lambda data: message if type(message := decode(data, encoding)) is dict else data
    if encoding not in ("cdr", "ros1") or not schema or schema.encoding not in ("ros1msg", "ros2msg"):
        return lambda data: {f"(unread: {encoding})": None}
    typesys = import_extra("rosbags.typesys", "mcap", "Reading ROS messages")
    package, *_, short = schema.name.split("/")
    name = f"{package}/msg/{short}"
    store = typesys.get_typestore(typesys.Stores.EMPTY)
    store.register(typesys.get_types_from_msg(schema.data.decode(), name))
    deserialize = store.deserialize_cdr if encoding == "cdr" else store.deserialize_ros1
    return lambda data: _plain(deserialize(data, name))


def _plain(value: Any) -> Any:
    """A ROS message as a bridge would send it."""
    if type(value) in (float, int, str, bool):
        return value
    if is_dataclass(value):
        return {name: _plain(part) for name, part in vars(value).items() if name != "__msgtype__"}
    if len(value) > MAX_ARRAY:
        return []
    return value.tolist() if hasattr(value, "tolist") else [_plain(part) for part in value]


def read_tlog(path: Path, wanted: Topics, progress: Progress) -> Iterator[Entry]:
    """Messages in the shape that MAVLink's JSON bridges use. Each one's topic is its type."""
    dialect = import_extra("pymavlink.dialects.v20.all", "mavlink", "Reading a MAVLink log")
    link, size = dialect.MAVLink(None), path.stat().st_size
    with open(path, "rb") as file:
        for count, (microseconds, kind, frame) in enumerate(_frames(file, dialect)):
            if not count % 4096:
                progress(file.tell() / size)
            if wanted(kind.msgname):
                message = link.decode(bytearray(frame))
                sender = message.get_header()
                header = {
                    "system_id": sender.srcSystem,
                    "component_id": sender.srcComponent,
                    "sequence": sender.seq,
                }
                body = {**message.to_dict(), "type": kind.msgname}
                del body["mavpackettype"]
                place = f"{path}, message {count + 1}"
                yield Entry({"header": header, "message": body}, kind.msgname, microseconds / 1e6, place)


def _frames(file: Any, dialect: Any) -> Iterator[tuple[int, Any, bytes]]:
    """Each sound frame, after its eight bytes of time. Radio noise is passed over a byte at a time.

    pymavlink's own reader decodes every message, wanted or not, and opens more than files by name.
    """
    longest = 8 + 280
    data, at = b"", 0
    while True:
        if len(data) - at < longest:
            data, at = data[at:] + file.read(1 << 16), 0
            if len(data) < 16:
                return
        start = at + 8
        at += 1
        if data[start] == 0xFE:
            header, identifier, signature = 6, data[start + 5], 0
        elif data[start] == 0xFD:
            header, identifier = 10, int.from_bytes(data[start + 7 : start + 10], "little")
            signature = 13 * (data[start + 2] & 1)
        else:
            continue
        end = start + header + data[start + 1]
        if (kind := dialect.mavlink_map.get(identifier)) and end + 2 + signature <= len(data):
            checksum = dialect.x25crc(data[start + 1 : end] + bytes([kind.crc_extra])).crc
            if checksum == int.from_bytes(data[end : end + 2], "little"):
                at = end + 2 + signature
                yield int.from_bytes(data[start - 8 : start], "big"), kind, data[start:at]
