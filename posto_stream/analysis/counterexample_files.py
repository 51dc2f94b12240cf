"""Reading counterexamples back, saved bare or inside events."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from posto_stream.errors import InputError, located
from posto_stream.events import Counterexample

FORMAT = 1


def read_counterexamples(path: Path) -> list[tuple[Counterexample, str | None]]:
    """Each with the stream of its event, from one JSON object or from one a line."""
    with located(path):
        try:
            found = list(_among(_objects(path.read_text(encoding="utf-8-sig"))))
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"not a counterexample: {error}") from None
        if not found:
            raise InputError("it holds no counterexample")
        return found


def _objects(text: str) -> list[Any]:
    try:
        return [msgspec.json.decode(text)]
    except msgspec.DecodeError as error:
        if "trailing characters" not in str(error):
            raise
        return msgspec.json.Decoder().decode_lines(text)


def _among(objects: list[Any]) -> Iterator[tuple[Counterexample, str | None]]:
    last = None
    for each in objects:
        if isinstance(each, dict) and (data := each if "states" in each else each.get("counterexample")):
            counterexample = msgspec.convert(data, Counterexample)
            if counterexample.format > FORMAT:
                raise InputError(f"its format, {counterexample.format}, is from a newer posto-stream")
            if counterexample != last:  # a verdict and its incident hold the same one
                yield (last := counterexample), each.get("stream")
