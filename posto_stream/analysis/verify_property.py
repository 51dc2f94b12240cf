"""Whether a counterexample breaks a temporal property, whatever may follow it."""

import numpy as np

from posto_stream.analysis.precise import Arithmetic, Moment
from posto_stream.analysis.verify_steps import Rejected, Run
from posto_stream.logic.formula import Formula, for_model
from posto_stream.logic.traces import violated_midway


def check_property(run: Run, last: int, age: int) -> None:
    """By sample `last`, whatever came in the `age` steps between the first record and the run's start.

    Predicates are computed in mpmath, and the offline evaluator joins them.
    """
    violation, model = run.counterexample.violation, run.model
    if not violation.property or violation.property not in model.properties:
        raise Rejected(violation.t, f"the model has no property {violation.property}")
    text, tree = model.properties[violation.property]
    formula = for_model(tree, model, text)
    if not any(violated_midway(formula, _probes(run, formula, last, each), age) for each in run.arithmetics):
        unless = f", unless for something that happened before t={run.times[0]}" * bool(age)
        raise Rejected(violation.t, f"{violation.property} has not failed by then{unless}: {text}")


def _probes(run: Run, formula: Formula, last: int, arithmetic: Arithmetic) -> np.ndarray:
    """(samples, probes, 1). As in a Simulator's trace, one that reads noise comes a sample late."""
    lags = [any(name.split()[0] in run.model.noisy for name in probe.names()) for probe in formula.probes]
    values = np.full((last + 1, len(lags), 1), np.nan)
    for index in range(last + 1):
        moment = Moment(arithmetic, run.values(index) | (run.noise(index) if index < last else {}))
        for row, (probe, lag) in enumerate(zip(formula.probes, lags, strict=True)):
            if index + lag <= last:
                values[index + lag, row] = float(moment.value(probe))
    return values
