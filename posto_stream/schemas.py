"""Checking parsed files against their schemas, with messages that name the key."""

import re
import reprlib
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from posto_stream.errors import InputError, printable, suggestion

Schema = TypeVar("Schema")

_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\[\.\.\.\]")
_UNKNOWN_KEY = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_MISSING_KEY = re.compile(r"Object missing required field `(.*)`")
_WRONG_TYPE = re.compile(r"Expected `([^`]*)`([^,]*)(?:, got (?:`\w+`|\d+))?")
_TYPES = {
    "float": "a number", "int": "a whole number", "str": "text", "bool": "true or false",
    "array": "a list", "object": "keys with values",
}  # fmt: skip


def convert(data: Any, schema: type[Schema]) -> Schema:
    """`data` as an instance of `schema`, or an InputError that says which key is wrong and why."""
    try:
        return msgspec.convert(data, schema)
    except UnicodeEncodeError as error:
        raise InputError(f"the key {reprlib.repr(error.object)} is not valid Unicode") from None
    except msgspec.ValidationError as error:
        problem, path = _split(str(error), data)
    place, value, kind = "", data, inspect.type_info(schema)
    # msgspec writes every mapping key as [...], so follow its path through the data to learn the key.
    for name, index in _STEP.findall(path):
        kinds = list(_alternatives(kind))
        if name:
            fields = (field for each in kinds for field in getattr(each, "fields", ()))
            kind = next((field.type for field in fields if field.encode_name == name), kind)
        elif index:
            kind = next((each.item_type for each in kinds if hasattr(each, "item_type")), kind)
        else:
            name = _first_wrong_key(data, schema, value)
            kind = next((each.value_type for each in kinds if hasattr(each, "value_type")), kind)
        place += f"[{index}]" if index else f".{printable(name)}"
        value = value[int(index)] if index else value.get(name)
    kinds = list(_alternatives(kind))
    if unknown := _UNKNOWN_KEY.fullmatch(problem):
        keys = [field.encode_name for each in kinds for field in getattr(each, "fields", ())]
        misplaced = unknown[1] in getattr(schema, "__struct_encode_fields__", ())
        hint = suggestion(unknown[1], keys) + "; or move it to the top level" * misplaced
        problem = f"unknown key {unknown[1]!r}{hint}"
    elif missing := _MISSING_KEY.fullmatch(problem):
        problem = f"the key {missing[1]!r} is missing"
    elif wrong := _WRONG_TYPE.fullmatch(problem):
        wanted = " or ".join(_TYPES.get(each, each) for each in wrong[1].split(" | ") if each != "null")
        problem = f"expected {wanted}{wrong[2]}, found {'null' if value is None else reprlib.repr(value)}"
    elif problem.startswith("Invalid enum value"):
        choices = [str(choice) for each in kinds for choice in getattr(each, "values", ())]
        problem = f"unknown value {value!r}{suggestion(str(value), choices)}"
    raise InputError(f"{place.lstrip('.')}: {problem}" if place else problem)


def _split(message: str, data: Any) -> tuple[str, str]:
    """msgspec's problem and its path. An unknown key may itself read like a path."""
    if (unknown := _UNKNOWN_KEY.fullmatch(message)) and unknown[1] in data:
        return message, ""
    problem, mark, path = message.rpartition(" - at `$")
    return (problem, path.removesuffix("`")) if mark else (message, "")


def _alternatives(kind: inspect.Type) -> Iterator[inspect.Type]:
    if isinstance(kind, inspect.Metadata):
        yield from _alternatives(kind.type)
    elif isinstance(kind, inspect.UnionType):
        for each in kind.types:
            yield from _alternatives(each)
    else:
        yield kind


def _first_wrong_key(data: Any, schema: type, mapping: dict[str, Any]) -> str:
    """The key of `mapping`, a part of `data`, up to which it takes to get the same error."""

    def problem() -> str:
        try:
            msgspec.convert(data, schema)
        except msgspec.ValidationError as error:
            return str(error)
        return ""

    def fails_with(count: int) -> bool:
        mapping.clear()
        mapping.update(items[: count + 1])
        return problem() == whole

    items, whole = list(mapping.items()), problem()
    wrong = bisect_left(range(len(items)), True, key=fails_with)
    mapping.update(items)
    return items[wrong][0]
