"""The shape of a model file."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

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

    state_vars: Annotated[list[str], Meta(description="The states, in the order of a .lg line.")] = []
    equations: Annotated[dict[str, Expression], Meta(description="Each state's next value.")] = {}
    transitions: Annotated[list[TransitionEntry], Meta(description="A Markov chain's jumps.")] = []
    constants: Annotated[dict[str, float], Meta(description="Fixed values.")] = {}
    ranges: Annotated[dict[str, Range], Meta(description="Uniform noise, fresh each step.")] = {}
    noise: Annotated[dict[str, Noise], Meta(description="Distributions, drawn afresh each step.")] = {}
    parameters: Annotated[dict[str, Range], Meta(description="Unknown constants' ranges.")] = {}
    inputs: Annotated[dict[str, float], Meta(description="Known signals, with their defaults.")] = {}
    definitions: Annotated[dict[str, Expression], Meta(description="Named expressions.")] = {}
    initial: Annotated[dict[str, float | Range], Meta(description="Where unobserved states start.")] = {}
    integers: Annotated[list[str], Meta(description="The names that are whole numbers.")] = []
    networks: Annotated[dict[str, str], Meta(description="Keras files, called like functions.")] = {}
    step_seconds: Annotated[float | None, Meta(description="The length of a step.")] = None
    safety_constraints: Annotated[Constraints, Meta(description="The conditions that are unsafe.")] = []
    properties: Annotated[dict[str, str], Meta(description="Temporal formulas that must hold.")] = {}
    name: str | None = None
    description: Any = None
    json_schema: str | None = field(name="$schema", default=None)
