from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from posto_stream.ingest.clock import Clock
from posto_stream.ingest.mapping import TimeConfig

EPOCH = 1772356502  # 2026-03-01T09:15:02Z


@pytest.mark.parametrize(
    ("stamp", "config", "seconds"),
    [
        ("2026-03-01T09:15:02.12Z", {}, EPOCH + 0.12),
        ("2026-03-01T10:15:02+01:00", {}, EPOCH),
        ("2026-03-01 09:15:02", {}, EPOCH),
        ("2026-03-01 10:15:02", {"zone": "Europe/Rome"}, EPOCH),
        ("Mar 1, 2026 9:15:02 AM", {}, EPOCH),
        ("01/03/2026 09:15:02", {"format": "%d/%m/%Y %H:%M:%S"}, EPOCH),
        ("13.03.2026 09:15:02", {}, EPOCH + 12 * 86400),
        (EPOCH, {}, EPOCH),
        (EPOCH * 10**3 + 5, {}, EPOCH + 0.005),
        (EPOCH * 10**6, {}, EPOCH),
        (str(EPOCH * 10**9), {}, EPOCH),
        (87110, {"field": "time_boot_ms"}, 87.11),
        (87110, {"field": "TimeUS"}, 0.08711),
        (46082.3854398148, {"unit": "days"}, EPOCH),
        (90, {"unit": "min"}, 5400),
        ({"secs": 12, "nsecs": 5 * 10**8}, {}, 12.5),
    ],
)
def test_stamps(stamp, config, seconds):
    assert Clock(TimeConfig(**config)).seconds(stamp) == approx(seconds, abs=1e-6)


@pytest.mark.parametrize(
    ("stamp", "message"),
    [
        ("01/03/2026 09:15:02", "could start with the day or the month"),
        (87110, 'could count "s", "ms"'),
        ("12:30", "not a date with a time"),
        ("2026-03-01 09:15:02 XYZ", "not a date with a time"),
        (1e300, "out of range"),
        ({"hours": 1}, "sec and nanosec"),
    ],
)
def test_what_is_ambiguous_is_named(stamp, message):
    with pytest.raises(ValueError, match=message):
        Clock(TimeConfig()).seconds(stamp)


def test_a_date_that_settles_the_order_serves_those_after_it():
    clock = Clock(TimeConfig())
    assert clock.seconds("28/02/2026 09:15:02") == EPOCH - 86400
    assert clock.seconds("01/03/2026 09:15:02") == EPOCH


@given(st.integers(10**12, 4 * 10**12))
def test_every_spelling_of_a_moment_agrees(milliseconds):
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC)
    for stamp in (
        moment.isoformat(),
        moment.strftime("%d %B %Y %H:%M:%S.%f"),
        milliseconds,
        milliseconds * 1000,
    ):
        assert Clock(TimeConfig()).seconds(stamp) == approx(milliseconds / 1000, abs=1e-5)


def test_a_spreadsheets_dates_are_not_taken_for_seconds():
    clock = Clock(TimeConfig())
    with pytest.raises(ValueError, match="spreadsheet"):
        [clock.seconds(46082.375 + second / 86400) for second in range(2)]
