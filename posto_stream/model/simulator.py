"""Running a model: many trajectories at once, held as one row for each state and one column each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posto_stream.model.distributions import from_normals
from posto_stream.model.driver import simulate
from posto_stream.model.expression import Node
from posto_stream.model.kernel import Kernel, Watcher
from posto_stream.model.keys import derive
from posto_stream.model.model import Constraint, Model
from posto_stream.model.randomness import uniforms

Array = np.ndarray

NOTHING = np.empty((0, 0, 0))
"""In place of given noise, or of a trace."""


class Leg(NamedTuple):
    """From step `start` to step `end`. Inputs are in the model's order; () stands for their defaults."""

    start: int | float
    end: int | float
    inputs: tuple[float, ...] = ()
    next_inputs: tuple[float, ...] | None = None  # from `end` on, if they change there


class Advance(NamedTuple):
    rows: Array  # (height, n)
    margins: Array  # (checks, n): the least after the start; negative is unsafe, NaN is not finite
    steps: int  # of all trajectories together
    longest: int  # a chain's greatest number of jumps, and one for the wait at the end


class Paths(NamedTuple):
    values: Array  # (steps + 1, height, n)
    margins: Array  # (steps + 1, checks, n)
    probes: Array  # (steps + 1, probes, n); one that reads noise comes a sample late
    noise: Array  # (steps, Q, n)


def python_seeds(leg: Leg, key: int, ids: Array) -> Array:
    return (uniforms(derive(key, int(leg.start)), ids, 1)[0] * 2.0**52).astype(np.uint64)


class Simulator:
    """A trajectory carries its states and parameters, then a chain's clock and a watcher's memory.

    Its noise is either given, as values (steps, Q, n) or with its own inputs too (steps, Q + I, n), or is
    drawn from the key, the leg's start and its id, so that any trajectory can be recomputed alone.
    Check 0 is the constraints, and the others are the watcher's outputs.
    """

    def __init__(self, model: Model, probes: Sequence[Node] = (), watcher: Watcher | None = None) -> None:
        self.model, self.watcher = model, watcher
        kernel = self.kernel = Kernel(model, probes, watcher)
        program = kernel.program
        self.names = (*model.states, *model.parameters)
        self.noise_names = () if model.dynamics else program.noise_names
        self.clock_row = program.clock_row
        self.height, self.checks = len(kernel.carried_rows), len(kernel.margin_rows)
        self._default_inputs = tuple(model.inputs.values())
        self._final_rows = np.array(kernel.carried_rows + kernel.margin_rows)
        self._probe_count = len(probes)
        noise_rows = program.noise_rows[: len(self.noise_names)]
        self._traced_rows = np.array([*self._final_rows, *program.probe_rows[: len(probes)], *noise_rows])

    def begin(self, rows: Array, t: int | float, inputs: tuple[float, ...] = ()) -> Advance:
        """Looks at the first sample of a run."""
        return self._advance(rows, Leg(t, t, inputs), 0, None, None, fresh=True)

    def advance(
        self, rows: Array, leg: Leg, *, key: int = 0, ids: Array | None = None, noise: Array | None = None
    ) -> Advance:
        return self._advance(rows, leg, key, ids, noise, fresh=False)

    def trace(
        self, rows: Array, leg: Leg, *, key: int = 0, ids: Array | None = None, noise: Array | None = None
    ) -> Paths:
        """Every sample, from the start on. A chain has one for each jump, and repeats its last."""
        chain = self.clock_row >= 0
        steps = (
            self.advance(rows, leg, key=key, ids=ids, noise=noise).longest if chain else leg.end - leg.start
        )
        trace = np.empty((int(steps) + 1, len(self._traced_rows), rows.shape[1]))
        self._run(rows, leg, key, ids, noise, False, self._traced_rows, np.empty((0, 0)), trace)
        values, margins, probes, drawn = np.split(
            trace, np.cumsum([self.height, self.checks, self._probe_count]), axis=1
        )
        return Paths(values, margins, probes, drawn[1:])

    def observe(
        self,
        rows: Array,
        leg: Leg,
        wanted: Array,
        *,
        key: int = 0,
        ids: Array | None = None,
        noise: Array | None = None,
    ) -> Array:
        """Signals (len(wanted), n) at the leg's end, by their rows in `kernel.program.rows`."""
        final = np.empty((len(wanted), rows.shape[1]))
        self._run(rows, leg, key, ids, noise, False, wanted.astype(np.int64), final, NOTHING)
        return final

    def nearest_constraint(self, state: Array, t: int | float, inputs: tuple[float, ...]) -> Constraint:
        """The one with the least margin for one trajectory's rows."""
        rows = np.array(self.kernel.program.constraint_rows)
        if len(rows) == 1:
            return self.model.constraints[0]
        return self.model.constraints[self.observe(state[:, None], Leg(t, t, inputs), rows).argmin()]

    def noise_from_normals(self, normals: Array) -> Array:
        return from_normals(self.kernel.laws, normals)

    def packed(self, leg: Leg) -> list[float]:
        """A leg as the driver takes it."""
        inputs = leg.inputs or self._default_inputs
        return [leg.start, leg.end, *inputs, *(leg.next_inputs or inputs)]

    def given(self, rows: Array, leg: Leg, key: int, ids: Array) -> Array:
        """A Python model's next states, which the kernel takes in place of noise."""
        dynamics, steps = self.model.dynamics, int(leg.end - leg.start)
        if dynamics is None or not steps or not len(ids):
            return NOTHING
        seeds = python_seeds(leg, key, ids)
        states = rows[: len(self.model.states), : len(ids)]
        return np.ascontiguousarray(dynamics(states, int(leg.start), steps, seeds), dtype=np.float64)

    def raise_failure(self) -> None:
        failure, self.kernel.failure = self.kernel.failure, None
        if failure:
            raise failure

    def _advance(
        self, rows: Array, leg: Leg, key: int, ids: Array | None, noise: Array | None, *, fresh: bool
    ) -> Advance:
        final = np.empty((len(self._final_rows), rows.shape[1]))
        steps, longest = self._run(rows, leg, key, ids, noise, fresh, self._final_rows, final, NOTHING)
        return Advance(final[: self.height], final[self.height :], steps, longest)

    def _run(
        self, rows: Array, leg: Leg, key: int, ids: Array | None, noise: Array | None,
        fresh: bool, wanted: Array, final: Array, trace: Array,
    ) -> tuple[int, int]:  # fmt: skip
        # Compiled code checks no bounds, so the shapes are checked here.
        rows, count = np.ascontiguousarray(rows, dtype=np.float64), rows.shape[1]
        ids = np.arange(count) if ids is None else np.ascontiguousarray(ids, dtype=np.int64)
        packed = np.array(self.packed(leg), dtype=np.float64)
        if len(rows) < self.height or len(ids) != count or leg.end < leg.start:
            raise ValueError(f"{rows.shape} rows and {len(ids)} ids do not fit this model and {leg}")
        if len(packed) != 2 + 2 * len(self.model.inputs):
            raise ValueError(f"{leg} does not have this model's inputs")
        if noise is None or self.model.dynamics:
            noise = self.given(rows, leg, key, ids)
        else:
            drawn = len(self.noise_names)
            steps_fit = self.clock_row >= 0 or len(noise) == leg.end - leg.start
            if not steps_fit or noise.shape[1:] not in (
                (drawn, count),
                (drawn + len(self.model.inputs), count),
            ):
                raise ValueError(f"noise of shape {noise.shape} does not fit {count} trajectories on {leg}")
            noise = np.ascontiguousarray(noise, dtype=np.float64)
        counts = simulate(
            *self.kernel.machine, rows, ids, key & (2**63 - 1), packed, noise, fresh, wanted, final, trace
        )
        self.raise_failure()
        return counts
