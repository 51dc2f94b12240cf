"""Publishing to an MQTT broker, with a retained status and a last will."""

import asyncio
import logging
import math
from contextlib import suppress
from typing import NamedTuple

import aiomqtt
import msgspec

from posto_stream.errors import InputError
from posto_stream.events import encode
from posto_stream.ingest.endpoints import Endpoint, Report
from posto_stream.ingest.mqtt_connection import CONNECT_SECONDS, NO_DELAY, MqttConnection
from posto_stream.ingest.topics import event_topic, record_topic
from posto_stream.ingest.transport_options import MqttOptions
from posto_stream.ingest.waiting import stop
from posto_stream.publish.mqtt_client import Client
from posto_stream.publish.outgoing import Outgoing
from posto_stream.publish.retained import LAST_WILL, LatestStates, latest_payload, service_status

_WINDOW = 64  # messages that may await acknowledgement; aiomqtt counts them all for each one
_RETAIN_EVERY_SECONDS = 1.0
_FAREWELL_SECONDS = 1.0
_TRIES = 3  # connections that one message may break before its size is blamed

# aiomqtt logs what is reported here as events, and warns of each message in the window.
_SILENT = logging.Logger("posto_stream.mqtt", logging.CRITICAL)


class _Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False


class MqttSink:
    def __init__(self, endpoint: Endpoint, options: MqttOptions, report: Report, verbatim: bool) -> None:
        self.name = endpoint.url
        if verbatim and (not endpoint.topic or "#" in endpoint.topic):
            raise InputError("name the topic to publish to; a + in it stands for each record's stream")
        if not verbatim and {"+", "#"} & set(endpoint.topic):
            raise InputError(
                "a sink's topic is a prefix without wildcards, as in mqtt://127.0.0.1:1883/posto"
            )
        self._endpoint, self._options, self._verbatim = endpoint, options, verbatim
        self._report = report
        self._refused_bytes = math.inf
        self._topic = endpoint.topic or "posto"
        self._status_topic = event_topic(self._topic, "", "status")
        self._connection = MqttConnection(endpoint, options, report, "vehicle" if verbatim else "sink")
        self._latest = LatestStates()
        self._client: aiomqtt.Client | None = None
        self._publishing: set[asyncio.Task[None]] = set()
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        self._tasks = [asyncio.create_task(self._connection.keep(self._session))]
        if not self._verbatim:
            self._tasks.append(asyncio.create_task(self._keep_retained_fresh()))

    async def send(self, batch: list[Outgoing]) -> None:
        if self._verbatim:
            await self._publish(
                [_Message(record_topic(self._topic, each.stream), each.payload) for each in batch]
            )
            return
        self._latest.note(batch)
        await self._publish(
            [_Message(event_topic(self._topic, s, kind), payload) for s, kind, payload in batch]
        )

    async def close(self) -> None:
        if self._client and not self._verbatim:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    await self._retain_latest()
                    await self._publish([_Message(self._status_topic, service_status(online=False), True)])
        for task in self._tasks:
            await stop(task)

    async def _session(self) -> None:
        connection = self._connection
        # A new client each time, since a reused one hides a refused login.
        client = Client(
            self._endpoint.host,
            self._endpoint.port,
            username=connection.username,
            password=connection.password,
            identifier=connection.client_id,
            tls_context=connection.tls,
            will=None if self._verbatim else aiomqtt.Will(self._status_topic, LAST_WILL, 1, retain=True),
            keepalive=self._options.keepalive_seconds,
            timeout=CONNECT_SECONDS,
            socket_options=[NO_DELAY],
            max_inflight_messages=0,
            logger=_SILENT,
        )
        client.pending_calls_threshold = 4 * _WINDOW
        async with client:
            try:
                if not self._verbatim:
                    await client.publish(self._status_topic, service_status(online=True), 1, retain=True)
                self._client = client
                connection.established()
                try:
                    await anext(client.messages)  # with no subscription, this waits for the connection's end
                except aiomqtt.MqttError:
                    raise ConnectionError("the connection was closed") from None
            finally:
                self._client = None
                connection.up.clear()
                for task in self._publishing:
                    task.cancel()

    async def _publish(self, messages: list[_Message]) -> None:
        """Return once the broker has acknowledged them all, over as many connections as that takes."""
        qos, done, tries = self._options.qos, 0, 0
        while done < len(messages):
            while (client := self._client) is None:
                await self._connection.up.wait()
            window = [self._fitted(message) for message in messages[done : done + _WINDOW]]
            tasks = [
                asyncio.create_task(client.publish(topic, payload, qos, retain, timeout=math.inf))
                for topic, payload, retain in window
            ]
            self._publishing.update(tasks)
            try:
                failures = await asyncio.gather(*tasks, return_exceptions=True)
            finally:
                self._publishing.difference_update(tasks)
            taken = next((place for place, failure in enumerate(failures) if failure), len(tasks))
            done, tries = done + taken, 0 if taken else tries + 1
            if tries >= _TRIES and not self._verbatim:
                self._blame_size(max((each.payload for each in window), key=len))
            if any(failures):
                await asyncio.sleep(0.05)

    def _blame_size(self, payload: bytes) -> None:
        """A broker hangs up on a message over its limit, which would hold up every later event for ever."""
        if "counterexample" in msgspec.json.decode(payload):
            self._refused_bytes = len(payload)
            why = f"the broker does not take {len(payload):,} bytes; such events go without counterexamples"
            self._report(self._endpoint.status("too_large", why))

    def _fitted(self, message: _Message) -> _Message:
        if len(message.payload) < self._refused_bytes:
            return message
        event = msgspec.json.decode(message.payload)
        event.pop("counterexample", None)
        return message._replace(payload=encode(event))

    async def _keep_retained_fresh(self) -> None:
        while True:
            await asyncio.sleep(_RETAIN_EVERY_SECONDS)
            await self._connection.up.wait()
            await self._retain_latest()

    async def _retain_latest(self) -> None:
        pending = self._latest.pending()
        await self._publish(
            [
                _Message(event_topic(self._topic, stream, "latest"), latest_payload(*entry), True)
                for stream, entry in pending.items()
            ]
        )
        self._latest.published(pending)
