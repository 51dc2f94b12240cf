"""`run` and `replay` from start to end."""

import asyncio
import os
import sys
import threading
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from posto_stream.errors import InputError
from posto_stream.events import EXIT_STATUS
from posto_stream.replay.entries import Progress
from posto_stream.service.config import Config
from posto_stream.service.dask_client import uses_dask
from posto_stream.service.feeds import feed_recording, feed_source
from posto_stream.service.service import Display, Service

INTERRUPTED = 130


def display_for(as_json: bool) -> Display:
    return "json" if as_json else "view" if sys.stdout.isatty() else "lines"


async def run(config: Config, display: Display) -> int:
    """A signal is how a service is meant to end. Sources that all end give the worst verdict."""
    if not config.sources:
        raise InputError('there is no source: give --source URL, or sources = ["..."] in the configuration')
    async with Service(config, display) as service:
        await service.run(feed_source(service, source) for source in service.sources)
    return 0 if service.interrupted else EXIT_STATUS[service.pipeline.outcome]


async def replay(
    config: Config, log: Path, speed: float | None, display: Display, progress: Progress | None = None
) -> int:
    in_order = not speed and not uses_dask(config)
    async with Service(config, display, title=log.name, in_order=in_order) as service:
        service.pipeline.strict = True
        service.progress = service.progress or progress
        await service.run([feed_recording(service, log, speed)])
    if service.interrupted:
        return INTERRUPTED
    pipeline = service.pipeline
    if service.display != "json":
        print(f"{pipeline.outcome} after {pipeline.records:,} record{'s' * (pipeline.records != 1)}")
    return EXIT_STATUS[pipeline.outcome]


def offline(config: Config) -> Config:
    """Without all that belongs to the live service, which a recording must not disturb."""
    live = ("metrics", "control", "state", "counterexamples", "expect")
    return replace(config, sources=[], sinks=[], **dict.fromkeys(live))


def run_to_end(main: Coroutine[Any, Any, int]) -> int:
    interval, earlier = sys.getswitchinterval(), set(threading.enumerate())
    # The loop waits this long for the GIL after each call, while numba compiles.
    sys.setswitchinterval(0.0005)
    try:
        status = asyncio.run(main)
    finally:
        sys.setswitchinterval(interval)
    for thread in set(threading.enumerate()) - earlier:
        if thread.name in ("warm-up", "sampler"):
            thread.join(1)
            if thread.is_alive():  # Python would tear LLVM down under a compiling thread, and crash
                sys.stdout.flush()
                os._exit(status)
    return status
