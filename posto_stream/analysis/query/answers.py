"""Answering a query."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec import UNSET, UnsetType

from posto_stream.analysis.query.estimates import Estimate, Outcomes, expectation, probability, sequential
from posto_stream.analysis.query.language import is_condition, parse_query, quantity_of
from posto_stream.analysis.query.questions import Exhausted, Questions
from posto_stream.analysis.query.sources import FromInitial, FromLog
from posto_stream.analysis.query.statistics import default_indifference
from posto_stream.errors import InputError
from posto_stream.events import Message
from posto_stream.model.expression import Node
from posto_stream.model.model import Model
from posto_stream.model.simulator import Array
from posto_stream.records import Interval, Record

_BATCH, _NESTED_BATCH = 32_768, 2_048


class Answer(Message, frozen=True):
    query: str
    estimate: float | None
    interval: Interval | None
    samples: int
    confidence: float
    unfinished: int  # paths that reached the cap
    numeric: int  # paths that turned NaN or overflowed
    holds: bool | UnsetType | None = UNSET  # for a test; None if it is undecided
    indifference: float | None = None
    nested_samples: int = 0
    since: int | float | None = None  # with a log: where the paths start
    independent: bool | None = None  # with a log: whether they are independent draws
    reason: str | None = None  # why the answer falls short of what was asked


def query(
    model: Model,
    text: str,
    *,
    records: Sequence[Record] = (),
    start: float | str = "first",
    seed: int = 0,
    confidence: float = 0.99,
    width: float | None = None,
    indifference: float | None = None,
    cap: int | None = None,
    max_samples: int = 100_000_000,
    progress: Callable[[int], None] = lambda _: None,
) -> Answer:
    """With `records`, only paths through them count, from the "first", the "last" or the time `start`.

    `cap` limits the steps or jumps of one path, and `progress` gets the number of paths so far.
    """
    tree, alpha = parse_query(model, text), 1 - confidence
    cap = cap or (2_000 if model.dynamics else 100_000)
    if timeless := model.sources(tree) - model.definitions.keys() <= {*model.parameters, *model.constants}:
        start = "last"  # the same answer, without tracing paths back
    source = (
        FromLog(model, records, start, seed, few=tree.op == "P" and tree.name != "=?")
        if records
        else FromInitial(model)
    )
    if tree.op not in ("P", "E") and not source.single:
        raise InputError("the start varies, so this may hold on some paths only; put it inside P=? [...]")
    questions = Questions(
        model,
        source.legs,
        seed=seed,
        cap=cap,
        alpha=alpha,
        indifference=indifference,
        max_samples=max_samples,
    )
    question = questions.of(tree if tree.op in ("P", "E") else Node("P", (tree,)))
    batch = _NESTED_BATCH if any(node.op == "P" for arg in tree.args for node in arg.walk()) else _BATCH

    def draw(count: int) -> Array:
        progress(outcomes.count + questions.nested_samples)
        count = min(count, batch, max_samples - outcomes.count - questions.nested_samples)
        try:
            batches = source.draw(question, count, questions.key) if count > 0 else ()
            return np.concatenate([np.empty(0), *map(question.outcomes, batches)])
        except Exhausted:
            return np.empty(0)

    outcomes = Outcomes(draw, source.independent)
    truth, margin = None, None
    if tree.op == "E" and not _is_chance(model, tree):
        estimate = expectation(outcomes, alpha, width)
    elif tree.name == "=?":
        estimate = probability(outcomes, alpha, width)
    elif tree.op != "P":
        outcomes.add(outcomes.more(1))
        truth = 2 * outcomes.known.mean - 1 if outcomes.known.count else np.nan
        estimate = Estimate(None, None, outcomes.known.count > 0)
    else:
        margin = indifference or default_indifference(tree.value)
        test = questions.tests(tree, alpha)(1)
        if source.independent or not len(test.open):
            estimate, truth = sequential(outcomes, test, alpha), test.truth[0]
        else:
            estimate, truth = _by_interval(outcomes, tree, alpha, margin)
    return Answer(
        text, estimate.value, estimate.interval, outcomes.count, confidence,
        outcomes.unfinished, outcomes.numeric,
        holds=UNSET if truth is None else None if np.isnan(truth) else bool(truth > 0),
        indifference=margin,
        nested_samples=questions.nested_samples,
        since=source.since if records and not timeless else None,
        independent=source.independent if records else None,
        reason=None if estimate.complete else source.failure or _shortfall(model, outcomes, cap),
    )  # fmt: skip


def _is_chance(model: Model, tree: Node) -> bool:
    """The expected value of a condition is a probability, which has an exact interval."""
    quantity = quantity_of(model, tree.args[0])
    return quantity.kind in ("at", "max", "min") and is_condition(model, quantity.value)  # type: ignore[arg-type]


def _by_interval(outcomes: Outcomes, test: Node, alpha: float, indifference: float) -> tuple[Estimate, float]:
    """Wald's test needs independent paths. This asks twice: a rough interval, then a narrow one."""
    sign = 1 if test.name[0] == ">" else -1
    for width in (max(0.05, indifference), indifference):
        estimate = probability(outcomes, alpha / 2, width)
        low, high = estimate.interval or (0, 1)
        if not estimate.complete or not low <= test.value <= high:
            break
    if not outcomes.enough_runs or (low <= test.value <= high and not estimate.complete):
        return estimate._replace(complete=False), np.nan
    return estimate._replace(complete=True), sign if (low + high) / 2 > test.value else -sign


def _shortfall(model: Model, outcomes: Outcomes, cap: int) -> str:
    reasons, total = [], f"of {outcomes.count:,} paths"
    if outcomes.unfinished:
        unit = "jumps" if model.transitions else "steps"
        reasons.append(f"{outcomes.unfinished:,} {total} did not end within the cap of {cap:,} {unit}")
    if outcomes.numeric:
        reasons.append(f"{outcomes.numeric:,} {total} turned NaN, overflowed or met an undecided inner test")
    if not reasons and not np.isfinite(outcomes.known.deviation) and outcomes.count > 1:
        return "the values are too large to average"
    return (
        "; ".join(reasons)
        or "the limit on samples was reached; raise --max-samples or ask for less precision"
    )
