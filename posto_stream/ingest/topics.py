"""Stream names in topics, in both directions."""

import re
from functools import lru_cache
from urllib.parse import quote

from posto_stream.errors import InputError

_LONGEST_NAME = 1024  # keeps a topic within MQTT's 65,535 bytes, however it is escaped


def filter_pattern(topic_filter: str) -> re.Pattern[str]:
    """A pattern for the topics of an MQTT subscription, with a group for each wildcard."""
    if not topic_filter:
        raise InputError("a topic is needed, as in mqtt://127.0.0.1:1883/fleet/+")
    levels = re.sub(r"^\$share/[^/]+/", "", topic_filter).split("/")
    rest = ""
    if levels[-1] == "#":
        levels.pop()
        rest = "/?(.*)" if levels else "(.*)"
    if any("#" in level or ("+" in level and level != "+") for level in levels):
        raise InputError("+ must be a whole level of the topic, and # the whole last level")
    return re.compile(
        "/".join("([^/]*)" if level == "+" else re.escape(level) for level in levels) + rest, re.S
    )


def matched_stream(pattern: re.Pattern[str], topic: str) -> str:
    """What the wildcards matched."""
    match = pattern.fullmatch(topic)
    return "/".join(filter(None, match.groups())) if match else ""


@lru_cache(maxsize=4096)
def topic_level(stream: str) -> str:
    """A stream's name as one level of a topic: percent-encoded where it would mean something else."""
    return "".join(
        quote(c, safe="", errors="surrogatepass") if c in "/+#%" or not c.isprintable() else c
        for c in stream[:_LONGEST_NAME]
    )


def event_topic(prefix: str, stream: str, kind: str) -> str:
    """Where an event is published. Those of the service itself have no stream."""
    return "/".join(filter(None, (prefix.rstrip("/"), topic_level(stream), kind)))


def record_topic(template: str, stream: str) -> str:
    """Where a vehicle would publish: the URL's topic, with its stream's name in place of a `+`."""
    return template.replace("+", topic_level(stream))
