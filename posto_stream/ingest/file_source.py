"""Lines from a file, a named pipe or standard input."""

import asyncio
import os
import stat
from codecs import BOM_UTF8
from collections import deque

from posto_stream.errors import InputError
from posto_stream.ingest.inbox import BATCH, Delivery
from posto_stream.ingest.transport_options import MAX_FRAME_BYTES
from posto_stream.ingest.waiting import descriptor_ready

_CHUNK_BYTES = 65536


class FileSource:
    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == "-" else path
        self.ready = False
        self._path = path
        self._descriptor = -1
        self._may_block = False
        self._unfinished = bytearray()
        self._after_return = False
        self._ended = False
        self._line = 0
        self._queue: deque[Delivery] = deque()

    async def start(self) -> None:
        if os.path.isdir(self._path):
            raise InputError(f"{self.name}: this is a folder, not a file")
        try:
            # Without O_NONBLOCK, opening a named pipe waits for its writer.
            self._descriptor = os.dup(0) if self._path == "-" else os.open(self._path, os.O_NONBLOCK)
        except OSError as error:
            raise InputError(f"{self.name}: {error.strerror}") from None
        self._may_block = may_block(self._descriptor)
        self.ready = True

    async def receive(self) -> list[Delivery]:
        await asyncio.sleep(0)
        while not self._queue and not self._ended:
            await (descriptor_ready(self._descriptor) if self._may_block else asyncio.sleep(0))
            chunk = os.read(self._descriptor, _CHUNK_BYTES)
            self._ended = not chunk
            self._split(chunk or b"\n")
        return [self._queue.popleft() for _ in range(min(len(self._queue), BATCH))]

    async def close(self) -> None:
        if self.ready:
            self.ready = False
            os.close(self._descriptor)

    def _split(self, chunk: bytes) -> None:
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines:
            lines[0] = (bytes(self._unfinished) + lines[0]).removeprefix(BOM_UTF8)
            self._unfinished.clear()
        # An endless line is cut, and then refused for its size.
        if len(self._unfinished) <= MAX_FRAME_BYTES:
            self._unfinished += rest
        numbered = enumerate(lines, self._line + 1)
        self._queue.extend(Delivery(line, line=number) for number, line in numbered if line.strip())
        self._line += len(lines)


def may_block(descriptor: int) -> bool:
    """Whether another program sets the pace. The event loop cannot wait on other kinds of file."""
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)
