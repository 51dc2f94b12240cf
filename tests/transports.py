"""Helpers for the tests of sources and sinks."""

import asyncio
import functools
from contextlib import asynccontextmanager

from posto_stream.events import Incident, Verdict, encode
from posto_stream.ingest.sources import open_source
from posto_stream.ingest.transport_options import TransportOptions
from posto_stream.publish.sinks import Outgoing, open_sink
from posto_stream.schemas import convert


def in_event_loop(test):
    """Run an async test. An exception in a callback or a forgotten task fails it too."""

    @functools.wraps(test)
    def run(*arguments, **keywords):
        problems = []

        async def guarded():
            asyncio.get_running_loop().set_exception_handler(lambda _, context: problems.append(context))
            async with asyncio.timeout(90):
                await test(*arguments, **keywords)

        asyncio.run(guarded())
        assert problems == []

    return run


@asynccontextmanager
async def _started(opener, url, *, mqtt=(), zeromq=(), **keywords):
    reports = []
    options = convert({"mqtt": dict(mqtt), "zeromq": dict(zeromq)}, TransportOptions)
    end = opener(str(url), options, reports.append, **keywords)
    end.reports = reports
    await end.start()
    try:
        yield end
    finally:
        await end.close()


source_at = functools.partial(_started, open_source)
sink_at = functools.partial(_started, open_sink)


async def take(source, count, acknowledge=True):
    deliveries = []
    while len(deliveries) < count:
        batch = await asyncio.wait_for(source.receive(), 30)
        assert batch, "the source ended"
        deliveries += batch
        for delivery in batch:
            if acknowledge and delivery.acknowledge:
                delivery.acknowledge()
    return deliveries


async def payloads(source, count, acknowledge=True):
    return [delivery.payload for delivery in await take(source, count, acknowledge)]


def statuses(end):
    return [report.status for report in end.reports]


def numbered(count, start=0, width=0):
    return [b"%0*d" % (width, number) for number in range(start, start + count)]


def records(contents, stream="default"):
    return [Outgoing(stream, "record", payload) for payload in contents]


def verdict(stream="rover", t=1, now="SAFE", **changes):
    risk = 0.25 if now == "UNSAFE" else 0.0
    fields = {"verdict": now, "cause": None, "risk": risk, "risk_now": risk, "margin": 0.5, "valid": 1200}
    return Verdict(stream=stream, t=t, now=now, exact=True, since=0, **fields | changes)


def outgoing(*events):
    return [Outgoing(event.stream, event.to_dict()["type"], encode(event)) for event in events]


def incident(status, severity="warning"):
    return Incident("rover", 2, 1, status, severity, "trajectory", "x <= -0.1", 1, 2, 0.25)
