"""From a recording and a mapping to a model, a mapping to go with it, and a score on unseen data."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from posto_stream.analysis import trips as recorded
from posto_stream.analysis.backtest import Plan, run_backtest, swept_limits
from posto_stream.analysis.fitting import guesses
from posto_stream.analysis.fitting.equations import rounded
from posto_stream.analysis.fitting.forms import Fitted, choose_step, fit_form
from posto_stream.analysis.fitting.own_noise import fit_noise, with_added_noise
from posto_stream.analysis.scores import Score, score
from posto_stream.analysis.trips import Half, Trip
from posto_stream.errors import InputError, located
from posto_stream.ingest.mapping import MappingConfig
from posto_stream.model.loading import model_from_dict, with_constraints
from posto_stream.model.model import Model
from posto_stream.monitor.settings import Settings
from posto_stream.replay.recordings import read_records

Config = TypeVar("Config", bound=MappingConfig)
Stage = Callable[[str], AbstractContextManager[Callable[[float], None]]]
"""Names a piece of work, and gives a function that hears the share of it that is done."""

GAP_LIMIT = 6
"""A silence of this many live intervals starts a new segment."""

_UNKNOWN_STEP = 1e-3  # while the recording is first read


class Request(NamedTuple):
    every: float | None = None  # seconds between live records
    half: Half | None = None
    holdout: float = 0.3
    unsafe: Sequence[Any] = ()  # constraints, as in a model file
    gaussian: bool = True
    seed: int = 0
    settings: Settings = Settings()


class Outcome(NamedTuple):
    fitted: Fitted
    records: int
    score: Score | None  # of a fit to the rest, on the part that was held out


def fit_ready_form(path: Path, mapping: Config, request: Request, stage: Stage) -> tuple[Outcome, Config]:
    if not mapping.signals:
        raise guesses.signals_needed(path)
    signals = list(mapping.signals)
    for name in signals:
        guesses.check_name(name)
    mapping, notes = _with_clock(path, mapping)
    timed = mapping.time.unit != "step"
    carrier = _carrier(signals, _UNKNOWN_STEP if timed else None, request.unsafe)
    if request.gaussian:
        mapping = _with_errors(mapping, {})
    trips, period, every = _load(path, carrier, mapping, request, stage)
    exact = [
        name for name in signals if not any(recorded.series(trip, name).tolerances.any() for trip in trips)
    ]
    if exact:
        tolerances = {name: guesses.tolerance(trips, name) for name in exact}
        notes += [
            f"{name} had no tolerance and got {value:g}; set the sensor's own"
            for name, value in tolerances.items()
        ]
        mapping = _with_errors(mapping, tolerances, request.gaussian)
        trips, period, every = _load(path, carrier, mapping, request, stage)
    step = choose_step(trips, signals[0], period, every) if timed else 1
    unsafe = request.unsafe or guesses.envelope(trips, signals[0])
    if not request.unsafe:
        notes.append("its limits only enclose the recording; put in your own, or give --unsafe")

    def fit(part: Sequence[Trip], progress: Callable[[float], None]) -> Fitted:
        fitted = fit_form(part, signals, step, request.seed, progress)
        file = ({"step_seconds": step} if timed else {}) | fitted.file | {"safety_constraints": list(unsafe)}
        return Fitted(file, fitted.form, notes + fitted.notes)

    mapping = _with_gap_limit(mapping, every)
    signal = next((limit.signal for limit in carrier.limits), signals[0])
    return _validated(fit, trips, signal, every, mapping, request, path.parent, stage), mapping


def fit_own_noise(
    path: Path,
    file: dict[str, Any],
    model: Model,
    folder: Path,
    mapping: Config,
    request: Request,
    stage: Stage,
) -> tuple[Outcome, Config]:
    """`file` is the content of the model's file, which is in `folder`."""
    if request.unsafe:
        model, file = (
            with_constraints(model, request.unsafe),
            file | {"safety_constraints": list(request.unsafe)},
        )
    mapping, notes = _with_clock(path, mapping) if model.step_seconds else (mapping, [])
    trips, _, every = _load(path, model, mapping, request, stage)
    if model.step_seconds:
        mapping = _with_gap_limit(mapping, every)
    if not (model.noise or model.transitions):
        file = with_added_noise(file, model, trips)
        model = model_from_dict(file, folder=folder)

    def fit(part: Sequence[Trip], progress: Callable[[float], None]) -> Fitted:
        fitted = fit_noise(file, model, part, request.seed)
        return fitted._replace(notes=notes + fitted.notes)

    return _validated(
        fit, trips, recorded.watched(model, trips), every, mapping, request, folder, stage
    ), mapping


def _carrier(signals: Sequence[str], step: float | None, unsafe: Sequence[Any]) -> Model:
    """A model that has the signals and nothing else, for reading the recording."""
    with located("the model"):
        equations = {f"{name}'": name for name in signals}
        return model_from_dict(
            {
                "state_vars": signals,
                "equations": equations,
                "step_seconds": step,
                "safety_constraints": unsafe,
            }
        )


def _with_clock(path: Path, mapping: Config) -> tuple[Config, list[str]]:
    """With a time field, if it had none and the recording has a usual one, and a note on that."""
    if mapping.time.field or not (field := guesses.time_field(path, mapping)):
        return mapping, []
    return replace(mapping, time=replace(mapping.time, field=field)), [f"times are read from {field}"]


def _with_gap_limit(mapping: Config, every: float) -> Config:
    return replace(mapping, time=replace(mapping.time, max_gap=rounded(GAP_LIMIT * every, 2)))


def _with_errors(mapping: Config, tolerances: dict[str, float], gaussian: bool = True) -> Config:
    signals = {}
    for name, signal in mapping.signals.items():
        signal = replace(signal, tolerance=tolerances.get(name, signal.tolerance))
        has_tolerance = signal.tolerance or signal.relative_tolerance or signal.tolerance_field
        signals[name] = replace(signal, error="gaussian") if gaussian and has_tolerance else signal
    return replace(mapping, signals=signals)


def _load(
    path: Path, model: Model, mapping: MappingConfig, request: Request, stage: Stage
) -> tuple[list[Trip], float, float]:
    """The trips, the recording's period and the live one."""
    with stage("Reading") as progress:
        streams = recorded.moments_of(read_records(path, model, mapping, progress), model)
    with located(path):
        period = recorded.usual_period(streams, recorded.watched(model, streams))
        every = max(request.every or recorded.default_every(period), period)
        trips = recorded.cut(streams, period, GAP_LIMIT * every)
        return recorded.half(trips, request.half), period, every


def _validated(
    fit: Callable[[Sequence[Trip], Callable[[float], None]], Fitted],
    trips: list[Trip], signal: str, every: float, mapping: MappingConfig, request: Request, folder: Path,
    stage: Stage,
) -> Outcome:  # fmt: skip
    """The model that is handed out has seen all the data. The score is of one that has not."""
    with stage("Fitting") as progress:
        fitted = fit(trips, progress)
    model_from_dict(fitted.file, folder=folder)
    records, unseen = sum(map(len, trips)), recorded.share(trips, 1 - request.holdout, 1)
    if not request.holdout:
        return Outcome(fitted, records, None)
    try:
        recorded.usual_period(unseen, signal)
        with stage("Fitting without the last part") as progress:
            trial = fit(recorded.share(trips, 0, 1 - request.holdout), progress)
    except InputError:
        fitted.notes.append("the recording is too short to hold a part out, so the fit is untested")
        return Outcome(fitted, records, None)
    limits = swept_limits(unseen, signal, 80)
    plan = Plan(signal, every, limits, limits, passes=1, seed=request.seed)
    with stage("Testing on the last part") as progress:
        model = model_from_dict(trial.file, folder=folder)
        cases = run_backtest(model, unseen, plan, mapping.time, request.settings, progress)
    return Outcome(fitted, records, score(cases, plan))
