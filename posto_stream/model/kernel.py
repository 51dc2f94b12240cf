"""A model's compiled kernel, and the plan by which the driver runs it."""

import ctypes
import os
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from posto_stream.model import distributions
from posto_stream.model.codegen import NetworkPlace, generate
from posto_stream.model.expression import Node
from posto_stream.model.jit import cache_folder
from posto_stream.model.model import Distribution, Model
from posto_stream.model.program import Program

if TYPE_CHECKING:
    from posto_stream.model.networks import Network

PLAN = np.dtype(
    [
        (name, np.int64)
        for name in (
            "address", "lanes", "width", "rows", "own_rows", "clock_row", "margin_row", "noise_count",
            "input_row", "input_count", "probe_row", "probe_count",
            "watcher", "program", "watched_row", "output_row", "outputs", "memory_rows",
        )
    ]
)  # fmt: skip

_JUMP_LAWS = [Distribution("exponential", (1.0,)), Distribution("uniform", (0.0, 1.0))]
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_double), *[ctypes.c_int64] * 4)
_loading = threading.Lock()


class Watcher(Protocol):
    """A compiled stage that follows each trajectory sample by sample, such as a temporal formula.

    Its C function gets consecutive rows (probes, outputs, memory, scratch), `program`, the rows' width,
    the number of lanes and the step. It lowers each output to any margin that has become certain.
    """

    @property
    def probes(self) -> tuple[Node, ...]: ...
    @property
    def outputs(self) -> int: ...
    @property
    def memory(self) -> np.ndarray: ...
    @property
    def scratch(self) -> int: ...
    @property
    def program(self) -> np.ndarray: ...
    @property
    def address(self) -> int: ...
    @property
    def reach(self) -> tuple[float, ...]:
        """For each output, how many steps before a violation its counterexample must start."""


class Kernel:
    """`machine` is what every compiled driver takes first: the plan, the shared values and the noise laws."""

    def __init__(self, model: Model, probes: Sequence[Node], watcher: Watcher | None) -> None:
        program = self.program = Program(model, [*probes, *(watcher.probes if watcher else ())])
        self._callbacks: list[Any] = []
        self.failure: BaseException | None = None  # of a callback, which cannot raise through compiled code
        shared = [np.array(list(model.constants.values()), dtype=np.float64)]
        places = {name: self._place(network, shared) for name, network in model.networks.items()}

        memory = len(watcher.memory) if watcher else 0
        watcher_rows = watcher.outputs + memory + watcher.scratch if watcher else 0
        output_row, program.row_count = program.row_count, program.row_count + watcher_rows
        # A block should stay in the first-level cache; TensorFlow wants large batches instead.
        lanes = (
            4096
            if self._callbacks
            else 256
            if program.row_count <= 20
            else 128
            if program.row_count <= 60
            else 64
        )
        width = lanes + 8  # rows a multiple of 4 kB apart would stall each other's loads
        source = generate(program, width, places)

        plan = np.zeros(1, PLAN)
        for name, value in {
            "address": _compiled(source.text).address,
            "lanes": lanes,
            "width": width,
            "rows": program.row_count + source.temporary_rows,
            "own_rows": program.own_rows,
            "clock_row": program.clock_row,
            "margin_row": program.margin_row,
            "noise_count": len(program.noise_rows),
            "input_row": program.input_row,
            "input_count": len(model.inputs),
            "probe_row": output_row - len(program.probe_rows),
            "probe_count": len(program.probe_rows),
            "watcher": watcher.address if watcher else 0,
            "program": sum(map(len, shared)),
            "watched_row": output_row - len(program.probe_rows) + len(probes),
            "output_row": output_row,
            "outputs": watcher.outputs if watcher else 0,
            "memory_rows": memory,
        }.items():
            plan[name] = value
        outputs = range(output_row, output_row + (watcher.outputs if watcher else 0))
        self.carried_rows = [*range(program.own_rows), *range(outputs.stop, outputs.stop + memory)]
        self.margin_rows = [program.margin_row, *outputs]
        self.laws = distributions.pack(_JUMP_LAWS if model.transitions else list(model.noise.values()))
        self.machine = (plan, np.concatenate([*shared, watcher.program if watcher else []]), self.laws)

    def _place(self, network: "Network", shared: list[np.ndarray]) -> NetworkPlace:
        offset = sum(map(len, shared))
        if network.layers is not None:
            from posto_stream.model import dense

            shared.append(dense.pack(network.layers))
            return NetworkPlace(offset, len(shared[-1]), network.outputs, dense.scratch_rows(network.layers))

        def predict(work: Any, width: int, lanes: int, first: int, output: int) -> None:
            rows = np.ctypeslib.as_array(work, (output + network.outputs, width))[:, :lanes]
            try:
                rows[output:] = np.nan if self.failure else network.predict(rows[first:output].T).T
            except BaseException as error:
                rows[output:], self.failure = np.nan, error

        self._callbacks.append(_CALLBACK(predict))
        shared.append(np.array([ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value], dtype=np.float64))
        return NetworkPlace(offset, 0, network.outputs, 0)


def _compiled(source: str) -> Any:
    """Models with the same source share one module, which is named for it."""
    name = f"posto_kernel_{blake2b(source.encode(), digest_size=12).hexdigest()}"
    with _loading:
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            try:
                exec(compile(source, _saved(name, source), "exec"), module.__dict__)
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name].kernel


def _saved(name: str, source: str) -> str:
    """The code cache finds compiled code by its source file. The file itself is never run."""
    if (root := cache_folder()) is None:
        return f"<{name}>"
    path = root / "kernels" / f"{name}.py"
    if not path.exists():
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
                file.write(source)
            os.replace(file.name, path)
    return str(path)
