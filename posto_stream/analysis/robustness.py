"""What the `robustness` command does: a formula on the samples of a recording."""

import math
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from posto_stream.analysis.recorded_signals import Recording, Trace, Unit
from posto_stream.errors import InputError
from posto_stream.events import Message
from posto_stream.logic.formula import bounds, fail, horizon, in_steps, refuse_loose_always, split
from posto_stream.logic.offline import shown, signed_robustness
from posto_stream.logic.polyhedron import MAX_FACES
from posto_stream.model.expression import FUNCTIONS, Node, Window, number
from posto_stream.model.model import Model
from posto_stream.model.parser import is_word, parse
from posto_stream.replay.entries import Progress


class Robustness(Message, frozen=True, tag="robustness"):
    t: float
    robustness: float
    satisfied: bool | None  # None where an empty or NaN reading leaves it open


class Summary(Robustness, frozen=True, tag="summary"):
    """At the first sample. For G(p), the last three say where p fails or comes closest to that."""

    samples: int
    unit: Unit
    first_failure: float | None = None
    closest: float | None = None
    cut_short: bool = False  # the recording ends within the windows of every failure


class Assessment(NamedTuple):
    trace: Trace
    signed: np.ndarray
    summary: Summary

    def each(self) -> list[Robustness]:
        columns = self.trace.times.tolist(), shown(self.signed.copy()).tolist(), self.signed.tolist()
        return [Robustness(t, value, _truth(sign)) for t, value, sign in zip(*columns, strict=True)]


def assess(
    text: str, recording: Recording, model: Model | None, stream: str | None, progress: Progress
) -> Assessment:
    """A model lends its constants, definitions, properties and the length of its step."""
    recorded = {*recording.mapping.signals, *filter(is_word, recording.fields)} - {"t"}
    constants = model.constants if model else {}
    meanings = {name: number(value) for name, value in constants.items()}
    if model:
        text = model.properties[text].text if text in model.properties else text
        meanings |= {name: number(value) for name, value in model.inputs.items()} | dict(model.definitions)
    recorded |= {name.lower() for name in recorded if len(name) > 1} - meanings.keys()
    meanings = {name: node for name, node in meanings.items() if name not in recorded}
    names = sorted({*recorded, *meanings, *(model.names if model else ()), "t"})
    tree = parse(text, names, calls=("polyhedron",), formula=True, constants=constants)
    refuse_loose_always(text, tree)
    needed = _needed(text, tree, meanings, recorded)
    trace = recording.read(sorted(needed) or sorted(recorded)[:1], stream, progress)

    def window(given: Window) -> Window:
        step_seconds = model.step_seconds if model else None
        if trace.unit == "seconds":  # as in the model's own properties, a plain bound counts its steps
            factor = 1 if given.seconds else step_seconds or 1
            return Window(given.low * factor, given.high * factor)
        if trace.unit == "samples":
            return in_steps(given, step_seconds)
        if given.seconds and not step_seconds:
            raise InputError("this recording counts steps: give --time-unit, or a --model with step_seconds")
        unit = step_seconds if given.seconds and step_seconds else 1
        return Window(given.low / unit, given.high / unit)

    formula = split(tree, text, window=window, constants=constants, max_faces=MAX_FACES)

    def evaluated(part: Node) -> np.ndarray:
        return signed_robustness(formula._replace(tree=part), trace.signals, trace.times, meanings)

    signed = evaluated(formula.tree)
    first = 0 if signed[0] else trace.first_whole
    summary = Summary(
        float(trace.times[first]), float(shown(signed[[first]])[0]), _truth(signed[first]), len(signed),
        trace.unit,
    )  # fmt: skip
    if formula.tree.op == "G":
        body = evaluated(formula.tree.args[0])
        summary = _with_places(summary, formula.tree, trace.times[first:], body[first:])
    return Assessment(trace, signed, summary)


def _truth(signed: float) -> bool | None:
    return bool(signed > 0) if signed else None


def _needed(text: str, tree: Node, meanings: dict[str, Node], recorded: set[str]) -> set[str]:
    """The recorded signals that a formula reads, itself or through definitions."""
    needed, seen = set(), {"t"}
    for named in (node for node in tree.walk() if node.op == "name"):
        waiting = [named.name]
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            if name in recorded:
                needed.add(name)
            elif name not in meanings:
                fail(text, named, f"the recording has no {name}")
            elif any(node.op == "call" and node.name not in FUNCTIONS for node in meanings[name].walk()):
                fail(text, named, f"the recording has no {name}, and a network cannot be run on it")
            else:
                waiting += meanings[name].names()
    return needed


def _with_places(summary: Summary, always: Node, times: np.ndarray, signed: np.ndarray) -> Summary:
    low, high = bounds(always)
    within = (times >= times[0] + low) & (times <= times[0] + high) & (signed != 0)
    moments, signed = times[within], signed[within]
    if not len(moments):
        return summary
    failure = float(moments[(signed < 0).argmax()]) if signed.min() < 0 else None
    cut_short = failure is not None and bool(times[-1] < failure + horizon(always.args[0]) < math.inf)
    return replace(
        summary, first_failure=failure, closest=float(moments[signed.argmin()]), cut_short=cut_short
    )
