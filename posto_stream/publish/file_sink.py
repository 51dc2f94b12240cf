"""One line for each event, to a file, a named pipe or standard output."""

import asyncio
import errno
import os
import select

from posto_stream.errors import InputError
from posto_stream.events import Status
from posto_stream.ingest.endpoints import Report
from posto_stream.ingest.file_source import may_block
from posto_stream.ingest.waiting import descriptor_ready
from posto_stream.publish.outgoing import Outgoing

_RETRY_SECONDS = 0.5


class FileSink:
    def __init__(self, path: str, report: Report, append: bool) -> None:
        self.name = "standard output" if path == "-" else path
        self._path, self._report = path, report
        self._flags = os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | (os.O_APPEND if append else os.O_TRUNC)
        self._descriptor = -1
        self._poll: select.poll | None = None
        self._failing = False

    async def start(self) -> None:
        try:
            self._descriptor = os.dup(1) if self._path == "-" else os.open(self._path, self._flags, 0o666)
        except OSError as error:
            if error.errno == errno.ENXIO:  # a named pipe that has no reader yet
                return
            raise InputError(f"{self.name}: {error.strerror}") from None
        if may_block(self._descriptor):
            self._poll = select.poll()
            self._poll.register(self._descriptor, select.POLLOUT)

    async def send(self, batch: list[Outgoing]) -> None:
        while self._descriptor < 0:
            await asyncio.sleep(_RETRY_SECONDS)
            await self.start()
        rest = memoryview(b"\n".join([each.payload for each in batch] + [b""]))
        while rest:
            # Standard output is shared, so it stays blocking. A writable pipe takes PIPE_BUF bytes at once.
            if self._poll and not self._poll.poll(0):
                await descriptor_ready(self._descriptor, writing=True)
            try:
                rest = rest[os.write(self._descriptor, rest[: select.PIPE_BUF] if self._poll else rest) :]
            except BlockingIOError:
                continue
            except BrokenPipeError:
                raise
            except OSError as error:  # such as a full disk
                self._note(failure=f"{error.strerror}; trying again")
                await asyncio.sleep(_RETRY_SECONDS)
        self._note(failure="")

    async def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def _note(self, failure: str) -> None:
        if self._failing != bool(failure):
            self._failing = bool(failure)
            status = "disconnected" if failure else "connected"
            self._report(Status("", None, status, f"{self.name}: {failure or 'writing again'}"))
