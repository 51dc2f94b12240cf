"""The HTTP endpoints /metrics, /healthz and /readyz, on a thread of their own."""

import socket
import threading
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from posto_stream.errors import InputError


class _QuietHandler(WSGIRequestHandler):
    timeout = 10  # an idle client must not hold its thread for ever

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


class _Server(ThreadingWSGIServer):
    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _QuietHandler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that times out or hangs up is not worth a traceback."""


class MetricsServer:
    def __init__(
        self,
        host: str,
        port: int,
        registry: CollectorRegistry,
        healthy: Callable[[], bool],
        ready: Callable[[], bool],
    ) -> None:
        self._metrics = make_wsgi_app(registry)
        self._checks = {"/healthz": healthy, "/readyz": lambda: healthy() and ready()}
        try:
            self._server = _Server(host.strip("[]") or "127.0.0.1", port)
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot serve metrics on {host}:{port}: {error}") from None
        self._server.set_app(self._respond)
        threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _respond(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            return self._metrics(environ, start_response)
        if check := self._checks.get(path):
            status, text = ("200 OK", b"yes\n") if check() else ("503 Service Unavailable", b"no\n")
        else:
            status, text = "404 Not Found", b"try /metrics, /healthz or /readyz\n"
        start_response(status, [("Content-Type", "text/plain")])
        return [text]
