"""A model's properties, followed sample by sample on many trajectories inside the stepping kernel."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import cast

import numpy as np

from posto_stream.errors import InputError, located
from posto_stream.logic.formula import Formula, for_model, hindsight, horizon, refuse_loose_always, span
from posto_stream.logic.program import assemble, memory_rows
from posto_stream.logic.terms import Terms
from posto_stream.logic.violations import Watch, bodies, invariant, watch
from posto_stream.model.expression import Node
from posto_stream.model.model import Model

MAX_MEMORY = 4_000
"""Values that each trajectory carries, for all properties together."""


class Watcher:
    """What the Simulator needs to follow formulas, each from the first sample of a run."""

    def __init__(self, formulas: Mapping[str, Formula]) -> None:
        terms, rows = Terms(), dict[Node, int]()
        watches: list[Watch] = []
        for name, formula in formulas.items():
            with located(f"properties.{name}"):
                try:
                    watches.append(
                        watch(formula, terms, [rows.setdefault(p, len(rows)) for p in formula.probes])
                    )
                except RecursionError:
                    raise InputError("its operators are nested too deeply to be monitored") from None
                needed = memory_rows([term for each in watches for term in (each.violation, *each.pending)])
                if needed > MAX_MEMORY:
                    raise InputError(
                        f"each trajectory would have to remember {needed:,} values, and the limit is "
                        f"{MAX_MEMORY:,}; shorten the windows, or lengthen the model's step"
                    )
        countdowns = [term for each in watches for term in each.pending]
        code = assemble([each.violation for each in watches], countdowns, len(rows))
        self.formulas = formulas
        self.probes, self.outputs = tuple(rows), len(watches)
        self.program, self.memory, self.scratch = code.program, code.memory, code.scratch
        self._unknown = code.unknown
        self._countdowns = [[code.kept[term] for term in each.pending] for each in watches]
        self.reach = tuple(_reach(formula.tree) for formula in formulas.values())
        """How many steps before a violation became certain its counterexample must start."""
        self.span = max(span(formula.tree) for formula in formulas.values())
        """The same for all of them, leaving out windows without an end."""
        self._delays = [
            (True, max(map(horizon, bodies(tree)))) if invariant(tree) else (False, horizon(tree))
            for tree, _, _ in formulas.values()
        ]

    @cached_property
    def address(self) -> int:
        from posto_stream.logic.interpreter import interpret

        return cast(int, interpret.address)

    def resumed(self, age: float) -> np.ndarray:
        """The memory of a run that is taken up `age` steps after its start, with its past unknown."""
        return np.r_[-age, self._unknown[1:]]

    def forgotten(self, age: float) -> np.ndarray:
        """The same once the sample at that age has been seen."""
        return np.r_[age + 1, self._unknown[1:]]

    def decided(self, began: float, t: float) -> list[int | None]:
        """For each property, the latest step whose windows have all passed by `t`, if there is one."""
        return [
            None if t - delay < began else int(t - delay if repeats else began)
            for repeats, delay in self._delays
        ]

    def pending(self, memory: np.ndarray) -> list[bool]:
        """For each property, whether any trajectory in `memory` (rows, n) has an obligation open."""
        return [any(memory[row].any() for row in rows) for rows in self._countdowns]


def _reach(tree: Node) -> float:
    return max(horizon(body) + hindsight(body) for body in bodies(tree)) if invariant(tree) else math.inf


def watcher_for(model: Model) -> Watcher | None:
    """Raises InputError for a property that cannot be monitored. It does not load numba."""
    if not model.properties:
        return None
    if model.transitions:
        raise InputError("properties: a Markov chain cannot have them; ask `query` for P=? [formula] instead")
    formulas = {}
    for name, (text, tree) in model.properties.items():
        with located(f"properties.{name}"):
            refuse_loose_always(text, tree)
            formulas[name] = for_model(tree, model, text)
    return Watcher(formulas)
