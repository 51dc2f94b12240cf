"""Files of records: `.lg` lines and native JSON Lines."""

import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import IO

from posto_stream.errors import InputError
from posto_stream.ingest.payloads import format_json, format_record, parse_record, wrong_encoding
from posto_stream.records import Record

MAX_LINE = 1 << 24
_JSON_ARRAY = re.compile(rb"\[\s*(?:\{|$)")

AnyPath = str | PathLike[str]


def read_log(path: AnyPath) -> Iterator[Record]:
    """The records of a file, one at a time, in the file's order."""
    with open_bytes(path) as file:
        for number, line in numbered_lines(file, path):
            try:
                yield parse_record(line)
            except InputError as error:
                raise InputError(f"{path}, line {number}: {error}") from None


def write_log(path: AnyPath, records: Iterable[Record]) -> None:
    """JSON Lines if the name says so. Otherwise `.lg` lines, for the records that those can hold."""
    line = format_json if Path(path).suffix.lower() in (".jsonl", ".ndjson", ".json") else format_record
    with open(path, "wb") as file:
        file.writelines(line(record) + b"\n" for record in records)


def open_bytes(path: AnyPath) -> IO[bytes]:
    # Not sys.stdin's own buffer: Python aborts on exit if a thread is waiting in that.
    return open(sys.stdin.fileno(), "rb", closefd=False) if str(path) == "-" else open(path, "rb")


def is_piped(path: Path) -> bool:
    return not (path.is_file() or path.is_dir())


def numbered_lines(file: IO[bytes], path: AnyPath) -> Iterator[tuple[int, bytes]]:
    """All but empty lines and comments."""
    number = 0
    while line := file.readline(MAX_LINE):
        number += 1
        if len(line) == MAX_LINE:
            raise InputError(f"{path}, line {number}: the line is longer than {MAX_LINE:,} bytes")
        if (line := line.removeprefix(BOM_UTF8).strip()) and not line.startswith(b"#"):
            if number == 1 and (why := wrong_encoding(line)):
                raise InputError(f"{path}: {why}")
            if number == 1 and _JSON_ARRAY.match(line):
                raise InputError(f"{path}: one JSON array, not one message a line; `jq -c '.[]'` converts it")
            if number == 1 and b"\r" in line:
                raise InputError(f"{path}: its lines end in CR alone; save it with LF or CRLF")
            yield number, line
