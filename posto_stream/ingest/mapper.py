"""One message's values, in the model's names and units."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from posto_stream.ingest.fields import MISSING, is_blank, lookup, match_topic, number, satisfies
from posto_stream.ingest.mapping import MappingConfig, SignalConfig
from posto_stream.ingest.payloads import Rejected
from posto_stream.records import DEFAULT_STREAM, Reading


class Values(Struct):
    state: dict[str, Reading] = {}
    inputs: dict[str, float] = {}
    deviations: dict[str, float] = {}
    periods: dict[str, float] = {}

    def observe(self, name: str, signal: SignalConfig, value: Reading, reported: float = 0.0) -> None:
        """Add a reading. A plain number takes the signal's tolerance, plus the one in its message."""
        if not isinstance(value, tuple):
            tolerance = signal.tolerance + signal.relative_tolerance * abs(value) + reported
            value = (value - tolerance, value + tolerance) if tolerance else value
        self.state[name] = value
        if signal.error == "gaussian" and isinstance(value, tuple) and value[1] > value[0]:
            self.deviations[name] = (value[1] - value[0]) / 2 / signal.sigmas
        if signal.wrap:
            self.periods[name] = signal.period


def addressed(signals: Mapping[str, SignalConfig], message: Any, topic: str) -> dict[str, SignalConfig]:
    """The signals whose filters let this message through."""
    return {
        name: signal
        for name, signal in signals.items()
        if (signal.topic is None or match_topic(signal.topic, topic) is not None)
        and (not signal.where or satisfies(message, signal.where))
    }


def raw_value(name: str, signal: SignalConfig, message: Any) -> Any:
    if signal.field is None and signal.topic is not None and type(message) is not dict:
        return message
    return lookup(message, signal.field or name)


def read_values(
    found: Mapping[str, Any], signals: Mapping[str, SignalConfig], message: Any, inputs: Iterable[str]
) -> Values:
    """Scale the raw values in `found`, and give them their tolerances. Blank ones are unobserved."""
    values = Values()
    for name, raw in found.items():
        if is_blank(raw):
            continue
        signal = signals[name]
        try:
            if name in inputs:
                values.inputs[name] = _scaled(raw, signal)
            elif type(raw) is list and len(raw) == 2:
                low, high = (_scaled(end, signal) for end in raw)
                values.observe(name, signal, (low, high) if signal.scale > 0 else (high, low))
            else:
                values.observe(name, signal, _scaled(raw, signal), _reported_tolerance(signal, message))
        except ValueError as error:
            raise Rejected("value", f"{signal.field or name}: {error}") from None
    return values


def _scaled(raw: Any, signal: SignalConfig) -> float:
    value = number(raw) * signal.scale + signal.offset
    if not abs(value) < 1e300:
        raise ValueError(f"{value} is not a finite number")
    return value


def _reported_tolerance(signal: SignalConfig, message: Any) -> float:
    raw = lookup(message, signal.tolerance_field) if signal.tolerance_field else MISSING
    if raw is MISSING or is_blank(raw):
        return 0.0
    if not (tolerance := number(raw)) < math.inf:
        raise ValueError(f"its tolerance, {signal.tolerance_field}, is {tolerance}")
    scale = abs(signal.scale) if signal.tolerance_scale is None else signal.tolerance_scale
    return max(tolerance, 0.0) * scale  # senders write -1 for "unknown"


def stream_name(
    mapping: MappingConfig, message: Any, topic: str, matched: str, pattern: str | None = None
) -> str:
    """`matched` is what the source's wildcards matched. `pattern` is the signal's own topic, which
    overrules that: where each value has a topic of its own, the source's wildcards match its name too."""
    config = mapping.stream
    if config.field:
        fields = [config.field] if isinstance(config.field, str) else config.field
        parts = [lookup(message, field) for field in fields]
        if not all(type(part) in (str, int) for part in parts):
            raise Rejected("stream", f"the message has no stream name in {' and '.join(map(repr, fields))}")
        named = "/".join(map(str, parts))
    elif config.topic and (levels := match_topic(config.topic, topic)) is not None:
        named = levels
    elif type(message) is dict and type(message.get("stream")) in (str, int):
        named = str(message["stream"])
    else:
        named = (match_topic(pattern, topic) or "") if pattern else matched
    return named or config.name or DEFAULT_STREAM
