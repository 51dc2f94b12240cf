"""How much evidence a verdict needs, and how much work it may cost."""

import math

from msgspec import Struct
from msgspec.structs import astuple

from posto_stream.errors import InputError

MAX_REQUIRED = 2_000_000


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    confidence: float = 0.99
    bayes_factor: float = 100_000
    budget: int | None = None  # trajectory-steps for one record; by default a share of a second's worth
    critical_risk: float = 0.2
    horizon: int | float = 0  # steps to forecast
    late_records: int = 4  # how many records back a late one can still be put in its place

    def __post_init__(self) -> None:
        if not 0 < self.confidence < 1:
            raise InputError(f"confidence must lie between 0 and 1, such as 0.99, not {self.confidence}")
        if not 1 <= self.bayes_factor < math.inf:
            raise InputError(f"bayes_factor must be 1 or more, not {self.bayes_factor}")
        if self.required > MAX_REQUIRED:
            raise InputError(f"this confidence needs over {MAX_REQUIRED:,} valid trajectories; lower it")
        if self.budget is not None and self.budget < 1:
            raise InputError(f"budget must be 1 or more, not {self.budget}")
        if not 0 <= self.critical_risk <= 1:
            raise InputError(f"critical_risk must lie between 0 and 1, not {self.critical_risk}")
        if not 0 <= self.horizon <= 100_000:
            raise InputError(f"horizon must lie between 0 and 100,000 steps, not {self.horizon}")
        if not 0 <= self.late_records <= 256:
            raise InputError(f"late_records must lie between 0 and 256, not {self.late_records}")

    def at(self, confidence: float | None) -> "Settings":
        """These settings, at another confidence if one is given."""
        return self if confidence is None else Settings(confidence, *astuple(self)[1:])

    @property
    def required(self) -> int:
        """K: that many valid safe trajectories make a risk of 1 - confidence implausible."""
        return math.ceil(-math.log(self.bayes_factor + 1) / math.log(self.confidence))
