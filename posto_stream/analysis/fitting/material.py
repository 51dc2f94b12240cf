"""A recording read for a fit, with what its mapping left open filled in. It needs no compiled code."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from posto_stream.analysis import trips as recorded
from posto_stream.analysis.fitting import guesses
from posto_stream.analysis.trips import Half, Trip
from posto_stream.errors import located
from posto_stream.ingest.mapping import MappingConfig
from posto_stream.model.loading import model_from_dict
from posto_stream.model.model import Model
from posto_stream.replay.recordings import read_records

Stage = Callable[[str], AbstractContextManager[Callable[[float], None]]]
"""Names a piece of work, and gives a function that hears the share of it that is done."""

GAP_LIMIT = 6
"""A silence of this many live intervals starts a new segment."""

_UNKNOWN_STEP = 1e-3  # until the recording has been read


class Material(NamedTuple):
    trips: list[Trip]
    mapping: MappingConfig
    signal: str  # the one to score
    period: float  # seconds between its readings in the recording
    every: float  # the same on the live link
    notes: list[str]


class Reader(NamedTuple):
    path: Path
    every: float | None
    half: Half | None
    stage: Stage

    def for_ready_form(self, mapping: MappingConfig, unsafe: Sequence[Any], gaussian: bool) -> Material:
        if not mapping.signals:
            raise guesses.signals_needed(self.path)
        carrier = _carrier(
            list(mapping.signals), None if mapping.time.unit == "step" else _UNKNOWN_STEP, unsafe
        )
        material = self.for_model(carrier, _with_errors(mapping, {}, gaussian))
        tolerances = {
            name: guesses.tolerance(material.trips, name)
            for name in mapping.signals
            if not any(recorded.series(trip, name).tolerances.any() for trip in material.trips)
        }
        if tolerances:
            material = self.for_model(carrier, _with_errors(mapping, tolerances, gaussian))
        for name, value in tolerances.items():
            material.notes.append(f"{name} had no tolerance and got {value:g}; set the sensor's own")
        return material

    def for_model(self, model: Model, mapping: MappingConfig) -> Material:
        notes = []
        has_clock = model.step_seconds or mapping.time.unit == "step"
        if has_clock and not mapping.time.field and (field := guesses.time_field(self.path, mapping)):
            mapping = replace(mapping, time=replace(mapping.time, field=field))
            notes.append(f"times are read from {field}")
        with self.stage("Reading") as progress:
            streams = recorded.moments_of(read_records(self.path, model, mapping, progress), model)
        with located(self.path):
            signal = recorded.watched(model, streams)
            period = recorded.usual_period(streams, signal)
            every = max(self.every or recorded.default_every(period), period)
            trips = recorded.half(recorded.cut(streams, period, GAP_LIMIT * every), self.half)
        if model.step_seconds:
            mapping = replace(
                mapping, time=replace(mapping.time, max_gap=recorded.rounded(GAP_LIMIT * every, 2))
            )
        return Material(trips, mapping, signal, period, every, notes)


def _carrier(signals: Sequence[str], step: float | None, unsafe: Sequence[Any]) -> Model:
    """A model that has the signals and nothing else, for reading the recording."""
    for name in signals:
        guesses.check_name(name)
    file = {"state_vars": signals, "equations": {f"{name}'": name for name in signals}}
    with located("the model"):
        return model_from_dict(file | {"step_seconds": step, "safety_constraints": unsafe})


def _with_errors(mapping: MappingConfig, tolerances: dict[str, float], gaussian: bool) -> MappingConfig:
    signals = {}
    for name, signal in mapping.signals.items():
        signal = replace(signal, tolerance=tolerances.get(name, signal.tolerance))
        has_tolerance = signal.tolerance or signal.relative_tolerance or signal.tolerance_field
        signals[name] = replace(signal, error="gaussian") if gaussian and has_tolerance else signal
    return replace(mapping, signals=signals)
