"""Whether a counterexample breaks a temporal property, whatever may follow it."""

import math
from dataclasses import replace

import numpy as np

from posto_stream.analysis.precise import Arithmetic, Moment
from posto_stream.analysis.verify_steps import Rejected, Run
from posto_stream.logic.formula import Formula, for_model, hindsight
from posto_stream.logic.traces import decide
from posto_stream.logic.violations import invariant
from posto_stream.model.expression import Node, Window


def check_property(run: Run, last: int, from_first_record: bool) -> None:
    """By sample `last`. Predicates are computed in mpmath, and the offline evaluator joins them."""
    violation, model = run.counterexample.violation, run.model
    if violation.property not in model.properties:
        raise Rejected(violation.t, f"the model has no property {violation.property}")
    text, tree = model.properties[violation.property]
    formula = for_model(tree, model, text)
    if not from_first_record:
        if not invariant(formula.tree) or hindsight(formula.tree) == math.inf:
            raise Rejected(run.times[0], f"{violation.property} must be followed from the log's first record")
        formula = formula._replace(tree=_where_history_is_whole(formula.tree))
    if not any(decide(formula, _probes(run, formula, last, each))[0] < 0 for each in run.arithmetics):
        raise Rejected(violation.t, f"{violation.property} has not failed by then: {text}")


def _where_history_is_whole(tree: Node) -> Node:
    """An invariant, without the first samples, whose past the counterexample cuts off."""
    if tree.op in ("and", "not"):
        return tree.mapped(_where_history_is_whole)
    return replace(tree, window=Window(hindsight(tree), math.inf))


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
