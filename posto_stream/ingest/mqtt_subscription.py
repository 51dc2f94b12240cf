"""One connection of a paho client, driven by the event loop. aiomqtt would acknowledge too early."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from posto_stream.ingest.endpoints import Endpoint
from posto_stream.ingest.inbox import BATCH
from posto_stream.ingest.mqtt_connection import CONNECT_SECONDS, NO_DELAY, MqttConnection
from posto_stream.ingest.transport_options import MAX_FRAME_BYTES, MqttOptions
from posto_stream.ingest.waiting import in_daemon_thread

WINDOW = 20_000
"""Messages that may await acknowledgement. A broker drops what overflows this window and its own queue."""

_NAMED_SESSION_SECONDS, _UNNAMED_SESSION_SECONDS = 7 * 86400, 600


class VersionRefused(ConnectionError):
    """The broker may not know MQTT 5."""


class Subscription:
    def __init__(self, endpoint: Endpoint, options: MqttOptions, connection: MqttConnection, version_5: bool):
        self._endpoint, self._options, self._connection = endpoint, options, connection
        self._version_5 = version_5
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[Exception] = self._loop.create_future()
        self._socket: Any = None
        self._descriptor = -1
        self.accepted = self._paused = self._leaving = False
        self._received = 0
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2,
            connection.client_id,
            # A session of MQTT 3.1.1 never expires, so one that nobody could resume is not kept.
            clean_session=None if version_5 else not options.client_id,
            protocol=paho.MQTTv5 if version_5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        if connection.username:
            client.username_pw_set(connection.username, connection.password)
        if connection.tls:
            client.tls_set_context(connection.tls)

    async def run(self, on_message: Callable[[Any, Any, paho.MQTTMessage], None]) -> None:
        """Connect, subscribe and deliver, until the connection is lost, which raises."""

        def count(client: Any, userdata: Any, message: paho.MQTTMessage) -> None:
            self._received += 1
            on_message(client, userdata, message)

        client = self._client
        await in_daemon_thread(self._connect)
        self._socket = cast(Any, client.socket())
        if self._socket is None:
            raise ConnectionError("the broker closed the connection")
        self._socket.setsockopt(*NO_DELAY)
        self._descriptor = self._socket.fileno()
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message, client.on_disconnect = count, self._on_disconnect
        client.on_socket_close = lambda *_: self._unwatch()
        client.on_socket_register_write = lambda *_: self._loop.add_writer(
            self._descriptor, client.loop_write
        )
        client.on_socket_unregister_write = self._stop_writing
        deadline = self._loop.time() + CONNECT_SECONDS
        try:
            self._loop.add_reader(self._descriptor, self._read)
            while not self._ended.done():
                client.loop_misc()  # keep-alive
                if not self.accepted and self._loop.time() > deadline:
                    raise self._loss("no answer from the broker")
                await asyncio.wait([self._ended], timeout=0.5)
            if not self._leaving:
                raise self._ended.result()
        finally:
            self._unwatch()
            client.on_socket_close = client.on_socket_unregister_write = None
            self._socket.close()

    async def leave(self) -> None:
        """Send the last acknowledgements, and end a session that nobody could resume."""
        self._leaving = True
        forget = self._version_5 and not self._options.client_id
        properties = _properties(PacketTypes.DISCONNECT, SessionExpiryInterval=0) if forget else None
        self._client.disconnect(properties=properties)
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(self._ended), 1)

    def acknowledge(self, packet_id: int) -> None:
        self._client.ack(packet_id, 1)

    def pause(self) -> None:
        self._paused = True
        self._loop.remove_reader(self._descriptor)

    def resume(self) -> None:
        if self._paused and self._descriptor >= 0:
            self._paused = False
            self._loop.add_reader(self._descriptor, self._read)
            self._loop.call_soon(self._read)

    def _connect(self) -> None:
        extra: dict[str, Any] = {}
        if self._version_5:
            expiry = _NAMED_SESSION_SECONDS if self._options.client_id else _UNNAMED_SESSION_SECONDS
            limits = {"ReceiveMaximum": WINDOW, "MaximumPacketSize": MAX_FRAME_BYTES}
            properties = _properties(PacketTypes.CONNECT, SessionExpiryInterval=expiry, **limits)
            extra = {"clean_start": False, "properties": properties}
        self._client.connect(
            self._endpoint.host, self._endpoint.port, self._options.keepalive_seconds, **extra
        )

    def _read(self) -> None:
        try:
            for _ in range(2 * BATCH):
                if self._paused or self._descriptor < 0:
                    return
                before = self._received
                self._client.loop_read()
                if self._received == before:
                    break
            # TLS may hold decrypted bytes that the socket no longer signals.
            if self._connection.tls and self._descriptor >= 0 and self._socket.pending():
                self._loop.call_soon(self._read)
        except Exception as error:
            self._end(error)

    def _on_connect(self, client: paho.Client, userdata: Any, flags: Any, reason: ReasonCode, _: Any) -> None:
        topic, qos = self._endpoint.topic, self._options.qos
        if reason.is_failure:
            unknown_version = reason == "Unsupported protocol version"
            self._end((VersionRefused if unknown_version else ConnectionError)(f"refused: {reason}"))
            return
        self.accepted = True
        if self._version_5:
            once = SubscribeOptions.RETAIN_SEND_IF_NEW_SUB
            client.subscribe(topic, options=SubscribeOptions(qos, retainHandling=once))
        else:
            client.subscribe(topic, qos)

    def _on_subscribe(self, client: Any, userdata: Any, mid: int, reasons: list[ReasonCode], _: Any) -> None:
        if reasons[0].is_failure:
            self._end(ConnectionError(f"the subscription was refused: {reasons[0]}"))
        else:
            self._connection.established("" if self._version_5 else "by MQTT 3.1.1")

    def _on_disconnect(self, client: Any, userdata: Any, flags: Any, reason: ReasonCode, _: Any) -> None:
        self._end(self._loss("the connection was closed" if reason == "Unspecified error" else str(reason)))

    def _loss(self, why: str) -> ConnectionError:
        """Some old brokers answer a version that they do not know by hanging up, or with silence."""
        return (VersionRefused if self._version_5 and not self.accepted else ConnectionError)(why)

    def _end(self, error: Exception) -> None:
        if not self._ended.done():
            self._ended.set_result(error)

    def _stop_writing(self, *_: object) -> None:
        self._loop.remove_writer(self._descriptor)

    def _unwatch(self) -> None:
        if self._descriptor >= 0:
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)
            self._descriptor = -1


def _properties(packet_type: int, **values: int) -> Properties:
    properties = Properties(packet_type)
    for name, value in values.items():
        setattr(properties, name, value)
    return properties
