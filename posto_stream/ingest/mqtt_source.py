"""An MQTT subscription that acknowledges a message only once it has been handled."""

import asyncio
import re
from collections import deque
from typing import Any

from paho.mqtt.client import MQTTMessage

from posto_stream.ingest.endpoints import Endpoint, Report
from posto_stream.ingest.inbox import Delivery, Inbox
from posto_stream.ingest.mqtt_connection import MqttConnection
from posto_stream.ingest.mqtt_subscription import Subscription, VersionRefused
from posto_stream.ingest.topics import filter_pattern, matched_stream
from posto_stream.ingest.transport_options import MqttOptions
from posto_stream.ingest.waiting import stop

# How each of our events begins. No record does, since its fourth key would have to be one of these.
_OWN_EVENT = re.compile(
    rb'\{"type":"(?:verdict|alarm|incident|status|reject|latest)","stream":"(?:[^"\\]|\\.)*+","t":[^,]*,'
    rb'"(?:verdict|cause|id|status|reason|as_of)":(?:"|\d)'
)


class _Receipt:
    __slots__ = ("digest", "handled", "source")

    def __init__(self, source: "MqttSource", digest: int) -> None:
        self.source, self.digest, self.handled = source, digest, False

    def __call__(self) -> None:
        self.handled = True
        self.source.send_acknowledgements()


class MqttSource:
    def __init__(self, endpoint: Endpoint, options: MqttOptions, report: Report) -> None:
        self.name = endpoint.url
        self._endpoint, self._options = endpoint, options
        self._pattern = filter_pattern(endpoint.topic)
        self._connection = MqttConnection(endpoint, options, report, "source")
        self._inbox = Inbox(self._resume)
        self._subscription: Subscription | None = None
        self._speaks_version_5 = False
        self._task: asyncio.Task[None] | None = None
        self._unacknowledged: deque[tuple[int, _Receipt]] = deque()  # on this connection, in order
        self._interrupted: dict[int, _Receipt] = {}  # on earlier ones, by packet identifier

    @property
    def ready(self) -> bool:
        return self._connection.up.is_set()

    async def start(self) -> None:
        self._task = asyncio.create_task(self._connection.keep(self._session))

    async def receive(self) -> list[Delivery]:
        return await self._inbox.take()

    async def close(self) -> None:
        if self._subscription and self.ready:
            await self._subscription.leave()
        await stop(self._task)

    def send_acknowledgements(self) -> None:
        """MQTT wants them in the order of arrival, whatever the order of handling."""
        waiting = self._unacknowledged
        while waiting and waiting[0][1].handled and self._subscription:
            self._subscription.acknowledge(waiting.popleft()[0])

    async def _session(self) -> None:
        try:
            await self._subscribe(version_5=True)
        except VersionRefused:
            if self._speaks_version_5:  # then this is an outage, and 3.1.1 could discard the session
                raise
            await self._subscribe(version_5=False)

    async def _subscribe(self, version_5: bool) -> None:
        self._subscription = Subscription(self._endpoint, self._options, self._connection, version_5)
        try:
            await self._subscription.run(self._on_message)
        finally:
            self._speaks_version_5 |= version_5 and self._subscription.accepted
            self._subscription = None
            self._interrupted.update(self._unacknowledged)
            self._unacknowledged.clear()

    def _on_message(self, client: Any, userdata: Any, message: MQTTMessage) -> None:
        payload, topic = bytes(message.payload), message.topic
        wanted = not _OWN_EVENT.match(payload)
        receipt = None
        if message.qos:
            digest = hash((topic, payload))
            receipt = self._interrupted.pop(message.mid, None)
            if receipt and message.dup and receipt.digest == digest:
                wanted = False  # it was delivered before the connection broke
            else:
                receipt = _Receipt(self, digest)
                receipt.handled = not wanted
            self._unacknowledged.append((message.mid, receipt))
        if not wanted:
            self.send_acknowledgements()
            return
        stream = matched_stream(self._pattern, topic)
        self._inbox.put(
            Delivery(payload, topic, stream, bool(message.retain), receipt, 0, message.mid, bool(message.dup))
        )
        if self._inbox.full and self._subscription:
            self._subscription.pause()

    def _resume(self) -> None:
        if self._subscription:
            self._subscription.resume()
