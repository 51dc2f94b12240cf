"""CSV files, as loggers and spreadsheets write them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from posto_stream.errors import InputError
from posto_stream.ingest.fields import is_blank
from posto_stream.replay.entries import Entry, Progress

DELIMITERS = ",;\t|"
PREAMBLE = 100
"""The header must be among this many lines."""

_DECIMAL_COMMA = re.compile(r"[-+]?(?:\d+|\d{1,3}(?:[.\s]\d{3})+),\d+(?:[eE][-+]?\d+)?")
_DECIMAL_POINT = re.compile(r"[-+]?\d{1,3}(?:[,\s]\d{3})+\.\d+")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NUMBER_OR_DATE = re.compile(r"^\W*\d[\d.,]*$|\d\d")


def read_table(path: Path, wanted: Collection[str], progress: Progress) -> Iterator[Entry]:
    """Rows by column name. A column that differs from a `wanted` one only in case takes its name."""
    size = path.stat().st_size
    with (
        open(path, "rb") as raw,
        io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), "replace", newline="") as file,
    ):
        start = list(islice(file, PREAMBLE))
        try:
            delimiter, skipped = _layout(start, wanted)
        except csv.Error as error:
            raise InputError(f"{path}: not a table: {error}") from None
        rows = csv.reader(
            chain(start[skipped:], file), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            header = next(rows, [])
            names = _names(header, wanted)
            cells = _Cells(delimiter, start[skipped + 1 :])
            for row in rows:
                if not rows.line_num % 512 and size:
                    progress(raw.tell() / size)
                if not any(map(str.strip, row)) or row == header or row[0].startswith("#"):
                    continue
                if rows.line_num == 2 and not any(_NUMBER_OR_DATE.search(cell.strip()) for cell in row):
                    continue  # units, under the names
                if any(row[len(names) :]) or len(row) < len(names):
                    raise ValueError(f"the row has {len(row)} cells, but the header has {len(names)}")
                message = dict(zip(names, map(cells.value, row), strict=False))
                yield Entry(message, "", None, f"{path}, line {skipped + rows.line_num}")
        except (csv.Error, ValueError) as error:
            raise InputError(f"{path}, line {skipped + rows.line_num}: {error}") from None


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip().lstrip("#").strip().casefold())


def _layout(lines: list[str], wanted: Collection[str]) -> tuple[str, int]:
    """The delimiter and the header's line: the first with the most wanted names, else the most words."""
    plain = set(map(_plain, wanted))

    def merit(choice: tuple[str, int]) -> tuple[int, int]:
        delimiter, index = choice
        cells = next(csv.reader([lines[index]], delimiter=delimiter, skipinitialspace=True), [])
        words = [cell for cell in cells if re.match(r"[\s#%_]*[^\W\d]", cell)]
        return len(plain.intersection(map(_plain, cells))), len(words)

    choices = [(delimiter, index) for index in range(len(lines)) for delimiter in DELIMITERS]
    return max(choices, key=merit, default=(",", 0))


def _names(header: list[str], wanted: Collection[str]) -> list[str]:
    names = [cell.strip().lstrip("#").strip() for cell in header]
    while names and not names[-1]:
        names.pop()
    spelled = {_plain(name): name for name in wanted if name not in names}
    names = [name if name in wanted else spelled.get(_plain(name), name) for name in names]
    for name, count in Counter(names).items():
        if count > 1 and name in wanted:
            raise ValueError(f"{count} columns are named {name!r}")
    return names


class _Cells:
    """Cells as numbers where they are. 1,234 stays text, and so an error, until another cell shows that
    the file has decimal commas."""

    def __init__(self, delimiter: str, lines: list[str]) -> None:
        self._decimal_comma = False
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            for cell in row:
                self.value(cell)

    def value(self, cell: str) -> Any:
        cell = cell.strip().replace("−", "-")
        if cell.isdecimal():  # 007 is a name
            return cell if (cell[0] == "0" and len(cell) > 1) or len(cell) > 19 else int(cell)
        if "," in cell and _DECIMAL_COMMA.fullmatch(cell):
            self._decimal_comma = self._decimal_comma or not _GROUPED.fullmatch(cell)
            return float(re.sub(r"[.\s]", "", cell).replace(",", ".")) if self._decimal_comma else cell
        try:
            value = cell if "_" in cell else float(cell)
        except ValueError:
            value = float(re.sub(r"[,\s]", "", cell)) if _DECIMAL_POINT.fullmatch(cell) else cell
        return None if is_blank(value) else value
