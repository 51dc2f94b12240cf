"""The messages that a broker keeps for whoever subscribes later. Each says when it was true."""

import time

import msgspec
from msgspec import Struct

from posto_stream.events import Cause, Outcome, Status, encode
from posto_stream.publish.board import changes_outcome
from posto_stream.publish.outgoing import Outgoing

_decode_status = msgspec.json.Decoder(Status).decode

LAST_WILL = encode(Status("", None, "offline", "the connection was lost", "UNKNOWN"))


def service_status(online: bool) -> bytes:
    return encode(Status("", None, "online" if online else "offline", time=time.time()))


class Latest(Struct, tag="latest", omit_defaults=True):
    """A stream's last verdict or change of status, in short. `as_of` is in seconds since 1970."""

    stream: str
    t: int | float | None
    as_of: float
    now: Outcome
    verdict: Outcome | None = None
    cause: Cause | None = None
    status: str | None = None
    risk_now: float | None = None
    margin: float | None = None


class LatestStates:
    """The streams whose retained message is out of date."""

    def __init__(self) -> None:
        self._changed: dict[str, tuple[bytes, float]] = {}

    def note(self, batch: list[Outgoing]) -> None:
        now = time.time()
        for stream, kind, payload in batch:
            if kind == "verdict" or (kind == "status" and changes_outcome(_decode_status(payload))):
                self._changed[stream] = payload, now

    def pending(self) -> dict[str, tuple[bytes, float]]:
        return dict(self._changed)

    def published(self, pending: dict[str, tuple[bytes, float]]) -> None:
        for stream, entry in pending.items():
            if self._changed.get(stream) is entry:
                del self._changed[stream]


def latest_payload(event: bytes, as_of: float) -> bytes:
    fields = {"now": "UNKNOWN", **msgspec.json.decode(event), "type": "latest", "as_of": round(as_of, 3)}
    return encode(msgspec.convert(fields, Latest))
