"""What a sink is given."""

from typing import NamedTuple


class Outgoing(NamedTuple):
    stream: str  # "" for the service's own events
    type: str
    payload: bytes
