"""A bounded queue before each sink, so that a stuck sink stalls nothing else."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic

from posto_stream.events import Event, encode
from posto_stream.publish.sinks import Outgoing, Sink

BATCH = 500
STUCK_SECONDS = 20.0
_OVERHEAD = 150  # bytes that a queued message takes besides its payload
_DROP_ORDER = (("verdict", "reject"), ("alarm", "status"), ("incident",))


class Outlet:
    def __init__(self, sink: Sink, limit: int, *, in_order: bool = False) -> None:
        """`limit` is in bytes. Alarms overtake what waits, unless events must stay `in_order`."""
        self.sink = sink
        self.size = 0
        self.dropped = 0
        self.render: Callable[[Event], bytes] = encode
        self.essential = False  # standard output: a log always waits for it, and its closing ends the run
        self._limit = limit
        self._queue: deque[Outgoing | asyncio.Future[None]] = deque()
        self._alarms = self._queue if in_order else deque()
        self._sending: list[Outgoing] = []
        self._sending_since = math.inf
        self._wake: asyncio.Future[None] | None = None

    def put(self, event: Event) -> None:
        self.put_message(Outgoing(event.stream, event.__struct_config__.tag, self.render(event)))  # type: ignore[arg-type]

    def put_message(self, message: Outgoing) -> None:
        (self._alarms if message.type == "alarm" else self._queue).append(message)
        self.size += len(message.payload) + _OVERHEAD
        if self._wake:
            self._rouse()
        if self.size > self._limit:
            self._make_room()

    def __len__(self) -> int:
        return sum(map(len, self._queues)) + len(self._sending)

    @property
    def crowded(self) -> bool:
        """Whether a log, which can wait, should."""
        return self.size > min(self._limit // 2, 1 << 20)

    def waiting(self) -> list[Outgoing]:
        """What has not been delivered yet."""
        return [
            each for queue in (self._sending, *self._queues) for each in queue if isinstance(each, Outgoing)
        ]

    async def flush(self, patience: float | None = None) -> bool:
        """Wait until all that is here now has been delivered; False if the sink is stuck that long."""
        if patience is None:
            patience = math.inf if self.essential else STUCK_SECONDS
        if not len(self):
            return True
        if monotonic() - self._sending_since >= patience:
            return False
        reached = asyncio.get_running_loop().create_future()
        self._queue.append(reached)
        self._rouse()
        while not reached.done() and monotonic() - self._sending_since < patience:
            await asyncio.wait([reached], timeout=0.2)
        return reached.done()

    async def run(self) -> None:
        while True:
            if not self._queue and not self._alarms:
                self._wake = asyncio.get_running_loop().create_future()
                await self._wake
            batch, marks = self._sending, []
            while len(batch) < BATCH and (queue := self._alarms or self._queue):
                item = queue.popleft()
                if isinstance(item, Outgoing):
                    batch.append(item)
                    self.size -= len(item.payload) + _OVERHEAD
                else:
                    marks.append(item)
            if batch:
                self._sending_since = monotonic()
                await self._send(batch)
                self._sending, self._sending_since = [], math.inf
            for mark in marks:
                mark.set_result(None)
            if self._queue:
                await asyncio.sleep(0)

    async def _send(self, batch: list[Outgoing]) -> None:
        while True:
            try:
                return await self.sink.send(batch)
            except BrokenPipeError:
                if self.essential:
                    raise
                await self.sink.close()  # a named pipe, which the next send opens for its next reader

    @property
    def _queues(self) -> Iterable[deque]:
        return (self._queue,) if self._alarms is self._queue else (self._alarms, self._queue)

    def _rouse(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)
        self._wake = None

    def _make_room(self) -> None:
        """Drop the oldest of the least important, and enough of them that this is rarely needed."""
        for kinds in _DROP_ORDER:
            for queue in self._queues:
                for _ in range(len(queue) if self.size > 0.75 * self._limit else 0):
                    item = queue.popleft()
                    if self.size > 0.75 * self._limit and isinstance(item, Outgoing) and item.type in kinds:
                        self.size -= len(item.payload) + _OVERHEAD
                        self.dropped += 1
                    else:
                        queue.append(item)
