"""A line on the terminal that says what long work is doing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from posto_stream.errors import printable


@contextmanager
def status(task: str) -> Iterator[Callable[[str], None]]:
    """Yields a way to change the line. Off a terminal, nothing is shown."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(task) as line:
        yield lambda text: line.update(Text(printable(text)))
