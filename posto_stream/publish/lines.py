"""Events in words, one line each."""

import math

from posto_stream.errors import printable
from posto_stream.events import Alarm, Event, Incident, Status, Verdict


def plain_line(event: Event) -> str:
    place = [event.stream or "service"] + ([] if event.t is None else [f"t={step(event.t)}"])
    return printable(f"{' '.join(place)}  {describe(event)}")


def describe(event: Event) -> str:
    """What happened, without its stream and step. Users' text in it is not yet made printable."""
    if isinstance(event, Verdict):
        return _describe_verdict(event)
    if isinstance(event, Alarm):
        readings = ", ".join(
            f"{name} in [{low:.4g}, {high:.4g}]" for name, (low, high) in event.state.items()
        )
        reach = "is inside" if event.cause == "measured" else "reaches"
        return f"ALARM  the record {reach} the unsafe region {event.constraint}: {readings}"
    if isinstance(event, Incident):
        broken = f"{event.property}: {event.constraint}" if event.property else event.constraint
        span = step(event.start) + ("" if event.end == event.start else f"..{step(event.end)}")
        evidence = "possible, not observed" if event.cause == "trajectory" else event.cause
        facts = f"{event.severity}; {evidence}; risk {percent(event.risk)}"
        return f"incident {event.id} {event.status}: {broken} at t={span} ({facts})"
    if isinstance(event, Status):
        words = event.status.replace("_", " ") + (f": {event.detail}" if event.detail else "")
        return f"{event.now}  {words}" if event.now else words
    return f"rejected ({event.reason}): {event.detail}"


def _describe_verdict(verdict: Verdict) -> str:
    parts = [f"{verdict.now} ({verdict.cause})" if verdict.now != "SAFE" else "SAFE"]
    parts += [
        f"risk {percent(verdict.risk_now)}",
        f"margin {number(verdict.margin)}",
        f"valid {verdict.valid}",
    ]
    if verdict.verdict != verdict.now:
        parts.append(f"so far {verdict.verdict}")
    if verdict.forecast:
        parts.append(f"forecast {percent(verdict.forecast.risk)}")
    parts += [f"{name} {each.now}" for name, each in (verdict.properties or {}).items() if each.now != "SAFE"]
    if verdict.detail and verdict.now != "SAFE":
        parts.append(verdict.detail)
    return "  ".join(parts)


def step(t: float) -> str:
    return str(t) if isinstance(t, int) else f"{t:.10g}"


def number(value: float) -> str:
    return f"{value:.4g}" if math.isfinite(value) else "-"


def percent(share: float) -> str:
    """A small risk never rounds to none, nor a large one to certainty."""
    if not math.isfinite(share):
        return "-"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{100 * share:.1f}%".replace(".0%", "%")
