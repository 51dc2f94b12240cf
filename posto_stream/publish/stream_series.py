"""The series of each stream. Their number is fixed by the model, never by what a sender says."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import Metric
from prometheus_client.samples import Sample

from posto_stream.events import Severity
from posto_stream.publish.board import ENDINGS, RANK, StreamState

_OUTCOME = "0 SAFE, 1 UNKNOWN, 2 UNSAFE."
_HELP = {
    "posto_verdict": f"The verdict on all records so far: {_OUTCOME}",
    "posto_now": f"The verdict on the latest stretch: {_OUTCOME}",
    "posto_stale": "1 while the stream is silent.",
    "posto_urgency": "Orders a fleet: from 0 for SAFE to 6 and more for an open critical incident.",
    "posto_risk": "The share of valid trajectories that were ever unsafe.",
    "posto_risk_now": "The share of valid trajectories that were unsafe in the latest stretch.",
    "posto_margin": "The closest approach to a limit in the latest stretch; negative is beyond it.",
    "posto_valid_trajectories": "Effective valid trajectories.",
    "posto_open_incidents": "Incidents that are open.",
    "posto_stream_records_total": "Accepted records of one stream.",
    "posto_mismatches_total": "Records that the model could not reach.",
    "posto_last_record_timestamp_seconds": "When the latest verdict was given.",
    "posto_last_unsafe_timestamp_seconds": "When the stream was last UNSAFE.",
    "posto_last_mismatch_timestamp_seconds": "When the model last failed to reach a record.",
    "posto_forecast_risk": "The risk of a violation within the horizon.",
    "posto_forecast_time_to_violation_steps": "The median number of steps to a forecast violation.",
    "posto_forecast_time_to_violation_seconds": "The median time to a forecast violation.",
    "posto_property_verdict": f"A property's verdict on all records so far: {_OUTCOME}",
    "posto_property_now": f"A property's verdict on the latest stretch: {_OUTCOME}",
    "posto_property_risk": "The share of valid trajectories that ever violated a property.",
    "posto_property_risk_now": "The share that violated a property in the latest stretch.",
    "posto_property_robustness": "The least robustness that became certain in the latest stretch.",
    "posto_property_pending": "1 while a property has an open obligation.",
}


def stream_series(streams: dict[str, StreamState]) -> Iterator[Metric]:
    families = {
        name: Metric(name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge")
        for name, text in _HELP.items()
    }
    for stream, state in streams.items():
        for name, labels, value in _values(state, {"stream": stream}):
            if value is not None:
                families[name].samples.append(Sample(name, labels, value))
    return (family for family in families.values() if family.samples)


def _values(state: StreamState, stream: dict[str, str]) -> Iterator[tuple[str, dict[str, str], float | None]]:
    last, current = state.last, state.status is None
    yield "posto_verdict", stream, RANK[state.verdict]
    yield "posto_now", stream, None if state.status in ENDINGS else RANK[state.now]
    yield "posto_stale", stream, state.stale
    yield "posto_urgency", stream, state.urgency
    yield "posto_stream_records_total", stream, state.records
    yield "posto_mismatches_total", stream, state.mismatches
    yield "posto_last_record_timestamp_seconds", stream, state.heard_at
    yield "posto_last_mismatch_timestamp_seconds", stream, state.mismatch_at
    severities = list(state.open.values())
    for severity in get_args(Severity):
        labels = {**stream, "severity": severity}
        yield "posto_open_incidents", labels, severities.count(severity)
        yield "posto_last_unsafe_timestamp_seconds", labels, state.unsafe_at.get(severity)
    if last is None:
        return
    yield "posto_risk", stream, last.risk
    if current:
        yield "posto_risk_now", stream, last.risk_now
        yield "posto_margin", stream, last.margin
        yield "posto_valid_trajectories", stream, last.valid
    if current and last.forecast:
        yield "posto_forecast_risk", stream, last.forecast.risk
        yield "posto_forecast_time_to_violation_steps", stream, last.forecast.steps_to_violation
        yield "posto_forecast_time_to_violation_seconds", stream, last.forecast.seconds_to_violation
    for name, verdict in (last.properties or {}).items():
        labels = {**stream, "property": name}
        yield "posto_property_verdict", labels, max(RANK[verdict.verdict], state.stale)
        yield "posto_property_now", labels, RANK[verdict.now if current else "UNKNOWN"]
        yield "posto_property_risk", labels, verdict.risk
        if current:
            yield "posto_property_risk_now", labels, verdict.risk_now
            yield "posto_property_robustness", labels, verdict.robustness
            yield "posto_property_pending", labels, verdict.pending
