"""How much of a violation has happened: a guide for searches where robustness is flat.

Robustness sees only the worst sample of a window, so twelve faults in a row look no nearer to thirteen than
one does. Here, where all of several things must happen, each counts for its share.
"""

import numpy as np

from posto_stream.logic.formula import PAST, Formula, bounds
from posto_stream.logic.timelines import Steps
from posto_stream.logic.traces import extreme
from posto_stream.model.expression import Node

Array = np.ndarray


def degree_of_violation(formula: Formula, probes: Array) -> Array:
    """From 0 to 1 for each run (n,), given a Simulator's probes (samples, probes, n)."""
    return _degree(formula.tree, False, probes.transpose(1, 2, 0))[:, 0]


def _degree(node: Node, truth: bool, probes: Array) -> Array:
    """That the node has this truth, at each sample (n, samples)."""
    if node.op == "probe":
        probe = probes[int(node.value)]
        return (probe > 0 if truth else probe < 0).astype(float)
    if node.op == "not":
        return _degree(node.args[0], not truth, probes)
    parts = [_degree(arg, truth, probes) for arg in node.args]
    if node.op in ("and", "or"):
        return (parts[0] + parts[1]) / 2 if (node.op == "and") == truth else np.maximum(*parts)
    samples, (low, high) = probes.shape[2], bounds(node)
    starts, stops = Steps(samples).span(*((-high, -low) if node.op in PAST else (low, high)), samples)

    def somewhere(part: Array) -> Array:
        return extreme(part, 1.0, (starts, stops)).clip(min=0)

    def throughout(part: Array) -> Array:
        sums = np.pad(part.cumsum(axis=1), ((0, 0), (1, 0)))
        # What lies beyond the run's end has not happened.
        sizes = (stops - starts).clip(min=1) if node.op in PAST or high == np.inf else high - low + 1
        return (sums[:, stops[0]] - sums[:, starts[0]]) / sizes

    if len(parts) == 1:
        return (throughout if (node.op in "GH") == truth else somewhere)(parts[0])
    if truth:
        return (throughout(parts[0]) + somewhere(parts[1])) / 2
    never = throughout(parts[1])
    return (never + np.maximum(never, somewhere(parts[0]))) / 2
