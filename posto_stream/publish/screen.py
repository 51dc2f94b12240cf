"""The layout of the live view. Users' text goes in as Text objects, never as markup."""

import heapq
import math
import time
from collections import Counter, deque
from collections.abc import Sequence
from itertools import groupby

from rich.cells import cell_len, set_cell_size
from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.rule import Rule
from rich.segment import Segment, SegmentLines
from rich.style import Style
from rich.text import Text

from posto_stream.errors import printable
from posto_stream.events import Alarm, Event, Incident, Outcome, Reject, Verdict
from posto_stream.publish.board import ENDINGS, StreamState
from posto_stream.publish.lines import number, percent, plain_line, step

_MARKS = {"▼": "red", "│": "red", "·": "yellow"}
_BARS = " ▁▂▃▄▅▆▇█"
_HISTORY = 160
_COLOURS: dict[Outcome, str] = {"UNSAFE": "red", "UNKNOWN": "yellow", "SAFE": "green"}
_CAUSES = {
    "measured": "the whole record is in the unsafe region",
    "record": "part of the record is in the unsafe region",
    "trajectory": "a violation between records is possible, not observed",
    "mismatch": "the model cannot reach the record",
    "gap": "the gap is too long to simulate",
    "budget": "too few valid trajectories were found",
    "numeric": "the model gave a value that is not finite",
    "stale": "the stream is silent",
}


class ShownStream(StreamState):
    def __init__(self) -> None:
        super().__init__()
        self.margins: deque[float] = deque(maxlen=_HISTORY)

    def on_verdict(self, verdict: Verdict) -> None:
        super().on_verdict(verdict)
        self.margins.append(verdict.margin)


class Scene:
    def __init__(self, title: str) -> None:
        self.title = title
        self.streams: dict[str, ShownStream] = {}
        self.entries: dict[object, Event] = {}
        self.records = 0
        self.rejects = 0
        self.share_read: float | None = None


def draw(scene: Scene, entries: list[Text], rate: float, console: Console) -> RenderableType:
    streams, width, room = scene.streams.copy(), console.width - 4, console.height - 4
    if len(streams) > 1:
        listed = min(len(entries), max(room // 4, room - len(streams) - 4))
        body = _fleet(streams, width, room - listed - bool(listed))
    else:
        body = (
            _single(*next(iter(streams.items())), width)
            if streams
            else [_line(("Waiting for records", "dim"))]
        )
        body = body[:room]
        wrapped = [line for entry in entries for line in entry.wrap(console, max(1, width), no_wrap=False)]
        if len(body) + len(wrapped) < room:
            entries = wrapped
        listed = min(len(entries), room - len(body) - 1)
    if listed > 0:
        body += [Rule(Text("latest", "dim"), style="dim", align="left"), *entries[-listed:]]
    counts = f"{scene.records:,} records · {rate:,.{int(rate < 10)}f}/s"
    if scene.rejects:
        counts += f" · {scene.rejects:,} rejected"
    if scene.share_read is not None:
        counts += f" · {math.floor(100 * scene.share_read)}% read"
    title = Text.assemble(("posto-stream", "bold"), f" · {scene.title}" if scene.title else "")
    return Panel(Group(*body), title=title, title_align="left", subtitle=Text(counts), subtitle_align="right")


def entry_for(entry: Event) -> Text:
    style = "yellow" if isinstance(entry, Reject) or getattr(entry, "now", None) == "UNKNOWN" else ""
    if isinstance(entry, Alarm) or (isinstance(entry, Incident) and entry.status in ("opened", "updated")):
        style = "red"
    return _line((plain_line(entry), style))


def sparkline(margins: Sequence[float], width: int, rows: int = 1) -> list[list[Segment]]:
    """The latest margins as bars from the limit up, with ▼ for one beyond it and · for an unknown one."""
    shown = margins[-width:] if width > 0 else []
    top = max((margin for margin in shown if 0 < margin < math.inf), default=1.0)

    def mark(margin: float, row: int) -> str:
        if not math.isfinite(margin):
            return " " if row else "·"
        if margin < 0:
            return "│" if row else "▼"
        eighths = round(margin / top * (8 * rows - 1)) or 1  # never full, so that a fleet's rows stay apart
        return _BARS[min(8, max(0, eighths - 8 * row))]

    lines = ([mark(margin, row) for margin in shown] for row in reversed(range(rows)))
    return [
        [Segment("".join(run), Style.parse(colour or "green")) for colour, run in groupby(line, _MARKS.get)]
        for line in lines
    ]


def _single(name: str, state: ShownStream, width: int) -> list[RenderableType]:
    last = state.last
    why = (
        _CAUSES[state.cause]
        if state.cause and state.now != "SAFE"
        else (state.status or "").replace("_", " ")
    )
    place = f"  {printable(name)}" + (f"  t={step(last.t)}" if last else "")
    lines: list[RenderableType] = [_line(_label("now"), _badge(state.now), (place, "bold"), f"  {why}")]
    if last is None:
        return lines
    evidence = "exact" if last.exact else f"approximate, since t={step(last.since)}"
    lines += [
        _line(_label("so far"), _word(state.verdict), f"  risk {percent(last.risk)}"),
        _line(
            _label("risk now"), percent(last.risk_now), f" of {last.valid:,} valid trajectories ({evidence})"
        ),
    ]
    if forecast := last.forecast:
        steps = forecast.steps_to_violation
        when = "" if steps is None else f", likely in {steps:g}"
        lines.append(
            _line(_label("forecast"), f"{percent(forecast.risk)} within {forecast.horizon:g} steps{when}")
        )
    for title, each in (last.properties or {}).items():
        facts = f"  {printable(title)}  risk {percent(each.risk_now)}  robustness {number(each.robustness)}"
        now = "UNKNOWN" if state.status else each.now
        facts += "  pending" if each.pending else ""
        earlier = ("  so far ", _word("UNSAFE")) if each.verdict == "UNSAFE" != now else ()
        lines.append(_line(_label("property"), _word(now), facts, *earlier))
    margins = list(state.margins)[-max(1, width - 10) :]
    finite = [margin for margin in margins if math.isfinite(margin)]
    extent = f"  (from {number(min(finite))} to {number(max(finite))} in the chart)" if finite else ""
    lines.append(_line(_label("margin"), number(last.margin), (extent, "dim")))
    bars = sparkline(margins, width - 10, rows=3)
    return lines + [SegmentLines([[Segment(" " * 10), *row]], new_lines=True) for row in bars]


def _fleet(streams: dict[str, ShownStream], width: int, room: int) -> list[RenderableType]:
    counts = Counter("ended" if state.status in ENDINGS else state.now for state in streams.values())
    summary = _line((f"{len(streams):,} streams", "bold"))
    for word, colour in (*_COLOURS.items(), ("ended", "dim")):
        if counts[word]:
            summary.append(f"  {counts[word]:,} {word}", colour)
    worst = heapq.nsmallest(max(1, room - 2), streams.items(), key=_worst_first)
    if len(worst) < len(streams):
        summary.append(f"  (the worst {len(worst)})", "dim")
    name_width = min(max(6, *(cell_len(printable(name)) for name, _ in worst)), max(6, width // 4))
    widths = {
        "stream": name_width,
        "now": 7,
        "why": 10,
        "risk": 6,
        "margin": 9,
        "so far": 7,
        "t": 8,
        "heard": 5,
    }
    while len(widths) > 2 and sum(widths.values()) + len(widths) > width + 1:
        widths.popitem()
    spare = min(60, width - sum(widths.values()) - len(widths))
    # Segments, since rich takes over a millisecond to lay out each row of a table.
    rows = [_row({title: (title, "dim") for title in widths}, widths)]
    if spare >= 8:
        rows[0].append(Segment("margins", Style.parse("dim")))
    for name, state in worst:
        spark = sparkline(list(state.margins), spare)[0] if spare >= 8 else []
        rows.append(_row(_cells(name, state), widths) + spark)
    return [summary, SegmentLines(rows, new_lines=True)]


def _row(cells: dict[str, tuple[str, str]], widths: dict[str, int]) -> list[Segment]:
    row = []
    for title, width in widths.items():
        text, style = cells.get(title, ("", ""))
        if cell_len(text) > width:
            text = set_cell_size(text, width - 1) + "…"
        text = text.rjust(width) if title in ("risk", "margin", "t", "heard") else set_cell_size(text, width)
        row.append(Segment(text + " ", Style.parse(style)))
    return row


def _cells(name: str, state: ShownStream) -> dict[str, tuple[str, str]]:
    why = state.status or (state.cause if state.now != "SAFE" else None) or ("incident" if state.open else "")
    texts = {"stream": printable(name), "why": why.replace("_", " ")}
    if (last := state.last) and state.heard_at:
        age = time.time() - state.heard_at
        heard = f"{age:.0f}s" if age < 120 else f"{age / 60:.0f}m" if age < 7200 else f"{age / 3600:.0f}h"
        texts |= {"t": step(last.t), "heard": heard}
        if not state.status:
            texts |= {"risk": percent(last.risk_now), "margin": number(last.margin)}
    outcomes = {"now": _word(state.now), "so far": _word(state.verdict)}
    return {title: (text, "") for title, text in texts.items()} | outcomes


def _worst_first(item: tuple[str, ShownStream]) -> tuple[float, str]:
    return -item[1].urgency, item[0]


def _line(*parts: str | Text | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _label(text: str) -> tuple[str, str]:
    return f"{text:<10}", "dim"


def _word(outcome: Outcome) -> tuple[str, str]:
    return outcome, f"bold {_COLOURS[outcome]}"


def _badge(outcome: Outcome) -> tuple[str, str]:
    return f" {outcome} ", f"bold reverse {_COLOURS[outcome]}"
