"""Everything that the monitor says. As JSON, each event has `type`, `stream` and `t`."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from posto_stream.records import Interval

Outcome = Literal["SAFE", "UNSAFE", "UNKNOWN"]
Cause = Literal["measured", "record", "trajectory", "mismatch", "gap", "budget", "numeric", "stale"]
Severity = Literal["critical", "warning"]

EXIT_STATUS: dict[Outcome, int] = {"SAFE": 0, "UNSAFE": 1, "UNKNOWN": 3}

encode = msgspec.json.Encoder().encode
"""An event, or a part of one, as JSON. NaN and infinity become null."""


class Message(Struct, frozen=True, omit_defaults=True):
    def to_dict(self) -> dict[str, Any]:
        """Exactly what a sink would publish."""
        return msgspec.json.decode(encode(self))


def worst(*outcomes: Outcome) -> Outcome:
    return "UNSAFE" if "UNSAFE" in outcomes else "UNKNOWN" if "UNKNOWN" in outcomes else "SAFE"


class Violation(Message, frozen=True):
    t: int | float
    constraint: str  # the text of the constraint or formula
    property: str | None = None
    time: float | None = None


class Box(Message, frozen=True):
    """A record as a counterexample had to pass it."""

    t: int | float
    state: dict[str, Interval]


class Limit(Message, frozen=True):
    """A constraint that compares one signal with a number, which a plot can draw as a line."""

    signal: str
    op: str  # unsafe where `signal op value`
    value: float


class Counterexample(Message, frozen=True):
    """A trajectory that the model allows and no record excludes: possible, not observed.

    `states[name][k]` and `inputs[name][k]` belong to step `t0 + k`, and `noise[name][k]` takes it to
    the next. For a Markov chain, entry k is the state from `clock[k]` on.
    """

    t0: int | float
    states: dict[str, list[float]]
    noise: dict[str, list[float]]
    violation: Violation
    label: str = ""
    parameters: dict[str, float] = {}
    inputs: dict[str, list[float]] = {}
    clock: list[float] | None = None
    times: list[float] | None = None  # on the sender's clock
    seeds: tuple[
        tuple[int, int], ...
    ] = ()  # for a Python model: each step where it was seeded, and with what
    records: tuple[Box, ...] = ()
    limits: tuple[Limit, ...] = ()
    format: int = 0

    @classmethod
    def of(cls, **fields: Any) -> "Counterexample":
        """A new counterexample, with its label and format version."""
        return cls(label="possible, not observed", format=1, **fields)


class Miss(Message, frozen=True):
    """How far the model stayed from one reading."""

    recorded: Interval
    reached: Interval
    by: float


class PropertyVerdict(Message, frozen=True):
    verdict: Outcome
    now: Outcome
    risk: float
    risk_now: float
    robustness: float  # the least that became certain in the latest stretch; infinite if none did
    pending: bool  # an obligation is open: neither satisfied nor violated yet
    t: int | None = None  # the latest step whose windows have all passed, which `robustness` is about
    counterexample: Counterexample | None = None  # only in the verdict on a whole log


class Forecast(Message, frozen=True):
    horizon: int | float  # in steps
    risk: float
    steps_to_violation: float | None  # the median among the trajectories that violate
    seconds_to_violation: float | None = None


class Verdict(Message, frozen=True, tag="verdict"):
    """The answer to one record."""

    stream: str
    t: int | float
    verdict: Outcome
    now: Outcome
    cause: Cause | None
    risk: float
    risk_now: float
    margin: float
    valid: int
    exact: bool
    since: int | float
    time: float | None = None
    severity: Severity | None = None  # while `now` is UNSAFE
    detail: str | None = None  # the cause in words
    mismatch: dict[str, Miss] | None = None
    counterexample: Counterexample | None = None
    properties: dict[str, PropertyVerdict] | None = None
    forecast: Forecast | None = None


class Alarm(Message, frozen=True, tag="alarm"):
    """A record reaches an unsafe region. It goes out ahead of any sampling."""

    stream: str
    t: int | float
    cause: Literal["measured", "record"]
    constraint: str
    state: dict[str, Interval]
    margin: float
    time: float | None = None


class Incident(Message, frozen=True, tag="incident"):
    """One excursion, published whenever its status, cause or severity changes."""

    stream: str
    t: int | float  # the record that brought this change
    id: int  # counts up within the stream
    status: Literal["opened", "updated", "withdrawn", "closed"]
    severity: Severity
    cause: Literal["measured", "record", "trajectory"]
    constraint: str
    start: int | float
    end: int | float
    risk: float
    property: str | None = None
    time: float | None = None
    counterexample: Counterexample | None = None


class Status(Message, frozen=True, tag="status"):
    """A change in a stream or in the service that is not the answer to a record."""

    stream: str
    t: int | float | None
    status: str
    detail: str | None = None
    now: Outcome | None = None
    cause: Cause | None = None
    time: float | None = None


class Reject(Message, frozen=True, tag="reject"):
    """A live message that could not be used."""

    stream: str
    t: int | float | None
    reason: str  # from a small fixed set, since it becomes a metric label
    detail: str


Event = Verdict | Alarm | Incident | Status | Reject
