"""Keeps the state folder in step with the pipeline, and brings the pipeline back from it.

Two orders make this safe. A record is acknowledged only after it is in the journal. It leaves the journal,
and counts as published, only after the sinks have its events.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from time import monotonic, time
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from posto_stream.errors import InputError
from posto_stream.events import Incident, Status, encode
from posto_stream.publish.sinks import Outgoing
from posto_stream.records import Record
from posto_stream.service.jobs import Job, Result
from posto_stream.service.outlets import STUCK_SECONDS, Outlet
from posto_stream.service.pipeline import Pipeline, Stream
from posto_stream.service.receipts import Receipts
from posto_stream.service.store import FORMAT, Changes, Checkpoint, Saved, StorageError, Store

SETTLE_SECONDS = 0.25
MAX_UNWRITTEN = 50_000
MAX_UNWRITTEN_INCIDENTS = 200  # that wait for a full disk

Value = TypeVar("Value")


class _Notes(Struct):
    t: int | float | None = None
    signed_off: bool = False
    heard: float = math.inf  # seconds since the epoch


class Keeper:
    def __init__(self, folder: Path, pipeline: Pipeline, outlets: list[Outlet]) -> None:
        self.errors = 0
        self._store = Store(folder)
        self._pipeline = pipeline
        self._outlets = outlets
        self._disk = ThreadPoolExecutor(1, "state")
        self._changes = Changes()
        self._touched: Counter[Stream] = Counter()  # how many jobs each has had since the last commit
        self._acknowledgements: list[Callable[[], None]] = []
        self._published: dict[Stream, int] = {}
        self._checkpoints: dict[Stream, Checkpoint] = {}
        self._undelivered: list[tuple[str, str, str, bytes]] = []
        self._saved: list[Saved] = []
        self._changed = asyncio.Event()
        self._failed_at: float | None = None

    async def open(self, receipts: Receipts) -> str:
        """Read the folder, and return the name for MQTT sessions."""
        self._saved, self._undelivered, received = await self._on_disk(self._store.load)
        receipts.add(received)
        receipts.observe = lambda receipt: self._changes.receipts.append(receipt)
        return await self._on_disk(self._store.client_id)

    async def resume(self) -> None:
        for sink, *message in self._undelivered:
            for outlet in self._outlets:
                if outlet.sink.name == sink:
                    outlet.put_message(Outgoing(*message))  # type: ignore[arg-type]
        for problem in self._store.problems:
            self._pipeline.emit(Status("", None, "set_aside", problem))
        self._pipeline.journal = self
        while self._saved:
            await self._resume(self._saved.pop())

    def queued(self, stream: Stream, job: Job) -> None:
        self._changes.journal.append((stream.name, job.number, job.task))  # type: ignore[arg-type]
        self._touched[stream] += 1
        self._changed.set()

    def answered(self, stream: Stream, job: Job, result: Result) -> None:
        if isinstance(result, bytes):
            if self._pipeline.streams.get(stream.name) is stream:
                fingerprint = stream.profile.model.fingerprint
                self._checkpoints[stream] = Checkpoint(FORMAT, stream.name, job.number, fingerprint, result)
        elif isinstance(job.task, bytes):
            if result:
                self._disk.submit(self._store.set_checkpoint_aside, stream.name)
        elif not job.repeat:
            self._published[stream] = job.number
            if job.shed:
                self._changes.shed.append((stream.name, job.number))
            if not isinstance(result, Exception) and len(result) > 1:
                self._changes.incidents += [encode(each) for each in result if isinstance(each, Incident)]
                self._changed.set()

    def forget(self, stream: Stream) -> None:
        name = stream.name
        self._published.pop(stream, None)
        self._checkpoints.pop(stream, None)
        del self._touched[stream]
        self._changes.journal = [row for row in self._changes.journal if row[0] != name]
        self._disk.submit(self._store.forget, name)

    def acknowledge_when_written(self, acknowledgements: list[Callable[[], None]]) -> None:
        self._acknowledgements += acknowledgements
        self._changed.set()

    @property
    def crowded(self) -> bool:
        return len(self._changes.journal) > MAX_UNWRITTEN

    async def keep_committing(self) -> None:
        while True:
            await self._changed.wait()
            await self.commit()

    async def keep_settling(self) -> None:
        while True:
            await asyncio.sleep(SETTLE_SECONDS)
            if not await self.settle():
                await asyncio.sleep(2)  # going through a stuck sink's queue is slow

    async def commit(self) -> None:
        """Write all that has gathered in one transaction, so that records share a wait for the disk."""
        self._changed.clear()
        changes, self._changes = self._changes, Changes()
        acknowledgements, self._acknowledgements = self._acknowledgements, []
        for stream, jobs in self._touched.items():
            heard = time() - (monotonic() - stream.heard_at)
            notes = msgspec.msgpack.encode(_Notes(stream.t, stream.signed_off, heard))
            # All that it remembers of duplicates would be 15 kB a commit. A busy stream can afford more.
            intake = self._pipeline.intake.save(stream.name, newest=64 * jobs)
            changes.streams.append((stream.name, stream.profile.model.fingerprint, intake, notes))
        self._touched.clear()
        if not await self._write(self._store.commit, changes):
            self._changes.incidents[:0] = changes.incidents[-MAX_UNWRITTEN_INCIDENTS:]
        # Also after a failure: a broker that waits for acknowledgements sends no more, and alerts would stop.
        for acknowledge in acknowledgements:
            acknowledge()

    async def settle(self, patience: float = STUCK_SECONDS) -> bool:
        """Returns whether the sinks kept up. What a stuck one still owes of alarms and incidents is kept."""
        published, checkpoints = dict(self._published), dict(self._checkpoints)
        if not (published or checkpoints or self._undelivered):
            return True
        flushed = await asyncio.gather(*(outlet.flush(patience) for outlet in self._outlets))
        undelivered = [
            (outlet.sink.name, *message)
            for outlet, done in zip(self._outlets, flushed, strict=True)
            for message in (() if done else outlet.waiting())
            if message.type in ("alarm", "incident")
        ]
        await self.commit()
        numbers = {stream.name: number for stream, number in _take(published, self._published)}
        files = [checkpoint for _, checkpoint in _take(checkpoints, self._checkpoints)]
        changed = undelivered if undelivered != self._undelivered else None
        if await self._write(self._store.settle, numbers, files, changed):
            self._undelivered = undelivered
        return all(flushed)

    async def close(self) -> None:
        await self._on_disk(self._store.close)
        self._disk.shutdown()

    async def _resume(self, saved: Saved) -> None:
        pipeline, name, checkpoint = self._pipeline, saved.stream, saved.checkpoint
        try:
            stream = pipeline.stream(name)
        except InputError as error:
            return pipeline.emit(Status("", None, "set_aside", f"{error}; its state is left as it is"))
        fingerprint = stream.profile.model.fingerprint
        same_model = saved.fingerprint == fingerprint
        if not same_model or (checkpoint and checkpoint.fingerprint != fingerprint):
            place = await self._on_disk(self._store.set_checkpoint_aside, name)
            kept = f"; the checkpoint is kept as {place}" if place else ""
            pipeline.emit(Status(name, None, "set_aside", f"the model has changed{kept}"))
            checkpoint, saved.published = None, 0
        try:
            notes = msgspec.msgpack.decode(saved.notes or b"\x80", type=_Notes)
            stream.t, stream.signed_off = notes.t, notes.signed_off
            stream.heard_at -= min(max(time() - notes.heard, 0), stream.profile.stale_after)
            if same_model and saved.intake:
                pipeline.intake.restore(name, saved.intake)
        except (InputError, msgspec.DecodeError):
            saved.intake = None
        if saved.journal:
            detail = "working through the records since its checkpoint"
            pipeline.emit(Status(name, stream.t, "recovering", detail, now="UNKNOWN"))
        whole = self._redo(stream, saved, checkpoint)
        if not (whole and same_model and saved.intake):
            # The next record's steps may not count from where the monitor's do.
            pipeline.enqueue(stream, Status(name, stream.t, "skipped", "sampling starts again"))
        pipeline.enqueue(stream, Status(name, stream.t, "resumed", "waiting for a record", now="UNKNOWN"))
        if stream.signed_off:
            pipeline.enqueue(stream, Status(name, stream.t, "signed_off"))

    def _redo(self, stream: Stream, saved: Saved, checkpoint: Checkpoint | None) -> bool:
        """Queue the checkpoint and the journal since, and say whether they reach to the stream's end."""
        submit, now = self._pipeline.submit, monotonic()
        last = stream.checkpointed = checkpoint.number if checkpoint else 0
        if checkpoint:
            submit(stream, Job(last, checkpoint.monitor, now))
        for number, task, shed in saved.journal:
            if number > last + 1:
                submit(stream, Job(last, Status(stream.name, None, "skipped"), now, repeat=True))
            if number > saved.published and isinstance(task, Record):
                with suppress(InputError):  # it was made for another model, as its job will report
                    self._pipeline.check(stream, task)
            if number > last:
                outdated = isinstance(task, Status) and task.status == "resumed"
                submit(
                    stream, Job(number, task, now, shed=shed, repeat=outdated or number <= saved.published)
                )
                last = number
        stream.numbered = max(last, saved.published)
        return last == stream.numbered

    async def _write(self, write: Callable[..., None], *arguments: Any) -> bool:
        try:
            await self._on_disk(write, *arguments)
        except StorageError as error:
            self.errors += 1
            if self._failed_at is None:
                detail = f"cannot write to {self._store.folder}: {error}; monitoring goes on"
                self._pipeline.emit(Status("", None, "storage_failed", detail))
            self._failed_at = monotonic()
            return False
        if self._failed_at is not None and monotonic() - self._failed_at > 2 and any(arguments):
            self._failed_at = None
            self._pipeline.emit(Status("", None, "storage_restored", "the state folder can be written again"))
            for stream in self._pipeline.streams.values():
                stream.checkpointed_at = 0  # its journal has a hole, which only a checkpoint mends
        return True

    def _on_disk(self, work: Callable[..., Any], *arguments: Any) -> "asyncio.Future[Any]":
        return asyncio.get_running_loop().run_in_executor(self._disk, work, *arguments)


def _take(snapshot: dict[Stream, Value], pending: dict[Stream, Value]) -> list[tuple[Stream, Value]]:
    """The snapshot without the streams that have ended since. What is not newer leaves `pending`."""
    kept = [(stream, value) for stream, value in snapshot.items() if stream in pending]
    for stream, value in kept:
        if pending[stream] is value:
            del pending[stream]
    return kept
