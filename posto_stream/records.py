"""What a sensor says about one moment."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

DEFAULT_STREAM = "default"

ROUNDING = 1e-9
"""How far, relative to its size or to 0.001, a trajectory may miss a reading that has no width."""

GAUSSIAN_REACH = 6
"""How many deviations a trajectory may stray from a reading with a Gaussian error."""

Interval = tuple[float, float]
Reading = float | Interval

Handling = Literal["sample", "check", "gap", "shed"]
"""Every record gets the immediate check. Besides that:

sample  trajectories are extended to it
check   nothing more: it is far too late, or another reading already stands for its step
gap     a silence or reboot came before it: UNKNOWN (`gap`), and sampling starts again from it
shed    the service is overloaded: UNKNOWN (`budget`), and sampling starts again from it
"""


class Record(Struct, frozen=True, omit_defaults=True):
    """At step `t`, each named signal lay in its interval. A signal that is left out is unobserved.

    `state` is by name or, as in a `.lg` line, a tuple in the order of the model's states. `t` is a whole
    number, except for a Markov chain, which has its own time.
    """

    t: int | float
    state: Mapping[str, Reading] | tuple[Reading, ...]
    inputs: Mapping[str, float] | None = None
    stream: str = DEFAULT_STREAM
    time: float | None = None  # seconds on the sender's clock, if it has one
    deviations: Mapping[str, float] | None = (
        None  # signals with a Gaussian error around the interval's middle
    )
    periods: Mapping[str, float] | None = None  # signals that wrap, such as angles
    handling: Handling = "sample"
    # A reading taken between steps: where the signal may have been at step t. Trajectories must pass
    # these in place of `state`, which alone gets the immediate check.
    at_step: Mapping[str, Interval] | None = None
