"""Each property over a whole log: its least robustness, and a counterexample of its own."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from posto_stream.events import Counterexample, Incident, Verdict
from posto_stream.model.margins import untied
from posto_stream.monitor import sieve
from posto_stream.monitor.drawing import begin
from posto_stream.monitor.pools import Pool
from posto_stream.monitor.sampler import Sampler
from posto_stream.monitor.witness import witness_in


def of_exact_draw(verdict: Verdict, sampler: Sampler, pool: Pool) -> Verdict:
    """The valid trajectories are run again, since a pool keeps only the margins of its latest stretch."""
    if not verdict.properties:
        return verdict
    assert pool.epoch.origin is not None
    again, _ = begin(sampler, pool.epoch, (), pool.ids.copy())
    margins, paths = defaultdict(list), dict[str | None, Counterexample | None]()
    for position, stretch in enumerate((pool.epoch.origin.stretch, *pool.stretches)):
        again = sampler.sift(again, stretch, mode=sieve.EXTEND if position else sieve.OPEN).pool
        for check, name in enumerate(verdict.properties, 1):
            margins[name].append(untied(again.figure(check, sieve.LEAST)))
    for check, name in enumerate(verdict.properties, 1):
        if pool.figure(check, sieve.UNSAFE_EVER):
            paths[name] = witness_in(sampler, pool, check, -1, (-math.inf, math.inf), whole=True)
    return _summarised(verdict, {name: min(each) for name, each in margins.items()}, paths)


class StreamedProperties:
    """Hears each verdict of a monitor that runs through the log."""

    def __init__(self) -> None:
        self._least: dict[tuple[str, bool], float] = defaultdict(lambda: math.inf)
        self._standing: dict[int, Incident] = {}

    def note(self, verdict: Verdict, changes: Iterable[Incident]) -> None:
        for name, each in (verdict.properties or {}).items():
            key = name, each.now == "UNSAFE"
            self._least[key] = min(self._least[key], each.robustness)
        for change in changes:
            if change.status == "withdrawn":
                self._standing.pop(change.id, None)
            elif change.property and change.counterexample:
                earlier = (each for each in self._standing.values() if each.property == change.property)
                if all(each.status != "closed" for each in earlier):
                    self._standing[change.id] = change
            elif change.status == "closed" and change.id in self._standing:
                self._standing[change.id] = replace(self._standing[change.id], status="closed")

    def summarised(self, verdict: Verdict) -> Verdict:
        """Stretches whose violations were all withdrawn do not count."""
        least = {
            name: min(self._least[name, False], self._least[name, each.verdict == "UNSAFE"])
            for name, each in (verdict.properties or {}).items()
        }
        paths = {each.property: each.counterexample for each in reversed(self._standing.values())}
        if whole := verdict.counterexample:
            paths[whole.violation.property] = whole
        return _summarised(verdict, least, paths) if least else verdict


def _summarised(
    verdict: Verdict, least: Mapping[str, float], paths: Mapping[str | None, Counterexample | None]
) -> Verdict:
    found = {
        name: replace(each, robustness=least[name], counterexample=paths.get(name))
        for name, each in (verdict.properties or {}).items()
    }
    return replace(verdict, properties=found)
