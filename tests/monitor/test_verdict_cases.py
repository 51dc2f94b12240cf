import pytest

from benchmarks.verdict_cases import rules
from posto_stream.model.loading import load_model
from posto_stream.monitor.monitor import Monitor
from posto_stream.replay.logs import read_log

SHARES = {
    **dict.fromkeys(["hindsight", "late-start", "not-a-number", "tight-sensors", "withdrawn"], 0.04),
    **dict.fromkeys(["glitch", "noise-free"], 0.01),
    **dict.fromkeys(["hindsight-long", "kept"], 0.05),
    "rare": 0.2,
}


@pytest.mark.parametrize("name", SHARES)
def test_case_holds(shared, name):
    figures = list(rules(shared / "cases" / "verdicts" / name, SHARES[name]))
    assert len(figures) > 1
    assert [figure for figure in figures if not figure.met] == []


def test_four_precise_sensors_explain_every_record(shared):
    monitor = Monitor(load_model(shared / "posto" / "model5.json"))
    verdicts = [monitor.push(record) for record in read_log(shared / "posto" / "model5.lg")]
    assert {(verdict.verdict, verdict.now) for verdict in verdicts} == {("SAFE", "SAFE")}
