"""From a model file's noise entries to checked distributions."""

import msgspec

from posto_stream.errors import InputError
from posto_stream.model import schema
from posto_stream.model.model import Distribution
from posto_stream.records import Interval


def checked_range(bounds: float | tuple[float, float]) -> Interval:
    low, high = map(_finite, bounds if isinstance(bounds, tuple) else (bounds, bounds))
    if low > high:
        raise InputError(f"[{low}, {high}] is not a range from low to high")
    return low, high


def distribution_of(entry: schema.Noise) -> Distribution:
    given = {kind: law for kind, law in msgspec.structs.asdict(entry).items() if law is not None}
    if len(given) != 1:
        raise InputError(f"give exactly one of {', '.join(entry.__struct_fields__)}")
    match given.popitem():
        case ("uniform", schema.Bounds(low, high) | (low, high)):
            return Distribution("uniform", checked_range((low, high)))
        case ("normal", schema.Normal(sd, mean) | (mean, sd)):
            return Distribution("normal", (_finite(mean), _positive("sd", sd, or_zero=True)))
        case ("student_t", schema.StudentT(df, scale, mean)):
            return Distribution("student_t", (_positive("df", df), _finite(mean), _positive("scale", scale)))
        case ("exponential", schema.Exponential(None, None, float(rate))):
            return Distribution("exponential", (_finite(1 / _positive("rate", rate)),))
        case (
            "exponential",
            float(mean)
            | schema.Exponential(float(mean), None, None)
            | schema.Exponential(None, float(mean), None),
        ):
            return Distribution("exponential", (_positive("mean", mean),))
        case ("choice", schema.Choice(values, weights)):
            return _choice(values, weights)
        case ("choice", values):
            return _choice(values, None)
    raise InputError("give an exponential either its mean or its rate")


def _choice(values: list[float], weights: list[float] | None) -> Distribution:
    weights = [1.0] * len(values) if weights is None else weights
    if not values or len(weights) != len(values):
        raise InputError("a choice needs at least one value, and as many weights as values")
    total = _positive("the sum of weights", sum(_positive("a weight", w, or_zero=True) for w in weights))
    possible = sorted((_finite(value), w / total) for value, w in zip(values, weights, strict=True) if w)
    return Distribution("choice", *zip(*possible, strict=True))


def _finite(value: float) -> float:
    if not abs(value) < 1e300:
        raise InputError(f"{value} is not a finite number below 1e300")
    return value


def _positive(name: str, value: float, *, or_zero: bool = False) -> float:
    if _finite(value) < 0 or (value == 0 and not or_zero):
        raise InputError(f"{name} must be {'0 or more' if or_zero else 'above 0'}, not {value}")
    return value
