"""A sender's timestamps as seconds."""

import re
import warnings
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from posto_stream.ingest.fields import number
from posto_stream.ingest.mapping import TimeConfig

_PER_SECOND = {"h": 1 / 3600, "min": 1 / 60, "s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9, "step": 1.0}
_SPELLINGS = {
    "s": "s|secs?|seconds",
    "ms": "ms|msecs?|millis|milliseconds",
    "us": "us|µs|usecs?|micros|microseconds",
    "ns": "ns|nsecs?|nanos|nanoseconds",
}
_STAMP_KEYS = (("sec", "nanosec"), ("secs", "nsecs"), ("sec", "nsec"), ("seconds", "nanos"))
_EPOCH_SECONDS = (9e8, 4.2e9)  # the years 1998 to 2103
_SPREADSHEET_EPOCH = 25569  # its number for 1 January 1970
_SPREADSHEET_DAYS = (36526, 73051)  # the years 2000 to 2099
_SET_UNIT = "set `unit` under [time] (for fit, --time-unit)"
_NUMERIC_DATE = re.compile(r"\s*(\d\d?)[-/.](\d\d?)[-/.]\d\d")


def unit_in_name(field: str) -> str | None:
    """`time_boot_ms`, `TimeUS` and `time (s)` say what they count."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", field).lower())
    return next(
        (unit for unit, forms in _SPELLINGS.items() if words and re.fullmatch(forms, words[-1])), None
    )


class Clock:
    def __init__(self, config: TimeConfig) -> None:
        self._format = config.format
        self._zone = UTC if config.zone == "UTC" else ZoneInfo(config.zone)
        self._unit = config.unit or unit_in_name(config.field or "")
        # What earlier stamps have settled, for one that is ambiguous alone.
        self._evident_unit: str | None = None
        self._day_first: bool | None = None
        self._last_count = 0.0

    def seconds(self, stamp: Any) -> float:
        """Raises ValueError, which says what to set, rather than guess."""
        if self._format and type(stamp) in (str, int):
            stamp = datetime.strptime(str(stamp).strip(), self._format)
        elif type(stamp) is str:
            try:
                stamp = int(stamp) if stamp.strip().isdecimal() else number(stamp)
            except ValueError:
                stamp = self._date(stamp.strip())
        if isinstance(stamp, datetime):
            seconds = (stamp if stamp.tzinfo else stamp.replace(tzinfo=self._zone)).timestamp()
        elif type(stamp) is dict:
            seconds = _ros_stamp(stamp)
        elif self._unit == "days":
            since = timedelta(days=number(stamp) - _SPREADSHEET_EPOCH)
            seconds = round((datetime(1970, 1, 1, tzinfo=self._zone) + since).timestamp(), 3)
        else:
            seconds = number(stamp) / _PER_SECOND[self._unit or self._unit_of(stamp)]
        if not abs(seconds) < 1e12:
            raise ValueError(f"{repr(stamp)[:60]} is out of range; is `unit` under [time] right?")
        return seconds

    def _unit_of(self, count: float) -> str:
        for unit in _SPELLINGS:
            if _EPOCH_SECONDS[0] < count / _PER_SECOND[unit] < _EPOCH_SECONDS[1]:
                self._evident_unit = unit
                return unit
        if not self._evident_unit and type(count) is float and count:
            self._evident_unit = "s"  # finer units are counted in whole numbers
        last, self._last_count = self._last_count, count
        if _SPREADSHEET_DAYS[0] < count < _SPREADSHEET_DAYS[1] and 0 < count - last < 8e-4:
            raise ValueError(f'{count} could count "s", or "days" as a spreadsheet does: {_SET_UNIT}')
        if count and not self._evident_unit:
            raise ValueError(f'{count} could count "s", "ms", "us", "ns" or "step": {_SET_UNIT}')
        return self._evident_unit or "s"

    def _date(self, text: str) -> datetime:
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
        from dateutil import parser

        day_first = False
        if parts := _NUMERIC_DATE.match(text):
            first, second = int(parts[1]), int(parts[2])
            if max(first, second) > 12:
                self._day_first = first > 12
            elif first != second and self._day_first is None:
                raise ValueError(
                    f"{text[:60]!r} could start with the day or the month: "
                    'set `format` under [time], such as "%d/%m/%Y %H:%M:%S"'
                )
            day_first = bool(self._day_first)
        try:
            # With one colon, 12:30 could be minutes and seconds.
            if len(text) > 60 or not re.search(r"\d:\d\d:\d|\d{4}.*\d:\d\d", text):
                raise ValueError
            with warnings.catch_warnings(action="error"):  # an unknown zone is only a warning
                return parser.parse(text, default=datetime(1970, 1, 1), dayfirst=day_first)
        except (ValueError, ArithmeticError, Warning):
            raise ValueError(f"{text[:60]!r} is not a date with a time: set `format` under [time]") from None


def _ros_stamp(stamp: dict[str, Any]) -> float:
    for whole, fraction in _STAMP_KEYS:
        if whole in stamp and fraction in stamp:
            return number(stamp[whole]) + number(stamp[fraction]) / 1e9
    raise ValueError("a stamp in two parts has sec and nanosec, or secs and nsecs")
