"""The keys of the configuration that say how messages become records."""

import math
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct, field

from posto_stream.errors import InputError
from posto_stream.ingest.payloads import Format

Size = Annotated[float, Meta(ge=0, le=1e300)]
Positive = Annotated[float, Meta(gt=0)]
Scalar = str | bool | int | float
Conditions = dict[str, Scalar | list[Scalar]]
"""Each field must have the value, or one of the values."""

Unit = Literal["days", "h", "min", "s", "ms", "us", "ns", "step"]


class Table(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    pass


class TimeConfig(Table, frozen=True):
    field: str | None = None  # without one, the time of arrival
    unit: Unit | None = None
    format: str | None = None  # as for strptime
    zone: str = "UTC"  # of times that name none
    max_gap: Positive = 30.0  # seconds of silence that start a new segment
    jitter: Size | None = None  # seconds by which a stamp may be off
    fresh: Size = 10.0  # the age in seconds up to which a retained message counts as current

    def __post_init__(self) -> None:
        try:
            if self.zone != "UTC":
                ZoneInfo(self.zone)
        except (KeyError, ValueError, OSError):
            raise InputError(f"unknown zone {self.zone!r}; write one such as 'Europe/Rome'") from None


class SignalConfig(Table, frozen=True):
    field: str | None = None  # by default the signal's name, or the whole payload if that is one value
    topic: str | None = None
    where: Conditions = {}
    scale: float = 1.0
    offset: float = 0.0
    tolerance: Size = 0.0  # in the model's units
    relative_tolerance: Size = 0.0
    tolerance_field: str | None = None
    tolerance_scale: Size | None = None  # by default that of the value
    error: Literal["box", "gaussian"] = "box"
    sigmas: Positive = 3.0  # how many deviations of a Gaussian error the tolerance spans
    wrap: bool | Positive = False  # the period in the model's units; true is 2 pi

    def __post_init__(self) -> None:
        if not (
            self.scale and math.isfinite(self.scale) and math.isfinite(self.offset + self.sigmas + self.wrap)
        ):
            raise InputError("scale, offset, sigmas and wrap must be finite, and scale cannot be 0")
        if self.error == "gaussian" and not (
            self.tolerance or self.relative_tolerance or self.tolerance_field
        ):
            raise InputError("a Gaussian error needs a tolerance")

    @property
    def period(self) -> float:
        return math.tau if self.wrap is True else float(self.wrap)


class StreamConfig(Table, frozen=True):
    field: str | list[str] | None = None
    topic: str | None = None  # a pattern whose `+` levels name the stream
    name: str | None = None  # if nothing else names it


class SequenceConfig(Table, frozen=True):
    field: str
    modulo: Annotated[int, Meta(ge=2)] | None = None


class SignOffConfig(Table, frozen=True):
    topic: str | None = None
    where: Conditions = {}
    payload: str | None = None

    def __post_init__(self) -> None:
        if self.topic is None and self.payload is None and not self.where:
            raise InputError("give a topic, a payload or conditions under `where`")


class MappingConfig(Table, frozen=True):
    time: TimeConfig = field(default_factory=TimeConfig)
    signals: dict[str, SignalConfig] = {}
    stream: StreamConfig = field(default_factory=StreamConfig)
    where: Conditions = {}
    sequence: SequenceConfig | None = None
    sign_off: SignOffConfig | None = None
    payload: Format = "auto"
    max_message_bytes: Annotated[int, Meta(ge=1)] = 1 << 20

    def __post_init__(self) -> None:
        # Under any other table, a key that was meant for the top is an unknown one.
        for table in (self, self.sign_off, *self.signals.values()):
            if table and (lost := {"constraints", "sinks", "sources"} & table.where.keys()):
                raise InputError(f"`{min(lost)}` is under a `where` table; move it above the first table")

    @property
    def is_native(self) -> bool:
        """Whether it leaves the product's own records as they are, apart from giving them tolerances."""
        located = any(signal.field or signal.topic or signal.where for signal in self.signals.values())
        return not (located or self.time.field or self.where)
