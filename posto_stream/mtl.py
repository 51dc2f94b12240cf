"""TLTk's formula objects, as a front to `robustness`.

>>> fast = And(Predicate("speed", -1, -160), Predicate("rpm", -1, -4500))
>>> root = Not(Finally(0, float("inf"), fast))
>>> root.eval_interval({"speed": [5, 5], "rpm": [10, 10]}, [1, 2]).tolist(), root.robustness
([4490.0, 4490.0], 4490.0)
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posto_stream.errors import InputError, located, suggestion
from posto_stream.logic.offline import Signals, for_trace, shown, signed_robustness
from posto_stream.logic.polyhedron import MAX_FACES, signed_distance
from posto_stream.model.expression import Node, Window, named, number

__all__ = ["And", "Finally", "Global", "Next", "Not", "Or", "Predicate", "Until"]

Columns = dict[str, Any]


class Formula:
    """Every class takes TLTk's `process_type` as a last argument, and ignores it."""

    robustness: float = math.nan
    """At the first sample of the latest trace."""

    def __init__(self, op: str, *parts: "Formula", window: tuple[float, float] | None = None) -> None:
        if not all(isinstance(part, Formula) for part in parts):
            raise InputError(f"{type(self).__name__} takes predicates or formulas")
        if window and not (0 <= window[0] <= window[1] and window[0] < math.inf):
            raise InputError(f"time bounds must run upwards from 0 or more, not {window}")
        self._op, self._parts = op, parts
        self._window = Window(float(window[0]), float(window[1])) if window else None

    def eval_interval(self, traces: Signals, time_stamps: ArrayLike) -> np.ndarray:
        """The robustness at each sample."""
        columns: Columns = {}
        formula = for_trace(self._tree(traces, columns), unit_steps=False)
        result = shown(signed_robustness(formula, columns, time_stamps))
        self.robustness = float(result[0]) if len(result) else math.nan
        return result

    def _tree(self, traces: Signals, columns: Columns) -> Node:
        return Node(self._op, tuple(part._tree(traces, columns) for part in self._parts), window=self._window)


class Predicate(Formula):
    """Ax <= b. x is a list of traces, or one trace, which may have a row of values for each sample."""

    def __init__(
        self,
        variable_name: str | Sequence[str],
        A_Matrix: ArrayLike,
        bound: ArrayLike,
        process_type: str = "cpu",
    ) -> None:
        self.variable_name, self.A_Matrix, self.bound = variable_name, A_Matrix, bound

    def _tree(self, traces: Signals, columns: Columns) -> Node:
        point: list[Node] = []
        with located(f"Predicate({self.variable_name!r})"):
            for name in [self.variable_name] if isinstance(self.variable_name, str) else self.variable_name:
                if name not in traces:
                    raise InputError(f"there is no trace {name!r}{suggestion(name, traces)}")
                trace = np.asarray(traces[name])
                own = (
                    {f"{name}[{k}]": row for k, row in enumerate(trace.T)}
                    if trace.ndim == 2
                    else {name: trace}
                )
                columns |= own
                point += map(named, own)
            limits, matrix = np.ravel(self.bound), np.asarray(self.A_Matrix, dtype=np.float64)
            shape = (len(limits), len(point))
            if matrix.size != math.prod(shape) or (matrix.ndim > 1 and matrix.shape != shape):
                raise InputError(f"A must be {shape[0]} by {shape[1]}, to fit b and the trace")
            distance = signed_distance(matrix.reshape(shape), point, list(map(number, limits)), MAX_FACES)
        return Node(">=", (distance, number(0)))


class Not(Formula):
    def __init__(self, subformula: Formula, process_type: str = "cpu") -> None:
        super().__init__("not", subformula)


class And(Formula):
    def __init__(
        self, left_subformula: Formula, right_subformula: Formula, process_type: str = "cpu"
    ) -> None:
        super().__init__("and", left_subformula, right_subformula)


class Or(Formula):
    def __init__(
        self, left_subformula: Formula, right_subformula: Formula, process_type: str = "cpu"
    ) -> None:
        super().__init__("or", left_subformula, right_subformula)


class Next(Formula):
    def __init__(self, subformula: Formula, process_type: str = "cpu") -> None:
        super().__init__("X", subformula)


class Finally(Formula):
    def __init__(
        self, lower_time_bound: float, upper_time_bound: float, subformula: Formula, process_type: str = "cpu"
    ) -> None:
        super().__init__("F", subformula, window=(lower_time_bound, upper_time_bound))


class Global(Formula):
    def __init__(
        self, lower_time_bound: float, upper_time_bound: float, subformula: Formula, process_type: str = "cpu"
    ) -> None:
        super().__init__("G", subformula, window=(lower_time_bound, upper_time_bound))


class Until(Formula):
    def __init__(
        self, lower_time_bound: float, upper_time_bound: float, left_subformula: Formula,
        right_subformula: Formula, process_type: str = "cpu",
    ) -> None:  # fmt: skip
        super().__init__("U", left_subformula, right_subformula, window=(lower_time_bound, upper_time_bound))
