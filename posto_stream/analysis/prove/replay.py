"""A path of the solver's, run again by the simulator. Only what fails there too is a counterexample."""

import math

import numpy as np
import z3
from msgspec import structs

from posto_stream.analysis.prove.terms import Term, as_number
from posto_stream.analysis.prove.unrolling import Unrolling
from posto_stream.events import Counterexample, Violation
from posto_stream.model.expression import Node, number
from posto_stream.model.model import pick_for


def replayed(name: str | None, unrolling: Unrolling, solution: z3.ModelRef) -> Counterexample | None:
    """For the property of that name, or for the constraints."""
    from posto_stream.analysis.verify import verify
    from posto_stream.model.simulator import Leg, Simulator
    from posto_stream.model.starts import completed

    system, model, depth = unrolling.system, unrolling.system.model, unrolling.depth

    def value(step: int, term: Term) -> float:
        found = as_number(solution.eval(unrolling.at(step, term), model_completion=True))
        return math.nan if found is None else found

    def noise_at(step: int) -> list[float]:
        inputs = [value(step, system.variables[each]) for each in model.inputs]
        if not model.transitions:
            return [*(value(step, system.variables[each]) for each in model.noise), *inputs]
        if step == depth:
            return [math.inf, 0.0, *inputs]
        rates, chosen = [value(step, rate) for rate in system.rates], int(value(step, system.transition))
        return [1.0, pick_for(rates, chosen), *inputs]

    noise = np.array([noise_at(step) for step in range(depth + 1)])[:, :, None]
    simulator = Simulator(model, [Node("if", (c.unsafe, number(1), number(0))) for c in model.constraints])
    start = completed(simulator, np.array([[value(0, system.variables[each])] for each in simulator.names]))
    leg = Leg(0, 1e300 if model.transitions else depth + 1)
    paths = simulator.trace(start, leg, noise=noise if noise.size else None)
    unsafe = [
        c.text for c, holds in zip(model.constraints, paths.probes[-2, :, 0], strict=True) if holds == 1
    ]
    if len(paths.values) < depth + 2 or not (name or unsafe):
        return None
    clock = paths.values[: depth + 1, simulator.clock_row, 0].tolist() if model.transitions else None
    t, drawn = clock[-1] if clock else depth, len(simulator.noise_names)
    violation = Violation(t, model.properties[name].text, name) if name else Violation(t, unsafe[0])
    # A property that reads the last sample's noise needs the step that this noise takes.
    for steps in (depth, depth + 1) if name else (depth,):
        found = Counterexample.of(
            t0=0,
            states=dict(zip(model.states, paths.values[: steps + 1, :, 0].T.tolist(), strict=False)),
            noise=dict(zip(simulator.noise_names, noise[:steps, :drawn, 0].T.tolist(), strict=True)),
            violation=violation if steps == depth else structs.replace(violation, t=steps),
            parameters={each: float(start[simulator.names.index(each), 0]) for each in model.parameters},
            inputs=dict(
                zip(
                    model.inputs, noise[np.r_[: steps + 1].clip(max=depth), drawn:, 0].T.tolist(), strict=True
                )
            ),
            clock=clock,
            limits=model.limits,
        )
        if np.isfinite(paths.values[: steps + 1]).all() and verify(found, model).accepted:
            return found
    return None
