"""When each record of a recording is due."""

from posto_stream.records import Record

LONGEST_WAIT = 30.0
"""Seconds to which a silence is cut, so that a night parked or a wild timestamp does not hang a replay."""


def seconds_of(record: Record, step_seconds: float | None) -> float:
    """A record's place on its sender's clock. A step of unknown length counts as a second."""
    return record.t * (step_seconds or 1.0) if record.time is None else record.time


class Pacer:
    """Due times count from the start, so that the error of each sleep does not add up."""

    def __init__(self, speed: float) -> None:
        self._speed = speed
        self._due: float | None = None  # of the latest record
        self._offsets: dict[str, float] = {}  # from each stream's clock to ours

    def delay(self, stream: str, seconds: float, now: float) -> float:
        """How long to wait before a record that its sender stamped `seconds`."""
        latest = now if self._due is None else self._due
        scaled = seconds / self._speed
        due = self._offsets.setdefault(stream, latest - scaled) + scaled
        if not latest - min(LONGEST_WAIT / self._speed, 1.0) <= due <= latest + LONGEST_WAIT:
            due = latest + LONGEST_WAIT if due > latest else latest
            self._offsets[stream] = due - scaled
        self._due = max(due, latest)
        return max(due - now, 0.0)
