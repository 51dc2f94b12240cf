"""Properties through the whole monitor, against plain rejection sampling in NumPy."""

import json
import math

import numpy as np
import pytest

from posto_stream import Monitor, Record, Settings, check, load_model
from posto_stream.analysis.verify import verify
from posto_stream.model.loading import model_from_dict
from posto_stream.replay.logs import write_log

PROPERTIES = {
    "returns": "G(x > 1 -> F[0,2s](x < 1))",
    "no_lurch": "G(x > 1.5 -> not O[1,2](x < 0.2))",
    "calm": "G(e > 0.9 -> X(e < 0.8))",
    "fenced": "G(polyhedron([[1, 1]], [x, u], [30]))",
}
WALK = {
    "state_vars": ["x"],
    "ranges": {"e": [-1, 1]},
    "inputs": {"u": 0},
    "equations": {"x'": "x + e"},
    "step_seconds": 0.5,
}
BOXES = {0: (-0.5, 0.5), 3: (0, 2), 6: (0, 2), 9: (-0.5, 1.5), 12: (-1, 1)}
LOG = [Record(t, {"x": box}) for t, box in BOXES.items()]


def walk(**properties):
    return model_from_dict(WALK | {"properties": properties})


def around(*readings):
    return [Record(t, {"x": (x - 0.2, x + 0.2)}) for t, x in readings]


def pushed(model, records, **options):
    monitor = Monitor(model, **options)
    return [monitor.push(record) for record in records]


@pytest.fixture(scope="module")
def model():
    return walk(**PROPERTIES)


@pytest.fixture(scope="module")
def true_risks():
    """By record and property: the share of the runs valid so far whose violation is certain by then."""
    generator = np.random.default_rng(0)
    e = generator.uniform(-1, 1, (12, 400_000))
    x = np.cumsum(np.vstack([generator.uniform(*BOXES[0], (1, e.shape[1])), e]), axis=0)
    valid, risks = np.ones(e.shape[1], bool), {}
    for t, (low, high) in BOXES.items():
        valid &= (low <= x[t]) & (x[t] <= high)
        failures = {
            "returns": [(x[k : k + 5] > 1).all(axis=0) for k in range(t - 3)],
            "no_lurch": [(x[k] > 1.5) & (x[max(0, k - 2) : k] < 0.2).any(axis=0) for k in range(t + 1)],
            "calm": [(e[k] > 0.9) & (e[k + 1] > 0.8) for k in range(t - 1)],
            "fenced": [],
        }
        risks[t] = {
            name: np.any([valid & False, *each], axis=0)[valid].mean() for name, each in failures.items()
        }
    return risks


def assert_near(found, truth):
    error = math.sqrt(truth * (1 - truth) * (1 / (1146 * len(found)) + 1 / 40_000))
    assert np.mean(found) == pytest.approx(truth, abs=4 * error)


def test_each_property_has_the_risk_that_rejection_gives(model, true_risks):
    runs = [pushed(model, LOG, seed=seed) for seed in range(20)]
    for position, t in enumerate(BOXES):
        for name, truth in true_risks[t].items():
            found = [run[position].properties[name] for run in runs]
            assert_near([each.risk for each in found], truth)
            if not 0 < truth < 0.01:
                assert {each.verdict for each in found} == {"UNSAFE" if truth else "SAFE"}


def test_a_whole_log_gives_each_property_its_risk_robustness_and_counterexample(model, true_risks):
    verdicts = [check(model, LOG, seed=seed) for seed in range(10)]
    for name, truth in true_risks[12].items():
        assert_near([verdict.properties[name].risk for verdict in verdicts], truth)
        own = verdicts[0].properties[name]
        assert (own.robustness < 0) == bool(own.counterexample) == bool(truth)
        if truth:
            assert own.counterexample.violation.property == name
            assert verify(own.counterexample, model, LOG).accepted
    highest = 30 - math.sqrt(2) * verdicts[0].properties["fenced"].robustness
    assert 2.5 < highest < 3  # between t=3 and t=6, not in the last stretch


def test_a_deadline_is_pending_twice_and_then_decided_for_the_first_sample():
    data = WALK | {"ranges": {"e": [-9, 9]}, "properties": {"p": "F[2,2](x > 0)"}}
    records = [Record(t, {"x": x}) for t, x in enumerate([-1, -1, 4])]
    found = [verdict.to_dict()["properties"]["p"] for verdict in pushed(model_from_dict(data), records)]
    assert [(each["pending"], each["robustness"], each.get("t")) for each in found] == [
        (True, None, None),
        (True, None, None),
        (False, pytest.approx(4), 0),
    ]


def test_a_checkpoint_keeps_open_obligations(model):
    records = around(
        (0, 0), (2, 1), (3, 1.5), (4, 1.5), (5, 1.5), (6, 1.5), (7, 1.5), (8, 15), (9, 15), (10, 15)
    )
    expected = [verdict.to_dict() for verdict in pushed(model, records, seed=3)]
    monitor, found = Monitor(model, seed=3), []
    for record in records:
        monitor = Monitor.restore(model, monitor.save())
        found.append(monitor.push(record).to_dict())
    assert found == expected
    returns = [each["properties"]["returns"] for each in found]
    assert (returns[3]["pending"], returns[3]["verdict"], returns[6]["risk_now"]) == (True, "SAFE", 1)


def test_a_late_record_can_meet_an_obligation():
    model, records = walk(p="G(x > 1 -> F[0,4](x < 1))"), around((0, 1.5), (3, 1.5), (2, 0.7), (4, 1.5))
    assert pushed(model, [*records[:2], records[3]])[-1].verdict == "UNSAFE"
    assert pushed(model, records)[-1].verdict == "SAFE"


def test_an_obligation_longer_than_the_samplers_memory_survives_refills():
    model = walk(p="G(x > 1 -> F[0,300](x < -50))")
    records = around((0, 0), (1, 0.5), *((t, 1.4) for t in range(2, 304, 2)))
    monitor = Monitor(model)
    verdicts = [monitor.push(record) for record in records[:-1]]
    verdicts.append(Monitor.restore(model, monitor.save()).push(records[-1]))
    assert {(each.verdict, each.properties["p"].pending) for each in verdicts[2:-1]} == {("SAFE", True)}
    assert (verdicts[-1].now, verdicts[-1].risk_now) == ("UNSAFE", 1)
    assert verify(verdicts[-1].counterexample, model, records).accepted


GLITCH = around((0, 2), (2, 3), (4, 4), (6, 15), (8, 15), (10, 15), (12, 15))


@pytest.mark.parametrize(
    ("text", "afterwards"),
    [
        ("G(x > 3 -> F[0,6](x < 3))", ["UNKNOWN", "UNKNOWN", "UNKNOWN", "UNSAFE"]),
        ("G(x > 30 -> F[0,6](x < 20))", ["UNKNOWN", "SAFE", "SAFE", "SAFE"]),
        ("G(x > 3 -> O(x < 3))", ["UNKNOWN"] * 4),
        ("F[0,4](x < 3)", ["UNKNOWN", "SAFE", "SAFE", "SAFE"]),
        ("G[0,8](x < 10)", ["UNSAFE", "UNSAFE", "SAFE", "SAFE"]),
        ("G(e < 1 and x < 20 -> O[0,1](e > -2))", ["UNKNOWN", "SAFE", "SAFE", "SAFE"]),
    ],
)
def test_what_a_mismatch_makes_the_monitor_forget_is_unknown(text, afterwards):
    model = walk(p=text)
    verdicts = pushed(model, GLITCH)
    assert [each.now for each in verdicts[3:]] == afterwards
    assert [each.properties["p"].now for each in verdicts[3:]] == afterwards
    paths = [each.counterexample for each in verdicts if each.counterexample]
    assert [verify(path, model, GLITCH).accepted for path in paths] == [True] * ("UNSAFE" in afterwards)


def test_a_reboot_starts_a_property_again():
    again = [Record(0, {"x": (5, 6)}, handling="gap"), Record(2, {"x": (5, 6)})]
    found = pushed(walk(p="F[0,2](x < 1)"), around((100, 0), (102, 0)) + again)
    assert [(each.now, each.properties["p"].t) for each in found] == [
        ("SAFE", None),
        ("SAFE", 100),
        ("UNKNOWN", None),
        ("UNSAFE", 0),
    ]


def test_a_streamed_check_keeps_a_counterexample_for_each_property(model):
    records = [Record(3 * k, {"x": (0, 1.6)}) for k in range(60)]
    verdict = check(model, records, settings=Settings(budget=200_000))
    assert not verdict.exact
    for name, own in verdict.properties.items():
        assert (own.verdict == "UNSAFE") == (own.robustness < 0) == (name != "fenced")
        assert name == "fenced" or verify(own.counterexample, model, records).accepted


def test_the_commands_report_properties_and_verify_their_counterexamples(cli, tmp_path):
    path, log, config = tmp_path / "walk.json", tmp_path / "walk.lg", tmp_path / "walk.toml"
    path.write_text(json.dumps(WALK | {"properties": PROPERTIES}))
    config.write_text("[monitor]\nhorizon = 5\n")
    write_log(log, [Record(t, (box,)) for t, box in BOXES.items()])
    given = ("--model", path, "--log", log)

    live = cli("replay", log, "--model", path, "--config", config, "--json")
    expected = pushed(load_model(path), LOG, settings=Settings(horizon=5))
    assert live.status == 1
    assert [each for each in live.json if each["type"] == "verdict"] == [each.to_dict() for each in expected]
    opened = [each for each in live.json if each.get("status") == "opened"]
    assert {each["property"] for each in opened} == PROPERTIES.keys() - {"fenced"}
    for incident in opened:
        (tmp_path / "incident.json").write_text(json.dumps(incident))
        assert cli("verify", tmp_path / "incident.json", *given).status == 0

    whole = cli("checkSafety", *given, "--no-plots", "--out", tmp_path / "out")
    assert whole.status == 1
    assert "returns: UNSAFE, risk" in whole.out and "fenced: SAFE, robustness 19." in whole.out
    verified = [cli("verify", saved, *given).out for saved in (tmp_path / "out").iterdir()]
    assert sorted(line.split("; ")[1].split()[0] for line in verified if line.startswith("ACCEPTED")) == [
        "calm",
        "no_lurch",
        "returns",
    ]
