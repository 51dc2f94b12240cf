"""From the sampler's figures and the ledger to the verdict that users see."""

import math

from msgspec.structs import replace

from posto_stream.events import Alarm, Cause, Counterexample, Forecast, Outcome, PropertyVerdict, Verdict
from posto_stream.logic.program import DOUBT
from posto_stream.model.margins import untied
from posto_stream.monitor import sieve
from posto_stream.monitor.incidents import Ledger, graver, severity_of
from posto_stream.monitor.pools import Pool
from posto_stream.monitor.sampler import Sampler
from posto_stream.monitor.sampling import Step
from posto_stream.records import Record

_EXPLANATIONS = {
    "measured": "a record lies in the unsafe region",
    "record": "a record reaches into the unsafe region",
    "trajectory": "a trajectory that fits the records is unsafe: possible, not observed",
}


def verdict_of(
    sampler: Sampler,
    stream: str,
    record: Record,
    step: Step,
    ledger: Ledger,
    alarm: Alarm | None,
    critical_risk: float,
    counterexample: Counterexample | None = None,
    forecast: Forecast | None = None,
) -> Verdict:
    sampling = step.sampling
    pool = (step.found or sampling).pool
    independent = sampling.whole and sampling.rooted
    past, risk, risk_now, properties = None, 0.0, 0.0, None
    margin, valid = alarm.margin if alarm else math.nan, 0
    if pool is not None:
        margin, valid = (
            untied(pool.figures[sieve.CHECKS + sieve.LEAST]),
            int(pool.figures[sieve.VALID] + 1e-6),
        )
    if pool is None or pool.figures[sieve.ANY_HISTORY] or ledger.open or ledger.accounts[0].cause:
        past, (risk, risk_now) = ledger.cause(0), _risks(pool, ledger, 0, independent)
    if sampler.checks > 1:
        properties = _properties(sampler, pool, step, ledger, independent)
        if not step.cause and (lost := [name for name, each in properties.items() if each.now == "UNKNOWN"]):
            why = f"{lost[0]} depends on what happened before t={sampling.since}, where sampling restarted"
            step = replace(step, cause="gap", detail=why)
        for check, each in enumerate(properties.values(), 1):
            past = graver(past, found) if (found := ledger.cause(check)) else past
            risk, risk_now = 1 - (1 - risk) * (1 - each.risk), max(risk_now, each.risk_now)
        if pool and risk_now:
            risk_now = pool.share(dict.fromkeys(range(sampler.checks), 1))
        if pool and independent and risk:
            risk = pool.share(dict.fromkeys(range(sampler.checks), -1)) or risk
    present = alarm.cause if alarm else "trajectory" if risk_now else None
    if alarm and alarm.cause == "measured":
        risk = risk_now = 1.0
    cause: Cause | None = present or step.cause or past or sampling.doubt
    detail = None if cause is None else _EXPLANATIONS.get(cause) or step.detail or sampling.doubt_detail
    return Verdict(
        stream,
        record.t,
        _outcome(past or present, sampling.doubt or step.cause),
        _outcome(present, step.cause),
        cause,
        risk if risk > risk_now else risk_now,
        risk_now,
        margin,
        valid,
        sampling.exact,
        sampling.since,
        record.time,
        severity_of(present, risk_now, critical_risk) if present else None,
        detail,
        step.mismatch,
        counterexample,
        properties,
        forecast,
    )


def alarmed(verdict: Verdict, alarm: Alarm, critical_risk: float) -> Verdict:
    """The verdict for a record that was only checked, and is unsafe."""
    risk, risk_now = (1.0, 1.0) if alarm.cause == "measured" else (verdict.risk, verdict.risk_now)
    return replace(
        verdict,
        verdict="UNSAFE",
        now="UNSAFE",
        cause=alarm.cause,
        risk=risk,
        risk_now=risk_now,
        margin=min(alarm.margin, verdict.margin),
        severity=severity_of(alarm.cause, risk_now, critical_risk),
        detail=_EXPLANATIONS[alarm.cause],
    )


def _outcome(unsafe: object, unknown: object) -> Outcome:
    return "UNSAFE" if unsafe else "UNKNOWN" if unknown else "SAFE"


def _risks(pool: Pool | None, ledger: Ledger, check: int, independent: bool) -> tuple[float, float]:
    """Resampling soon wipes out a rare past, or makes it everyone's, so then the ledger knows better."""
    if pool is None:
        return ledger.risk(check), 0.0
    ever = pool.figure(check, sieve.UNSAFE_EVER) if independent else 0.0
    return ever or ledger.risk(check), pool.figure(check, sieve.UNSAFE_NOW)


def _properties(
    sampler: Sampler, pool: Pool | None, step: Step, ledger: Ledger, independent: bool
) -> dict[str, PropertyVerdict]:
    watcher, sampling = sampler.watcher, step.sampling
    assert watcher is not None
    pending = [True] * watcher.outputs
    if pool:
        pending = watcher.pending(pool.rows[pool.height - len(watcher.memory) :])
    found, decided = {}, watcher.decided(sampling.began, sampling.t)
    for check, name in enumerate(sampler.model.properties, 1):
        risk, risk_now = _risks(pool, ledger, check, independent)
        least = pool.figure(check, sieve.LEAST) if pool else math.nan
        unknown = step.cause or least == DOUBT
        found[name] = PropertyVerdict(
            _outcome(ledger.cause(check) or risk_now, sampling.doubt or unknown),
            _outcome(risk_now, unknown),
            max(risk, risk_now),
            risk_now,
            math.nan if least == DOUBT else untied(least),
            bool(pending[check - 1]),
            decided[check - 1],
        )
    return found
