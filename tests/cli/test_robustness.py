import csv
import json
import os

import pytest

from posto_stream import robustness

RECOVERS = "G(speed > 30 -> F[0,2s](speed < 30))"
ROWS = [(0, 20), (1, 31), (2.5, 29), (4, 34), (5, 35), (6, 33), (7, 25), (10, 20)]


@pytest.fixture
def written(tmp_path):
    def write(name, lines):
        lines = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("name", "lines", "flags"),
    [
        ("a.csv", ["time,speed", *(f"{t},{v}" for t, v in ROWS)], ["--time-unit", "s"]),
        ("a.csv", ["Drive 7", "Time_ms;SPEED", *(f"{t * 1000:.0f};{v},0" for t, v in ROWS)], []),
        ("a.csv", ["when,speed", *(f"1970-01-01T00:00:{t:04.1f},{v}" for t, v in ROWS)], ["--time", "when"]),
        ("a.jsonl", [{"stamp": float(t), "car": {"v": v}} for t, v in ROWS], ["--signal", "speed=car.v"]),
    ],
)
def test_bounds_are_in_seconds_whatever_the_format(cli, written, name, lines, flags):
    result = cli("robustness", RECOVERS, written(name, lines), *flags, "--json")
    assert result.status == 1
    (found,) = result.json
    assert (found["robustness"], found["satisfied"], found["first_failure"]) == (-3, False, 4)


def test_each_sample_is_what_the_function_gives(cli, written):
    log, text = written("a.csv", ["t,speed", *(f"{t:.1f},{v}" for t, v in ROWS)]), "F[1,3](speed < 30)"
    times, speeds = zip(*ROWS, strict=True)
    expected = robustness(text, {"speed": speeds}, times).tolist()
    rows = list(csv.DictReader(cli("robustness", text, log, "--each").out.splitlines()))
    assert [(float(row["t"]), float(row["robustness"])) for row in rows] == list(
        zip(times, expected, strict=True)
    )
    lines = cli("robustness", text, log, "--each", "--json").json
    assert [each["satisfied"] for each in lines] == [value > 0 for value in expected]


def test_a_tie_has_a_verdict_and_an_empty_cell_has_none(cli, written):
    log = written("a.csv", ["x,y", "2,-1", "3,"])
    for text, status, words in [
        ("x == 2 -> y >= 0", 1, "VIOLATED: robustness 0"),
        ("F[1,1](x >= 3)", 0, "SATISFIED: robustness 0"),
        ("G(y < 0)", 3, "UNKNOWN"),
    ]:
        result = cli("robustness", text, log)
        assert result.status == status and result.out.startswith(words) and "count samples" in result.out


def test_signals_that_come_in_turn_hold_their_values(cli, written):
    lines = [{"t": 0, "x": 5}, {"t": 1, "y": 1}, {"t": 2, "x": 1}, {"t": 2, "y": 0}, {"t": 3, "note": "hi"}]
    log = written("a.jsonl", lines)
    (found,) = cli("robustness", "G(x > y)", log, "--json").json
    assert (found["t"], found["robustness"], found["samples"]) == (1, 1, 3)
    assert cli("robustness", "G(x < 4 and y < 4)", log).status == 1  # before y is first heard of


def test_a_model_lends_its_names_and_properties(cli, written):
    data = {
        "state_vars": ["x", "v"],
        "constants": {"limit": 3},
        "definitions": {"fast": "abs(v) > limit"},
        "equations": {"x'": "x + v", "v'": "v"},
        "properties": {"slows": "G(fast -> F[0,1s](not fast))"},
        "step_seconds": 0.1,
    }
    model = written("m.json", [data])
    log = written("a.lg", ["t=0: [[0, 1], [4, 6]]", "t=10: [[0, 1], [0, 2]]", "t=11: [[0, 1], [-4, -4]]"])
    result = cli("robustness", "slows", log, "--model", model)
    assert result.out.startswith("VIOLATED: robustness -1\n  first fails  at t=11, where the recording ends")
    assert cli("robustness", "v < 6", log, "--states", "x,v", "--json").json[0]["robustness"] == 1


def test_streams_are_not_mixed(cli, written):
    log = written(
        "a.jsonl", [{"stream": name, "t": 0, "state": {"x": x}} for name, x in [("a", 1), ("b", -1)]]
    )
    assert [cli("robustness", "x > 0", log, "--stream", name).status for name in "abc"] == [0, 1, 2]
    assert "--stream; known: a, b" in cli("robustness", "x > 0", log).err


def test_a_pipe_is_refused_since_its_start_would_be_lost(cli, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "save it as a file" in cli("robustness", "x > 0", tmp_path / "pipe").err


def test_a_field_that_never_appears_gets_a_list_of_those_that_do(cli, written):
    result = cli("robustness", "v > 0", written("a.csv", ["t,speed", "0,1"]), "--signal", "v=pace")
    assert result.status == 2 and "no field 'pace'" in result.err and "t, speed" in result.err


def test_a_real_drive_with_its_configuration(cli, shared):
    log, config = shared / "telemetry" / "car.csv", shared / "cases" / "telemetry" / "car.toml"
    with log.open() as file:
        fastest = 0.44704 * max(float(row["speed_mph"]) for row in csv.DictReader(file))
    (found,) = cli("robustness", "G(speed < 40)", log, "--config", config, "--json").json
    assert found["robustness"] == pytest.approx(40 - fastest)


@pytest.mark.parametrize(
    ("text", "name", "lines", "message"),
    [
        ("G(sped < 3)", "a.csv", ["speed", "1"], "column 3: unknown name 'sped'; did you mean 'speed'"),
        ("G x < 3 and x > 0", "a.csv", ["x", "1", "-1"], "column 9: G ends before this 'and'"),
        ("G(x < 3", "a.csv", ["x", "1"], "column 8"),
        ("x < 3", "a.csv", ["t,x", "0,1", "1,fast"], "line 3: x: 'fast' is not a number"),
        ("x < 3", "a.csv", ["t,x", "1,1", "0,1"], "line 3: the time falls"),
        ("F[0,2s](x < 3)", "a.csv", ["t,x", "0,1"], "--time-unit"),
        ("x < 3", "a.csv", ["t,x"], "no samples"),
        ("x < 3", "a.lg", ["t=0: [[0, 1]]"], "--states"),
        ("x < 3", "a.jsonl", ["nonsense"], "line 1"),
        ("x < 3", "a.jsonl", ['{"t": 0, "x": 1}', "nonsense"], "line 2"),
    ],
)
def test_bad_input(cli, written, text, name, lines, message):
    result = cli("robustness", text, written(name, lines))
    assert result.status == 2 and message in result.err
