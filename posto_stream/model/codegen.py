"""A Program as the source of one numba kernel.

The source holds only numbers and names of our own making: nothing that a user wrote reaches it.
A block is rows of `width` doubles, one lane for each trajectory, and each loop runs along the lanes
without a branch, so that LLVM vectorises it. Costly functions and networks get loops of their own.
"""

from collections.abc import Mapping
from typing import NamedTuple

from posto_stream.model.expression import COMPARISONS
from posto_stream.model.program import Program, Stores

STEP, LOOK, OBSERVE, EXPLAIN = 1, 2, 4, 8

_INLINE = {
    "number": "{detail!r}",
    "constant": "c{detail}",
    "t": "t",
    "until": "until",
    "neg": "-{0}",
    **{op: f"{{0}} {op} {{1}}" for op in "+-*/"},
    **{op: f"select({{0}} {op} {{1}}, 1.0, 0.0)" for op in sorted(COMPARISONS)},
    "not": "select({0} == 0.0, 1.0, 0.0)",
    "if": "select({0} != 0.0, {1}, {2})",
    "min": "select(({0} < {1}) | ({0} != {0}), {0}, {1})",
    "max": "select(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "sign": "select({0} > 0.0, 1.0, select({0} < 0.0, -1.0, {0}))",
    "abs": "abs({0})",
    "sqrt": "np.sqrt({0})",
    "hypot": "np.sqrt({0} * {0} + {1} * {1})",
    "floor": "np.floor({0})",
    "ceil": "np.ceil({0})",
    "round": "np.rint({0})",
    "lower": "select({0} < {1}, {0}, {1})",
    "poisoned": "fma({0}, 0.0, {1})",
    "unless_nan": "select({0} != {0}, {0}, {1})",
    "negative_nan": "select({0} < 0.0, np.nan, {0})",
}
_TRIGONOMETRIC = ("sin", "cos", "tan")
STAGED = {
    **{
        name: f"vector_math.{name}"
        for name in (*_TRIGONOMETRIC, "exp", "log", "sinh", "tanh", "atan", "atan2")
    },
    **{name: f"np.{name}" for name in ("cosh", "log2", "log10")},
    **{name: f"np.arc{name[1:]}" for name in ("asin", "acos")},
    "^": "np.power",
    "//": "operator.floordiv",
    "%": "np.remainder",
}

_HEADER = """\
import operator

import numpy as np
from numba import carray

from posto_stream.model import vector_math
from posto_stream.model.jit import call_address, compiled, compiled_callback, fma, select, wide_vectors
"""


class NetworkPlace(NamedTuple):
    """Where `shared` holds a dense stack's packed weights or, if `size` is 0, a callback's address."""

    offset: int
    size: int
    outputs: int
    scratch_rows: int


class Source(NamedTuple):
    text: str
    temporary_rows: int


def generate(program: Program, width: int, networks: Mapping[str, NetworkPlace]) -> Source:
    """The kernel keeps its temporary rows from `program.row_count` on."""
    writer = _Writer(program, width, networks)
    passes = {STEP: program.step, LOOK: program.look, OBSERVE: program.observe, EXPLAIN: program.explain}
    body = [line for flag, stores in passes.items() if stores for line in writer.one_pass(flag, stores)]
    constants = sorted({value.detail for value in program.graph.values if value.op == "constant"})  # type: ignore[type-var]
    lines = [
        _HEADER + "from posto_stream.model.dense import run_dense\n" * any(n.size for n in networks.values()),
        *(_row_function(op, arity, width) for op, arity in sorted(writer.functions)),
        '@compiled_callback("void(CPointer(float64), CPointer(float64), int64, int64, float64, float64)")',
        "def kernel(w, shared, lanes, passes, t, until):",
        "    wide_vectors()",
        *(f"    c{index} = shared[{index}]" for index in constants),
        *body,
    ]
    return Source("\n".join(lines) + "\n", writer.temporary_rows)


def _typed(number: int) -> str:
    """Numba would compile the function anew for each bare number that it is called with."""
    return f"np.int64({number})"


def _function_name(op: str) -> str:
    return STAGED[op].partition(".")[2] + "_rows"


def _row_function(op: str, arity: int, width: int) -> str:
    """Applies a function to the rows from `first` on, and writes the row after them."""
    arguments = ", ".join(f"w[first + {k * width} + i]" for k in range(arity))
    result = f"w[first + {arity * width} + i]"
    lines = [
        "@compiled",
        f"def {_function_name(op)}(w, first, lanes):",
        "    wide_vectors()",
        "    huge = 0",
        "    for i in range(lanes):",
        f"        {result} = {STAGED[op]}({arguments})",
    ]
    if op in _TRIGONOMETRIC:
        lines += [
            f"        huge += abs({arguments}) >= vector_math.TRIG_LIMIT",
            "    for i in range(lanes if huge else 0):",
            f"        {result} = {STAGED[op]}_any({arguments})",
        ]
    return "\n".join(lines) + "\n"


class _Writer:
    def __init__(self, program: Program, width: int, networks: Mapping[str, NetworkPlace]) -> None:
        self.graph, self.width, self.networks = program.graph, width, networks
        self.first_temporary = program.row_count
        self.temporary_rows = self.loops = 0
        self.functions: set[tuple[str, int]] = set()

    def one_pass(self, flag: int, stores: Stores) -> list[str]:
        values = self.graph.values
        stage: dict[int, int] = {}
        staged: dict[int, list[int]] = {}
        for position in self.graph.needed(stores.values()):
            op, args, _ = values[position]
            stage[position] = max((stage[arg] for arg in args), default=0)
            if op in STAGED or op == "network":
                staged.setdefault(stage[position], []).append(position)
                stage[position] += 1

        lines, free = [], self.first_temporary
        results: dict[int, int] = {}  # the row that holds each staged value
        for _, positions in sorted(staged.items()):
            arguments: Stores = {}
            calls, found = [], {}
            for position in positions:
                op, args, detail = values[position]
                arguments |= dict(enumerate(args, free))
                found[position] = free + len(args)
                if op == "network":
                    place = self.networks[str(detail)]
                    calls.append(self._network_call(place, free, found[position]))
                    free = found[position] + place.outputs + place.scratch_rows
                else:
                    self.functions.add((op, len(args)))
                    calls.append(f"{_function_name(op)}(w, {_typed(free * self.width)}, lanes)")
                    free = found[position] + 1
            lines += self._loop(arguments, results) + calls
            results |= found
        lines += self._loop(stores, results)
        self.temporary_rows = max(self.temporary_rows, free - self.first_temporary)
        return [f"    if passes & {flag}:", *(f"        {line}" for line in lines)]

    def _network_call(self, place: NetworkPlace, first: int, output: int) -> str:
        rows = f"{_typed(self.width)}, lanes, {_typed(first)}, {_typed(output)}"
        if not place.size:
            return f"call_address(np.int64(shared[{place.offset}]), w, {rows})"
        scratch = output + place.outputs
        weights = f"carray(shared, {place.offset + place.size})[{place.offset}:]"
        work = f"carray(w, {(scratch + place.scratch_rows) * self.width})"
        return f"run_dense({weights}, {work}, {rows}, {_typed(scratch)})"

    def _loop(self, stores: Stores, results: Mapping[int, int]) -> list[str]:
        """Every load comes before every store, so all equations read the old state."""
        # Each name is assigned once: numba walks the whole function again for every name that is not.
        self.loops += 1
        value, lane = f"v{self.loops}_", f"i{self.loops}"

        def cell(row: int) -> str:
            return f"w[{row * self.width} + {lane}]"

        lines = []
        for position in self.graph.needed(stores.values(), stop_at=results):
            op, args, detail = self.graph.values[position]
            if op == "output":
                code = cell(results[args[0]] + int(detail))  # type: ignore[arg-type]
            elif position in results or op == "row":
                code = cell(results.get(position, detail))  # type: ignore[arg-type]
            else:
                code = _INLINE[op].format(*(f"{value}{arg}" for arg in args), detail=detail)
            lines.append(f"{value}{position} = {code}")
        lines += [f"{cell(row)} = {value}{position}" for row, position in stores.items()]
        return [f"for {lane} in range(lanes):", *(f"    {line}" for line in lines)]
