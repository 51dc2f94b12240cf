"""The life of incidents: opened, merged while one excursion lasts, then withdrawn or closed."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from posto_stream.events import Alarm, Counterexample, Incident, Severity
from posto_stream.monitor import following, sieve
from posto_stream.monitor.effort import Effort, Sliced
from posto_stream.monitor.pools import MEMORY, QUIET_RECORDS, Pool
from posto_stream.monitor.sampling import Sampling
from posto_stream.monitor.witness import witness_in
from posto_stream.records import Interval, Record

UnsafeCause = Literal["measured", "record", "trajectory"]
_RANK = {"trajectory": 0, "record": 1, "measured": 2}

RULED_OUT_ODDS = 1e-3
"""Unbounded noise excludes nothing outright. Witnesses that become this much rarer are ruled out."""


class Excursion(Struct, eq=False):
    """An open incident."""

    event: Incident  # as it stands now
    check: int
    first_index: int
    last_index: int
    stands: bool = False  # no record can withdraw it any more
    witnesses: Pool | None = None
    odds: float = 1.0  # what the records have done to the witnesses since the pool last had enough of them
    published: tuple[str, str] | None = None  # its cause and severity, when it was last


class Account(Struct):
    """What closed incidents have left behind for one check."""

    cause: UnsafeCause | None = None
    risk: float = 0.0
    until: float = -math.inf  # stretches up to this step are accounted for


class Ledger(Struct):
    accounts: list[Account]
    open: list[Excursion] = []
    next_id: int = 1

    def cause(self, check: int) -> UnsafeCause | None:
        """Why this check's verdict is UNSAFE, if it is."""
        cause = self.accounts[check].cause
        for excursion in self.open:
            if excursion.check == check:
                cause = graver(cause, excursion.event.cause)
        return cause

    def risk(self, check: int) -> float:
        """Separate excursions count as independent, since one closes when the state has forgotten it."""
        safe = 1 - self.accounts[check].risk
        for excursion in self.open:
            if excursion.check == check:
                safe *= 1 - excursion.event.risk
        return 1 - safe

    def close(self, excursion: Excursion, t: int | float, time: float | None) -> Incident:
        self.open.remove(excursion)
        account, event = self.accounts[excursion.check], excursion.event
        account.cause = graver(account.cause, event.cause)
        account.risk = 1 - (1 - account.risk) * (1 - event.risk)
        account.until = max(account.until, event.end)
        return replace(event, t=t, time=time, status="closed", counterexample=None)

    def close_all(self, t: int | float, time: float | None) -> list[Incident]:
        closed = [self.close(excursion, t, time) for excursion in list(self.open)]
        for account in self.accounts:
            account.until = -math.inf
        return closed

    def reconsider(self, t: int | float, readings: dict[str, Interval]) -> None:
        """A late record takes away the witnesses of any counterexample that does not pass it."""
        for excursion in self.open:
            if (path := excursion.event.counterexample) and _misses(path, t, readings):
                excursion.witnesses = None


def graver(one: UnsafeCause | None, other: UnsafeCause) -> UnsafeCause:
    return other if one is None or _RANK[other] > _RANK[one] else one


def severity_of(cause: str | None, risk: float, critical_risk: float) -> Severity:
    return "critical" if cause == "measured" or risk > critical_risk else "warning"


def _misses(path: Counterexample, t: int | float, readings: dict[str, Interval]) -> bool:
    sample = int(np.searchsorted(path.clock, t, "right") - 1 if path.clock else t - path.t0)
    return any(
        0 <= sample < len(values) and not readings[name][0] <= values[sample] <= readings[name][1]
        for name, values in path.states.items()
        if name in readings
    )


class Review:
    """Brings the ledger up to date with one record."""

    def __init__(
        self, ledger: Ledger, stream: str, record: Record, critical_risk: float, effort: Effort
    ) -> None:
        self.ledger, self.stream, self.record, self.critical_risk = ledger, stream, record, critical_risk
        self.effort = effort
        self.sampler = self.effort.sampler
        self.changes: list[Incident] = []
        self.counterexample: Counterexample | None = None  # of an incident that this record opens

    def run(self, sampling: Sampling, alarm: Alarm | None, *, sampled: bool, trusted: bool) -> Sliced[None]:
        """A `sampled` record may have changed the pool. Only a `trusted` pool can withdraw anything."""
        if alarm:
            self._note_alarm(sampling.index, alarm)
        if sampled and sampling.pool:
            for check in range(self.sampler.checks):
                self._note_trajectories(sampling, sampling.pool, check)
        for excursion in list(self.ledger.open):
            if sampled:
                yield from self._weigh(excursion, sampling, trusted)
            if excursion in self.ledger.open:
                self._publish(excursion)
                if sampled and self._is_over(excursion, sampling):
                    self.changes.append(self.ledger.close(excursion, self.record.t, self.record.time))

    def _excursion(self, check: int, index: int, start: float, end: float) -> Excursion | None:
        """The open one that a stretch belongs to, grown to cover it."""
        for excursion in self.ledger.open:
            within = excursion.first_index - QUIET_RECORDS <= index <= excursion.last_index + QUIET_RECORDS
            if excursion.check == check and within:
                event = excursion.event
                if start < event.start or end > event.end:
                    excursion.event = replace(event, start=min(event.start, start), end=max(event.end, end))
                excursion.first_index = min(excursion.first_index, index)
                excursion.last_index = max(excursion.last_index, index)
                return excursion
        return None

    def _opened(
        self, check: int, index: int, cause: UnsafeCause, constraint: str, start: float, end: float
    ) -> Excursion:
        ledger, record = self.ledger, self.record
        name = list(self.sampler.model.properties)[check - 1] if check else None
        event = Incident(
            self.stream,
            record.t,
            ledger.next_id,
            "opened",
            "warning",
            cause,
            constraint,
            start,
            end,
            0.0,
            name,
        )
        ledger.next_id += 1
        ledger.open.append(Excursion(event, check, index, index))
        return ledger.open[-1]

    def _note_alarm(self, index: int, alarm: Alarm) -> None:
        excursion = self._excursion(0, index, alarm.t, alarm.t)
        excursion = excursion or self._opened(0, index, alarm.cause, alarm.constraint, alarm.t, alarm.t)
        event, excursion.stands = excursion.event, True
        if graver(event.cause, alarm.cause) != event.cause:
            event = replace(event, cause=alarm.cause, constraint=alarm.constraint)
        excursion.event = replace(event, risk=1.0) if alarm.cause == "measured" else event

    def _note_trajectories(self, sampling: Sampling, pool: Pool, check: int) -> None:
        histories, account = int(pool.figure(check, sieve.HISTORIES)), self.ledger.accounts[check]
        for bit, index, start, end in _stretches(sampling, histories):
            # Only what has just happened, or what no closed incident has made moot, is news.
            news = not bit & sieve.LONG_AGO or not (account.cause or any(e.stands for e in self.ledger.open))
            if (end > account.until or bit == 1) and news and not self._excursion(check, index, start, end):
                path = witness_in(self.sampler, pool, check, bit, (start, end))
                constraint = path.violation.constraint if path else ""
                excursion = self._opened(
                    check,
                    index,
                    "trajectory",
                    constraint,
                    start if path is None else max(start, path.t0),
                    end,
                )
                excursion.event = replace(excursion.event, counterexample=path)
                self.counterexample = self.counterexample or path

    def _weigh(self, excursion: Excursion, sampling: Sampling, trusted: bool) -> Sliced[None]:
        """Updates the risk and the witnesses, and withdraws the incident if the records rule it out."""
        pool, event, check = sampling.pool, excursion.event, excursion.check
        if pool is None:
            excursion.stands, excursion.witnesses = True, None
            return
        mask = sum(
            bit
            for bit, _, start, end in _stretches(sampling, -1)
            if (event.start <= end and start < event.end) or start == end == event.end
        )
        columns = np.flatnonzero(pool.histories(check) & mask)
        risk = float(pool.weights[columns].sum() / pool.figures[sieve.TOTAL])
        if not trusted or sampling.index - excursion.first_index >= MEMORY:
            excursion.stands = True
        if excursion.stands:
            excursion.witnesses = pool.only(columns[: following.WITNESSES]) if len(columns) else None
            excursion.event = replace(
                event, risk=max(risk, event.risk) if not risk or event.cause == "measured" else risk
            )
            return
        witnesses, conclusive = excursion.witnesses, True
        if len(columns) >= following.ENOUGH_WITNESSES or excursion.last_index == sampling.index:
            witnesses = None
        elif (
            witnesses and witnesses.index < pool.index and witnesses.stretch.leg.end == pool.stretch.leg.start
        ):
            yield
            witnesses, odds, conclusive = yield from following.follow(self.effort, witnesses, pool.stretch)
            excursion.odds *= odds
            risk = risk or min(1.0, event.risk * odds)
            if not witnesses or excursion.odds < RULED_OUT_ODDS:
                witnesses = None
        if witnesses is None and len(columns):
            witnesses, excursion.odds = pool.only(columns[: 2 * following.WITNESSES]), 1.0
        if witnesses is None and conclusive:
            yield
            other = yield from following.second_opinion(self.effort, sampling, event.start)
            if other is None or not (risk := other.share({check: mask})):
                self.ledger.open.remove(excursion)
                self.changes.append(
                    self._stamped(replace(event, status="withdrawn", risk=0.0, counterexample=None))
                )
                return
            witnesses, excursion.odds = other.only(np.flatnonzero(other.histories(check) & mask)), 1.0
        excursion.witnesses, excursion.stands = witnesses, witnesses is None
        excursion.event = replace(event, risk=risk or event.risk)

    def _publish(self, excursion: Excursion) -> None:
        event = excursion.event
        if event.severity == "warning":
            event = excursion.event = replace(
                event, severity=severity_of(event.cause, event.risk, self.critical_risk)
            )
        if excursion.published is None:
            self.changes.append(self._stamped(event))
        elif excursion.published != (event.cause, event.severity):
            self.changes.append(self._stamped(replace(event, status="updated", counterexample=None)))
        excursion.published = (event.cause, event.severity)

    def _is_over(self, excursion: Excursion, sampling: Sampling) -> bool:
        if sampling.index - excursion.last_index < QUIET_RECORDS:
            return False
        witnesses, pool = excursion.witnesses, sampling.pool
        if excursion.stands or witnesses is None or pool is None:
            return True
        return following.have_mixed(witnesses, pool, len(self.sampler.simulator.names))

    def _stamped(self, event: Incident) -> Incident:
        return replace(event, t=self.record.t, time=self.record.time)


def _stretches(sampling: Sampling, histories: int) -> Iterator[tuple[int, int, float, float]]:
    """The history bit, record index, start and end of each stretch among these bits, oldest first."""
    recent = sampling.recent
    histories &= (1 << min(len(recent), sieve.HISTORY_BITS)) - 1
    while histories:
        age = histories.bit_length() - 1
        bit, stretch = 1 << age, recent[-1 - age]
        histories ^= bit
        yield (
            bit,
            stretch.index,
            sampling.since if bit == sieve.LONG_AGO else stretch.leg.start,
            stretch.leg.end,
        )
