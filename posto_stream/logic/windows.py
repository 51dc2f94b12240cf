"""The loops of offline evaluation. Each takes one pass or two, whatever the windows' lengths.

Signals are (traces, samples), without NaN. Small inputs run these same functions as plain Python, which is
done long before numba would have loaded.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

Array = np.ndarray

PATIENCE = 200_000
"""Values to work through in plain Python, over all small calls, before compiled code is worth loading."""

_small, _interpreted = 2_000, 0


def expect_one_trace() -> None:
    """In a process that ends after it, a far longer trace is still done sooner in plain Python."""
    global _small
    _small = PATIENCE // 4


@cache
def _compiled(loop: Callable[..., None]) -> Any:
    from posto_stream.model.jit import compiled

    return compiled(loop)


def run(loop: Callable[..., None], signal: Array, *arguments: Any) -> None:
    global _interpreted
    if signal.size <= _small and _interpreted < PATIENCE:
        _interpreted += signal.size
        loop(signal, *arguments)
    else:
        _compiled(loop)(signal, *arguments)


def count_up_to(times: Array, moments: Array, offset: float, counts: Array) -> None:
    """For each moment, how many of its trace's times are at most `moment + offset`. Both ascend."""
    one, three, end = np.uint64(1), np.uint64(3), np.uint64(times.shape[1])

    def advanced(own: Array, count: Any, limit: float) -> Any:
        # Three at once, without a branch: with uneven times the loop's would be hard to predict.
        if count + three <= end:
            passed = np.uint64(own[count] <= limit) + np.uint64(own[count + one] <= limit)
            count += passed + np.uint64(own[count + one + one] <= limit)
        while count < end and own[count] <= limit:
            count += one
        return count

    # Each count waits for the one before, so three parts of the trace take turns.
    size, part = np.uint64(counts.shape[1]), np.uint64(counts.shape[1] // 3)
    for trace in range(len(counts) if size else 0):
        own, asked, found, first = times[trace], moments[trace], counts[trace], np.uint64(0)
        second = np.uint64(np.searchsorted(own, asked[part] + offset))
        third = np.uint64(np.searchsorted(own, asked[part + part] + offset))
        for index in range(part):
            at = np.uint64(index)
            first = found[at] = advanced(own, first, asked[at] + offset)
            second = found[at + part] = advanced(own, second, asked[at + part] + offset)
            third = found[at + part + part] = advanced(own, third, asked[at + part + part] + offset)
        for index in range(three * part, size):
            third = found[index] = advanced(own, third, asked[index] + offset)


def slide(signal: Array, sign: float, starts: Array, stops: Array, result: Array) -> None:
    """The greatest value from each start to before its stop, or the least if `sign` is -1.

    No start is after its stop, and neither moves back. So windows come in batches that all reach a seam:
    the first one's stop. Running maxima away from the seam, both ways, answer the whole batch. One row of
    ends may serve all traces.
    """
    one, before, after = np.uint64(1), np.empty(signal.shape[1] + 1), np.empty(signal.shape[1] + 1)
    before[0] = after[0] = -np.inf
    for trace in range(len(signal)):
        row = min(trace, len(starts) - 1)
        values, lows, highs, out = signal[trace], starts[row], stops[row], result[trace]
        first, count = np.uint64(0), np.uint64(len(out))
        while first < count:
            seam, end = np.uint64(highs[first]), first + one
            while end < count and np.uint64(lows[end]) <= seam:
                end += one
            best = -np.inf
            for k in range(one, seam - np.uint64(lows[first]) + one):
                value = sign * values[seam - k]
                best = before[k] = best if best > value else value
            best = -np.inf
            for k in range(np.uint64(highs[end - one]) - seam):
                value = sign * values[seam + k]
                best = after[k + one] = best if best > value else value
            for index in range(first, end):
                left, right = before[seam - np.uint64(lows[index])], after[np.uint64(highs[index]) - seam]
                out[index] = sign * (left if left > right else right)
            first = end


def until(left: Array, right: Array, result: Array) -> None:
    """Unbounded, from each sample on."""
    for trace in range(len(left)):
        value = -np.inf
        for back in range(left.shape[1]):
            index = np.uint64(left.shape[1] - 1 - back)
            hold, reached = left[trace, index], right[trace, index]
            value = value if value < hold else hold
            value = result[trace, index] = value if value > reached else reached
