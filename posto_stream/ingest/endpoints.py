"""The URLs of sources and sinks."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from posto_stream.errors import InputError, suggestion
from posto_stream.events import Status

Report = Callable[[Status], None]

SOURCE_SCHEMES = ("mqtt", "mqtts", "zmq+pull", "zmq+sub")
SINK_SCHEMES = ("mqtt", "mqtts", "zmq+push", "zmq+pub")

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_OTHER_END = {"zmq+push": "zmq+pull", "zmq+pull": "zmq+push", "zmq+pub": "zmq+sub", "zmq+sub": "zmq+pub"}
# urlsplit would take MQTT's `#` wildcard for a fragment.
_URL = re.compile(r"([A-Za-z][\w+.-]*)://([^/]*)/?(.*)", re.DOTALL)
_BROKEN_URL = re.compile(r"(?:mqtts?|zmq\+[a-z]+):|(?:localhost|\d+(?:\.\d+){3}):\d+(?:/|$)", re.IGNORECASE)
_PASSWORD = re.compile(r"[^:/]*:(?!\d*/)[^@]*@")


class Endpoint(NamedTuple):
    """A parsed URL. It never holds a password, so `url` is safe to print."""

    url: str
    scheme: str
    host: str
    port: int
    topic: str
    username: str | None

    def status(self, status: str, reason: str = "") -> Status:
        return Status("", None, status, f"{self.url}: {reason}" if reason else self.url)


def parse_endpoint(url: str, schemes: Collection[str]) -> Endpoint | None:
    """The parts of a URL, or None for a path."""
    if not (match := _URL.fullmatch(url)):
        if _BROKEN_URL.match(url):  # as a sink, it would quietly become a file
            shown, starts = url.rpartition("@")[2], ", ".join(f"{each}://" for each in schemes)
            raise InputError(
                f"{shown}: an address must begin with one of {starts}; "
                "for a file with such a name, put ./ first"
            )
        return None
    scheme, authority, topic = match[1].lower(), match[2], match[3]
    if ":" in authority.rpartition("@")[0] or (authority[:1] != "[" and _PASSWORD.match(url, match.start(2))):
        raise InputError(
            f"{scheme}://...: a password in a URL shows in process lists and logs; "
            "set POSTO_MQTT_PASSWORD, or password_file under [mqtt]"
        )
    if scheme not in schemes:
        hint = suggestion(_OTHER_END.get(scheme, scheme), schemes)
        raise InputError(f"{url}: {scheme!r} is not a scheme for this end{hint}")
    try:
        parts = urlsplit(f"//{authority}")
        host = parts.hostname or "127.0.0.1"
        host.encode("idna")
        port = _DEFAULT_PORTS.get(scheme) if parts.port is None else parts.port
    except ValueError as error:
        raise InputError(f"{url}: bad host or port ({error})") from None
    if parts.netloc != authority or not topic.isprintable():
        raise InputError(f"{url}: expected {scheme}://HOST:PORT/TOPIC, without control characters")
    if not port:
        raise InputError(f"{url}: a port is needed, as in {scheme}://127.0.0.1:5555")
    if topic and scheme in ("zmq+push", "zmq+pull"):
        raise InputError(f"{url}: PUSH and PULL sockets have no topics")
    return Endpoint(url, scheme, host, port, topic, unquote(parts.username) if parts.username else None)
