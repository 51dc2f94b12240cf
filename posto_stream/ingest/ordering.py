"""Where a record belongs among those of its stream that came before it."""

from collections import deque
from typing import Literal

from msgspec import Struct

REMEMBERED = 1024
"""How many records back a duplicate is recognised."""

WILD = 20
"""A leap this many times the usual spacing is a wild stamp, if the next record goes on from before it."""

STRAYS = 2
"""More records than this in a row, all far too late but in order, mean that the clock was set back."""

Place = Literal["next", "in_window", "late", "silence", "clock_set_back", "after_wild"]
NEW_SEGMENT = frozenset({"silence", "clock_set_back", "after_wild"})


class Timeline(Struct):
    """All times are in steps."""

    recent: list[int | float] = []  # the latest distinct steps, ascending
    segment_start: float = 0.0
    earliest: float = 0.0  # since the clock was last set back
    behind: int = 0  # records in a row that lay behind the latest, each later than the one before
    last_behind: float = 0.0

    def place(self, t: float, window: int, max_gap: float, *, zero: float = 0.0, lags: bool = False) -> Place:
        """Judge a record, and note it unless the clock went back: then the caller calls `restart`.

        `window` is how many records back one can be put in its place, and `zero` is the step at which the
        sender's clock reads 0. `lags`: it is the newest record of its own sensor, which is merely slow.
        """
        recent = self.recent
        if not recent:
            self.restart(t)
        elif t < recent[-1]:
            return self._place_behind(t, window, max_gap, zero, lags)
        elif t > recent[-1]:
            self.behind = 0
            recent.append(t)
            if len(recent) > window + 4:
                del recent[0]
            if t - recent[-2] > max_gap:
                self.segment_start = t
                return "silence"
        return "next"

    def restart(self, t: float) -> None:
        self.recent, self.behind = [t], 0
        self.segment_start = self.earliest = t

    def _place_behind(self, t: float, window: int, max_gap: float, zero: float, lags: bool) -> Place:
        recent, head = self.recent, self.recent[-1]
        newer = sum(step > t for step in recent)
        in_window = newer <= window and head - t <= max_gap and not self.earliest < self.segment_start > t
        if not lags:
            if newer == 1 and len(recent) > 1:
                usual = (recent[-2] - recent[0]) / (len(recent) - 2) if len(recent) > 2 else max_gap
                if head - t > min(WILD * usual, max_gap):
                    return "after_wild"
            rebooted = t <= self.earliest or t - zero < max_gap < head - t
            self.behind = self.behind + 1 if self.behind and t > self.last_behind else 1
            self.last_behind = t
            if (rebooted and not in_window) or self.behind > (max(window, STRAYS) if in_window else STRAYS):
                return "clock_set_back"
        if in_window and t not in recent:
            recent.insert(len(recent) - newer, t)
            del recent[: -window - 4]
        return "in_window" if in_window else "late"


class Duplicates:
    """The latest records, each as its time and a checksum."""

    def __init__(self, seen: list[tuple[float, int]] | None = None) -> None:
        self.seen = deque(seen or (), maxlen=REMEMBERED)
        self._latest = max((time for time, _ in self.seen), default=float("-inf"))

    def repeats(self, time: float, checksum: int) -> bool:
        if time > self._latest:
            self._latest = time
        elif (time, checksum) in reversed(self.seen):
            return True
        self.seen.append((time, checksum))
        return False

    def keep_last(self) -> None:
        """After a reboot, a vehicle at rest sends the same messages again."""
        self.seen = deque([self.seen[-1]] if self.seen else [], maxlen=REMEMBERED)
        self._latest = self.seen[0][0] if self.seen else float("-inf")


def missed(last: int, number: int, modulo: int | None) -> int:
    """How many sequence numbers lie between two. Negative if `number` is not ahead."""
    ahead = number - last
    if modulo:
        ahead = (ahead + modulo // 2) % modulo - modulo // 2
    return ahead - 1
