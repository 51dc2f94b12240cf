"""A formula's robustness on whole traces, one or many at a time.

As everywhere in this package, the sign is the truth, and 0 means unknown: a value was NaN, or the trace
stops too early to tell.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posto_stream.errors import InputError
from posto_stream.logic.formula import PAST, Formula, bounds, span
from posto_stream.logic.timelines import Pieces, Span, Steps, counted
from posto_stream.logic.violations import invariant
from posto_stream.logic.windows import run, slide, until
from posto_stream.model.expression import Node, Window

Array = np.ndarray

MAX_SHIFTS = 256
MAX_UNKNOWN = 10_000_000  # samples


class Evaluation(NamedTuple):
    """Probes are (traces, samples). If `unfinished`, the last sample stands for all that is yet to come."""

    probes: list[Array]
    timeline: Steps
    unfinished: bool = False

    def of(self, node: Node, count: int) -> Array:
        """The robustness (traces, count) at the first `count` samples."""
        if node.op == "probe":
            return self.probes[int(node.value)][:, :count]
        if node.op == "not":
            return -self.of(node.args[0], count)
        if node.op in ("and", "or"):
            left, right = (self.of(arg, count) for arg in node.args)
            return np.minimum(left, right) if node.op == "and" else np.maximum(left, right)
        samples = self.timeline.samples
        signals = [self.of(arg, samples) for arg in node.args]
        low, high = bounds(node)
        if node.op == "X":
            following = self.timeline.following(count)
            return self._within(node, signals, self._clamped((following, np.minimum(following + 1, samples))))
        if node.op not in PAST:
            return self._within(node, signals, self._clamped(self.timeline.span(low, high, count)))
        # The past is the future of the reversed trace.
        starts, stops = self.timeline.span(-float(high), -float(low), samples)
        mirrored = (samples - stops[:, ::-1], samples - starts[:, ::-1])
        result = self._within(node, [signal[:, ::-1] for signal in signals], mirrored)[:, ::-1]
        if self.unfinished:
            result[self._to_come()] = 0
        return result[:, :count]

    def _within(self, node: Node, signals: list[Array], span: Span) -> Array:
        reached = extreme(signals[-1], -1.0 if node.op in "GH" else 1.0, span)
        if len(signals) == 1:
            return reached
        # p U[a,b] q holds just when q holds somewhere in the window, p up to its start, and p U q there.
        left, right = map(np.ascontiguousarray, signals)
        unbounded, starts = np.empty(left.shape), span[0]
        run(until, left, right, unbounded)
        if bounds(node)[0] == 0:
            return np.minimum(reached, unbounded[:, : reached.shape[1]], out=reached)
        last = left.shape[1] - 1
        np.minimum(reached, np.take_along_axis(unbounded, np.minimum(starts, last), axis=1), out=reached)
        # A window starts in the middle of a piece, whose earlier part p must cover too.
        stops = np.minimum(starts + isinstance(self.timeline, Pieces), last + 1)
        own = np.arange(starts.shape[1], dtype=starts.dtype)[None]
        return np.minimum(reached, extreme(left, -1.0, (own, stops)), out=reached)

    def _clamped(self, span: Span) -> Span:
        return (np.minimum(span[0], self.timeline.samples - 1), span[1]) if self.unfinished else span

    def _to_come(self) -> Array | tuple[slice, int]:
        if isinstance(self.timeline, Pieces):
            return self.timeline.times == self.timeline.times[:, -1:]
        return slice(None), -1


def extreme(signal: Array, sign: float, span: Span) -> Array:
    starts, stops = (np.ascontiguousarray(ends) for ends in np.broadcast_arrays(*span))
    result = np.empty((len(signal), starts.shape[1]))
    run(slide, np.ascontiguousarray(signal), sign, starts, stops, result)
    return result


def decide(formula: Formula, probes: Array, clock: Array | None = None) -> Array:
    """The robustness (n,) at the first sample of runs that may go on: positive if satisfied whatever follows,
    negative if violated whatever follows, 0 if still undecided, and NaN if undecided with a NaN in the run.

    `probes` (samples, len(formula.probes), n) are a Simulator's. A chain gives the `clock` (samples, n) at
    which each sample was entered; its last one is the time up to which the run is known.
    """
    samples, _, count = probes.shape
    padded = np.zeros((len(formula.probes), count, samples + 1))
    padded[:, :, :samples] = probes.transpose(1, 2, 0)
    missing = np.isnan(padded)
    padded[missing] = 0
    if clock is None:
        evaluation = Evaluation(list(padded), Steps(samples + 1), unfinished=True)
    else:
        evaluation = _between_jumps(formula.tree, padded, clock.T)
    result = evaluation.of(formula.tree, 1)[:, 0]
    undecided = np.flatnonzero(result == 0)
    # A probe that reads noise has no value at the first sample, where nothing asks for it.
    broken = missing[:, undecided, 1:].any(axis=(0, 2))
    for index in _read_at_once(formula.tree):
        broken |= missing[index, undecided, 0]
    result[undecided[broken]] = np.nan
    return result


def violated_midway(formula: Formula, probes: Array, age: int) -> bool:
    """Whether one run is violated, whatever came in the `age` samples before its `probes` or comes after."""
    tree, reach = formula.tree, 1 + int(span(formula.tree))
    if invariant(tree) and age > 2 * reach:
        # One unknown past is like another, once the samples that would see its start are left out.
        tree, age = _from_sample(tree, reach), 2 * reach
    if age > MAX_UNKNOWN:
        return False
    unknown = np.full((age, *probes.shape[1:]), np.nan)
    return bool(decide(formula._replace(tree=tree), np.concatenate([unknown, probes]))[0] < 0)


def _from_sample(tree: Node, first: int) -> Node:
    if tree.op in ("and", "not"):
        return tree.mapped(lambda part: _from_sample(part, first))
    return replace(tree, window=Window(first, np.inf))


def _read_at_once(node: Node) -> set[int]:
    if node.op == "probe":
        return {int(node.value)}
    return set() if node.op == "X" else set().union(*map(_read_at_once, node.args))


def _between_jumps(tree: Node, probes: Array, clock: Array) -> Evaluation:
    """A subformula can change only when a jump enters or leaves a window, so those times become samples."""
    slack = 1e-12 * max(1.0, float(np.abs(clock[:, [0, -1]]).max(initial=0)))
    jumps = np.ascontiguousarray(np.hstack([clock, clock[:, -1:] + 4 * slack]))
    repeats = jumps[:, 1:] == jumps[:, -2:-1]  # of a finished run's last state, which are no jumps
    arrivals = np.hstack([jumps[:, :1], np.where(repeats, jumps[:, -1:], jumps[:, 1:])])
    shifts = _shifts(tree, outermost=True)
    if shifts == {0}:
        return Evaluation(list(probes), Pieces(jumps, slack, arrivals), unfinished=True)
    times = np.sort(np.hstack([jumps + shift for shift in shifts]).clip(jumps[:, :1], jumps[:, -1:]))
    held = counted(jumps, times, slack) - 1
    refined = [np.take_along_axis(probe, held, axis=1) for probe in probes]
    return Evaluation(refined, Pieces(times, slack, arrivals), unfinished=True)


def _shifts(node: Node, outermost: bool) -> set[float]:
    inner = {0.0}.union(*(_shifts(arg, outermost and node.window is None) for arg in node.args))
    if outermost or node.window is None or node.op == "X":
        return inner
    ends = [end if node.op in PAST else -end for end in (0, *bounds(node)) if end < np.inf]
    if len(shifts := {shift + end for shift in inner for end in ends}) > MAX_SHIFTS:
        raise InputError("this formula nests too many windows for a Markov chain")
    return shifts
