"""`prove` against exhaustive search. A wrong proof, or a counterexample longer than need be, stops it."""

from collections.abc import Iterable

from benchmarks.harness import Figure
from tests.analysis.test_prove import agrees_with_exhaustive_search

LONG = True
MODELS = 300


def figures() -> Iterable[Figure]:
    outcomes = [agrees_with_exhaustive_search(seed) for seed in range(MODELS)]
    work = f"Random integer models that `prove` settles rightly ({outcomes.count('proved')} proved)"
    yield Figure(work, MODELS - outcomes.count("open"), MODELS, "models", "exhaustive search")
