"""Prometheus metrics. Events only update plain state; series are built when somebody scrapes."""

import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from posto_stream.events import Alarm, Event, Incident, Reject, Severity, Status, Verdict
from posto_stream.ingest.payloads import Reason
from posto_stream.publish.board import StreamState, changes_outcome
from posto_stream.publish.metrics_server import MetricsServer
from posto_stream.publish.stream_series import stream_series

LATENCY_BUCKETS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
HEALTHY_SECONDS = 30

_UNKNOWN_CAUSES = ("mismatch", "gap", "budget", "numeric", "stale")
_REJECT_REASONS = (*get_args(Reason), "overload")
_STATUSES = (
    "connected", "disconnected", "peer_refused", "stale", "recovering", "ended", "signed_off", "reset",
    "retired", "sequence_gap", "late", "duplicate", "segment", "behind", "resumed", "failed", "set_aside",
    "storage_failed", "storage_restored", "worker_joined", "worker_lost", "skipped", "saved",
    "missing_field", "too_large", "waiting",
)  # fmt: skip


class Metrics:
    def __init__(self, max_streams: int = 10_000) -> None:
        self.shed = 0
        self.storage_errors = 0
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(namespace="posto", registry=self.registry)
        self._max_streams = max_streams
        self._streams: dict[str, StreamState] = {}
        self._records = 0
        # Every known label starts at 0, since increase() misses a counter that first appears at 1.
        self._alarms = Counter({"measured": 0, "record": 0})
        self._incidents = Counter(dict.fromkeys(get_args(Severity), 0))
        self._unknown = Counter(dict.fromkeys(_UNKNOWN_CAUSES, 0))
        self._rejects = Counter(dict.fromkeys(_REJECT_REASONS, 0))
        self._statuses = Counter(dict.fromkeys(_STATUSES, 0))
        self._latencies = [0] * (len(LATENCY_BUCKETS) + 1)
        self._latency_sum = 0.0
        self._backlog: tuple[Callable[[], int], Callable[[], float]] = (int, float)
        self._sinks: dict[str, tuple[Callable[[], int], Callable[[], int]]] = {}
        self._ready: Callable[[], bool] = bool
        self._beat_at: float | None = None
        self._server: MetricsServer | None = None

    def observe(self, event: Event) -> None:
        if type(event) is Verdict:
            self._records += 1
            (self._streams.get(event.stream) or self.expect(event.stream)).on_verdict(event)
            if event.now == "UNKNOWN" and event.cause:
                self._unknown[event.cause] += 1
        elif isinstance(event, Alarm):
            self._alarms[event.cause] += 1
            self.expect(event.stream).on_alarm(event)
        elif isinstance(event, Incident):
            state = self.expect(event.stream)
            escalated = (state.open.get(event.id), event.severity) == ("warning", "critical")
            self._incidents[event.severity] += event.status == "opened" or escalated
            state.on_incident(event)
        elif isinstance(event, Status):
            self._statuses[event.status] += 1
            if changes_outcome(event):
                self.expect(event.stream).on_status(event)
        elif isinstance(event, Reject):
            self._rejects[event.reason] += 1

    def observe_latency(self, seconds: float) -> None:
        self._latencies[bisect_left(LATENCY_BUCKETS, seconds)] += 1
        self._latency_sum += seconds

    def expect(self, stream: str) -> StreamState:
        """Give a stream its series, UNKNOWN until it speaks. Beyond `max_streams` it gets none."""
        if len(self._streams) < self._max_streams and stream not in self._streams:
            self._streams[stream] = StreamState()
        return self._streams.get(stream) or StreamState()

    def restore(self, verdict: Verdict) -> None:
        """Show a checkpoint's verdict without counting a record. The present stays UNKNOWN."""
        state = self.expect(verdict.stream)
        state.last, state.verdict = verdict, verdict.verdict

    def forget(self, stream: str) -> None:
        """Remove a stream's series, which resolves its alerts."""
        self._streams.pop(stream, None)

    def watch_backlog(self, records: Callable[[], int], oldest_seconds: Callable[[], float]) -> None:
        """These, like those of `watch_sink`, are called on the server's thread."""
        self._backlog = records, oldest_seconds

    def watch_sink(self, name: str, queued: Callable[[], int], dropped: Callable[[], int]) -> None:
        self._sinks[name] = queued, dropped

    def beat(self) -> None:
        """The event loop is alive. The server has its own thread, and would otherwise outlive a hang."""
        self._beat_at = time.monotonic()

    def healthy(self) -> bool:
        return self._beat_at is None or time.monotonic() - self._beat_at < HEALTHY_SECONDS

    def serve(self, host: str, port: int, ready: Callable[[], bool]) -> None:
        self._ready = ready
        self._server = MetricsServer(host, port, self.registry, self.healthy, ready)

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server = None

    def collect(self) -> Iterator[Metric]:
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        streams = self._streams.copy()
        yield gauge("posto_healthy", "1 while the event loop runs.", self.healthy())
        yield gauge("posto_ready", "1 while every source can receive.", self._ready())
        yield gauge("posto_clock_timestamp_seconds", "The clock of the other timestamps.", time.time())
        yield gauge("posto_streams", "Streams that have series.", len(streams))
        yield gauge("posto_backlog_records", "Records that await sampling.", self._backlog[0]())
        yield gauge(
            "posto_backlog_age_seconds", "How long the oldest of them has waited.", self._backlog[1]()
        )
        yield counter("posto_records", "Accepted records.", self._records)
        yield counter("posto_shed_records", "Records that were not sampled, for overload.", self.shed)
        yield counter("posto_storage_errors", "Failed writes to the state folder.", self.storage_errors)
        yield _by_label(
            counter, "posto_alarms", "Records that reached an unsafe region.", "cause", self._alarms
        )
        yield _by_label(
            counter, "posto_incidents", "Incidents opened or escalated.", "severity", self._incidents
        )
        yield _by_label(
            counter, "posto_unknown_verdicts", "Records that left now UNKNOWN.", "cause", self._unknown
        )
        yield _by_label(counter, "posto_rejects", "Messages that could not be used.", "reason", self._rejects)
        yield _by_label(counter, "posto_status_events", "Changes of status.", "status", self._statuses)
        queued = {name: watch[0]() for name, watch in self._sinks.copy().items()}
        dropped = {name: watch[1]() for name, watch in self._sinks.copy().items()}
        yield _by_label(gauge, "posto_sink_queued_events", "Events that await a sink.", "sink", queued)
        yield _by_label(counter, "posto_sink_dropped_events", "Events that a sink missed.", "sink", dropped)
        bounds = [*map(str, map(float, LATENCY_BUCKETS)), "+Inf"]
        yield HistogramMetricFamily(
            "posto_latency_seconds",
            "From a record's arrival to its verdict.",
            list(zip(bounds, accumulate(self._latencies.copy()), strict=True)),
            self._latency_sum,
        )
        yield from stream_series(streams)


def _by_label(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    text: str,
    label: str,
    values: dict[str, int],
) -> Metric:
    family = kind(name, text, labels=[label])
    for key, value in list(values.items()):
        family.add_metric([key], value)
    return family
