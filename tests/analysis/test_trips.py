from pytest import approx

from posto_stream.analysis.trips import Moment, cut, half, usual_period
from posto_stream.records import Record


def moments(*times):
    return [Moment(time, {"x": (0, 1)}, Record(0, {})) for time in times]


def test_a_reboot_and_a_silence_cut_trips_and_leave_the_period_alone():
    stream = moments(*range(10), *(k + 0.3 for k in range(10)), *range(100, 110))
    assert usual_period([stream], "x") == approx(1)
    assert [trip[0].time for trip in cut([stream], 1, 30)] == [0, 0.3, 100]


def test_the_halves_share_no_record():
    trips = [moments(*range(10)), moments(*range(100, 120))]
    first, second = (
        [each.time for trip in half(trips, which) for each in trip] for which in ("first", "second")
    )
    assert (first, second) == ([*range(10), *range(100, 105)], [*range(105, 120)])
