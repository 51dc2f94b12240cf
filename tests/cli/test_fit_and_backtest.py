import json
import math
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from posto_stream.analysis.backtest import Cases, Plan
from posto_stream.analysis.scores import score

RECORDER = Path(__file__).parents[2] / "configs" / "record_drive.py"
SPEED = ("--signal", "speed=speed_kmh", "--scale", "speed=0.27778", "--tolerance", "speed=0.3")
QUICK = ("--confidence", 0.95, "--json")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(RECORDER))["main"]("drive.csv", 10)


def write_walk(sd):
    """A recording of a walk whose steps have a deviation of 0.5, and a model that says `sd`."""
    values = np.round(np.cumsum(np.random.default_rng(3).normal(0, 0.5, 2001)), 4)
    Path("walk.csv").write_text("time_s,x\n" + "".join(f"{t},{x}\n" for t, x in enumerate(values)))
    model = {"state_vars": ["x"], "step_seconds": 1, "noise": {"e": {"normal": {"sd": sd}}}}
    model |= {"equations": {"x'": "x + e"}, "safety_constraints": [{"unsafe": "x > 500"}]}
    Path("walk.json").write_text(json.dumps(model))
    Path("walk.toml").write_text(
        'model = "walk.json"\ntime.field = "time_s"\nsignals.x = {tolerance = 0.3, error = "gaussian"}'
    )
    return values


def test_the_true_model_is_calibrated(cli):
    write_walk(0.5)
    [found] = cli("backtest", "walk.csv", "--config", "walk.toml", "--every", 10, *QUICK).json
    assert (found["records"], found["mismatches"]) == (601, 0)
    assert Path("backtest.png").stat().st_size > 10_000
    for band in found["bands"]:
        # Crossings of neighbouring limits come together, about two at a time.
        assert abs(band["observed"] - band["predicted"]) < 4 * math.sqrt(2 * band["predicted"] + 1)


def test_cases_and_crossings_are_those_of_the_recording(cli):
    values = write_walk(0.5)
    options = ("--every", 10, "--passes", 1, "--no-noise", "--side", "upper", "--limits", 20, "--no-plots")
    [found] = cli("backtest", "walk.csv", "--config", "walk.toml", *options, *QUICK).json
    crossed = [
        values[t : t + 11].max() > limit
        for limit in np.linspace(values.min(), values.max(), 22)[1:-1]
        for t in range(0, 2000, 10)
        if max(values[t], values[t + 10]) < limit
    ]
    assert (found["cases"], found["crossings"]) == (len(crossed), sum(crossed))


def test_the_margin_is_the_narrowest_with_the_same_catch():
    risk = np.array([0.9, 0.25, 0.25, 0.02, 0.0, math.nan])
    distance = np.array([0.3, 0.1, 0.5, 0.2, 0.25, 0.9])
    crossed = np.array([True, True, False, False, False, True])
    found = score(Cases(risk, distance, crossed, 7, Counter()), Plan("x", 1, [], []))
    level = found.at(0.2)
    assert (level.caught, level.false_alarms, level.margin, level.margin_false_alarms) == (2, 1, 0.3, 2)
    assert (found.crossings, found.unjudged, found.recommended_risk) == (3, 1, None)
    assert [(band.cases, band.observed) for band in found.bands] == [(1, 0), (1, 0), (0, 0), (2, 1), (1, 1)]


@pytest.mark.parametrize("sd", [0.02, 8])
def test_the_noise_of_ones_own_equations(cli, sd):
    write_walk(sd)
    assert cli("fit", "walk.csv", "--config", "walk.toml", "--model", "walk.json", "--holdout", 0).status == 0
    fitted = json.loads(Path("fitted.json").read_text())
    assert fitted["noise"]["e"]["normal"]["sd"] == approx(0.5, rel=4 / math.sqrt(2 * 600))
    assert fitted["equations"] == {"x'": "x + e"}


def test_what_fit_writes_runs_as_it_is(cli):
    [fit] = cli("fit", "drive.csv", *SPEED, "--unsafe", "speed > 10", "--every", 4, "-o", "van", *QUICK).json
    assert (fit["form"], fit["records"], fit["held_out"]["records"]) == ("one axis", 600, 45)
    assert "max_gap = 24" in Path("van.toml").read_text()
    replayed = cli("replay", "drive.csv", "--config", "van.toml", *QUICK)
    verdicts = [event for event in replayed.json if event["type"] == "verdict"]
    speeds = 0.27778 * np.loadtxt("drive.csv", delimiter=",", skiprows=1, usecols=1)
    assert replayed.status == 1
    assert [each["cause"] == "measured" and each["now"] == "UNSAFE" for each in verdicts] == list(
        speeds > 10.3
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "speed_kmh, heading_deg, east_m, north_m"),
        (("--signal", "speed=kmh"), "Fields found: timestamp, speed_kmh"),
        (("--signal", "t=speed_kmh"), "cannot be a signal's name"),
        ((*SPEED, "--tolerance", "sped=1"), "'speed'"),
        ((*SPEED, "--unsafe", "sped > 1"), "sped"),
        ((*SPEED, "-o", "walk"), "give --force"),
    ],
)
def test_fit_names_what_is_wrong(cli, arguments, message):
    write_walk(1)
    result = cli("fit", "drive.csv", *arguments)
    assert result.status == 2 and message in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--every", 1), "would leave none out"),
        (("--signal", "y"), "no readings of 'y'"),
        (("--every", 9999), "without a break"),
    ],
)
def test_backtest_names_what_is_wrong(cli, arguments, message):
    write_walk(1)
    result = cli("backtest", "walk.csv", "--config", "walk.toml", *arguments)
    assert result.status == 2 and message in result.err


def test_equations_without_noise_get_some(cli):
    write_walk(1)
    model = {"state_vars": ["x"], "step_seconds": 1, "equations": {"x'": "x"}}
    Path("plain.json").write_text(json.dumps(model | {"safety_constraints": [{"unsafe": "x > 500"}]}))
    cli("fit", "walk.csv", "--signal", "x", "--tolerance", "x=0.01", "--model", "plain.json", "--holdout", 0)
    law = json.loads(Path("fitted.json").read_text())["noise"]["x_noise"]["student_t"]
    assert law["scale"] * math.sqrt(law["df"] / (law["df"] - 2)) == approx(0.5, rel=0.2)


def test_a_loggers_glitch_does_not_enter_the_model(cli):
    rows = [line.split(",") for line in Path("drive.csv").read_text().splitlines()[:201]]
    rows[100][1] = "65535"
    Path("drive.csv").write_text("\n".join(map(",".join, rows)))
    [fit] = cli("fit", "drive.csv", *SPEED, "--holdout", 0, "--json").json
    assert "speed has wild readings, which were left out: 1" in fit["notes"]
    assert max(map(abs, json.loads(Path("fitted.json").read_text())["constants"].values())) < 30
