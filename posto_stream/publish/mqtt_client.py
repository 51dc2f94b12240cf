"""aiomqtt's client, without a race at the end of a connection."""

from typing import Any

import aiomqtt
from paho.mqtt import client as paho


class Client(aiomqtt.Client):
    def _on_socket_register_write(self, client: paho.Client, userdata: Any, sock: Any) -> None:
        """aiomqtt notes the descriptor now and watches it a turn later, when it may be closed or reused."""

        def write() -> None:
            try:
                client.loop_write()
            except Exception as error:
                if not self._disconnected.done():
                    self._disconnected.set_exception(error)

        def watch() -> None:
            if sock.fileno() >= 0:
                self._loop.add_writer(sock.fileno(), write)

        self._loop.call_soon_threadsafe(watch)
