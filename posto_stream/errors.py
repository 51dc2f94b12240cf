"""The error that users can mend, and the pieces of its messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message says where and why; commands print it and end with status 2."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put a file, line or key before the message of any input error raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{printable(str(place))}: {error}") from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A clause to append to a message about an unknown name."""
    names = {each.lower(): each for each in known}
    typed = name.lower()[:100]
    # A name with a word left off is meant, even where another is nearer by its letters.
    longer = [each for each in names if each == typed or typed in each.split("_")]
    if close := longer if len(longer) == 1 else get_close_matches(typed, names, n=1, cutoff=0.65):
        return f"; did you mean {names[close[0]]!r}?"
    return f"; known: {', '.join(list(names.values())[:20])}" if names else ""


def printable(text: str) -> str:
    """Users' text with its control characters escaped, so that it cannot drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f'{purpose} needs the {extra} extra: run pip install ".[{extra}]" in the posto-stream folder'
        ) from None
