"""Saves each counterexample as JSON, with a plot, away from the path of records.

Plots are drawn by this module run as a second process, because matplotlib holds the GIL for most of a second.
"""

import asyncio
import os
import re
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from posto_stream.events import Counterexample, Event, Incident, Status, encode
from posto_stream.service.store import DISK_FULL, file_name, write_atomically

MAX_WAITING = 200
_OUR_FILE = re.compile(r"counterexample-(\d+)-.*-[0-9a-f]{8}\.json")


class CounterexampleSaver:
    def __init__(self, folder: Path, keep: int, plots: bool, report: Callable[[Status], None]) -> None:
        self.errors = 0
        self.newest: Path | None = None
        self._folder = folder
        self._keep = keep
        self._plots = plots
        self._report = report
        self._to_save: asyncio.Queue[Incident] = asyncio.Queue(MAX_WAITING)
        self._to_plot: asyncio.Queue[tuple[Incident, Path]] = asyncio.Queue(MAX_WAITING)
        self._plotter: asyncio.subprocess.Process | None = None
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            if error.errno not in DISK_FULL:  # which the first write reports
                raise
        found = ((_OUR_FILE.fullmatch(path.name), path) for path in folder.glob("counterexample-*.json"))
        self._saved = deque(sorted((int(match[1]), path) for match, path in found if match))

    def observe(self, event: Event) -> None:
        if isinstance(event, Incident) and event.counterexample:
            if self._to_save.full():
                self._failed(event, "too many are waiting")
            else:
                self._to_save.put_nowait(event)

    @property
    def crowded(self) -> bool:
        return self._to_save.qsize() + self._to_plot.qsize() > MAX_WAITING // 2

    async def keep_saving(self) -> None:
        while True:
            incident = await self._to_save.get()
            try:
                path = await asyncio.to_thread(self._save, incident)
                if self._plots and not self._to_plot.full():
                    self._to_plot.put_nowait((incident, path))
                else:
                    self._report(Status(incident.stream, incident.t, "saved", str(path)))
            except OSError as error:
                self._failed(incident, str(error))
            self._to_save.task_done()

    async def keep_plotting(self) -> None:
        try:
            while True:
                incident, path = await self._to_plot.get()
                if problem := await self._plot(incident, path):
                    self._failed(incident, f"its plot failed: {problem}")
                else:
                    detail = f"{path}, plotted in {path.with_suffix('.png').name}"
                    self._report(Status(incident.stream, incident.t, "saved", detail))
                self._to_plot.task_done()
        finally:
            if self._plotter and self._plotter.returncode is None:
                self._plotter.kill()
                await self._plotter.communicate()

    async def flush(self) -> None:
        await self._to_save.join()
        await self._to_plot.join()

    def _save(self, incident: Incident) -> Path:
        number = self._saved[-1][0] + 1 if self._saved else 1
        while len(self._saved) >= self._keep:
            oldest = self._saved.popleft()[1]
            for path in (oldest, oldest.with_suffix(".png")):
                path.unlink(missing_ok=True)
        path = self._folder / f"counterexample-{number:04}-{file_name(incident.stream)}.json"
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(path, encode(incident.counterexample) + b"\n")
        self._saved.append((number, path))
        self.newest = path
        return path

    async def _plot(self, incident: Incident, path: Path) -> str:
        pipe = asyncio.subprocess.PIPE
        try:
            if self._plotter is None or self._plotter.returncode is not None:
                self._plotter = await asyncio.create_subprocess_exec(
                    sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe, start_new_session=True
                )
            assert self._plotter.stdin and self._plotter.stdout
            title = f"{incident.stream}: incident {incident.id}"
            self._plotter.stdin.write(encode((str(path), title)) + b"\n")
            return msgspec.json.decode(await self._plotter.stdout.readline() or b'"the process ended"')
        except OSError as error:
            return str(error)

    def _failed(self, incident: Incident, why: str) -> None:
        self.errors += 1
        detail = f"the counterexample of incident {incident.id} is not fully saved: {why}"
        self._report(Status(incident.stream, incident.t, "storage_failed", detail))


def _draw_on_request() -> None:
    """Answer each request with an empty text, or with what went wrong."""
    from posto_stream.publish.plots import save_counterexample_plot

    for line in sys.stdin.buffer:
        name, title = msgspec.json.decode(line)
        try:
            counterexample = msgspec.json.decode(Path(name).read_bytes(), type=Counterexample)
            save_counterexample_plot(counterexample, Path(name).with_suffix(".png"), title)
            problem = ""
        except Exception as error:
            problem = repr(error)[:500]
        os.write(1, encode(problem) + b"\n")


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        _draw_on_request()
