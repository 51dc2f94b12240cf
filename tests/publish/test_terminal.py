import io
import math

import pytest
from rich.cells import cell_len
from rich.console import Console

from posto_stream.events import Alarm, Forecast, PropertyVerdict, Reject, Status
from posto_stream.publish.lines import percent
from posto_stream.publish.screen import sparkline
from posto_stream.publish.terminal import LiveView, plain_line
from tests.transports import incident, verdict

ODD = "[/red]\x1b[2J:smile:"
SHOWN = r"[/red]\x1b[2J:smile:"


def screen(events, width=100, height=24, share_read=None):
    console = Console(file=io.StringIO(), width=width, height=height)
    view = LiveView("jet", console)
    for event in events:
        view.observe(event)
    if share_read is not None:
        view.progress(share_read)
    console.print(view)
    return console.file.getvalue()


def test_one_stream_shows_its_verdict_forecast_properties_and_incidents():
    settles = {"settles": PropertyVerdict("SAFE", "SAFE", 0, 0, math.inf, True)}
    unsafe = verdict(
        t=9, now="UNSAFE", cause="trajectory", forecast=Forecast(50, 0.5, 12), properties=settles
    )
    text = screen([verdict(), incident("opened"), unsafe])
    for expected in (
        "UNSAFE",
        "t=9",
        "not observed",
        "25% of 1,200",
        "50% within 50",
        "pending",
        "incident 1 opened",
    ):
        assert expected in text


def test_a_long_entry_wraps_where_there_is_room():
    assert "risk 25%)" in screen([verdict(), incident("opened")], width=60)


def test_a_silent_stream_shows_nothing_safe():
    text = screen([verdict(), Status("rover", 1, "stale", now="UNKNOWN", cause="stale")])
    assert "the stream is silent" in text
    assert "SAFE" not in text


def test_a_property_that_was_violated_earlier_says_so():
    properties = {"settles": PropertyVerdict("UNSAFE", "SAFE", 1, 0, 0.5, False)}
    assert "SAFE  settles  risk 0%  robustness 0.5  so far UNSAFE" in screen([verdict(properties=properties)])


def test_progress_shows_only_for_a_recording_and_never_rounds_up():
    assert "99% read" in screen([verdict()], share_read=0.999)
    assert "% read" not in screen([verdict()])


def test_a_fleet_shows_the_worst_first():
    events = [verdict(f"calm-{number}") for number in range(200)] + [
        Status("quiet", None, "stale", now="UNKNOWN", cause="stale"),
        verdict("risky", now="UNSAFE", cause="trajectory", risk_now=0.01),
        verdict("riskier", now="UNSAFE", cause="trajectory", risk_now=0.1),
    ]
    lines = screen(events).splitlines()
    assert "203 streams  2 UNSAFE  1 UNKNOWN  200 SAFE" in lines[1]
    assert [line.split()[1] for line in lines[3:7]] == ["riskier", "risky", "quiet", "calm-0"]


@pytest.mark.parametrize("streams", [0, 1, 2, 50])
@pytest.mark.parametrize(("width", "height"), [(12, 6), (40, 10), (80, 24), (200, 60)])
def test_the_view_fits_the_terminal(streams, width, height):
    events = [verdict("ロボット" * 20 + str(number), t) for number in range(streams) for t in range(3)]
    events += [Status("", None, f"note-{number}", "long " * 99) for number in range(20)]
    lines = screen(events, width, height).splitlines()
    assert len(lines) <= height
    assert {cell_len(line) for line in lines[:-1]} == {width}


@pytest.mark.parametrize("others", [[], [verdict()]])
def test_names_stay_text(others):
    events = [verdict(ODD), Alarm(ODD, 1, "record", ODD, {ODD: (0, 1)}, -1), Reject(ODD, None, "syntax", ODD)]
    for text in [screen(others + events), *map(plain_line, events)]:
        assert SHOWN in text
        assert "\x1b" not in text


def test_a_flood_of_rejects_hides_no_incident():
    text = screen([incident("opened"), *(Reject(str(n), None, "syntax", "?") for n in range(100))])
    assert "incident 1 opened" in text
    assert "100 rejected" in text


def test_the_sparkline_marks_violations_and_unknowns():
    assert "".join(run.text for run in sparkline([9, 1, 0.5, 0, -1, math.nan], 5)[0]) == "▇▄▁▼·"


def test_a_risk_never_rounds_to_none_or_to_certainty():
    assert [percent(share) for share in (0, 1e-9, 0.123, 0.99999, 1)] == [
        "0%",
        "<0.1%",
        "12.3%",
        ">99.9%",
        "100%",
    ]
