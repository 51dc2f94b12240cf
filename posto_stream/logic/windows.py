"""The loops of offline evaluation. Each takes one pass or two, whatever the windows' lengths.

Signals are (traces, samples), without NaN. Small inputs run these same functions as plain Python, which is
done long before numba would have loaded.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

Array = np.ndarray

SMALL = 2_000
PATIENCE = 200_000
"""Values to work through in plain Python, over all small calls, before compiled code is worth loading."""

_interpreted = 0


@cache
def _compiled(loop: Callable[..., None]) -> Any:
    from posto_stream.model.jit import compiled

    return compiled(loop)


def run(loop: Callable[..., None], signal: Array, *arguments: Any) -> None:
    global _interpreted
    if signal.size <= SMALL and _interpreted < PATIENCE:
        _interpreted += signal.size
        loop(signal, *arguments)
    else:
        _compiled(loop)(signal, *arguments)


def count_up_to(times: Array, moments: Array, offset: float, counts: Array) -> None:
    """For each moment, how many of its trace's times are at most `moment + offset`. Both ascend."""
    for trace in range(len(counts)):
        own, count = times[trace], 0
        for index in range(counts.shape[1]):
            limit = moments[trace, index] + offset
            while count < len(own) and own[count] <= limit:
                count += 1
            counts[trace, index] = count


def slide(signal: Array, sign: float, starts: Array, stops: Array, result: Array) -> None:
    """The greatest value from each start to before its stop, or the least if `sign` is -1.

    Neither end moves back. The window is split at a seam: the part before it has its suffix maxima worked
    out, and the part after it grows by a running maximum. When the start reaches the seam, the seam moves
    to the stop. One row of starts and stops may serve all traces.
    """
    suffixes = np.empty(signal.shape[1] + 1)
    for trace in range(len(signal)):
        values, row, out = signal[trace], min(trace, len(starts) - 1), result[trace]
        seam = reached = np.uint64(0)
        running = -np.inf
        for index in range(len(out)):
            start, stop = np.uint64(starts[row, index]), np.uint64(stops[row, index])
            if start >= seam:
                seam = reached = max(start, stop)
                best = running = suffixes[0] = -np.inf
                for back in range(np.uint64(1), seam - start + np.uint64(1)):
                    best = suffixes[back] = max(best, sign * values[seam - back])
            while reached < stop:
                running = max(running, sign * values[reached])
                reached += np.uint64(1)
            out[index] = sign * max(suffixes[seam - start], running)


def until(left: Array, right: Array, result: Array) -> None:
    """Unbounded, from each sample on."""
    for trace in range(len(left)):
        value = -np.inf
        for back in range(left.shape[1]):
            index = np.uint64(left.shape[1] - 1 - back)
            value = result[trace, index] = max(right[trace, index], min(left[trace, index], value))
