"""A PUSH socket that connects, or a PUB socket that binds."""

import asyncio
from typing import Any

import zmq

from posto_stream.ingest.endpoints import Endpoint, Report
from posto_stream.ingest.topics import event_topic, record_topic
from posto_stream.ingest.transport_options import ZeromqOptions
from posto_stream.ingest.zeromq_connection import ZeromqConnection
from posto_stream.publish.outgoing import Outgoing

_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
_JOIN_SECONDS = 0.3  # subscribers that were waiting for the port try again every 0.1 to 0.2 s
_RETRY_SECONDS = 0.002
_EVENT_LINGER_SECONDS, _RECORD_LINGER_SECONDS = 2.0, 60.0
_SUBSCRIBER_BACKLOG = 20_000


class ZeromqSink:
    def __init__(self, endpoint: Endpoint, options: ZeromqOptions, report: Report, verbatim: bool) -> None:
        self.name = endpoint.url
        self._topic, self._verbatim = endpoint.topic, verbatim
        # A recording must arrive whole, and only XPUB can wait for a subscriber.
        self._kind = zmq.PUSH if endpoint.scheme == "zmq+push" else zmq.XPUB if verbatim else zmq.PUB
        self._publishes = self._kind != zmq.PUSH
        self._connection = ZeromqConnection(endpoint, self._kind, options, report)
        self._joined = not self._publishes
        self._interrupted = False

    async def start(self) -> None:
        settings: dict[int, dict[int, Any]] = {
            zmq.XPUB: {zmq.XPUB_NODROP: 1},
            zmq.PUB: {zmq.SNDHWM: _SUBSCRIBER_BACKLOG},
        }
        self._socket = self._connection.open(settings.get(self._kind, {}))
        self._joined_by = asyncio.get_running_loop().time() + _JOIN_SECONDS

    async def send(self, batch: list[Outgoing]) -> None:
        self._interrupted = True
        if not self._joined:
            await self._await_subscribers()
        if not self._connection.up.is_set():
            await self._connection.up.wait()
        send = self._socket.send
        for stream, kind, payload in batch:
            topic = self._topic_of(stream, kind) if self._publishes else b""
            while True:
                try:
                    if topic:
                        send(topic, _MORE)
                    send(payload, _NOBLOCK)
                    break
                except zmq.Again:  # XPUB always polls as writable, so there is no signal to wait for
                    await asyncio.sleep(_RETRY_SECONDS)
        self._interrupted = False

    async def close(self) -> None:
        task = asyncio.current_task()
        patient = self._verbatim and not self._interrupted and not (task and task.cancelling())
        await self._connection.close(_RECORD_LINGER_SECONDS if patient else _EVENT_LINGER_SECONDS)

    def _topic_of(self, stream: str, kind: str) -> bytes:
        topic = (
            record_topic(self._topic, stream) if self._verbatim else event_topic(self._topic, stream, kind)
        )
        return topic.encode()

    async def _await_subscribers(self) -> None:
        while self._kind == zmq.XPUB and not self._socket.poll(0):
            await asyncio.sleep(0.02)
        await asyncio.sleep(self._joined_by - asyncio.get_running_loop().time())
        self._joined = True
