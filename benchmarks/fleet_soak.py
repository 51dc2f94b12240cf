"""A thousand Jet streams at one record a second each, for ten minutes, with a state folder."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.fleet import fleet_payloads, memory, served
from benchmarks.harness import Figure
from posto_stream.service.config import Limits
from tests.service.running import jet_payloads

LONG = True
STREAMS, SECONDS, BURST = 1000, 600, 20


def figures() -> Iterator[Figure]:
    payloads, worst, safe = fleet_payloads(STREAMS, SECONDS), 0.0, 0
    with TemporaryDirectory() as name, served(Path(name), 'state = "state"') as (service, next_verdict):
        service.send(*jet_payloads(1))
        next_verdict()
        process = psutil.Process(service.process.pid)
        before, busy, started = memory(service), sum(process.cpu_times()[:2]), time.monotonic()
        for sent in range(0, len(payloads), BURST):
            due = started + sent / STREAMS
            time.sleep(max(due - time.monotonic(), 0))
            service.send(*payloads[sent : sent + BURST])
            safe += sum(b'"now":"SAFE"' in next_verdict() for _ in range(BURST))
            worst = max(worst, time.monotonic() - due)
        grown, busy = memory(service) - before, sum(process.cpu_times()[:2]) - busy
        shed = service.metric("posto_shed_records_total")
        disk = sum(path.stat().st_size for path in Path(name, "state").rglob("*")) / 1e6
    work = "1,000 streams for ten minutes"
    yield Figure(
        f"{work}: the latest verdict", worst, Limits().lag, "s", "the lag at which it sheds", at_most=1
    )
    yield Figure(f"{work}: sampled", len(payloads) - shed, len(payloads), "records", "sent", at_least=1)
    yield Figure(f"{work}: SAFE", safe, len(payloads), "records", "sent", at_least=0.99)
    yield Figure(f"{work}: memory", grown / STREAMS, 4, "MB a stream", "the allowance", at_most=1)
    yield Figure(f"{work}: state folder", disk / STREAMS, grown / STREAMS, "MB a stream", "memory")
    yield Figure(f"{work}: processor time", busy, SECONDS, "s", "elapsed")
