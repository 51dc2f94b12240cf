"""Wires sources, the pipeline, sinks and the rest together, runs them, and winds them down in order."""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from msgspec.structs import replace

from posto_stream.errors import InputError, printable
from posto_stream.events import Event, Status
from posto_stream.ingest.sources import Source, open_source
from posto_stream.ingest.waiting import stop
from posto_stream.publish.lines import plain_line
from posto_stream.publish.sinks import Sink, open_sink
from posto_stream.replay.entries import Progress
from posto_stream.service import control
from posto_stream.service.config import Config, parse_address
from posto_stream.service.counterexamples import CounterexampleSaver
from posto_stream.service.keeper import Keeper
from posto_stream.service.outlets import Outlet
from posto_stream.service.pipeline import Pipeline
from posto_stream.service.receipts import Receipts
from posto_stream.service.upkeep import Upkeep

if TYPE_CHECKING:
    from posto_stream.publish.metrics import Metrics

Display = Literal["json", "lines", "view", "none"]
Work = Coroutine[Any, Any, None]

GRACE_SECONDS = 2.0  # for each stage of winding down after a signal


class Service:
    """`async with Service(...) as service`, and then `await service.run(feeds)`."""

    def __init__(self, config: Config, display: Display, *, title: str = "", in_order: bool = False) -> None:
        self.config = config
        self.in_order = in_order  # each record is answered before the next is read
        self.interrupted = False
        self.pipeline = Pipeline(config, in_order)
        self.upkeep = Upkeep(self.pipeline, config)
        self.receipts = Receipts()
        self.sources: list[Source] = []
        self.outlets: list[Outlet] = []
        self.keeper: Keeper | None = None
        self.saver: CounterexampleSaver | None = None
        self.display = "json" if "-" in config.sinks else display
        self.progress: Progress | None = None  # hears how much of a recording has been read
        self._title = title
        self._metrics: Metrics | None = None
        self._stack = AsyncExitStack()
        self._tasks: list[asyncio.Task[None]] = []
        self._signalled = asyncio.Event()

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self._stack.aclose()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()
        for outlet in self.outlets:
            if missed := outlet.dropped + len(outlet.waiting()):
                print(
                    printable(f"Warning: {missed:,} events did not reach {outlet.sink.name}"), file=sys.stderr
                )

    async def run(self, feeds: Iterable[Work]) -> None:
        """Until the feeds have ended and all is delivered, or until a signal."""
        try:
            await self._race(*feeds)
        except InputError:
            with suppress(Exception):  # the records before a bad one keep their verdicts
                await self._race(self._finish(), seconds=None if self.in_order else GRACE_SECONDS)
            raise
        if not self.interrupted:
            await self._race(self._finish())
        if self.interrupted:
            await self._wind_down()
        if self.keeper:
            await self.keeper.commit()
            await self.keeper.settle(patience=0.5)

    def interrupt(self) -> None:
        self.interrupted = True
        self._signalled.set()

    async def _start(self) -> None:
        config, pipeline, stack = self.config, self.pipeline, self._stack
        self._catch_signals()
        source_options = config.transports
        if config.state:
            self.keeper = Keeper(Path(config.state), pipeline, self.outlets)
            stack.push_async_callback(self.keeper.close)
            client_id = await self.keeper.open(self.receipts)
            source_options = replace(
                source_options, mqtt=replace(config.mqtt, client_id=config.mqtt.client_id or client_id)
            )
        self.sources = [
            open_source(url, source_options, pipeline.emit) for url in dict.fromkeys(config.sources)
        ]
        self._add_outlets()
        if config.metrics:
            self._serve_metrics(config.metrics)
        if folder := config.counterexamples or (config.state and Path(config.state, "counterexamples")):
            self.saver = CounterexampleSaver(
                Path(folder), config.limits.counterexamples, config.plots, pipeline.emit
            )
            pipeline.listeners.append(self.saver.observe)
        if self.keeper:
            await self.keeper.resume()
        networked = any("://" in url for url in config.sources)
        self.upkeep.expect(networked)
        ends: list[Sink | Source] = [*(outlet.sink for outlet in self.outlets), *self.sources]
        for end in ends:
            await end.start()
            stack.push_async_callback(end.close)
        if config.control != "off" and (config.control or networked):
            await self._serve_control()
        if self.display == "view":
            from posto_stream.publish.terminal import LiveView

            view = stack.enter_context(LiveView(self._title))
            pipeline.listeners.append(view.observe)
            self.progress = view.progress
        if self._metrics:
            for name in self.config.expect or ():
                self._metrics.expect(name)
        work = [pipeline.sampler.run(), self.upkeep.run(self._beat), *(each.run() for each in self.outlets)]
        if self.keeper:
            work += [self.keeper.keep_committing(), self.keeper.keep_settling()]
        if self.saver:
            work += [self.saver.keep_saving(), self.saver.keep_plotting()]
        self._tasks = [asyncio.create_task(each) for each in work]
        stack.push_async_callback(self._stop_tasks)

    def _catch_signals(self) -> None:
        if threading.current_thread() is threading.main_thread():
            loop = asyncio.get_running_loop()
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, self.interrupt)

    def _add_outlets(self) -> None:
        config, pipeline = self.config, self.pipeline
        limit = int(config.limits.sink_megabytes * 2**20)
        for url in dict.fromkeys(config.sinks + (["-"] if self.display in ("json", "lines") else [])):
            if url != "-" and "://" not in url and any(_same_file(url, each) for each in config.sources):
                raise InputError(f"{url} is both a source and a sink")
            outlet = Outlet(open_sink(url, config.transports, pipeline.emit), limit, in_order=self.in_order)
            if url == "-":
                outlet.essential = True
                if self.display == "lines":
                    outlet.render = lambda event: plain_line(event).encode(errors="backslashreplace")
            self.outlets.append(outlet)
            pipeline.listeners.append(outlet.put)

    def _serve_metrics(self, address: str) -> None:
        from posto_stream.publish.metrics import Metrics

        pipeline = self.pipeline
        metrics = self._metrics = Metrics(self.config.limits.streams + len(self.config.expect or ()) + 1)

        def forget_ended(event: Event) -> None:
            if type(event) is Status and event.status == "ended":
                metrics.forget(event.stream)

        pipeline.listeners += [metrics.observe, forget_ended]
        pipeline.observe_latency, pipeline.observe_restored = metrics.observe_latency, metrics.restore
        metrics.watch_backlog(lambda: pipeline.queued, self.upkeep.lag)
        for outlet in self.outlets:
            metrics.watch_sink(outlet.sink.name, outlet.__len__, _dropped_by(outlet))
        metrics.serve(*parse_address(address, "metrics"), self._is_ready)
        self._stack.callback(metrics.close)

    async def _serve_control(self) -> None:
        address = parse_address(self.config.control or control.DEFAULT_ADDRESS, "control")
        try:
            self._stack.callback((await control.serve(*address, self.pipeline)).close)
        except InputError as error:
            if self.config.control:
                raise
            print(
                f"Warning: {error}; give this service an address of its own with --control", file=sys.stderr
            )

    def _is_ready(self) -> bool:
        return bool(self._tasks) and not self.interrupted and all(source.ready for source in self.sources)

    def _beat(self) -> None:
        if metrics := self._metrics:
            metrics.beat()
            metrics.shed = self.pipeline.shed
            metrics.storage_errors = sum(each.errors for each in (self.keeper, self.saver) if each)

    async def _race(self, *work: Work, seconds: float | None = None) -> None:
        """Do the work, unless a signal or the time comes first. A failure of any task is raised."""
        tasks = [asyncio.create_task(each) for each in work]
        ending = asyncio.create_task(self._signalled.wait())
        timer = seconds and asyncio.get_running_loop().call_later(seconds, ending.cancel)
        try:
            while not ending.done() and (pending := [task for task in tasks if not task.done()]):
                done, _ = await asyncio.wait([*pending, *self._tasks, ending], return_when="FIRST_COMPLETED")
                for task in done - {ending}:
                    task.result()
        finally:
            if timer:
                timer.cancel()
            ending.cancel()
            for task in tasks:
                await stop(task)

    async def _finish(self) -> None:
        await self.pipeline.drained()
        await self._checkpoint_all()
        if self.saver:
            await self.saver.flush()
        await self._flush()

    async def _wind_down(self) -> None:
        """Each stage gets a short time, and a second signal skips them."""
        self._signalled.clear()
        await self._race(self.pipeline.drained(), seconds=GRACE_SECONDS)
        if self.pipeline.queued and not self.keeper:  # a journal keeps them for the next start
            for stream in self.pipeline.streams.values():
                self.upkeep.shed(stream, "the service is stopping")
            await self._race(self.pipeline.drained(), seconds=GRACE_SECONDS)
        if not self.pipeline.queued:
            await self._race(self._checkpoint_all(), seconds=GRACE_SECONDS)
        if self.saver:
            await self._race(self.saver.flush(), seconds=GRACE_SECONDS)
        await self._race(self._flush(), seconds=GRACE_SECONDS)

    async def _checkpoint_all(self) -> None:
        pipeline = self.pipeline
        changed = [stream for stream in pipeline.streams.values() if stream.numbered > stream.checkpointed]
        while self.keeper and changed:
            for stream in changed[-16:]:
                pipeline.checkpoint(stream)
            del changed[-16:]
            await pipeline.drained()
            await self.keeper.settle(patience=0.5)

    async def _flush(self) -> None:
        await asyncio.gather(*(outlet.flush() for outlet in self.outlets))

    async def _stop_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        # Once is usually enough, and a second cancellation would cut a task's cleaning up short.
        await asyncio.wait(self._tasks, timeout=10)
        for task in self._tasks:
            await stop(task)


def _dropped_by(outlet: Outlet) -> Callable[[], int]:
    return lambda: outlet.dropped


def _same_file(one: str, other: str) -> bool:
    return Path(one).resolve() == Path(other).resolve()
