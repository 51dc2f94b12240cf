"""A PULL socket that binds, or a SUB socket that connects."""

import asyncio
from typing import Any

import zmq

from posto_stream.ingest.endpoints import Endpoint, Report
from posto_stream.ingest.inbox import BATCH, Delivery, Inbox
from posto_stream.ingest.transport_options import ZeromqOptions
from posto_stream.ingest.zeromq_connection import ZeromqConnection

# Plain integers: arithmetic on pyzmq's enums costs a microsecond.
_EVENTS, _POLLIN, _NOBLOCK = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.NOBLOCK)

# PULL gives its peers turns. To read far ahead would put a flood before everybody else's alarms.
_PULL_AHEAD = 16


class ZeromqSource:
    def __init__(self, endpoint: Endpoint, options: ZeromqOptions, report: Report) -> None:
        self.name = endpoint.url
        self._subscribes = endpoint.scheme == "zmq+sub"
        self._prefix = endpoint.topic.encode()
        self._connection = ZeromqConnection(
            endpoint, zmq.SUB if self._subscribes else zmq.PULL, options, report
        )
        self._inbox = Inbox(self._read) if self._subscribes else Inbox(self._read, _PULL_AHEAD)
        self._socket: Any = None

    @property
    def ready(self) -> bool:
        return self._connection.up.is_set()

    async def start(self) -> None:
        # ZeroMQ's own queue is bounded in messages, not bytes, so it is short.
        settings: dict[int, Any] = {zmq.RCVHWM: 256}
        if self._subscribes:
            settings[zmq.SUBSCRIBE] = self._prefix
        self._socket = self._connection.open(settings, self._read)
        asyncio.get_running_loop().add_reader(self._socket.FD, self._read)
        self._read()

    async def receive(self) -> list[Delivery]:
        return await self._inbox.take()

    async def close(self) -> None:
        if self._socket:
            asyncio.get_running_loop().remove_reader(self._socket.FD)
            self._socket = None
        await self._connection.close()

    def _read(self) -> None:
        """The descriptor signals only changes, so this reads until the socket is empty or the inbox full."""
        socket, inbox = self._socket, self._inbox
        for _ in range(4 * BATCH):
            if socket is None or not socket.get(_EVENTS) & _POLLIN or inbox.full:
                return
            first = last = socket.recv(_NOBLOCK, False)
            while last.more:
                last = socket.recv(_NOBLOCK, False)
            topic, payload = b"", last.bytes
            if first is not last:
                topic = first.bytes
            elif self._prefix:
                topic, _, payload = payload.partition(b" ")  # the one-frame convention: "topic payload"
            inbox.put(Delivery(payload, topic.decode(errors="replace")))
        asyncio.get_running_loop().call_soon(self._read)
