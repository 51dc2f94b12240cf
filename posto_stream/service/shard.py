"""The actor on a Dask worker: the same sampler as in the service, with its jobs and results in batches."""

import asyncio
import pickle
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from posto_stream.service.jobs import Job, Lane, Recipe, Result
from posto_stream.service.sampler import LocalSampler

GATHER_SECONDS = 0.05  # that a busy worker collects results before it returns them
ORPHAN_SECONDS = 120.0  # without a call, after which the service is taken to be gone


class Order(NamedTuple):
    lease: int  # names one stay of a stream on one worker
    stream: str
    model: int
    shed_until: int
    jobs: list[Job] | None  # None: the stream has left


class Answer(NamedTuple):
    lease: int
    shed: bool
    result: Result


class _Leased(Lane):
    lease: int


class Shard:
    def __init__(self, recipe: bytes) -> None:
        self._recipe: Recipe = pickle.loads(recipe)
        self._lanes: dict[int, _Leased] = {}
        self._answers: list[Answer] = []
        self._queued = 0
        self._running: asyncio.Task[None] | None = None

    async def exchange(self, orders: bytes) -> bytes:
        """Take new jobs. Return whether the kernels are ready, and the results since the last call."""
        if self._running is None:
            self._sampler, self._idle = LocalSampler(self._recipe, self._answered), asyncio.Event()
            self._running = asyncio.create_task(self._sampler.run())
        else:
            self._orphaned.cancel()
        self._orphaned: asyncio.TimerHandle = asyncio.get_running_loop().call_later(
            ORPHAN_SECONDS, self._stop
        )
        if self._running.done():
            self._running.result()
        for order in pickle.loads(orders):
            self._obey(order)
        if self._queued:
            self._idle.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), GATHER_SECONDS)
        answers, self._answers = self._answers, []
        return pickle.dumps((self._sampler.warm_since <= monotonic(), answers))

    async def close(self) -> None:
        self._stop()

    def _stop(self) -> None:
        self._lanes.clear()
        if self._running:
            self._running.cancel()

    def _obey(self, order: Order) -> None:
        lane = self._lanes.get(order.lease)
        if order.jobs is None:
            self._lanes.pop(order.lease, None)
            while lane and len(lane.jobs) > 1:  # the first may be under way
                lane.jobs.pop()
                self._queued -= 1
            return
        if lane is None:
            lane = self._lanes[order.lease] = _Leased(order.stream, order.model)
            lane.lease = order.lease
        lane.shed_until = order.shed_until
        self._queued += len(order.jobs)
        for job in order.jobs:
            self._sampler.submit(lane, job)

    def _answered(self, lane: _Leased, job: Job, result: Result) -> None:
        self._answers.append(Answer(lane.lease, job.shed, result))
        self._queued -= 1
        if not self._queued:
            self._idle.set()
