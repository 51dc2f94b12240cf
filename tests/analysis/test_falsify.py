import json
import math
from pathlib import Path

import numpy as np
import pytest

from benchmarks.falsification import CASES, measure
from posto_stream import Record
from posto_stream.analysis.falsify.search import falsify
from posto_stream.analysis.verify import verify
from posto_stream.model.loading import model_from_dict

VEHICLE = Path(__file__).parents[2] / "configs" / "vehicle.json"
WALK = {"state_vars": ["x"], "initial": {"x": 0}, "ranges": {"e": [-1, 1]}, "equations": {"x'": "x + e"}}


def walk(*unsafe, **more):
    return model_from_dict(WALK | {"safety_constraints": [{"unsafe": each} for each in unsafe]} | more)


@pytest.mark.parametrize("name", CASES)
def test_a_risk_near_one_in_ten_million(name):
    tally = measure(CASES[name], 5)
    assert 0.8e-7 < tally.risk < 1.4e-7
    assert tally.accepted == 5
    assert tally.runs < tally.blind_runs / 100
    assert 1 / 3 < np.median(tally.estimates) / tally.risk < 3


def test_each_limit_has_its_own_risk_and_overlaps_count_once():
    found = falsify(walk("x > 0.5", "x > 0.8", "x < -0.9", "x > 2"), steps=1)
    for finding, risk in zip(found.findings, [0.25, 0.1, 0.05], strict=False):
        assert finding.risk == pytest.approx(risk, abs=4 * math.sqrt(3 * risk / 3072))
    assert found.risk == pytest.approx(0.3, abs=4 * math.sqrt(3 * 0.3 / 3072))
    assert not found.findings[3].violated and found.findings[3].robustness == pytest.approx(1, abs=1e-3)
    assert found.counterexample.violation.constraint == "x > 0.5"


def test_what_is_too_rare_to_estimate_is_still_found():
    model = walk("x > 49.5")
    found = falsify(model, steps=50)
    assert found.risk is None and found.findings[0].risk_below < 1e-3
    assert verify(found.counterexample, model).accepted


def test_a_log_can_rule_a_violation_out_or_not_fit():
    model, start = walk("x > 4"), Record(0, {"x": 0})
    assert falsify(model, [start], steps=8).verdict == "UNSAFE"
    found = falsify(model, [start, Record(8, {"x": (-1.1, -1)})])
    assert found.verdict == "UNKNOWN" and 1 <= found.robustness < 1.05  # three steps up, five down
    assert "does not explain the log" in falsify(model, [start, Record(2, {"x": (3, 3.5)})]).detail


def test_the_seed_fixes_the_result():
    first, again, other = (falsify(walk("x > 6"), steps=10, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_inputs_are_searched_in_segments(cli, tmp_path):
    path, saved = tmp_path / "push.json", tmp_path / "found.json"
    changes = {"inputs": {"u": 0}, "equations": {"x'": "x + u + e/100"}}
    path.write_text(json.dumps(WALK | changes | {"properties": {"p": "G(x > 9 -> G[0,10](x > 1))"}}))
    assert cli("falsify", path, "--steps", 20).status == 3
    assert (
        cli("falsify", path, "--steps", 20, "--set", "u=-1:1", "--segments", 2, "--save", saved).status == 1
    )
    first, second = dict.fromkeys(json.loads(saved.read_text())["inputs"]["u"])
    assert first > 0.89 and second < -0.79
    assert cli("verify", saved, "--model", path, "--set", "u=-1:1").status == 0


def test_a_python_model(cli, tmp_path):
    code = tmp_path / "drift.py"
    code.write_text("import random\n\ndef step(state):\n    return [state[0] + random.uniform(-1, 1)]\n")
    model = ("--states", "x", "--constraints", "x > 5", "--set", "x=0")
    result = cli("falsify", f"{code}:step", *model, "--steps", 8, "--save", tmp_path / "found.json", "--json")
    exact = (1.5**8 - 8 * 0.5**8) / math.factorial(8)  # at the last step, which is most of it
    assert exact / 2 < result.json[0]["risk"] < 3 * exact
    assert cli("verify", tmp_path / "found.json", "--model", f"{code}:step", *model).status == 0


def test_the_vehicle_fails_only_with_the_wrong_gain(cli):
    (found,) = (result := cli("falsify", VEHICLE, "--set", "gain=4", "--steps", 3, "--json")).json
    assert result.status == 1 and found["counterexample"]["noise"]["gust"] in ([1] * 3, [-1] * 3)
    assert found["risk"] == pytest.approx(2 / 27, rel=0.4)
    result = cli("falsify", VEHICLE, "--steps", 20)
    assert result.status == 3 and "not found; least robustness 0" in result.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--steps", "0"], "1 to 1,000,000 steps"),
        (["--steps", "1.5"], "must be whole"),
        (["--steps", "nan"], "steps"),
        (["--steps", "900000"], "random draws"),
        (["--budget", "nan"], "budget"),
        (["--stream", "a"], "need --log"),
        (["--save", "nowhere/found.json"], "no folder"),
        (["--set", "gian=4"], "did you mean 'gain'"),
    ],
)
def test_bad_input(cli, flags, message):
    result = cli("falsify", VEHICLE, *flags)
    assert result.status == 2 and message in result.err
