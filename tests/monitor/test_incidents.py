import pytest

from posto_stream.model.loading import load_model
from posto_stream.monitor.monitor import Monitor
from posto_stream.monitor.settings import Settings
from posto_stream.replay.logs import read_log
from tests.monitor.small_models import around, pushed, walk

DROPOUT = [around(t) for t in (0, 2, 32, *range(34, 80, 2))]


def test_an_incident_opens_with_a_counterexample_and_closes_while_the_verdict_remembers():
    verdicts, changes = pushed(walk(), DROPOUT)
    assert [(each.id, each.status) for each in changes] == [(1, "opened"), (1, "closed")]
    assert (changes[0].start, changes[0].end) == (2, 32)
    assert [each.t for each in verdicts if each.counterexample] == [32]
    assert 2 < changes[0].counterexample.violation.t < 32
    assert (verdicts[-1].verdict, verdicts[-1].now, verdicts[-1].cause) == ("UNSAFE", "SAFE", "trajectory")
    assert verdicts[-1].risk > 0.01


def test_one_excursion_is_one_incident_and_the_next_is_another():
    calm = [around(t) for t in range(62, 120, 2)]
    _, changes = pushed(walk(), [around(0), around(20), around(40), around(60), *calm, around(150)])
    assert [(each.id, each.status) for each in changes if each.status != "updated"] == [
        (1, "opened"),
        (1, "closed"),
        (2, "opened"),
    ]
    assert [(each.start, each.end) for each in changes if each.status == "closed"] == [(0, 60)]


def test_a_measured_violation_escalates_the_open_incident():
    verdicts, changes = pushed(walk(), [around(0), around(16), around(24, 2.8), around(25, 3.6)])
    assert [each.cause for each in verdicts] == [None, "trajectory", "record", "measured"]
    assert {each.id for each in changes} == {1}
    assert (changes[0].severity, changes[-1].severity, changes[-1].cause) == (
        "warning",
        "critical",
        "measured",
    )


@pytest.mark.parametrize(("critical_risk", "severity"), [(0.01, "critical"), (0.9, "warning")])
def test_severity_follows_the_configured_risk(critical_risk, severity):
    _, changes = pushed(walk(), DROPOUT[:3], settings=Settings(critical_risk=critical_risk))
    assert changes[0].severity == severity


@pytest.mark.parametrize("seed", range(5))
def test_a_later_record_withdraws_what_it_rules_out(shared, seed):
    folder = shared / "cases" / "verdicts" / "withdrawn"
    verdicts, changes = pushed(load_model(folder / "model.json"), read_log(folder / "log.lg"), seed=seed)
    assert [each.status for each in changes] == ["opened", "withdrawn"]
    assert verdicts[-1].verdict == "SAFE"


def test_a_lone_counterexample_outlives_any_resampling():
    """The risk is about 0.1%, and the later records say nothing of it but thin the pool at every step."""
    records = [around(0), around(8), *(around(t, half_width=0.2) for t in range(9, 70))]
    found = 0
    for seed in range(12):
        verdicts, changes = pushed(walk(2.6), records, seed=seed)
        assert "withdrawn" not in {each.status for each in changes}
        if verdicts[1].verdict == "UNSAFE":
            found += 1
            assert {each.verdict for each in verdicts[1:]} == {"UNSAFE"}
    assert found >= 6


def test_a_reset_closes_the_incidents_and_forgets_the_verdict():
    monitor = Monitor(walk())
    assert [monitor.push(record).verdict for record in DROPOUT[:3]][-1] == "UNSAFE"
    monitor.reset()
    assert [each.status for each in monitor.changes] == ["closed"]
    verdict = monitor.push(around(5))
    assert (verdict.verdict, verdict.since, verdict.exact) == ("SAFE", 5, True)
