"""Recognising what a broker sends again because an acknowledgement was lost.

That can be a whole window of one stream's messages, far more than the intake remembers, and the intake cannot
tell a message without a timestamp from a new one at all.
"""

from collections import deque
from collections.abc import Callable, Iterable
from zlib import crc32

from posto_stream.ingest.inbox import Delivery

REMEMBERED = 40_000  # two windows of an MQTT subscription


class Receipts:
    def __init__(self) -> None:
        self.observe: Callable[[int], None] | None = None
        self._order: deque[int] = deque()
        self._known: set[int] = set()

    def repeats(self, delivery: Delivery) -> bool:
        receipt = crc32(delivery.payload, crc32(delivery.topic.encode())) << 16 | delivery.packet_id
        if receipt in self._known:
            return delivery.redelivered
        self.add([receipt])
        if self.observe:
            self.observe(receipt)
        return False

    def add(self, receipts: Iterable[int]) -> None:
        for receipt in receipts:
            self._order.append(receipt)
            self._known.add(receipt)
            if len(self._order) > REMEMBERED:
                self._known.discard(self._order.popleft())
