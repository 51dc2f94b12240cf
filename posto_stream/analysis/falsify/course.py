"""The span of time that a search covers, as records to pass."""

import math
from collections.abc import Sequence

import numpy as np

from posto_stream.errors import InputError
from posto_stream.logic.formula import for_model, horizon
from posto_stream.model.model import Model
from posto_stream.records import Record

DEFAULT_STEPS, MAX_STEPS = 100, 1_000_000

_STRETCHES, _SEEDED_STRETCHES = 4, 50


def steps_ahead(model: Model, records: Sequence[Record], steps: float | None) -> float:
    """How far runs go beyond the last record, or from t=0 if there is none."""
    if steps is None and len({record.t for record in records}) > 1:
        steps = 0
    if steps is None:
        trees = [for_model(tree, model, text).tree for text, tree in model.properties.values()]
        # An invariant needs room for one window to open and close.
        windows = [horizon(node) for tree in trees for node in tree.walk()]
        bounded = not model.constraints and math.inf not in windows
        longest = max((each for each in windows if each < math.inf), default=0)
        steps = max(1, longest) if bounded else max(DEFAULT_STEPS, 2 * longest)
    if steps % 1 and not model.transitions:
        raise InputError(f"the number of steps must be whole, not {steps:g}")
    times = [record.t for record in records] or [0]
    if not 0 < (span := max(times) - min(times) + steps) <= MAX_STEPS:
        raise InputError(f"falsify searches 1 to {MAX_STEPS:,} steps, not {span:,.0f}")
    if any(record.handling in ("gap", "shed") for record in records[1:]):
        raise InputError("the log has a silence or a reboot, which no run can cross; give a part without one")
    return steps


def with_waypoints(model: Model, records: Sequence[Record], steps: float) -> list[Record]:
    """Empty records cut the time ahead into stretches. A Python model, seeded by stretch, needs many."""
    records = list(records) or [Record(0, {})]
    times = {record.t for record in records}
    if model.dynamics:
        waypoints = np.linspace(min(times), max(times) + steps, _SEEDED_STRETCHES + 1)
    else:
        waypoints = np.linspace(max(times), max(times) + steps, _STRETCHES + 1)
    new = set((waypoints if model.transitions else np.rint(waypoints).astype(int)).tolist()) - times
    return records + [Record(t, {}, stream=records[0].stream) for t in sorted(new)]
