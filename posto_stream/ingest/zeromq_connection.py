"""A ZeroMQ socket for a source or a sink: heartbeats, CURVE, reconnection and a bounded exit."""

import asyncio
import math
import socket
from collections.abc import Callable
from typing import Any

import zmq
import zmq.asyncio
from zmq.auth import load_certificate
from zmq.auth.asyncio import AsyncioAuthenticator
from zmq.utils import z85
from zmq.utils.monitor import parse_monitor_message

from posto_stream.errors import InputError
from posto_stream.ingest.endpoints import Endpoint, Report
from posto_stream.ingest.transport_options import MAX_FRAME_BYTES, ZeromqOptions
from posto_stream.ingest.waiting import in_daemon_thread, stop

_MISSED_HEARTBEATS = 3
_RETRY_SECONDS = 0.25
_FAILURES: dict[int, str] = {
    zmq.EVENT_DISCONNECTED: "the connection was closed",
    zmq.EVENT_CONNECT_RETRIED: "nothing is listening",
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: "the CURVE key is not allowed",
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: "the handshake failed; check the CURVE keys at both ends",
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: "the handshake failed; check the socket type and the CURVE keys",
}


class _AllowedKeys:
    def __init__(self, keys: tuple[str, ...]) -> None:
        self._keys = {_checked_key(key, "allowed_keys") for key in keys}

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self._keys


class ZeromqConnection:
    def __init__(self, endpoint: Endpoint, kind: int, options: ZeromqOptions, report: Report) -> None:
        self.up = asyncio.Event()
        self._endpoint, self._kind, self._report = endpoint, kind, report
        self._binds = kind in (zmq.PULL, zmq.PUB, zmq.XPUB)
        self._settings = _liveness_settings(kind, options) | _curve_settings(options, self._binds)
        self._allowed = _AllowedKeys(options.allowed_keys) if self._binds and options.allowed_keys else None
        self._authenticator: AsyncioAuthenticator | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._socket: zmq.Socket[bytes] | None = None

    def open(
        self, settings: dict[int, Any], recheck: Callable[[], None] = lambda: None
    ) -> "zmq.Socket[bytes]":
        """Bind or connect. The socket is a plain one, since pyzmq's futures cost more than a message.

        Any use of a socket can swallow its descriptor's signal, so `recheck` is called after each one here.
        """
        self._context = zmq.asyncio.Context()
        self._context.linger = 0
        if self._allowed:
            self._authenticator = AsyncioAuthenticator(self._context)
            self._authenticator.configure_curve_callback("*", self._allowed)
            self._authenticator.start()
        self._socket = opened = zmq.Socket(self._context, self._kind)
        host = self._endpoint.host
        for option, value in (self._settings | {zmq.IPV6: ":" in host} | settings).items():
            opened.set(option, value)
        opened.monitor("inproc://events", sum(_FAILURES) | zmq.EVENT_HANDSHAKE_SUCCEEDED)
        self._events = self._context.socket(zmq.PAIR)
        self._events.connect("inproc://events")
        try:
            if ":" in host:
                host = f"[{host}]"
            elif self._binds and host != "*":
                host = socket.gethostbyname(host)  # ZeroMQ binds to addresses only
            self._address = f"tcp://{host}:{self._endpoint.port}"
            (opened.bind if self._binds else opened.connect)(self._address)
        except (OSError, zmq.ZMQError) as error:
            self._release(0)
            self._context.term()
            raise InputError(f"{self._endpoint.url}: {error.strerror}") from None
        if self._binds:
            self.up.set()
        self._watcher = asyncio.create_task(self._watch(opened, recheck))
        return opened

    async def close(self, linger_seconds: float = 0) -> None:
        """Give unsent messages that long to leave, if there is a peer to take them."""
        if self._socket:
            await stop(self._watcher)
            self._release(linger_seconds if self.up.is_set() else 0)
            await in_daemon_thread(self._context.term)

    def _release(self, linger_seconds: float) -> None:
        assert self._socket
        self.up.clear()
        if self._authenticator:
            self._authenticator.stop()
        self._socket.monitor(None, 0)
        self._events.close()
        self._socket.close(int(1000 * linger_seconds))
        self._socket = None

    async def _watch(self, opened: "zmq.Socket[bytes]", recheck: Callable[[], None]) -> None:
        reported, event = False, 0  # one report for each outage
        while True:
            # After an oversized message or a refused handshake, ZeroMQ does not connect again by itself.
            given_up = not self._binds and event == zmq.EVENT_DISCONNECTED
            if given_up and not await self._events.poll(int(1000 * _RETRY_SECONDS)):
                opened.disconnect(self._address)
                opened.connect(self._address)
                recheck()
            event = parse_monitor_message(await self._events.recv_multipart())["event"]
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                reported = False
                if not self._binds:
                    self.up.set()
                    self._report(self._endpoint.status("connected"))
            elif not self._binds:
                self.up.clear()
                if not reported:
                    self._report(self._endpoint.status("disconnected", f"{_FAILURES[event]}; trying again"))
                reported = True
            elif (
                event in (zmq.EVENT_HANDSHAKE_FAILED_AUTH, zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL)
                and not reported
            ):
                self._report(self._endpoint.status("peer_refused", _FAILURES[event]))
                reported = True


def _liveness_settings(kind: int, options: ZeromqOptions) -> dict[int, Any]:
    seconds, milliseconds = math.ceil(options.heartbeat_seconds), int(1000 * options.heartbeat_seconds)
    settings: dict[int, Any] = {
        zmq.MAXMSGSIZE: MAX_FRAME_BYTES,
        zmq.RECONNECT_IVL_MAX: 2000,
        zmq.CONNECT_TIMEOUT: 5000,
        zmq.HANDSHAKE_IVL: max(2000, _MISSED_HEARTBEATS * milliseconds),
        zmq.TCP_KEEPALIVE: 1,
        zmq.TCP_KEEPALIVE_IDLE: seconds,
        zmq.TCP_KEEPALIVE_INTVL: seconds,
        zmq.TCP_KEEPALIVE_CNT: _MISSED_HEARTBEATS,
    }
    if options.push_pull_heartbeats or kind not in (zmq.PUSH, zmq.PULL):
        settings[zmq.HEARTBEAT_IVL] = milliseconds
        settings[zmq.HEARTBEAT_TIMEOUT] = _MISSED_HEARTBEATS * milliseconds
    return settings


def _curve_settings(options: ZeromqOptions, binds: bool) -> dict[int, Any]:
    """Once any key is configured, no socket runs without CURVE."""
    if not (options.secret_key_file or options.allowed_keys or options.server_key):
        return {}
    needed = "allowed_keys" if binds else "server_key"
    if not options.secret_key_file or not getattr(options, needed):
        raise InputError(f"with CURVE, this socket needs secret_key_file and {needed} under [zeromq]")
    try:
        public, secret = load_certificate(options.secret_key_file)
    except (OSError, ValueError) as error:
        raise InputError(f"zeromq.secret_key_file: {error}") from None
    if secret is None:
        raise InputError("zeromq.secret_key_file: this is the public file; name the .key_secret one")
    settings: dict[int, Any] = {
        zmq.CURVE_PUBLICKEY: _checked_key(public.decode("latin-1"), "secret_key_file"),
        zmq.CURVE_SECRETKEY: _checked_key(secret.decode("latin-1"), "secret_key_file"),
    }
    if binds:
        return settings | {zmq.CURVE_SERVER: 1}
    return settings | {zmq.CURVE_SERVERKEY: _checked_key(options.server_key or "", "server_key")}


def _checked_key(key: str, option: str) -> bytes:
    if len(key) != 40 or not set(key.encode()) <= set(z85.Z85CHARS):
        raise InputError(f"zeromq.{option}: a CURVE key is 40 characters of Z85 text")
    return key.encode()
