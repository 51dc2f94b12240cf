"""Received messages, in a queue that is bounded in bytes."""

import asyncio
import sys
from collections import deque
from collections.abc import Callable

from msgspec import Struct

BATCH = 64  # small, so that a flood on one source does not hold up other work
CAPACITY_BYTES = 16 * 2**20
_OVERHEAD_BYTES = 256  # so that empty messages fill it too


class Delivery(Struct, gc=False):
    payload: bytes
    topic: str = ""
    stream: str = ""  # what a wildcard matched
    retained: bool = False
    acknowledge: Callable[[], None] | None = None  # to be called once the message is safely handled
    line: int = 0  # in a file
    packet_id: int = 0  # of an MQTT message that awaits acknowledgement
    redelivered: bool = False


class Inbox:
    """A source stops reading while this is `full`, which pushes back, and goes on when `resume` is called."""

    def __init__(self, resume: Callable[[], None], most_messages: int = sys.maxsize) -> None:
        self.full = False
        self._resume, self._most_messages = resume, most_messages
        self._queue: deque[Delivery] = deque()
        self._bytes = 0
        self._waiter: asyncio.Future[None] | None = None

    def put(self, delivery: Delivery) -> None:
        self._queue.append(delivery)
        self._bytes += len(delivery.payload) + len(delivery.topic) + _OVERHEAD_BYTES
        if self._bytes >= CAPACITY_BYTES or len(self._queue) >= self._most_messages:
            self.full = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def take(self) -> list[Delivery]:
        """The oldest messages. It always yields, so that a flood cannot starve the event loop."""
        queue = self._queue
        if queue:
            await asyncio.sleep(0)
        else:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        batch = [queue.popleft() for _ in range(min(len(queue), BATCH))]
        for delivery in batch:
            self._bytes -= len(delivery.payload) + len(delivery.topic) + _OVERHEAD_BYTES
        if self.full and self._bytes < CAPACITY_BYTES:
            self.full = False
            self._resume()
        return batch
