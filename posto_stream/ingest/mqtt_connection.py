"""What MQTT sources and sinks share: credentials, TLS, and connecting again for ever."""

import asyncio
import os
import random
import secrets
import socket
import ssl
import time
import zlib
from collections.abc import Awaitable, Callable
from pathlib import Path

from posto_stream.errors import InputError
from posto_stream.ingest.endpoints import Endpoint, Report
from posto_stream.ingest.transport_options import MqttOptions

NO_DELAY = (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
CONNECT_SECONDS = 10.0
FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 0.1, 5.0


class MqttConnection:
    def __init__(self, endpoint: Endpoint, options: MqttOptions, report: Report, role: str) -> None:
        self.username = endpoint.username or options.username or os.environ.get("POSTO_MQTT_USERNAME") or None
        self.password = _password(options)
        if self.password and not self.username:
            raise InputError("a password needs a user: set POSTO_MQTT_USERNAME, or username under [mqtt]")
        if endpoint.scheme == "mqtt" and (options.ca_file or options.certificate_file):
            raise InputError("[mqtt] sets up TLS, but this URL would connect without it; use mqtts://")
        self.tls = _tls_context(options) if endpoint.scheme == "mqtts" else None
        # A broker allows one connection for each identifier, so each source and sink has its own.
        suffix = zlib.crc32(f"{role} {endpoint.topic}".encode())
        self.client_id = f"{options.client_id or 'posto-' + secrets.token_hex(4)}-{suffix:08x}"
        self.up = asyncio.Event()
        self._endpoint, self._report = endpoint, report
        self._last_failure = ""

    def established(self, how: str = "") -> None:
        self.up.set()
        self._last_failure = ""
        self._report(self._endpoint.status("connected", how))

    async def keep(self, session: Callable[[], Awaitable[None]]) -> None:
        """Run `session` again whenever it fails, after a delay that doubles. It calls `established`."""
        delay = FIRST_DELAY_SECONDS
        while True:
            started = time.monotonic()
            try:
                await session()
            except Exception as error:
                failure = str(error) or "no answer from the broker"
                if failure != self._last_failure:
                    self._last_failure = failure
                    self._report(self._endpoint.status("disconnected", f"{failure}; trying again"))
            finally:
                was_up = self.up.is_set()
                self.up.clear()
            # A connection that is cut at once, as when two clients share an identifier, still backs off.
            if was_up and time.monotonic() - started > 1:
                delay = FIRST_DELAY_SECONDS
            await asyncio.sleep(delay * random.SystemRandom().uniform(0.5, 1))
            delay = min(2 * delay, LONGEST_DELAY_SECONDS)


def _password(options: MqttOptions) -> str | None:
    path = options.password_file or os.environ.get("POSTO_MQTT_PASSWORD_FILE")
    if not path:
        return os.environ.get("POSTO_MQTT_PASSWORD") or None
    try:
        return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise InputError(f"password file {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"password file {path}: it is not UTF-8 text") from None


def _tls_context(options: MqttOptions) -> ssl.SSLContext:
    def refuse_to_prompt() -> str:
        raise InputError(f"mqtt.key_file {options.key_file}: the key must not have a passphrase")

    if options.key_file and not options.certificate_file:
        raise InputError("mqtt.key_file needs mqtt.certificate_file")
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
    except OSError as error:
        raise InputError(f"mqtt.ca_file {options.ca_file}: {error.strerror}") from None
    if options.certificate_file:
        try:
            context.load_cert_chain(options.certificate_file, options.key_file, refuse_to_prompt)
        except OSError as error:
            files = f"mqtt.certificate_file {options.certificate_file} with key_file {options.key_file}"
            raise InputError(f"{files}: {error.strerror}") from None
    return context
