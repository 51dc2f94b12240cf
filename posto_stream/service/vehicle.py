"""Publishing records as a vehicle would."""

import asyncio
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import msgspec

from posto_stream.errors import InputError, located
from posto_stream.events import Status
from posto_stream.ingest import payloads
from posto_stream.ingest.intake import Intake
from posto_stream.ingest.waiting import in_batches
from posto_stream.publish.lines import plain_line
from posto_stream.publish.sinks import Outgoing, open_sink
from posto_stream.records import DEFAULT_STREAM, Record
from posto_stream.replay.entries import Progress
from posto_stream.replay.pacing import Pacer, seconds_of
from posto_stream.replay.recordings import Entry, read_recording
from posto_stream.service.config import Config
from posto_stream.service.rules import Rules

BATCH = 256
PEER_SECONDS = 30.0


class Message(NamedTuple):
    stream: str
    seconds: float | None  # on the sender's clock
    payload: bytes


async def publish(
    messages: Iterable[Message], url: str, config: Config, speed: float | None, piped: bool = False
) -> int:
    """Returns how many went out. It waits for a slow or absent peer, unless that never came at all."""

    def report(status: Status) -> None:
        if status.status != "connected":
            print(plain_line(status), file=sys.stderr)

    sink, pacer = open_sink(url, config.transports, report, verbatim_topic=True), speed and Pacer(speed)
    batch: list[Outgoing] = []
    sent = 0

    async def send() -> None:
        nonlocal batch, sent
        try:
            async with asyncio.timeout(None if sent or "://" not in url else PEER_SECONDS):
                await sink.send(batch)
        except TimeoutError:
            raise InputError(f"{sink.name}: nobody took a record within {PEER_SECONDS:g} s") from None
        sent, batch = sent + len(batch), []
        await asyncio.sleep(0)

    await sink.start()
    try:
        async for ready in in_batches(messages, piped):
            for stream, seconds, payload in ready:
                if pacer and seconds is not None and pacer.delay(stream, seconds, monotonic()) > 0:
                    await send()
                    await asyncio.sleep(pacer.delay(stream, seconds, monotonic()))
                batch.append(Outgoing(stream, "record", payload))
                if len(batch) >= BATCH or not sent:  # the clock starts once a peer has the first
                    await send()
            await send()
    finally:
        await sink.close()
    return sent


def recorded_messages(
    path: Path, config: Config, paced: bool, progress: Progress | None
) -> Iterator[Message]:
    """A recording's messages as they are. With a model, those from topics become native records."""
    rules = Rules(config) if config.model or config.streams else None
    intake = rules and Intake(config, lambda name: rules.profile_for(name).model, config.monitor.late_records)
    for entry in read_recording(path, config, progress):
        with located(entry.place):
            raw = entry.payload if isinstance(entry.payload, bytes) else msgspec.json.encode(entry.payload)
            if not (rules and intake):
                yield _unmapped(entry, raw, paced)
                continue
            items = intake.accept(entry.payload, topic=entry.topic, arrival=entry.arrival)
            records = [item for item in items if isinstance(item, Record)]
            for record in records if entry.topic else records[:1]:
                seconds = seconds_of(record, rules.profile_for(record.stream).model.step_seconds)
                yield Message(record.stream, seconds, payloads.format_json(record) if entry.topic else raw)
            if not records and not entry.topic:
                yield Message(items[0].stream if items else DEFAULT_STREAM, None, raw)


def _unmapped(entry: Entry, raw: bytes, paced: bool) -> Message:
    if payloads.LG_STEP.match(raw) or payloads.quick_native(raw) or payloads.is_native(payloads.decode(raw)):
        record = payloads.parse_record(raw)
        return Message(record.stream, seconds_of(record, None), raw)
    if paced and entry.arrival is None:
        raise InputError("--speed needs each message's time: give --config, with a model and [time]")
    return Message(DEFAULT_STREAM, entry.arrival, raw)
