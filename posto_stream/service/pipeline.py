"""A record's way through the service: intake, the immediate check, its stream's queue, and its events."""

import asyncio
import math
import traceback
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Protocol

from posto_stream.errors import InputError, suggestion
from posto_stream.events import Event, Incident, Outcome, Reject, Status, Verdict, worst
from posto_stream.ingest.intake import Intake
from posto_stream.ingest.payloads import Rejected
from posto_stream.model.model import Model
from posto_stream.monitor.immediate import RecordCheck
from posto_stream.records import Record
from posto_stream.service.cluster import ClusterSampler
from posto_stream.service.config import Config
from posto_stream.service.dask_client import uses_dask
from posto_stream.service.jobs import Job, Lane, Result
from posto_stream.service.rules import Profile, Rules
from posto_stream.service.sampler import LocalSampler, Sampler

CHECKPOINT_EVERY = 5_000  # jobs of one stream


class Stream(Lane):
    """What the service knows of a stream, wherever its monitor is."""

    def __init__(self, name: str, profile: Profile) -> None:
        super().__init__(name, profile.place)
        self.profile = profile
        self.numbered = 0  # of its newest job
        self.checkpointed = 0  # the number that its newest checkpoint covers, or will
        self.checkpointed_at = self.heard_at = monotonic()
        self.t: int | float | None = None
        self.live = True  # false for a log, whose silence means nothing
        self.peak = 0  # of its present backlog
        self.stale = self.signed_off = self.retired = self.skipped = False
        self.latest: Verdict | None = None
        self.incidents: set[int] = set()  # the open ones


class Journal(Protocol):
    """Hears what must survive a crash."""

    def queued(self, stream: Stream, job: Job) -> None: ...

    def answered(self, stream: Stream, job: Job, result: Result) -> None: ...

    def forget(self, stream: Stream) -> None: ...


class Pipeline:
    def __init__(self, config: Config, in_order: bool = False) -> None:
        self.streams: dict[str, Stream] = {}
        self.rules = Rules(config)
        self.intake = Intake(config, self._model_for, config.monitor.late_records)
        self.sampler: Sampler = (
            ClusterSampler(self.rules.recipe, self._answered, self._report, config)
            if uses_dask(config)
            else LocalSampler(self.rules.recipe, self._answered, alone=in_order)
        )
        self.listeners: list[Callable[[Event], None]] = []
        self.journal: Journal | None = None
        self.observe_latency: Callable[[float], None] | None = None
        self.observe_restored: Callable[[Verdict], None] | None = None
        self.awaited: Stream | None = None  # stands in for the first stream, so that total silence is stale
        self.strict = False  # a record that fails ends the run, as it must for a log
        self.overflowing = False  # the queue is at its brim and not moving
        self.queued = self.records = self.shed = 0
        self.repeats = 0  # queued jobs that only bring a monitor back to where it was before a restart
        self.repeated_at = -math.inf
        self._checks = [RecordCheck(model) for model in self.rules.recipe.models]
        self._limits = config.limits
        self._waiting: list[tuple[int, asyncio.Future[None]]] = []

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)

    def admit(self, items: Iterable[Record | Status], patient: bool, live: bool) -> None:
        """Take what the intake made of a message. `patient` records are never shed."""
        for item in items:
            if isinstance(item, Record):
                self._admit(item, patient, live)
            elif item.status != "signed_off":
                self.emit(item)
            elif stream := self.streams.get(item.stream):
                stream.signed_off, stream.stale = True, False
                self.enqueue(stream, item)
            else:
                self.intake.forget(item.stream)

    def reject(self, stream: str, reason: str, detail: str, t: int | float | None = None) -> None:
        if stream not in self.streams:
            self.intake.forget(stream)
            stream = ""  # names that were never admitted must not make topics without end
        self.emit(Reject(stream, t, reason, detail.encode(errors="replace").decode()))

    def stream(self, name: str) -> Stream:
        if name not in self.streams:
            self.streams[name] = Stream(name, self.rules.profile_for(name))
        return self.streams[name]

    def check(self, stream: Stream, record: Record) -> bool:
        """The immediate check. Returns whether it raised an alarm."""
        if alarm := self._checks[stream.model].alarm(record):
            self.emit(alarm)
        return alarm is not None

    def enqueue(self, stream: Stream, task: Record | Status, patient: bool = True) -> None:
        stream.numbered += 1
        job = Job(stream.numbered, task, monotonic(), patient)
        if self.journal:
            self.journal.queued(stream, job)
        self.submit(stream, job)
        if stream.numbered - stream.checkpointed >= CHECKPOINT_EVERY:
            self.checkpoint(stream)

    def submit(self, stream: Stream, job: Job) -> None:
        self.queued += 1
        self.repeats += job.repeat
        self.sampler.submit(stream, job)

    def checkpoint(self, stream: Stream) -> None:
        stream.checkpointed, stream.checkpointed_at = stream.numbered, monotonic()
        if self.journal or self.sampler.needs_checkpoints:
            self.submit(stream, Job(stream.numbered, None, monotonic()))

    def command(self, name: str, status: str, detail: str) -> None:
        """Have a stream "reset" or "ended", after the records that it has already sent."""
        if name not in self.streams:
            raise InputError(f"there is no stream {name!r}{suggestion(name, self.streams)}")
        stream = self.streams[name]
        self.enqueue(stream, Status(name, stream.t, status, detail))

    async def drained(self, to: int = 0) -> None:
        """Wait until at most that many jobs are queued."""
        if self.queued > to:
            entry = (to, asyncio.get_running_loop().create_future())
            self._waiting.append(entry)
            try:
                await entry[1]
            finally:
                self._waiting.remove(entry)

    @property
    def capacity(self) -> int:
        """Of the queue. Repeats come on top, or a restart would shed the records that waited for it."""
        return self._limits.queue + self.repeats

    @property
    def brim(self) -> int:
        """A backlog that is being shed may wait behind one long record. This much room keeps others going."""
        return self.capacity + self._limits.queue // 2

    @property
    def outcome(self) -> Outcome:
        """The worst verdict of any stream. With no record there is no evidence."""
        if not self.records:
            return "UNKNOWN"
        found = (stream.latest.verdict if stream.latest else "UNKNOWN" for stream in self.streams.values())
        return worst(*found)

    def _report(self, status: Status) -> None:
        stream = self.streams.get(status.stream)
        if not (stream and (stream.stale or stream.signed_off)):  # which say more, and must stand
            self.emit(status)

    def _model_for(self, name: str) -> Model:
        if stream := self.streams.get(name):
            return stream.profile.model
        if len(self.streams) >= self._limits.streams and not self.awaited:
            raise Rejected(
                "stream_limit", f"{name!r} is refused: limits.streams allows {self._limits.streams:,} streams"
            )
        return self.rules.profile_for(name).model

    def _admit(self, record: Record, patient: bool, live: bool) -> None:
        if self.awaited:
            self._stop_awaiting(self.awaited, record.stream)
        stream = self.streams.get(record.stream) or self.stream(record.stream)
        alarming = self.check(stream, record)
        stream.heard_at, stream.t, stream.live = monotonic(), record.t, live
        stream.stale = stream.signed_off = stream.retired = False
        if self.overflowing and not patient and not self._has_a_place(stream, alarming):
            stream.skipped = True
            self.shed += 1
            return self.reject(stream.name, "overload", "checked, but the queue is full", record.t)
        if stream.skipped:
            stream.skipped = False
            self.enqueue(stream, Status(stream.name, record.t, "skipped", "records were lost to overload"))
        self.enqueue(stream, record, patient)

    def _has_a_place(self, stream: Stream, alarming: bool) -> bool:
        within_share = len(stream.jobs) <= self._limits.queue // len(self.streams)
        return (alarming or within_share) and self.queued < 2 * self.capacity

    def _stop_awaiting(self, awaited: Stream, speaker: str) -> None:
        self.awaited = None
        if awaited.name != speaker and not awaited.numbered:
            del self.streams[awaited.name]
            if awaited.stale:
                self.emit(Status(awaited.name, None, "ended", "other streams have spoken"))

    def _answered(self, stream: Stream, job: Job, result: Result) -> None:
        self.queued -= 1
        if job.repeat:
            self.repeats, self.repeated_at = self.repeats - 1, monotonic()
        if isinstance(result, Exception):
            self._failed(stream, result)
        elif not isinstance(result, bytes):
            for event in result:
                if isinstance(event, Verdict):
                    stream.latest = event
                    if not isinstance(job.task, Record):  # one from before a restart
                        if self.observe_restored:
                            self.observe_restored(event)
                        continue
                elif isinstance(event, Incident):
                    is_open = event.status in ("opened", "updated")
                    (stream.incidents.add if is_open else stream.incidents.discard)(event.id)
                if not job.repeat:
                    self.emit(event)
        if self.journal:
            self.journal.answered(stream, job, result)
        if isinstance(job.task, Record):
            if not job.repeat:
                self.records += 1
                self.shed += job.shed
                if self.observe_latency:
                    self.observe_latency(monotonic() - job.arrived)
        elif isinstance(job.task, Status) and job.task.status in ("reset", "ended"):
            self._start_afresh(stream, job)
        for to, waiter in self._waiting:
            if self.queued <= to and not waiter.done():
                waiter.set_result(None)

    def _start_afresh(self, stream: Stream, job: Job) -> None:
        assert isinstance(job.task, Status)
        stream.latest, stream.stale = None, False
        if job.task.status == "ended" and job.number == stream.numbered:
            del self.streams[stream.name]
            self.intake.forget(stream.name)
            self.sampler.forget(stream)
            if self.journal:
                self.journal.forget(stream)

    def _failed(self, stream: Stream, error: Exception) -> None:
        if self.strict:
            raise error
        detail = str(error) if isinstance(error, InputError) else "".join(traceback.format_exception(error))
        stream.latest = None
        self.emit(Status(stream.name, stream.t, "failed", detail[-2000:], now="UNKNOWN", cause="numeric"))
