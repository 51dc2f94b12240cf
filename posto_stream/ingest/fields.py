"""Finding values in messages and topics."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

from posto_stream.errors import suggestion
from posto_stream.ingest.mapping import Conditions

MISSING: Any = object()
MAX_LISTED = 60

_NO_VALUE = frozenset({"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "--"})
_TRUTH = {"true": 1.0, "false": 0.0}


@lru_cache(maxsize=1024)
def _steps(path: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^.\[\]]+", path))


def lookup(message: Any, path: str) -> Any:
    """The value at a path such as `pose.covariance[7]`, or MISSING. A key may hold dots itself."""
    if type(message) is dict and path in message:
        return message[path]
    value = message
    for step in _steps(path):
        if type(value) is dict:
            value = value.get(step, MISSING)
        elif type(value) is list and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = MISSING
            break
    if value is MISSING and type(message) is dict and type(message.get("message")) is dict:
        return lookup(message["message"], path)  # MAVLink's envelope may be left out of a path
    return value


def paths(message: Any, prefix: str = "") -> Iterator[str]:
    """The paths of a message's values. Only the start of a list is named."""
    if isinstance(message, Mapping):
        for key, value in message.items():
            yield from paths(value, f"{prefix}.{key}" if prefix else str(key))
    elif isinstance(message, list) and message:
        yield from paths(message[0], f"{prefix}[0]")
    elif prefix:
        yield prefix


def never_appeared(wanted: Iterable[str], found: Iterable[str]) -> str:
    """A message about fields that are not there, with those that are."""
    wanted, found = list(wanted), list(islice(found, 2000))
    hint = suggestion(wanted[0], found) if wanted else ""
    listed = ", ".join(name[:80] for name in found[:MAX_LISTED]) or "none"
    more = f" and {len(found) - MAX_LISTED} more" if len(found) > MAX_LISTED else ""
    return (
        f"no field {' or '.join(map(repr, wanted))}{hint if hint.endswith('?') else '.'} "
        f"Fields found: {listed}{more}"
    )


def is_blank(value: Any) -> bool:
    return value is None or value != value or (type(value) is str and value.strip().lower() in _NO_VALUE)


def number(value: Any) -> float:
    """Raises ValueError for anything but a number, a truth value or the text of one."""
    try:
        if type(value) is str and "_" not in value:
            return _TRUTH[word] if (word := value.strip().lower()) in _TRUTH else float(value)
        if isinstance(value, int | float):
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{repr(value)[:60]} is not a number")


def satisfies(message: Any, conditions: Conditions) -> bool:
    for path, wanted in conditions.items():
        value = lookup(message, path)
        choices = wanted if isinstance(wanted, list) else [wanted]
        if value not in choices and not (type(value) in (str, int) and str(value) in map(str, choices)):
            return False
    return True


def match_topic(pattern: str, topic: str) -> str | None:
    """What the `+` levels of an MQTT pattern matched, or None. A leading slash, as in ROS, is optional."""
    found = _topic_expression(pattern).fullmatch(topic.removeprefix("/"))
    return "/".join(found.groups()) if found else None


@lru_cache(maxsize=1024)
def _topic_expression(pattern: str) -> re.Pattern[str]:
    levels = pattern.removeprefix("/").split("/")
    rest = "" if levels[-1] != "#" else "(?:/.*)?" if len(levels) > 1 else ".*"
    fixed = levels[:-1] if rest else levels
    return re.compile("/".join("([^/]*)" if each == "+" else re.escape(each) for each in fixed) + rest, re.S)
