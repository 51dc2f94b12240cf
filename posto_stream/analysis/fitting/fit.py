"""From a recording's trips to a model, and a score on a part that the model has not seen."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from posto_stream.analysis import trips as recorded
from posto_stream.analysis.backtest import Plan, run_backtest, swept_limits
from posto_stream.analysis.fitting import guesses
from posto_stream.analysis.fitting.forms import Fitted, choose_step, fit_form
from posto_stream.analysis.fitting.material import Material, Stage
from posto_stream.analysis.fitting.own_noise import fit_noise, with_added_noise
from posto_stream.analysis.scores import Score, score
from posto_stream.analysis.trips import Trip
from posto_stream.errors import InputError
from posto_stream.model.loading import model_from_dict
from posto_stream.monitor.settings import Settings

Fit = Callable[[Sequence[Trip], Callable[[float], None]], Fitted]


def ready_form(material: Material, unsafe: Sequence[Any], seed: int) -> Fit:
    trips, signals, notes = material.trips, list(material.mapping.signals), []
    timed = material.mapping.time.unit != "step"
    step = choose_step(trips, material.signal, material.period, material.every) if timed else 1
    if not unsafe:
        unsafe = guesses.envelope(trips, material.signal)
        notes.append("its limits only enclose the recording; put in your own, or give --unsafe")

    def fit(part: Sequence[Trip], progress: Callable[[float], None]) -> Fitted:
        fitted = fit_form(part, signals, step, seed, progress)
        file = ({"step_seconds": step} if timed else {}) | fitted.file | {"safety_constraints": list(unsafe)}
        return Fitted(file, fitted.form, notes + fitted.notes)

    return fit


def own_noise(material: Material, file: dict[str, Any], seed: int) -> Fit:
    model = model_from_dict(file)
    if not (model.noise or model.transitions):
        file = with_added_noise(file, model, material.trips)
        model = model_from_dict(file)
    return lambda part, _: fit_noise(file, model, part, seed)


class Trial(NamedTuple):
    holdout: float  # the share at the end
    seed: int
    settings: Settings


def validated(fit: Fit, material: Material, trial: Trial, stage: Stage) -> tuple[Fitted, Score | None]:
    """The model that is handed out has seen all the data. The score is of one that has not."""
    trips, mapping, signal, _, every, notes = material
    with stage("Fitting") as progress:
        fitted = fit(trips, progress)
    model_from_dict(fitted.file)
    fitted = fitted._replace(notes=notes + fitted.notes)
    if not trial.holdout:
        return fitted, None
    unseen = recorded.share(trips, 1 - trial.holdout, 1)
    try:
        recorded.usual_period(unseen, signal)
        with stage("Fitting without the last part") as progress:
            file = fit(recorded.share(trips, 0, 1 - trial.holdout), progress).file
    except InputError:
        fitted.notes.append("the recording is too short to hold a part out, so the fit is untested")
        return fitted, None
    limits = swept_limits(unseen, signal)
    plan = Plan(signal, every, limits, limits, passes=1, seed=trial.seed)
    with stage("Testing on the last part") as progress:
        model = model_from_dict(file)
        cases = run_backtest(model, unseen, plan, mapping.time, trial.settings, progress)
    return fitted, score(cases, plan)
