"""How often queries err over many seeds, against exact answers."""

import math
from collections.abc import Iterable

import numpy as np
from scipy.stats import binom

from benchmarks.harness import Figure
from posto_stream import Record, load_model
from posto_stream.analysis.query.answers import query
from tests.analysis.exact import CONFIGS, Tandem, vehicle_runs

LONG = True
SEEDS = 500


def errors(work: str, wrong: int, alpha: float) -> Figure:
    """The target allows what an error rate of exactly alpha exceeds in one benchmark run of 200."""
    allowed = binom.ppf(0.995, SEEDS, alpha) / (SEEDS * alpha)
    return Figure(
        work, wrong, SEEDS * alpha, f"of {SEEDS} seeds", "the stated rate", at_most=round(allowed, 2)
    )


def walds_samples(p: float, threshold: float, indifference: float, alpha: float) -> float:
    """For a probability at the edge of the indifference region or, slightly too few, beyond it."""
    low, high = threshold - indifference, threshold + indifference
    drift = p * math.log(high / low) + (1 - p) * math.log((1 - high) / (1 - low))
    error = alpha if abs(p - threshold) < 1.01 * indifference else 0
    return (1 - 2 * error) * math.log((1 - alpha) / alpha) / abs(drift)


def figures() -> Iterable[Figure]:
    vehicle, tandem = load_model(CONFIGS / "vehicle.json"), load_model(CONFIGS / "tandem.json")
    queue, (_, positions) = Tandem(), vehicle_runs(10)
    start, a, b, slow = queue.start, queue.a, queue.b, queue.phase == 2
    filling, strays = start @ queue.reach(a == 5, 0.25), (abs(positions) == 3).any(axis=0)
    log = [Record(0, {"position": 0}), Record(6, {"position": 2})]
    for model, text, records, exact in (
        (vehicle, "P=? [F[0,10] abs(position) == 3]", [], strays.mean()),
        (vehicle, "P=? [F[0,10] abs(position) == 3]", log, strays[positions[6] == 2].mean()),
        (tandem, "P=? [F[0,0.25] a == 5]", [], filling),
        (tandem, "P=? [F[0,10] full]", [], start @ queue.reach((a + b == 10) & slow, 10)),
        (tandem, "P=? [phase == 1 U[0,2] b >= 2]", [], start @ queue.reach(b >= 2, 2, slow)),
        (
            tandem,
            "P=? [F[0,2] P<0.35 [F[0,0.5] b == 0]]",
            [],
            start @ queue.reach(queue.reach(b == 0, 0.5) < 0.35, 2),
        ),
        (tandem, "E[at(a + b, 0.2)]", [], start @ queue.moves(0.2) @ (a + b)),
        (tandem, "E[at(a + b, 1)]", [], start @ queue.moves(1) @ (a + b)),
        (tandem, "E[time_until(b == 2)]", [], queue.until(b == 2, 1)[0]),
    ):
        answers = (query(model, text, records=records, seed=seed, confidence=0.95) for seed in range(SEEDS))
        missed = sum(not low <= exact <= high for low, high in (answer.interval for answer in answers))
        yield errors(f"95% intervals that miss: `{text}`{' with a log' * bool(records)}", missed, 0.05)

    for threshold in (0.4, round(filling - 0.01, 6), round(filling + 0.01, 6)):
        text = f"P>={threshold} [F[0,0.25] a == 5]"
        answers = [query(tandem, text, seed=seed) for seed in range(SEEDS)]
        yield errors(
            f"Tests that err: `{text}`", sum(each.holds != (filling > threshold) for each in answers), 0.01
        )
        samples, wald = (
            np.mean([each.samples for each in answers]),
            walds_samples(filling, threshold, 0.01, 0.01),
        )
        yield Figure(f"Mean samples: `{text}`", samples, wald, "paths", "Wald's number", at_most=1.2)
