"""Telling which trajectories are in the same state."""

from collections.abc import Iterable

import numpy as np

from posto_stream.model.simulator import Array

_MIX = np.uint64(0x9E3779B97F4A7C15)


def state_keys(rows: Iterable[Array]) -> Array:
    """64 bits for each state, which sort far faster than the states themselves."""
    keys = np.ones(1, np.uint64)
    for row in rows:
        keys = keys ^ (row + 0.0).view(np.uint64)
        for _ in range(2):
            keys ^= keys >> np.uint64(32)
            keys *= _MIX
    return keys
