"""What all plots share: colours, safe text, and a figure that saves itself."""

import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from posto_stream.errors import printable

INK, BLUE, RED, ORANGE, GRID = "#22272e", "#2f7fc1", "#d1242f", "#e08600", "#e6e8eb"

_drawing = threading.Lock()  # matplotlib's text caches are shared between figures


@contextmanager
def canvas(path: str | Path, title: str, width: float, height: float) -> Iterator[Figure]:
    """A figure of that many inches, saved at the end. It has no layout engine, which would draw twice."""
    with _drawing:
        figure = Figure(figsize=(width, height), dpi=110)
        FigureCanvasAgg(figure)
        heading = textwrap.fill(plain(title, 200), int(width * 10.5), max_lines=2)
        figure.text(0.02, 1 - 0.12 / height, heading, size=11.5, weight="bold", color=INK, va="top")
        yield figure
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)


def plain(text: str, most: int = 48) -> str:
    """Users' text, which matplotlib must not read as mathematics."""
    text = printable(text)
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")


def drawable(values: Any) -> np.ndarray:
    """Values with a gap wherever they are too large for an axis."""
    values = np.asarray(values, dtype=float)
    return np.where(abs(values) < 1e150, values, np.nan)


def strokes(lines: Any) -> np.ndarray:
    """(lines, points) as one line with gaps, which draws far faster than many lines."""
    lines = drawable(lines)
    return np.column_stack([lines, np.full(len(lines), np.nan)]).ravel()


def tidy(axes: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color=GRID, linewidth=0.7)
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=9)


def legend_below(figure: Figure) -> None:
    """One legend for all axes, with each label once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    columns = len(entries) if len(entries) < 5 else (len(entries) + 1) // 2
    if entries:
        figure.legend(
            [*entries.values()], [*entries], loc="lower center", ncols=columns, frameon=False, fontsize=9
        )
