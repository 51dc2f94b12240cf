"""Readings are taken at any moment, and the model has values only at its steps."""

import math

from msgspec import Struct

from posto_stream.ingest.mapper import Values
from posto_stream.records import Interval

NEGLIGIBLE = 1e-4
"""An offset below this share of a step is the rounding of a timestamp."""


class Trend(Struct, array_like=True):
    """How one signal has been moving. Times are in steps, with their fraction."""

    latest: float  # the time of the latest reading
    time: float  # of the reading that the slope was last taken to
    value: float
    tolerance: float
    slope: float | None = None
    doubt: float = 0.0
    sampled: list[int | float] = []  # the latest steps for which a reading stands


class Alignment(Struct):
    trends: dict[str, Trend] = {}
    inputs: dict[str, float] = {}

    def lags(self, values: Values, time: float) -> bool:
        """Whether no signal of this message has had a later reading, although other signals may have."""
        own = [trend for name in (*values.state, *values.inputs) if (trend := self.trends.get(name))]
        return all(trend.latest < time for trend in own)

    def stands_for(self, values: Values, time: float, step: int | float) -> bool:
        """Whether to sample this message: of those around a step, the nearest, as far as one can tell yet."""
        if any(self.inputs.get(name) != value for name, value in values.inputs.items()):
            return True
        for name in (*values.state, *values.inputs):
            trend = self.trends.get(name)
            if trend is None:
                return True
            a_nearer_one_is_due = 0 < time - trend.latest < min(2 * (step - time), 0.5)
            if step not in trend.sampled and not (a_nearer_one_is_due and step - 1 in trend.sampled):
                return True
        return False

    def note(self, values: Values, time: float, step: int | float, sampled: bool) -> None:
        if sampled:
            self.inputs.update(values.inputs)
        for name, reading in (*values.state.items(), *values.inputs.items()):
            low, high = reading if isinstance(reading, tuple) else (reading, reading)
            value, tolerance = (low + high) / 2, (high - low) / 2
            trend = self.trends.get(name)
            if trend is None:
                trend = self.trends[name] = Trend(time, time, value, tolerance)
            trend.latest = max(trend.latest, time)
            if not sampled:
                continue
            trend.sampled = [*trend.sampled[-7:], step]
            if (span := time - trend.time) >= 0.25:
                change = value - trend.value
                if period := values.periods.get(name):
                    change = math.remainder(change, period)
                slope = change / span
                # The slope over the last span is not the present one: allow for its bend and its noise.
                bend = abs(slope - trend.slope) if trend.slope is not None else abs(slope) / 2
                trend.slope, trend.doubt = slope, bend + (tolerance + trend.tolerance) / max(span, 1) / 2
                trend.time, trend.value, trend.tolerance = time, value, tolerance

    def at_step(self, values: Values, offset: float, jitter: float) -> dict[str, Interval] | None:
        """Where each signal may have been at the step, `offset` steps after its reading.

        Each interval holds the reading's own too, since it may be the stamp that is off. Gaussian errors
        in `values` grow to match.
        """
        if abs(offset) + jitter < NEGLIGIBLE:
            return None
        widened = {}
        for name, reading in values.state.items():
            trend = self.trends[name]
            if trend.slope is None:
                continue
            low, high = reading if isinstance(reading, tuple) else (reading, reading)
            shift = trend.slope * offset
            slack = trend.doubt * (abs(offset) + jitter) + abs(trend.slope) * jitter
            down, up = min(shift - slack, 0.0), max(shift + slack, 0.0)
            if 0 < up - down < 1e299:
                widened[name] = (low + down, high + up)
                if name in values.deviations:
                    values.deviations[name] = math.hypot(values.deviations[name], (up - down) / math.sqrt(12))
        return widened or None
