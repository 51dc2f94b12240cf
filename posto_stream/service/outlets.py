"""A bounded queue before each sink, so that a stuck sink stalls nothing else."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from itertools import islice
from time import monotonic
from typing import Any

from posto_stream.events import Event, encode
from posto_stream.publish.sinks import Outgoing, Sink

BATCH = 500
SHARE = 64  # of a batch, that one stream may have while others can arrive
STUCK_SECONDS = 20.0
_OVERHEAD = 150  # bytes that a queued message takes besides its payload
_DROP_ORDER = (("verdict", "reject"), ("alarm", "status"), ("incident",))


class _Mark:
    """Stands at the end of some lines, and is reached when all before it has been delivered."""

    def __init__(self, lines: int) -> None:
        self.left = lines
        self.reached = asyncio.get_running_loop().create_future()

    def passed(self) -> None:
        self.left -= 1
        if not self.left:
            self.reached.set_result(None)


_Lines = dict[str, deque[Outgoing | _Mark]]
"""What waits, by stream, in the order of their turns. No line is empty."""


class Outlet:
    """Streams take turns and alarms go first, unless all events must stay `in_order`."""

    def __init__(self, sink: Sink, limit: int, *, in_order: bool = False) -> None:
        """`limit` is in bytes."""
        self.sink = sink
        self.size = 0
        self.dropped = 0
        self.render: Callable[[Event], bytes] = encode
        self.essential = False  # standard output: a log always waits for it, and its closing ends the run
        self._limit = limit
        self._in_order = in_order
        self._alarms: _Lines = {}
        self._others: _Lines = {}
        self._count = 0
        self._sending: list[Outgoing] = []
        self._sending_since = math.inf
        self._marks: list[_Mark] = []  # that the batch being sent passes
        self._wake: asyncio.Future[None] | None = None

    def put(self, event: Event) -> None:
        self.put_message(Outgoing(event.stream, event.__struct_config__.tag, self.render(event)))  # type: ignore[arg-type]

    def put_message(self, message: Outgoing) -> None:
        stream, kind, payload = message
        if self._in_order:
            stream = kind = ""
        lines = self._alarms if kind == "alarm" else self._others
        if stream in lines:
            lines[stream].append(message)
        else:
            lines[stream] = deque((message,))
        self._count += 1
        self.size += len(payload) + _OVERHEAD
        if self._wake:
            self._rouse()
        if self.size > self._limit:
            self._make_room()

    def __len__(self) -> int:
        return self._count

    @property
    def crowded(self) -> bool:
        """Whether a log, which can wait, should."""
        return self.size > min(self._limit // 2, 1 << 20)

    def waiting(self) -> list[Outgoing]:
        """What has not been delivered yet."""
        return self._sending + [each for line in self._lines for each in line if isinstance(each, Outgoing)]

    async def flush(self, patience: float | None = None) -> bool:
        """Wait until all that is here now has been delivered; False if the sink is stuck that long."""
        if patience is None:
            patience = math.inf if self.essential else STUCK_SECONDS
        if not self._count:
            return True
        if monotonic() - self._sending_since >= patience:
            return False
        lines: list[Any] = [*self._lines, self._marks] if self._sending else self._lines
        mark = _Mark(len(lines))
        for line in lines:
            line.append(mark)
        while mark.left and monotonic() - self._sending_since < patience:
            await asyncio.wait([mark.reached], timeout=0.2)
        return not mark.left

    async def run(self) -> None:
        while True:
            if self._others or self._alarms:
                await asyncio.sleep(0)
            else:
                self._wake = asyncio.get_running_loop().create_future()
                await self._wake
            if self._alarms:
                self._take(self._alarms)
            self._take(self._others)
            if batch := self._sending:
                self._sending_since = monotonic()
                await self._send(batch)
                self._sending, self._sending_since = [], math.inf
                self._count -= len(batch)
            while self._marks:
                self._marks.pop().passed()

    def _take(self, lines: _Lines) -> None:
        batch = self._sending
        share = BATCH if self._in_order else min(SHARE, BATCH // max(len(lines), 1) + 1)
        for stream in list(islice(lines, BATCH)):
            if len(batch) >= BATCH:
                return
            line = lines.pop(stream)
            for _ in range(min(share, len(line))):
                item = line.popleft()
                if isinstance(item, Outgoing):
                    batch.append(item)
                    self.size -= len(item.payload) + _OVERHEAD
                else:
                    self._marks.append(item)
            if line:
                lines[stream] = line

    async def _send(self, batch: list[Outgoing]) -> None:
        while True:
            try:
                return await self.sink.send(batch)
            except BrokenPipeError:
                if self.essential:
                    raise
                await self.sink.close()  # a named pipe, which the next send opens for its next reader

    @property
    def _lines(self) -> list[deque[Outgoing | _Mark]]:
        return [*self._alarms.values(), *self._others.values()]

    def _rouse(self) -> None:
        if self._wake and not self._wake.done():
            self._wake.set_result(None)
        self._wake = None

    def _make_room(self) -> None:
        """Drop the least important, oldest first, from the longest lines, and enough that this is rare."""
        enough = 0.75 * self._limit
        for kinds in _DROP_ORDER:
            for line in sorted(self._lines, key=len, reverse=True):
                for _ in range(len(line) if self.size > enough else 0):
                    item = line.popleft()
                    if self.size > enough and isinstance(item, Outgoing) and item.type in kinds:
                        self.size -= len(item.payload) + _OVERHEAD
                        self.dropped += 1
                        self._count -= 1
                    else:
                        line.append(item)
        self._alarms, self._others = (
            {stream: line for stream, line in lines.items() if line} for lines in (self._alarms, self._others)
        )
