"""Valid trajectories through a whole log: exact draws where those are affordable, else the monitor's."""

import math
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from posto_stream.errors import InputError
from posto_stream.events import Alarm, Counterexample, Verdict
from posto_stream.model.keys import derive
from posto_stream.model.model import Model
from posto_stream.monitor import diagnosis, following, origins, sieve
from posto_stream.monitor.effort import default_budget, finished
from posto_stream.monitor.incidents import Account, Ledger, graver
from posto_stream.monitor.monitor import Monitor
from posto_stream.monitor.pools import Epoch, Pool, Stretch
from posto_stream.monitor.property_summary import StreamedProperties, of_exact_draw
from posto_stream.monitor.rejection import BlindTries, Progress, threads
from posto_stream.monitor.sampler import sampler_for
from posto_stream.monitor.sampling import Sampling, Step
from posto_stream.monitor.settings import Settings
from posto_stream.monitor.verdicts import verdict_of
from posto_stream.monitor.witness import witness_in
from posto_stream.records import Record

_EXACT_BUDGETS = 3  # what an exact draw may cost, in budgets of one record
_LINEAGE_BYTES = 1e9
_ALL_TIME = (-math.inf, math.inf)


class Evidence(NamedTuple):
    verdict: Verdict
    pool: Pool | None
    tries: int
    steps: float
    near: bool  # trajectories came close to a limit
    first_unexplained: Verdict | None = None


class Log:
    """One stream's records in their order, checked against the model and its constraints."""

    def __init__(self, model: Model, records: Iterable[Record]) -> None:
        self.model, self.sampler, self.records = model, sampler_for(model), list(records)
        if not self.records:
            raise InputError("the log has no records")
        if not isinstance(self.records[0], Record):
            raise InputError(f"expected records, as read_log yields, not a {type(self.records[0]).__name__}")
        if len(streams := sorted({record.stream for record in self.records})) > 1:
            raise InputError(
                f"the log has {len(streams)} streams ({', '.join(streams[:5])}); replay it instead"
            )
        self.stream = streams[0]
        readings = {id(record): model.readings(record) for record in self.records}
        # After a reboot, the same steps come round again.
        self.unbroken = all(record.handling in ("sample", "check") for record in self.records[1:])
        if self.unbroken:
            self.records.sort(key=attrgetter("t"))
        self._readings = [readings[id(record)] for record in self.records]
        alarms = map(self.sampler.record_check.alarm, self.records, self._readings)
        self.alarms: tuple[Alarm, ...] = tuple(alarm for alarm in alarms if alarm)

    def stretches(self) -> list[Stretch]:
        """One for each sampled record. The first has no length."""
        found: list[Stretch] = []
        inputs: tuple[float, ...] = ()
        for record, readings in zip(self.records, self._readings, strict=True):
            if record.handling != "check" or not found:
                before = found[-1].leg.end if found else None
                found.append(self.sampler.stretch(len(found) + 1, before, inputs, record, readings))
                inputs = found[-1].leg.next_inputs or ()
        return found


class LineageMonitor(Monitor):
    """For a whole log: it draws on all cores, and keeps each trajectory's past while memory allows."""

    def __init__(self, log: Log, seed: int, settings: Settings) -> None:
        settings = replace(settings, late_records=0, horizon=0)
        super().__init__(log.model, seed=seed, stream=log.stream, settings=settings)
        self._usual_memory, self.tracker.remembered = self.tracker.remembered, math.inf
        self.tracker.spread = None if log.model.dynamics else threads().map
        self._lineage_bytes = 0
        self._counted: Epoch | None = None

    def push(self, record: Record) -> Verdict:
        verdict = super().push(record)
        if (pool := self.sampling.pool) and pool.epoch is not self._counted:
            self._counted = pool.epoch
            self._lineage_bytes += pool.table.nbytes
            if self._lineage_bytes > _LINEAGE_BYTES:
                self.tracker.remembered = self._usual_memory
        return verdict


def exact_budget(log: Log, settings: Settings) -> float:
    return _EXACT_BUDGETS * default_budget(log.sampler, settings)


def exact_evidence(
    log: Log, seed: int, settings: Settings, count: int, progress: Progress | None = None
) -> Evidence | None:
    """Posto's own question, answered by rejection from the first record. None if that costs too much."""
    sampler, model = log.sampler, log.model
    limit, span = exact_budget(log, settings), log.records[-1].t - log.records[0].t
    if not log.unbroken or span * settings.required > limit / 3:
        return None
    opening, *stretches = recent = log.stretches()
    if any(name not in opening.readings and name not in model.initial for name in model.states):
        return None
    origin = origins.in_box(sampler, opening)
    if model.transitions:
        rows = origins.start_table(
            sampler, origin, np.arange(32), np.zeros((origins.normal_count(origin), 32))
        )
        pace = sampler.simulator.advance(rows, opening.leg._replace(end=opening.leg.end + span)).longest
        for stretch in stretches:
            stretch.steps = 1 + pace * stretch.steps / (span or 1)
        if pace * settings.required > limit / 3:
            return None
    tries = BlindTries(sampler, Epoch(derive(seed, log.stream, count, "exact"), origin), recent)
    if (drawn := tries.valid(count, settings.required, limit, progress)) is None:
        return None
    pool = drawn.pool

    ledger = Ledger([Account() for _ in range(sampler.checks)])
    for each in log.alarms:
        ledger.accounts[0].cause = graver(ledger.accounts[0].cause, each.cause)
    counterexample = None
    for check, account in enumerate(ledger.accounts):
        if pool.figure(check, sieve.UNSAFE_EVER):
            account.cause = graver(account.cause, "trajectory")
            counterexample = counterexample or witness_in(sampler, pool, check, -1, _ALL_TIME, whole=True)
    last, since = log.records[-1], opening.leg.end
    sampling = Sampling(len(recent), recent[-1].leg.end, since=since, pool=pool, rooted=True, began=since)
    if drawn.breakdown:
        detail = diagnosis.breakdown_text(sampler, drawn.breakdown)
        sampling = sampling.doubting("numeric", detail)
    alarm = log.alarms[-1] if log.alarms and log.alarms[-1].t == last.t else None
    verdict = verdict_of(
        sampler, log.stream, last, Step(sampling), ledger, alarm, settings.critical_risk, counterexample
    )
    verdict = of_exact_draw(verdict, sampler, pool)
    return Evidence(_of_whole_log(verdict, ledger), pool, drawn.tries, drawn.steps, drawn.near)


def streamed_evidence(log: Log, seed: int, settings: Settings, progress: Progress | None = None) -> Evidence:
    """The monitor's verdict after the last record, with one unsafe trajectory followed to the very end."""
    monitor = LineageMonitor(log, seed, settings)
    tracker, near, unexplained = monitor.tracker, False, None
    champion: tuple[int, Pool] | None = None  # the check, and the witnesses of an incident that has closed
    local: Counterexample | None = None
    properties = StreamedProperties()
    for position, record in enumerate(log.records):
        were_open = list(monitor.ledger.open)
        verdict = monitor.push(record)
        properties.note(verdict, monitor.changes)
        pool = monitor.sampling.pool
        if unexplained is None and (verdict.mismatch is not None or monitor.sampling.doubt):
            unexplained = verdict
        if champion and pool and champion[1].index < pool.index:
            effort = tracker.effort(pool.index, "champion")
            champion = champion[0], finished(following.follow(effort, champion[1], pool.stretch)).witnesses
        if not pool or (champion and not champion[1]):
            champion = None
        closed = {change.id for change in monitor.changes if change.status == "closed"}
        for excursion in (each for each in were_open if each.event.id in closed):
            local = local or excursion.event.counterexample
            if not champion and pool and excursion.witnesses and excursion.witnesses.index == pool.index:
                champion = excursion.check, excursion.witnesses
        if pool:
            near = near or pool.stretch.near
        if progress and not position % 64:
            progress(position / len(log.records))

    candidates = [champion] if champion else []
    candidates += [(each.check, each.witnesses) for each in monitor.ledger.open if each.witnesses]
    paths = (
        witness_in(log.sampler, unsafe, check, -1, _ALL_TIME, whole=True) for check, unsafe in candidates
    )
    nearby = (each.event.counterexample for each in monitor.ledger.open)
    counterexample = next(filter(None, paths), None) or local or next(filter(None, nearby), None)
    verdict = _of_whole_log(replace(verdict, counterexample=counterexample), monitor.ledger)
    verdict = properties.summarised(verdict)
    if verdict.verdict == "UNKNOWN" and unexplained:
        doubt, detail = monitor.sampling.doubt, monitor.sampling.doubt_detail
        verdict = replace(verdict, cause=doubt, detail=detail, mismatch=unexplained.mismatch)
    return Evidence(verdict, pool, tracker.tries, tracker.spent, near, unexplained)


def _of_whole_log(verdict: Verdict, ledger: Ledger) -> Verdict:
    """A measured violation anywhere in the log is a violation on every trajectory."""
    return replace(verdict, risk=1.0) if ledger.cause(0) == "measured" else verdict
