"""Long rings in a thirty-second of the room: each value's sign, and one size for 32 steps.

A word holds the signs in its low half. Its high half is that of the least of their sizes, as a double. So
a value comes back with its truth intact, and no larger than it was.
"""

import numpy as np

SHIFT = 5
STEPS_A_WORD = 1 << SHIFT
SIGNS = (1 << STEPS_A_WORD) - 1
ENDLESS = 0x7FEFFFFF << STEPS_A_WORD
"""The greatest size that is finite, which stands for infinity: with signs beside it, that would be a NaN."""


def words(size: int) -> int:
    """The newest and the oldest may each be partly used."""
    return (size - 2 >> SHIFT) + 2


def filled(value: float) -> float:
    """The word with this value at every step."""
    size = min(int(np.float64(abs(value)).view(np.int64)) & ~SIGNS, ENDLESS)
    return float(np.int64(size | SIGNS * (value > 0)).view(np.float64))
