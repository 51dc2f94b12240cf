"""The size of each noise in the user's own equations, by the likelihood of an ensemble Kalman filter.

The ensemble runs in the model's own kernel, always on the same normals, so the likelihood is smooth.
"""

import copy
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from posto_stream.analysis.fitting.forms import Fitted
from posto_stream.analysis.trips import Trip, observed, rounded, series
from posto_stream.errors import InputError
from posto_stream.model.expression import named
from posto_stream.model.model import Distribution, Model
from posto_stream.model.simulator import Leg, Simulator
from posto_stream.model.starts import draw_start

MEMBERS = 128
MAX_RECORDS, MAX_CELLS = 600, 8_000_000

_PIECE = 100  # records; an ensemble that has lost the vehicle finds it again at the next piece
_WIDEST = math.log(1000)


class _Stretch(NamedTuple):
    leg: Leg
    noise: np.ndarray  # (steps, Q, members), about each noise's centre
    signals: list[int]
    readings: np.ndarray
    deviations: np.ndarray
    periods: np.ndarray
    errors: np.ndarray  # (readings, members): standard normals


def with_added_noise(file: dict[str, Any], model: Model, trips: Sequence[Trip]) -> dict[str, Any]:
    """Equations that have no noise, each with a heavy-tailed term of a size to start the search from."""
    noise, equations = {}, {}
    for key, text in file["equations"].items():
        state = key.strip().rstrip("'")
        changes = abs(np.concatenate([np.diff(series(trip, state).values) for trip in trips]))
        size = changes.mean() / 10 if len(changes) else np.ptp(model.initial.get(state, 0)) / 100
        noise[f"{state}_noise"] = {"student_t": {"df": 4, "scale": rounded(size, 1) or 0.01}}
        equations[key] = f"({text}) + {state}_noise"
    return file | {"noise": noise, "equations": equations}


def fit_noise(file: dict[str, Any], model: Model, trips: Sequence[Trip], seed: int) -> Fitted:
    sized = [name for name, law in model.noise.items() if law.kind != "choice"]
    if not sized or model.integers or model.transitions:
        raise InputError(
            "only equations without `integers` can have their noise fitted, and a choice has no size to fit; "
            "leave out --model for a ready form"
        )
    ensemble = _Ensemble(model, trips, seed)
    rows = [list(model.noise).index(name) for name in sized]

    def cost(point: np.ndarray) -> float:
        factors = np.ones(len(model.noise))
        factors[rows] = np.exp(point[:-1])
        # The last is the share of its tolerance that the sensor really uses. The prior keeps a noise
        # that the recording says nothing about as it is.
        return ensemble.surprise(factors, math.exp(point[-1])) + float(point @ point) / 18

    start = min((np.array([size] * len(rows) + [0.0]) for size in (-4, -2, 0, 2, 4)), key=cost)
    bounds = [(-_WIDEST, _WIDEST)] * len(rows) + [(-3, 0)]
    options = {"ftol": 1e-4, "maxiter": 20, "eps": 1e-3}
    point = optimize.minimize(cost, start, method="L-BFGS-B", bounds=bounds, options=options).x
    fitted, notes = copy.deepcopy(file), []
    for name, factor in zip(sized, np.exp(point[:-1]).tolist(), strict=True):
        law = _scaled(model.noise[name], factor)
        if name in fitted.get("ranges", {}):
            fitted["ranges"][name] = law["uniform"]
        else:
            fitted["noise"][name] = law
        notes.append(f"{name} is now {json.dumps(law)}")
    return Fitted(fitted, "your own equations", notes)


def _centre(law: Distribution) -> float:
    values = law.values
    return {"uniform": sum(values) / 2, "normal": values[0], "student_t": values[-2:][0]}.get(law.kind, 0.0)


def _scaled(law: Distribution, factor: float) -> dict[str, Any]:
    centre, size = _centre(law), rounded(factor * law.values[-1])
    if law.kind == "uniform":
        reach = rounded(factor * (law.values[1] - centre))
        return {"uniform": [rounded(centre - reach, 12), rounded(centre + reach, 12)]}
    if law.kind == "student_t":
        return {"student_t": {"df": law.values[0], "mean": centre, "scale": size}}
    return (
        {"normal": {"mean": centre, "sd": size}} if law.kind == "normal" else {"exponential": {"mean": size}}
    )


class _Ensemble:
    def __init__(self, model: Model, trips: Sequence[Trip], seed: int) -> None:
        self._signals = observed(trips)
        self._simulator = Simulator(model, probes=[named(name) for name in self._signals])
        self._centres = np.array([_centre(law) for law in model.noise.values()])[:, None]
        self._random = np.random.default_rng(seed)
        pieces = [trip[first : first + _PIECE] for trip in trips for first in range(0, len(trip) - 1, _PIECE)]
        steps = sum(piece[-1].record.t - piece[0].record.t for piece in pieces)
        stride = max(1, sum(map(len, pieces)) / MAX_RECORDS, steps * len(model.noise) * MEMBERS / MAX_CELLS)
        self._pieces = [self._piece(model, pieces[int(at)], seed) for at in np.arange(0, len(pieces), stride)]

    def _piece(self, model: Model, moments: Trip, seed: int) -> tuple[np.ndarray, list[_Stretch]]:
        first_seen = {name: box for each in reversed(moments) for name, box in each.readings.items()}
        rows = draw_start(self._simulator, first_seen, MEMBERS, seed)
        t, inputs, stretches = (
            moments[0].record.t,
            dict(model.inputs) | dict(moments[0].record.inputs or {}),
            [],
        )
        for _, readings, record in moments[1:]:
            if record.t < t or record.handling == "check":
                continue
            held = tuple(inputs.values())
            inputs |= record.inputs or {}
            normals = self._balanced(int(record.t - t), len(model.noise))
            noise = self._simulator.noise_from_normals(normals) - self._centres
            low, high = np.array(list((readings | dict(record.at_step or {})).values())).reshape(-1, 2).T
            gaussian = np.array([(record.deviations or {}).get(name, 0.0) for name in readings])
            deviations = np.where(gaussian > 0, gaussian, (high - low) / math.sqrt(12)) + 1e-9 * (
                abs(high) + 1e-3
            )
            periods = np.array([(record.periods or {}).get(name, 0.0) for name in readings])
            signals = [self._signals.index(name) for name in readings]
            leg, t = Leg(t, record.t, held, tuple(inputs.values())), record.t
            stretches.append(
                _Stretch(leg, noise, signals, (low + high) / 2, deviations, periods, self._balanced(len(low)))
            )
        return rows, stretches

    def _balanced(self, *shape: int) -> np.ndarray:
        half = self._random.standard_normal((*shape, MEMBERS // 2))
        return np.concatenate([half, -half], axis=-1)

    def surprise(self, factors: np.ndarray, sensor: float) -> float:
        """Minus the log-likelihood. Beyond six deviations, a reading counts as a glitch."""
        total = 0.0
        for rows, stretches in self._pieces:
            for leg, noise, signals, readings, deviations, periods, errors in stretches:
                paths = self._simulator.trace(rows, leg, noise=self._centres + noise * factors[:, None])
                rows, seen = paths.values[-1], paths.probes[-1][signals]
                if not (abs(rows).max() < 1e100 and np.isfinite(seen).all()):
                    return 1e12
                mean = seen.mean(axis=1)
                miss, spread = readings - mean, seen - mean[:, None]
                miss -= periods * np.rint(miss / np.where(periods > 0, periods, np.inf))
                covariance = spread @ spread.T / (MEMBERS - 1)
                covariance += np.diag((sensor * deviations) ** 2 + 1e-9 * covariance.diagonal())
                precision = np.linalg.inv(covariance)
                squared = miss @ precision @ miss
                total += (
                    np.linalg.slogdet(covariance)[1] + min(squared, 36) + math.log(max(squared / 36, 1)) * 36
                ) / 2
                gain = rows @ spread.T / (MEMBERS - 1) @ precision
                rows = rows + gain @ (miss[:, None] + sensor * deviations[:, None] * errors - spread)
        return total
