"""What time and load do to streams: staleness, retirement, shedding and checkpoints."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from posto_stream.errors import InputError, located
from posto_stream.events import Status
from posto_stream.records import DEFAULT_STREAM
from posto_stream.service.config import Config
from posto_stream.service.pipeline import Pipeline, Stream

CHECKPOINT_SECONDS = 60.0
SHED_SECONDS = 0.002  # between searches of the whole fleet for the longest backlog
PUSH_BACK_SECONDS = 0.2
CATCH_UP_LAGS = 4


class Upkeep:
    def __init__(self, pipeline: Pipeline, config: Config) -> None:
        self._pipeline = pipeline
        self._config = config
        self._checkpointed_at = self._made_room_at = 0.0

    def expect(self, live: bool) -> None:
        """Start the clocks of the expected streams. Unless some are named, any one stream is expected."""
        with located("expect"):
            for name in self._config.expect or ():
                self._pipeline.stream(name)
        if live and self._config.expect is None and not self._pipeline.streams:
            with suppress(InputError):
                self._pipeline.awaited = self._pipeline.stream(DEFAULT_STREAM)

    async def run(self, beat: Callable[[], None]) -> None:
        timeouts = (self._config.stale_after, self._config.retire_after, self._config.limits.lag, 2.0)
        pause = min(*timeouts, *(rule.stale_after or 2.0 for rule in self._config.streams)) / 4
        while True:
            await asyncio.sleep(max(pause, 0.01))
            beat()
            self.tick(monotonic())

    def tick(self, now: float) -> None:
        pipeline, config = self._pipeline, self._config
        able_since = max(pipeline.sampler.warm_since, pipeline.repeated_at)
        for stream in pipeline.streams.values():
            stream.peak = max(stream.peak, len(stream.jobs)) if stream.jobs else 0
            if stream.jobs:
                if config.limits.shed and not stream.jobs[-1].patient:
                    self._check_backlog(stream, now - max(stream.jobs[0].arrived, able_since))
            elif stream.live and now - stream.heard_at > min(stream.profile.stale_after, config.retire_after):
                self._silent(stream, now - stream.heard_at)
        # One checkpoint a second, whatever the size of the fleet, keeps the disk's load flat.
        if now - self._checkpointed_at >= 1:
            self._checkpointed_at = now
            changed = (each for each in pipeline.streams.values() if each.numbered > each.checkpointed)
            due = min(changed, key=lambda each: each.checkpointed_at, default=None)
            if due and now - due.checkpointed_at > CHECKPOINT_SECONDS:
                pipeline.checkpoint(due)

    async def make_room(self) -> None:
        """The queue is full: shed the longest backlog. At the brim, hold the senders back as it goes."""
        pipeline = self._pipeline
        if not self._config.limits.shed:
            return await pipeline.drained(pipeline.capacity - 1)
        if monotonic() - self._made_room_at > SHED_SECONDS:
            self._made_room_at = monotonic()
            self.shed(max(pipeline.streams.values(), key=lambda each: len(each.jobs)), "the queue is full")
        if not pipeline.overflowing and pipeline.queued >= pipeline.brim:
            try:
                async with asyncio.timeout(PUSH_BACK_SECONDS):
                    await pipeline.drained(pipeline.brim - 1)
            except TimeoutError:
                pipeline.overflowing = True  # to wait longer would hold up alarms and other streams

    def shed(self, stream: Stream, why: str) -> None:
        if stream.jobs and stream.jobs[0].number > stream.shed_until:
            self._pipeline.emit(Status(stream.name, stream.t, "behind", why, now="UNKNOWN", cause="budget"))
        stream.shed_until = stream.numbered

    def lag(self) -> float:
        """How long the oldest job has waited. Any thread may ask."""
        oldest = now = monotonic()
        for stream in list(self._pipeline.streams.values()):
            with suppress(IndexError):
                oldest = min(oldest, stream.jobs[0].arrived)
        return now - oldest

    def _check_backlog(self, stream: Stream, waited: float) -> None:
        """A burst, as after an outage, keeps its evidence if it is going down fast enough."""
        lag = self._config.limits.lag
        if waited > lag and len(stream.jobs) > stream.peak * (1 - waited / (CATCH_UP_LAGS * lag)):
            self.shed(stream, f"a record has waited over {lag:g} s for its verdict")

    def _silent(self, stream: Stream, seconds: float) -> None:
        pipeline = self._pipeline
        if seconds > stream.profile.stale_after and not (stream.stale or stream.signed_off):
            stream.stale = True
            detail = f"no record for {stream.profile.stale_after:g} s"
            pipeline.emit(Status(stream.name, stream.t, "stale", detail, now="UNKNOWN", cause="stale"))
        if seconds > self._config.retire_after and stream.numbered and not stream.retired:
            stream.retired = True
            was_unsafe = stream.incidents or (stream.latest and stream.latest.verdict == "UNSAFE")
            if stream.signed_off and not was_unsafe:
                pipeline.command(stream.name, "ended", "it signed off and has not come back")
            else:
                pipeline.enqueue(
                    stream, Status(stream.name, stream.t, "retired", "its trajectories are freed")
                )
