"""The present state of each stream, folded from its events, for the metrics and the terminal."""

import time

from posto_stream.events import Alarm, Cause, Incident, Outcome, Severity, Status, Verdict

ENDINGS = ("ended", "signed_off")
"""After these, nothing is known of a stream and nothing is expected of it."""

_NO_LONGER_STALE = ("recovering", "behind", *ENDINGS)  # a dead vehicle's alert must not resolve itself

RANK: dict[Outcome, int] = {"SAFE": 0, "UNKNOWN": 1, "UNSAFE": 2}


class StreamState:
    """Times are seconds since 1970. One thread writes; others may read."""

    def __init__(self) -> None:
        self.last: Verdict | None = None
        self.now: Outcome = "UNKNOWN"
        self.verdict: Outcome = "UNKNOWN"
        self.cause: Cause | None = None
        self.status: str | None = "waiting"  # why `last` does not describe the present
        self.stale = False
        self.records = 0
        self.mismatches = 0
        self.heard_at: float | None = None
        self.mismatch_at: float | None = None
        self.unsafe_at: dict[Severity, float] = {}
        self.open: dict[int, Severity] = {}

    def show(self, verdict: Verdict) -> None:
        self.last, self.now, self.verdict, self.cause = verdict, verdict.now, verdict.verdict, verdict.cause
        self.status, self.stale = None, False

    def on_verdict(self, verdict: Verdict) -> None:
        self.show(verdict)
        self.records += 1
        self.heard_at = now = time.time()
        if verdict.now == "UNSAFE":
            self.unsafe_at[verdict.severity or "warning"] = now
        elif verdict.now == "UNKNOWN" and verdict.cause == "mismatch":
            self.mismatches += 1
            self.mismatch_at = now

    def on_alarm(self, alarm: Alarm) -> None:
        """Sampling may be far behind, so an alarm shows without waiting for its verdict."""
        self.now = self.verdict = "UNSAFE"
        self.cause = alarm.cause
        self.unsafe_at["critical" if alarm.cause == "measured" else "warning"] = time.time()

    def on_incident(self, incident: Incident) -> None:
        if incident.status in ("opened", "updated"):
            self.open[incident.id] = incident.severity
            self.unsafe_at[incident.severity] = time.time()
        else:
            self.open.pop(incident.id, None)

    def on_status(self, status: Status) -> None:
        if not changes_outcome(status):
            return
        self.now, self.cause, self.status = status.now or "UNKNOWN", status.cause, status.status
        if self.verdict == "SAFE" and status.status not in ENDINGS:
            self.verdict = "UNKNOWN"  # silence can hide anything
        if status.status == "stale" or status.status in _NO_LONGER_STALE:
            self.stale = status.status == "stale"
        if status.status == "reset":
            self.verdict, self.last = "UNKNOWN", None
            self.unsafe_at, self.mismatch_at = {}, None

    @property
    def urgency(self) -> float:
        """The order of a fleet, in the terminal and on the dashboard: a level, plus half the present risk."""
        now = None if self.status in ENDINGS else self.now
        levels = (
            self.verdict == "UNSAFE",
            now == "UNKNOWN",
            self.stale,
            bool(self.open),
            now == "UNSAFE",
            "critical" in tuple(self.open.values()),
        )
        level = max((level for level, holds in enumerate(levels, 1) if holds), default=0)
        risk = self.last.risk_now if self.last and not self.status else 0.0
        return level + (risk / 2 if risk > 0 else 0.0)  # NaN is no risk figure


def changes_outcome(status: Status) -> bool:
    if not status.stream or status.status == "retired":
        return False
    return status.now is not None or status.status in ("reset", *ENDINGS)
