"""The monitor's verdicts and risks on random models and logs, beside references that do not use it.

`python -m benchmarks.calibration [WORD]...` prints a table of the families whose names have such a word.
"""

import os
import sys
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from benchmarks.calibration_cases import FAMILIES, Case, draw_case
from benchmarks.harness import Figure
from posto_stream.model.loading import model_from_dict
from posto_stream.monitor.monitor import Monitor

LONG = True
SEEDS = int(os.environ.get("SEEDS", 5))


class Trial(NamedTuple):
    """One case under several seeds. The arrays have an entry for each."""

    case: Case
    verdicts: np.ndarray  # of the last record
    risks: np.ndarray
    unknown: np.ndarray  # records
    mismatches: np.ndarray
    seconds: float

    @property
    def wrongly_safe(self) -> int:
        return int((self.verdicts == "SAFE").sum()) if self.case.risk >= 0.01 else 0


def try_case(case: Case, seeds: Iterable[int]) -> Trial:
    model, rows = model_from_dict(case.model), []
    Monitor(model).warm_up()
    started = time.process_time()
    for seed in seeds:
        verdicts = list(map(Monitor(model, seed=seed).push, case.records))
        causes = [verdict.cause for verdict in verdicts if verdict.now == "UNKNOWN"]
        rows.append((verdicts[-1].verdict, verdicts[-1].risk, len(causes), causes.count("mismatch")))
    return Trial(case, *map(np.array, zip(*rows, strict=True)), time.process_time() - started)


class Summary(NamedTuple):
    cases: int
    risky_runs: int
    wrongly_safe: int
    records: int
    unknown: int
    mismatches: int
    risk_ratio: float  # ours over the reference, averaged over the cases with a risk of 1% or more
    ratio_error: float
    seconds: float


def summarise(trials: list[Trial]) -> Summary:
    risky = [trial for trial in trials if trial.case.risk >= 0.01]
    ratios = np.array([trial.risks.mean() / trial.case.risk for trial in risky])
    return Summary(
        len(trials),
        sum(len(trial.risks) for trial in risky),
        sum(trial.wrongly_safe for trial in trials),
        sum(len(trial.risks) * len(trial.case.records) for trial in trials),
        sum(trial.unknown.sum() for trial in trials),
        sum(trial.mismatches.sum() for trial in trials),
        ratios.mean() if risky else np.nan,
        ratios.std(ddof=1) / len(ratios) ** 0.5 if len(risky) > 1 else np.nan,
        sum(trial.seconds for trial in trials),
    )


def try_family(family: str) -> list[Trial]:
    indices = range(FAMILIES[family][1])
    return [try_case(draw_case(family, i), range(i * SEEDS, (i + 1) * SEEDS)) for i in indices]


def table_row(name: str, summary: Summary) -> str:
    ratio = f"{summary.risk_ratio:.2f} ± {summary.ratio_error:.2f}" if summary.risky_runs else ""
    return (
        f"| {name} | {summary.cases} | {summary.wrongly_safe} of {summary.risky_runs} | {ratio} "
        f"| {summary.unknown} of {summary.records:,} | {summary.mismatches} "
        f"| {1000 * summary.seconds / summary.records:.2f} |"
    )


def figures() -> Iterable[Figure]:
    total = summarise([trial for family in FAMILIES for trial in try_family(family)])
    work, allowed = f"{total.cases} random cases", 3 * total.ratio_error
    yield Figure(
        f"{work}: SAFE at a risk of 1% or more",
        total.wrongly_safe,
        total.risky_runs,
        "runs",
        "all",
        at_most=0,
    )
    yield Figure(f"{work}: UNKNOWN", total.unknown, total.records, "records", "all", at_most=0.01)
    yield Figure(
        f"{work}: risk", total.risk_ratio, 1, "", "reference", at_least=1 - allowed, at_most=1 + allowed
    )


def main(words: list[str]) -> None:
    print("| Family | Cases | SAFE at risk ≥ 1% | Risk / reference | UNKNOWN | Mismatches | ms a record |")
    print("|---" * 7 + "|")
    everything = []
    for family in FAMILIES:
        if not words or any(word in family for word in words):
            trials = try_family(family)
            everything += trials
            print(table_row(family, summarise(trials)), flush=True)
    print(table_row("All", summarise(everything)))


if __name__ == "__main__":
    main(sys.argv[1:])
