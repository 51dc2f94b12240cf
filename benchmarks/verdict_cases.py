"""The cases in ../shared/cases/verdicts, each under many seeds, by the rules that come with them."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from scipy import stats

from benchmarks.harness import Figure
from posto_stream.model.loading import load_model
from posto_stream.monitor.monitor import Monitor
from posto_stream.monitor.settings import Settings
from posto_stream.replay.logs import read_log

LONG = True
CASES = Path(__file__).resolve().parents[2] / "shared" / "cases" / "verdicts"
SHARE = float(os.environ.get("SEED_SHARE", 1))


def rules_at(check: dict, verdicts: list, name: str) -> Iterator[Figure]:
    seeds, name = len(verdicts), f"{name}, t={check['t']}"

    def count(work, found, **target):
        return Figure(f"{name}: {work}", found, seeds, "seeds", "all", **target)

    for field in ("verdict", "now", "cause"):
        if field in check:
            agreeing = sum(getattr(verdict, field) == check[field] for verdict in verdicts)
            yield count(f"{field} is {check[field]}", agreeing, at_least=0.99)
            if check[field] == "UNSAFE":
                yield count(
                    "wrongly SAFE", sum(getattr(each, field) == "SAFE" for each in verdicts), at_most=0
                )
    if check.get("risk", 0) >= 0.01:
        mean = sum(verdict.risk for verdict in verdicts) / seeds
        yield Figure(f"{name}: mean risk", mean, check["risk"], "", "reference", at_least=0.8, at_most=1.2)
    if check.get("found_as_often_as_posto"):
        fewest = stats.binom.ppf(0.001, seeds, 1 - (1 - check["risk"]) ** Settings().required)
        yield count(
            "found", sum(verdict.verdict == "UNSAFE" for verdict in verdicts), at_least=fewest / seeds
        )


def rules(folder: Path, share: float) -> Iterator[Figure]:
    """`share` is of 1,000 seeds for a short log, and of 200 for a long one."""
    expected = json.loads((folder / "expect.json").read_text())
    model, records = load_model(folder / "model.json"), list(read_log(folder / "log.lg"))
    seeds = max(1, round(share * (1000 if len(records) <= 100 else 200)))
    checked = {check["t"]: [] for check in expected["checks"]}
    mismatches, fewest_safe = 0, len(records)
    for seed in range(seeds):
        verdicts = list(map(Monitor(model, seed=seed).push, records))
        for verdict in verdicts:
            checked.get(verdict.t, []).append(verdict)
            missed = verdict.now == "UNKNOWN" and verdict.cause == "mismatch"
            mismatches += missed and verdict.t not in expected["mismatch_allowed_at"]
        fewest_safe = min(fewest_safe, sum(verdict.now == "SAFE" for verdict in verdicts))
    for check in expected["checks"]:
        yield from rules_at(check, checked[check["t"]], folder.name)
    yield Figure(
        f"{folder.name}: false mismatches", mismatches, seeds * len(records), "records", "all", at_most=0
    )
    if least := expected.get("least_share_now_safe"):
        work = f"{folder.name}: SAFE now, under the worst seed"
        yield Figure(work, fewest_safe, len(records), "records", "all", at_least=least)


def figures() -> Iterable[Figure]:
    for folder in sorted(CASES.iterdir()):
        yield from rules(folder, SHARE)
