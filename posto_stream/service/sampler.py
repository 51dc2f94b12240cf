"""Does the streams' jobs in turn, without ever holding up the event loop for long.

An ordinary record is answered on the loop, since a hop to a thread would cost more than the record. A job
that yields moves to a background thread, where long jobs take turns in slices of about a millisecond. Slices
cannot share the loop with live sources, because one may have to compile code first.
"""

import asyncio
import gc
import math
import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from queue import Empty, Queue, SimpleQueue
from time import monotonic
from typing import Any, Protocol

from posto_stream.service.jobs import Job, Lane, Recipe, Result, perform

TURN_SECONDS = 0.0003
LEND_SECONDS = 0.005
"""The loop stands still this long for a job that it hands over. Sharing the GIL would make it far slower."""
ALONE_SECONDS = 0.02
STALL_SECONDS = 0.1
"""A slice that takes longer, to compile code or in users' Python, leaves the other jobs to a new thread."""
MAX_THREADS = 8
RUN = 16
"""When more streams than this have a backlog, each does this many jobs in a row, while its pool is cached."""

Answered = Callable[[Any, Job, Result], None]
"""Hears of each lane's jobs in order, on the loop, once the job has left the lane."""


class Sampler(Protocol):
    warm_since: float  # when the kernels were ready; infinite until then
    needs_checkpoints: bool

    async def run(self) -> None:
        """Work until cancelled. It raises what keeps a model from running at all."""

    def submit(self, lane: Lane, job: Job) -> None: ...

    def work(self) -> None:
        """Answer now the streams that had no backlog, if the work is done here."""

    def forget(self, lane: Lane) -> None: ...


class LocalSampler:
    """A lane with jobs is in exactly one place: parked until its model is warm, in line, or in a thread."""

    needs_checkpoints = False

    def __init__(self, recipe: Recipe, answered: Answered, alone: bool = False) -> None:
        """`alone`: nothing else waits for the loop, so all but the longest jobs stay on it."""
        self.warm_since = math.inf
        self._recipe, self._alone = recipe, alone
        self._answered = answered
        self._loop = asyncio.get_running_loop()
        self._parked: dict[int, list[Lane]] = {model: [] for model in range(len(recipe.models))}
        self._fresh: deque[Lane] = deque()  # they had no backlog, and so go first
        self._ready: deque[Lane] = deque()
        self._long: SimpleQueue[tuple[Lane, Generator[None, None, Result], float] | None] = SimpleQueue()
        self._done: Queue[tuple[Lane, Result]] = Queue()
        self._threads: list[threading.Thread] = []  # only the last takes new slices
        self._slice_began = math.inf
        self._scheduled = False
        self._stopped = False
        self._failure: asyncio.Future[None] = self._loop.create_future()

    async def run(self) -> None:
        threading.Thread(target=self._warm_up, name="warm-up", daemon=True).start()
        self._add_thread()
        try:
            while not self._failure.done():
                await asyncio.wait([self._failure], timeout=STALL_SECONDS)
                if monotonic() - self._slice_began > STALL_SECONDS and not self._long.empty():
                    self._add_thread()
            self._failure.result()
        finally:
            self._stopped = True
            for _ in self._threads:
                self._long.put(None)

    def submit(self, lane: Lane, job: Job) -> None:
        lane.jobs.append(job)
        if len(lane.jobs) > 1:
            return
        self._parked.get(lane.model, self._fresh).append(lane)
        if not self._scheduled:
            self._schedule()

    def work(self) -> None:
        self._serve(self._fresh)

    def _serve(self, lanes: deque[Lane]) -> None:
        deadline = monotonic() + TURN_SECONDS
        while lanes:
            lane = lanes.popleft()
            slices = perform(lane, self._recipe)
            try:
                next(slices)
                if self._alone and not self._recipe.models[lane.model].dynamics:
                    while monotonic() < deadline + ALONE_SECONDS:
                        next(slices)
            except StopIteration as done:
                self._finish(lane, done.value)
            else:
                # A flood gets no favours. When a whole fleet is behind, there is nothing better to do.
                favoured = len(lane.jobs) == 1 or len(self._ready) > RUN
                self._long.put((lane, slices, LEND_SECONDS * favoured))
                if favoured:
                    self._await_briefly(lane)
            if lanes and monotonic() > deadline:
                return

    def forget(self, lane: Lane) -> None:
        lane.monitor = None

    def _await_briefly(self, lane: Lane) -> None:
        deadline, finished = monotonic() + LEND_SECONDS, None
        while finished is not lane:
            try:
                finished, result = self._done.get(timeout=max(deadline - monotonic(), 0))
            except Empty:
                return
            self._finish(finished, result)

    def _collect(self) -> None:
        while not self._done.empty():
            self._finish(*self._done.get())

    def _finish(self, lane: Lane, result: Result) -> None:
        job = lane.jobs.popleft()
        if lane.jobs:
            stays = len(self._ready) > RUN and job.number % RUN
            (self._ready.appendleft if stays else self._ready.append)(lane)
        self._answered(lane, job, result)

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._take_turn)

    def _take_turn(self, first: Callable[[], None] | None = None) -> None:
        if self._stopped:
            return
        try:
            if first:
                first()
            else:
                self._scheduled = False
            self._serve(self._fresh)
            self._serve(self._ready)
            if self._fresh or self._ready:
                self._schedule()
        except Exception as error:
            self._stopped = True
            self._failure.set_exception(error)

    def _on_loop(self, action: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._take_turn, lambda: action(*arguments))

    def _warm_up(self) -> None:
        for model in range(len(self._recipe.models)):
            try:
                self._recipe.monitor(model, "").warm_up()
            except Exception as error:
                return self._on_loop(_raise, error)
            self._on_loop(self._release, model)

    def _release(self, model: int) -> None:
        self._ready.extend(self._parked.pop(model))
        if not self._parked:
            gc.freeze()  # a full collection of numba's objects would stall the loop for a tenth of a second
            gc.set_threshold(5_000, 10, 200)  # and of a fleet's, which hold no cycles, for longer still
            self.warm_since = monotonic()

    def _add_thread(self) -> None:
        if len(alive := [thread for thread in self._threads if thread.is_alive()]) < MAX_THREADS:
            self._threads = [*alive, threading.Thread(target=self._do_long_jobs, name="sampler", daemon=True)]
            self._threads[-1].start()

    def _do_long_jobs(self) -> None:
        this = threading.current_thread()
        while self._threads[-1] is this and (item := self._long.get()) and not self._stopped:
            (lane, slices, seconds), self._slice_began = item, monotonic()
            try:
                next(slices)
                while monotonic() < self._slice_began + seconds and self._threads[-1] is this:
                    next(slices)
            except StopIteration as done:
                self._done.put((lane, done.value))
                self._on_loop(self._collect)
            else:
                self._long.put((lane, slices, 0))


def _raise(error: Exception) -> None:
    raise error
