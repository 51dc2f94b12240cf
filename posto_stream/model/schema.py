"""The shape of a model file."""

from typing import Any

from msgspec import Struct, field

Expression = str | float
Range = tuple[float, float]


class _Strict(Struct, forbid_unknown_fields=True):
    pass


class Bounds(_Strict):
    low: float
    high: float


class Normal(_Strict):
    sd: float
    mean: float = 0.0


class StudentT(_Strict):
    df: float
    scale: float = 1.0
    mean: float = 0.0


class Exponential(_Strict):
    """Give the mean, or its inverse, the rate."""

    mean: float | None = None
    scale: float | None = None
    rate: float | None = None


class Choice(_Strict):
    values: list[float]
    weights: list[float] | None = None


class Noise(_Strict):
    """Exactly one of these."""

    uniform: Range | Bounds | None = None
    normal: Range | Normal | None = None
    student_t: StudentT | None = None
    exponential: float | Exponential | None = None
    choice: list[float] | Choice | None = None


class TransitionEntry(_Strict):
    rate: Expression
    update: dict[str, Expression]
    guard: str = "1"


class ConstraintEntry(_Strict):
    """Either `unsafe`, or a state, an operator and a number in either of Posto's spellings."""

    unsafe: str | None = None
    state: str | int | None = None
    state_idx: str | int | None = None
    op: str | None = None
    inequal: str | None = None
    const: Expression | None = None
    value: Expression | None = None
    name: str | None = None
    description: str | None = None


Constraints = list[ConstraintEntry | tuple[str | int, str, Expression] | str]


class ModelFile(_Strict):
    """A posto-stream model."""

    state_vars: list[str] = []
    equations: dict[str, Expression] = {}
    transitions: list[TransitionEntry] = []
    constants: dict[str, float] = {}
    ranges: dict[str, Range] = {}
    noise: dict[str, Noise] = {}
    parameters: dict[str, Range] = {}
    inputs: dict[str, float] = {}
    definitions: dict[str, Expression] = {}
    initial: dict[str, float | Range] = {}
    integers: list[str] = []
    networks: dict[str, str] = {}
    step_seconds: float | None = None
    safety_constraints: Constraints = []
    properties: dict[str, str] = {}
    name: str | None = None
    description: Any = None
    json_schema: str | None = field(name="$schema", default=None)
