import pytest

from posto_stream.replay.pacing import LONGEST_WAIT, Pacer


def due_times(stamps, speed):
    pacer, now, times = Pacer(speed), 100.0, []
    for stream, seconds in stamps:
        now += pacer.delay(stream, seconds, now)
        times.append(now - 100)
    return times


def test_streams_on_different_clocks_keep_their_own_spacing():
    stamps = [("a", 0), ("b", 5000), ("a", 10), ("b", 5010), ("b", 5030), ("a", 40)]
    assert due_times(stamps, 10) == pytest.approx([0, 0, 1, 1, 3, 4])


def test_a_late_sleep_is_made_up_for():
    pacer = Pacer(1)
    assert [pacer.delay("a", 0, 50), pacer.delay("a", 1, 51.5), pacer.delay("a", 2, 51.6)] == pytest.approx(
        [0, 0, 0.4]
    )


def test_a_long_silence_is_cut_and_a_reboot_goes_on_at_the_same_pace():
    stamps = [("a", seconds) for seconds in (0, 1e9, 1e9 + 1, 0, 2)]
    assert due_times(stamps, 1) == pytest.approx([0, *(LONGEST_WAIT + each for each in (0, 1, 1, 3))])
