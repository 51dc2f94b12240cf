"""Spreads the streams over Dask workers, and moves them when one comes or goes.

For each stream the service holds its last checkpoint and the jobs answered since. A new worker does those
again in silence and then takes the unanswered ones, so that no verdict is lost or repeated.
"""

import asyncio
import math
import pickle
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from time import monotonic
from typing import Any

from msgspec.structs import replace

from posto_stream.errors import InputError
from posto_stream.events import Status
from posto_stream.service.config import Config
from posto_stream.service.dask_client import dask_client
from posto_stream.service.jobs import Job, Lane, Recipe
from posto_stream.service.sampler import Answered
from posto_stream.service.shard import Answer, Order, Shard

WINDOW = 512  # jobs of one stream that may be at a worker
CALL_SECONDS = 30.0
POLL_SECONDS = 0.5


class _Worker:
    def __init__(self, address: str) -> None:
        self.address = address
        self.leases: dict[int, _Lease] = {}
        self.changed: set[_Lease] = set()
        self.departures: list[Order] = []
        self.wake = asyncio.Event()
        self.out = 0  # jobs sent and not answered
        self.warm = False


class _Lease:
    """A stream's place. Each job in `unsent` and `sent` is paired with whether the pipeline waits for it."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.id = 0
        self.worker: _Worker | None = None
        self.moving = False
        self.past: list[Job] = []
        self.unsent: deque[tuple[Job, bool]] = deque()
        self.sent: deque[tuple[Job, bool]] = deque()


class ClusterSampler:
    needs_checkpoints = True

    def __init__(self, recipe: Recipe, answered: Answered, report: Callable[[Status], None], config: Config):
        self.warm_since = math.inf
        self._recipe = recipe
        self._answered = answered
        self._report = report
        self._config = config
        self._workers: dict[str, _Worker] = {}
        self._leases: dict[Lane, _Lease] = {}
        self._ids = count(1)
        # Once the model has run on some worker, one that fails it must not end the service.
        self._proven = False
        self._unfit: set[str] = set()

    async def run(self) -> None:
        reached = False
        while True:
            try:
                async with dask_client(self._config) as client:
                    reached = True
                    await self._follow(client)
            except (InputError, OSError) as error:
                if not reached or isinstance(error, _ModelError):
                    raise
                self._report(Status("", None, "disconnected", f"the Dask scheduler: {error}"))
            await asyncio.sleep(2)

    def submit(self, lane: Lane, job: Job) -> None:
        lane.jobs.append(job)
        lease = self._leases.get(lane)
        if lease is None:
            lease = self._leases[lane] = _Lease(lane)
            self._place(lease)
        elif worker := lease.worker:
            lease.unsent.append((job, True))
            worker.changed.add(lease)
            worker.wake.set()

    def work(self) -> None:
        pass

    def forget(self, lane: Lane) -> None:
        if lease := self._leases.pop(lane, None):
            self._leave(lease)

    async def _follow(self, client: Any) -> None:
        """Keep one task for each of the scheduler's workers, until the scheduler is lost."""
        import cloudpickle

        recipe = cloudpickle.dumps(self._recipe)
        tasks: dict[str, asyncio.Task[None]] = {}
        try:
            for round_ in count():
                if client.status != "running":
                    raise ConnectionError("the connection is lost")
                listed = await asyncio.wait_for(client.nthreads(), CALL_SECONDS)
                present = [address for address in listed if address not in self._unfit]
                if not present and not round_:
                    self._report(Status("", None, "waiting", "the Dask scheduler has no workers yet"))
                for address in [each for each, task in tasks.items() if task.done() or each not in present]:
                    self._lose(address)
                    if not (task := tasks.pop(address)).cancel():
                        task.result()
                if joined := [address for address in present if address not in tasks]:
                    for address in joined:
                        worker = self._workers[address] = _Worker(address)
                        tasks[address] = asyncio.create_task(self._drive(client, worker, recipe))
                    self._place_homeless()
                await asyncio.sleep(POLL_SECONDS)
        finally:
            for task in tasks.values():
                task.cancel()
            await asyncio.gather(*tasks.values(), return_exceptions=True)
            workers, self._workers = self._workers, {}
            if not asyncio.current_task().cancelling():  # type: ignore[union-attr]
                for worker in workers.values():
                    self._evacuate(worker)

    async def _drive(self, client: Any, worker: _Worker, recipe: bytes) -> None:
        future = client.submit(Shard, recipe, actor=True, workers=[worker.address], pure=False)
        actor = None
        try:
            while True:
                worker.wake.clear()
                try:
                    actor = actor or await future
                    reply = await asyncio.wait_for(actor.exchange(self._orders(worker)), CALL_SECONDS)
                except (InputError, ImportError) as error:
                    if not self._proven:
                        raise _ModelError(f"on the Dask worker {worker.address}: {error}") from None
                    self._unfit.add(worker.address)
                    return self._lose(worker.address, f"it cannot run the model: {error}")
                except Exception as error:  # Dask has many ways to say that a worker has gone
                    return self._lose(worker.address, repr(error))
                self._take(worker, *pickle.loads(reply))
                if not worker.out and not worker.changed:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(worker.wake.wait(), 5 if worker.warm else 0.1)
        finally:
            if actor and self._config.scheduler:
                with suppress(Exception):
                    await asyncio.wait_for(actor.close(), 1)
            future.release()

    def _orders(self, worker: _Worker) -> bytes:
        orders, worker.departures = worker.departures, []
        for lease in worker.changed:
            lane, room = lease.lane, min(len(lease.unsent), WINDOW - len(lease.sent))
            going = [lease.unsent.popleft() for _ in range(room)]
            lease.sent += going
            worker.out += room
            orders.append(Order(lease.id, lane.name, lane.model, lane.shed_until, [job for job, _ in going]))
        worker.changed.clear()
        return pickle.dumps(orders)

    def _take(self, worker: _Worker, warm: bool, answers: list[Answer]) -> None:
        if warm and not worker.warm:
            worker.warm = self._proven = True
            self.warm_since = min(self.warm_since, monotonic())
            self._report(Status("", None, "worker_joined", worker.address))
            self._balance()
        for lease_id, shed, result in answers:
            if (lease := worker.leases.get(lease_id)) is None:
                continue
            job, awaited = lease.sent.popleft()
            worker.out -= 1
            if lease.unsent or lease.sent:
                worker.changed.add(lease)
            if isinstance(result, bytes):
                lease.past = [Job(job.number, result)]
            elif awaited and job.task is not None:
                lease.past.append(replace(job, shed=shed, patient=True))
            if awaited:
                job.shed = shed
                self._answered(lease.lane, lease.lane.jobs.popleft(), result)
            elif job.task is None and lease.moving:
                self._place(lease)

    def _place(self, lease: _Lease) -> None:
        self._leave(lease)
        if not self._workers:
            return
        worker = lease.worker = min(self._workers.values(), key=lambda each: len(each.leases))
        lease.id = next(self._ids)
        lease.unsent += [(job, False) for job in lease.past] + [(job, True) for job in lease.lane.jobs]
        worker.leases[lease.id] = lease
        worker.changed.add(lease)
        worker.wake.set()

    def _leave(self, lease: _Lease) -> None:
        if worker := lease.worker:
            del worker.leases[lease.id]
            worker.changed.discard(lease)
            worker.departures.append(Order(lease.id, "", 0, 0, None))
            worker.out -= len(lease.sent)
            worker.wake.set()
        lease.worker, lease.moving = None, False
        lease.unsent.clear()
        lease.sent.clear()

    def _place_homeless(self) -> None:
        for lease in self._leases.values():
            if lease.worker is None:
                self._place(lease)

    def _balance(self) -> None:
        """Ask crowded workers for a checkpoint of each stream too many, which moves when that arrives."""
        share = math.ceil(len(self._leases) / len(self._workers))
        for worker in self._workers.values():
            for lease in list(worker.leases.values())[share:]:
                # A checkpoint half way through the silent repeats would lose the rest of them.
                if not lease.moving and all(awaited for _, awaited in lease.unsent):
                    lease.moving = True
                    lease.unsent.appendleft((Job(0, None), False))
                    worker.changed.add(lease)
                    worker.wake.set()

    def _lose(self, address: str, why: str = "it has left the cluster") -> None:
        if worker := self._workers.pop(address, None):
            self._report(Status("", None, "worker_lost", f"{address}: {why}"))
            self._evacuate(worker)

    def _evacuate(self, worker: _Worker) -> None:
        if self.warm_since < math.inf:
            self.warm_since = monotonic() if self._workers else math.inf  # time to catch up, before shedding
        for lease in list(worker.leases.values()):
            self._report(Status(lease.lane.name, None, "recovering", "its worker was lost", now="UNKNOWN"))
            self._place(lease)


class _ModelError(InputError):
    """A worker cannot run the model, and trying again will not help."""
