"""The live view. Events only update plain state; rich draws it on its own thread."""

import threading
import time
from collections import deque
from typing import Self

from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.text import Text

from posto_stream.errors import printable
from posto_stream.events import Alarm, Event, Incident, Reject, Status, Verdict
from posto_stream.publish.board import changes_outcome
from posto_stream.publish.lines import plain_line
from posto_stream.publish.screen import Scene, ShownStream, draw, entry_for

__all__ = ["LiveView", "plain_line"]

MAX_STREAMS = 10_000
_FRAMES_PER_SECOND = 4
_RATE_FRAMES = 12


class LiveView:
    def __init__(self, title: str = "", console: Console | None = None) -> None:
        self._scene = Scene(printable(title))
        self._lock = threading.Lock()  # guards the scene's entries
        self._counts: deque[tuple[float, int]] = deque([(time.monotonic(), 0)], maxlen=_RATE_FRAMES)
        self._live = Live(self, console=console, refresh_per_second=_FRAMES_PER_SECOND, redirect_stdout=False)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def observe(self, event: Event) -> None:
        if isinstance(event, Verdict):
            self._scene.records += 1
            self._stream(event.stream).on_verdict(event)
            if event.now == "UNKNOWN" and event.detail:
                self._list((event.stream, "unknown"), event)
        elif isinstance(event, Alarm):
            self._stream(event.stream).on_alarm(event)
            self._list((event.stream, "alarm"), event)
        elif isinstance(event, Incident):
            self._stream(event.stream).on_incident(event)
            self._list((event.stream, event.id), event)
        elif isinstance(event, Status):
            if event.status == "ended" and len(self._scene.streams) > 1:
                self._scene.streams.pop(event.stream, None)
            elif changes_outcome(event):
                self._stream(event.stream).on_status(event)
            self._list((event.stream, event.status), event)
        elif isinstance(event, Reject):
            self._scene.rejects += 1
            self._list("reject", event)

    def progress(self, share: float) -> None:
        """Show how much of a recording has been read."""
        self._scene.share_read = share

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        now, records = time.monotonic(), self._scene.records
        then, earlier = self._counts[0]
        self._counts.append((now, records))
        with self._lock:
            latest = list(self._scene.entries.values())
        entries: list[Text] = [entry_for(each) for each in latest]
        rate = (records - earlier) / max(now - then, 1 / _FRAMES_PER_SECOND)
        yield draw(self._scene, entries, rate, console)
        yield Text()  # room for the echo of Ctrl-C, which would otherwise wrap and tear the last frame

    def _stream(self, name: str) -> ShownStream:
        streams = self._scene.streams
        if name not in streams and len(streams) < MAX_STREAMS:
            streams[name] = ShownStream()
        return streams.get(name) or ShownStream()

    def _list(self, subject: object, entry: Event) -> None:
        """Each subject keeps only its latest entry, so that a flood of one kind hides nothing else."""
        entries = self._scene.entries
        with self._lock:
            entries.pop(subject, None)
            entries[subject] = entry
            if len(entries) > 8:
                del entries[next(iter(entries))]
