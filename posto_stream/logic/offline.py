"""A formula on one recorded trace."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posto_stream.errors import InputError
from posto_stream.logic.arrays import evaluate
from posto_stream.logic.formula import Formula, in_steps, split
from posto_stream.logic.polyhedron import MAX_FACES
from posto_stream.logic.timelines import Steps, Times
from posto_stream.logic.traces import Evaluation
from posto_stream.model.expression import Node
from posto_stream.model.margins import TIE, plain_name
from posto_stream.model.parser import parse

Array = np.ndarray
Signals = Mapping[str, ArrayLike]

_LARGEST_REUSED = 4_000_000  # values


def robustness(formula: str, signals: Signals, times: ArrayLike | None = None) -> Array:
    """By how much a formula holds (positive) or fails (negative) at each sample.

    Bounds count samples, or are in the unit of `times`. Windows stop at the trace's ends. The result is
    NaN where a NaN in the signals leaves the truth open, and 0 on a boundary, where `satisfied` decides.

    >>> robustness("G[0,1](x < 0.5)", {"x": [0, 0, 1, 0]}).tolist()
    [0.5, -0.5, -0.5, 0.5]
    """
    return shown(signed_robustness(_read(formula, _names(signals), times is None), signals, times))


def satisfied(formula: str, signals: Signals, times: ArrayLike | None = None) -> Array:
    """Whether a formula holds at each sample. It never does where a NaN leaves the truth open.

    >>> satisfied("x >= 1", {"x": [1]}).tolist(), satisfied("x > 1", {"x": [1]}).tolist()
    ([True], [False])
    """
    return signed_robustness(_read(formula, _names(signals), times is None), signals, times) > 0


def _names(signals: Signals) -> tuple[str, ...]:
    if not hasattr(signals, "keys"):
        raise InputError('signals must map names to values, as in {"x": [0, 1, 2]}')
    return tuple(map(str, signals.keys()))


@lru_cache(maxsize=256)
def _read(text: str, names: tuple[str, ...], unit_steps: bool) -> Formula:
    return for_trace(parse(text, (*names, "t"), calls=("polyhedron",), formula=True), unit_steps, text)


def for_trace(tree: Node, unit_steps: bool, text: str = "") -> Formula:
    window: Any = partial(in_steps, step_seconds=None) if unit_steps else lambda same: same
    return split(tree, text, window=window, max_faces=MAX_FACES)


def signed_robustness(
    formula: Formula, signals: Signals, times: ArrayLike | None, definitions: Mapping[str, Node] | None = None
) -> Array:
    """With the sign as the truth, ties included, and 0 for unknown."""
    used = set().union(*map(_reads, (*formula.probes, *(definitions or {}).values())))
    values = {name: _column(name, signals[name]) for name in sorted(used) if name in signals}
    lengths = {name: len(column) for name, column in values.items()}
    if times is not None:
        lengths["times"] = len(moments := _column("times", times))
    if not lengths:
        lengths = {name: len(_column(name, signals[name])) for name in _names(signals)[:1]}
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items()) or "there are none"
        raise InputError(f"signals must have the same number of samples, but {found}")
    if not (samples := max(lengths.values())):
        return np.empty(0)
    # Once glibc has seen so large a block freed, it reuses memory; fresh pages would triple the time.
    np.empty(min(16 * samples, _LARGEST_REUSED))
    timeline = Steps(samples) if times is None else _timeline(moments, np.asarray(times))
    if "t" in used:
        values.setdefault("t", np.arange(float(samples)) if times is None else moments)
    probes = [np.asarray(evaluate(probe, values, definitions)) for probe in formula.probes]
    probes = [np.full(samples, probe) if probe.ndim == 0 else probe for probe in probes]
    for probe in probes:
        if np.isnan(probe.min()):
            probe[np.isnan(probe)] = 0
    return Evaluation([probe[None] for probe in probes], timeline).of(formula.tree, samples)[0]


def shown(signed: Array) -> Array:
    """As users see it: 0 on a boundary, and NaN for unknown. It changes its argument."""
    small = np.flatnonzero((signed <= TIE) & (signed >= -TIE))
    signed[small] = np.where(signed[small] == 0, np.nan, 0.0)
    return np.ascontiguousarray(signed)


@lru_cache(maxsize=256)
def _reads(probe: Node) -> set[str]:
    return {plain_name(name) for name in probe.names()}


def _column(name: str, values: ArrayLike) -> Array:
    try:
        column = np.asarray(values, dtype=np.float64)
        if np.ma.isMaskedArray(values):
            column = np.where(np.ma.getmaskarray(values), np.nan, column)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must hold only numbers") from None
    if column.ndim != 1:
        raise InputError(f"{name} must have one number for each sample, not the shape {column.shape}")
    return column


def _timeline(times: Array, given: Array) -> Times:
    if given.dtype.kind in "Mm":
        raise InputError("times must be numbers, such as seconds since the first sample")
    rising = times[1:] >= times[:-1]
    if not (rising.all() and np.isfinite(times[[0, -1]]).all()):
        index = int(np.argmin(np.isfinite(times) & np.r_[True, rising]))
        raise InputError(f"times must be finite and never fall, but sample {index} is at {times[index]}")
    if given.dtype.kind in "iu" and times[0] > 2**53:  # a double cannot hold nanoseconds since 1970
        times = (given - given[0]).astype(np.float64)
    # Times such as 0.1 * k are rounded, so a sample that is meant to end a window can seem just outside it.
    largest = max(abs(times[0]), abs(times[-1]))
    rounding = 2 * float(np.finfo(given.dtype if given.dtype.kind == "f" else np.float64).eps) * largest
    typical = (times[-1] - times[0]) / max(1, len(times) - 1)
    slack = min(max(rounding, 1e-9 * typical), 0.25 * typical)
    return Times(np.ascontiguousarray(times)[None], max(slack, float(np.spacing(largest))))
