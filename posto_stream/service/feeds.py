"""Bringing messages into the pipeline, from a source or from a recording."""

import asyncio
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from time import monotonic, time

from posto_stream.errors import InputError
from posto_stream.ingest.intake import Items
from posto_stream.ingest.payloads import Rejected
from posto_stream.ingest.sources import Source
from posto_stream.ingest.waiting import in_batches
from posto_stream.records import Record
from posto_stream.replay.logs import is_piped
from posto_stream.replay.pacing import Pacer, seconds_of
from posto_stream.replay.recordings import Entry, read_recording
from posto_stream.service.service import Service

READ_SECONDS = 0.01  # for which a recording may keep the event loop
READ_AHEAD = 100  # messages


async def feed_source(service: Service, source: Source) -> None:
    """A bad message is reported, and the stream goes on."""
    pipeline, keeper = service.pipeline, service.keeper
    patient = "://" not in source.name  # a file or a pipe loses nothing by waiting
    live = not os.path.isfile(source.name)
    while batch := await source.receive():
        arrival = time()
        pipeline.overflowing = pipeline.overflowing and pipeline.queued >= pipeline.brim
        for delivery in batch:
            if delivery.packet_id and service.receipts.repeats(delivery):
                continue
            try:
                items = pipeline.intake.accept(
                    delivery.payload,
                    topic=delivery.topic,
                    stream=delivery.stream,
                    arrival=arrival,
                    retained=delivery.retained,
                )
            except Rejected as error:
                place = f"{source.name}, line {delivery.line}: " if delivery.line else ""
                pipeline.reject(error.stream or delivery.stream, error.reason, f"{place}{error}")
            except Exception as error:  # a broker would deliver it again after a crash, for ever
                pipeline.reject(delivery.stream, "internal", repr(error))
            else:
                pipeline.admit(items, patient, live)
        pipeline.sampler.work()
        acknowledgements = [each.acknowledge for each in batch if each.acknowledge]
        if keeper:
            keeper.acknowledge_when_written(acknowledgements)
            if keeper.crowded:
                await keeper.commit()
        else:
            for acknowledge in acknowledgements:
                acknowledge()
        if patient:
            await _wait_for_room(service, wait_for_sinks=not live)
        elif pipeline.queued >= pipeline.capacity:
            await service.upkeep.make_room()


async def feed_recording(service: Service, path: Path, speed: float | None) -> None:
    """A bad line ends the run."""
    pipeline, pacer = service.pipeline, speed and Pacer(speed)
    admit, work = pipeline.admit, pipeline.sampler.work
    pause_at = 0.0
    async for entries in in_batches(read_recording(path, service.config, service.progress), is_piped(path)):
        for items in chain.from_iterable(_read_ahead(service, entries)):
            if pacer and (record := next((each for each in items if isinstance(each, Record)), None)):
                seconds = seconds_of(record, pipeline.rules.profile_for(record.stream).model.step_seconds)
                await asyncio.sleep(pacer.delay(record.stream, seconds, monotonic()))
            admit(items, True, False)
            work()
            if pipeline.queued and service.in_order:
                await pipeline.drained()
            if monotonic() > pause_at:
                await asyncio.sleep(0)
                await _wait_for_room(service, wait_for_sinks=True)
                pause_at = monotonic() + READ_SECONDS
    if not (pipeline.records or pipeline.queued):
        raise InputError(f"{path}: there are no records in it")


def _read_ahead(service: Service, entries: Iterable[Entry]) -> Iterator[list[Items]]:
    """What the intake makes of each message. It is twice as fast when sampling does not come in between."""
    pipeline, chunk = service.pipeline, []
    accept, known = pipeline.intake.accept, pipeline.streams
    try:
        for payload, topic, arrival, place in entries:
            try:
                items = accept(payload, topic=topic, arrival=arrival)
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
            chunk.append(items)
            # The intake must not judge the next message before the pipeline has heard of a new stream.
            if len(chunk) == READ_AHEAD or (items and items[-1].stream not in known):
                yield chunk
                chunk = []
    except InputError:
        yield chunk
        raise
    yield chunk


async def _wait_for_room(service: Service, wait_for_sinks: bool) -> None:
    await service.pipeline.drained(service.config.limits.queue // 10)
    if wait_for_sinks:
        for outlet in service.outlets:
            if outlet.crowded:
                await outlet.flush()
        if service.saver and service.saver.crowded:
            await service.saver.flush()
