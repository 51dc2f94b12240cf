"""Which samples a window covers: on even steps, on uneven times, or where values hold between jumps."""

import numpy as np

from posto_stream.logic.windows import count_up_to, run

Array = np.ndarray
Span = tuple[Array, Array]
"""For each sample, the first sample in its window and the one after the last: (1 or traces, count) each."""


class Steps:
    def __init__(self, samples: int) -> None:
        self.samples = samples

    def span(self, low: float, high: float, count: int) -> Span:
        """The window from `low` to `high` after each of the first `count` samples; -0.0 or less is past."""
        return self._shifted(low, count), self._shifted(high + 1, count)

    def following(self, count: int) -> Array:
        return self._shifted(1, count)

    def _shifted(self, by: float, count: int) -> Array:
        first = int(max(-self.samples, min(by, self.samples)))
        indices = np.arange(first, first + count, dtype=np.int32 if self.samples < 2**29 else np.int64)
        indices[: max(0, -first)] = 0
        indices[max(0, self.samples - first) :] = self.samples
        return indices[None]


class Times(Steps):
    """Samples at ascending times (traces, samples). Times within `slack` of a window's end are in it."""

    def __init__(self, times: Array, slack: float) -> None:
        super().__init__(times.shape[1])
        self.times, self.slack = times, slack

    def span(self, low: float, high: float, count: int) -> Span:
        moments = self.times[:, :count]
        # Samples that share a time keep their order: the future starts at a sample, and the past ends there.
        past = np.signbit(low)
        starts = counted(self.times, moments, low - self.slack) if low or past else self._shifted(0, count)
        stops = counted(self.times, moments, high + self.slack) if high or not past else self.following(count)
        return starts, stops


class Pieces(Times):
    """Each value holds from its time until the next one's, so a window also covers the piece it starts in."""

    def __init__(self, times: Array, slack: float, jumps: Array) -> None:
        super().__init__(times, slack)
        self.jumps = jumps

    def span(self, low: float, high: float, count: int) -> Span:
        starts, stops = (counted(self.times, self.times[:, :count], end + self.slack) for end in (low, high))
        return np.maximum(starts - 1, 0), stops

    def following(self, count: int) -> Array:
        """The piece that the next jump starts."""
        passed = counted(self.jumps, self.times[:, :count], self.slack)
        arrivals = np.take_along_axis(self.jumps, np.minimum(passed, self.jumps.shape[1] - 1), axis=1)
        return counted(self.times, arrivals, self.slack) - 1


def counted(times: Array, moments: Array, offset: float) -> Array:
    counts = np.empty(moments.shape, np.int32 if times.shape[1] < 2**29 else np.int64)
    run(count_up_to, times, np.ascontiguousarray(moments), float(offset), counts)
    return counts
