"""What the reader of every recording format gives."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Progress = Callable[[float], None]
"""Hears the share of the file that has been read."""


class Entry(NamedTuple):
    payload: bytes | Mapping[str, Any]
    topic: str
    arrival: float | None  # epoch seconds, where the format notes them
    place: str  # for messages: the file, and its line or message
