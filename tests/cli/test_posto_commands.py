"""Posto's command lines, and each of its faults that we must not have."""

import ast
import json
import math
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from posto_stream import InputError, load_model
from posto_stream.analysis.posto_inputs import initial_box

CONFIGS = Path(__file__).parents[2] / "configs"
JET = CONFIGS / "jet.json"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def check(cli):
    """Checks a log against a model with one state, x."""

    def run(log, *flags, equation="x + 1 + ep", op="ge", limit=100):
        model = {
            "state_vars": ["x"],
            "ranges": {"ep": [0, 0.01]},
            "equations": {"x'": equation},
            "safety_constraints": [{"state": "x", "op": op, "const": limit}],
        }
        Path("model.json").write_text(json.dumps(model))
        Path("log.lg").write_text(log)
        return cli("checkSafety", "--model_path=model.json", "--log=log.lg", "--json", "--no-plots", *flags)

    return run


def test_the_command_lines_in_postos_description(cli, shared):
    Path("models").mkdir()
    shutil.copy(shared / "posto/Jet.json", "models")
    text = (shared / "background/posto.txt").read_text()
    lines = [line for line in text.splitlines() if line.startswith("python posto.py") and "Jet" in line]
    behavior, generate, safety = (cli(*shlex.split(line)[2:]) for line in lines)
    assert (behavior.status, generate.status) == (0, 0)
    assert safety.out.startswith(("SAFE", "UNSAFE")[safety.status])
    assert {path.stem for path in Path("logs/img").glob("*.png")} == {
        "behaviorPair_0_1", "Jet_pair_0_1", "Jet_traj_log_pair_0_1", "Jet_state0", "Jet_state1",
    }  # fmt: skip


def test_a_network_as_whole_dynamics(cli):
    from tests.model.test_networks import keras_2_file

    keras_2_file(Path("net.h5"), weights=[[0.9, 0.1], [-0.1, 0.9]])
    flags = "--mode=ann", "--model_path=net.h5", "--states=a,b", "--no-plots", "--json"
    run = "--init=[0,0.1],[0,0.1]", "--timestamp=40"
    assert cli("behavior", "--log=.", *run, *flags).json[0]["ranges"]["a"][1] > 1
    assert cli("generateLog", "--log=n.lg", *run, "--prob=20", "--dtlog=0.05", *flags).status == 0
    assert cli("checkSafety", "--log=n.lg", '--constraints=[["a", "ge", 9]]', *flags).status == 0
    assert cli("checkSafety", "--log=n.lg", "--constraints=[(0, 'ge', 0.8)]", *flags).status == 1
    assert "nothing is said to be unsafe" in cli("checkSafety", "--log=n.lg", *flags).err


def test_a_python_model_offline_and_live(cli):
    Path("walk.py").write_text(
        "import random\nstates = ['x']\nconstraints = ['x > 1.8']\nprint('loading')\n"
        "def step(state): return state[0] + random.uniform(-1, 1)"
    )
    Path("walk.lg").write_text("t=0: [[-0.5, 0.5]]\nt=4: [[-1, 1]]\nt=8: [[-1, 1]]\n")
    first, again = (cli("checkSafety", "--model=walk.py:step", "--log=walk.lg", "--json") for _ in range(2))
    assert first.json == again.json and first.json[-1]["cause"] == "trajectory"
    live = cli("replay", "walk.lg", "--model=walk.py:step", "--json", "--no-plots")
    Path("live.jsonl").write_text(live.out)
    for saved in ("img/walk_counterexample.json", "live.jsonl"):
        assert cli("verify", saved, "--model=walk.py:step", "--log=walk.lg").status == 0
    found = first.json[-1]["counterexample"]
    found["states"]["x"][2] += 0.01
    Path("tampered.json").write_text(json.dumps(found))
    rejected = cli("verify", "tampered.json", "--model=walk.py:step", "--log=walk.lg")
    assert rejected.status == 1 and rejected.out.startswith("REJECTED at t=2: x is")


@pytest.mark.parametrize("percent", [0, 0.5, 100])
def test_prob_is_a_percentage_and_the_log_opens_in_posto(cli, percent):
    flags = "--timestamp=20000", f"--prob={percent}", "--dtlog=0.25", "--init=[1,1],[2,2]", "--no-plots"
    assert cli("generateLog", "--model", JET, "--log=new/jet.lg", *flags).status == 0
    lines = [line.split(":") for line in Path("new/jet.lg").read_text().splitlines()]
    times = [int(t.removeprefix("t=")) for t, _ in lines]
    assert times[0] == 0 and times[-1] <= 19_999
    assert ast.literal_eval(lines[0][1].strip()) == [[0.75, 1.25], [1.75, 2.25]]
    share = percent / 100
    assert abs(len(times) - 1 - 19_999 * share) <= 4 * math.sqrt(19_999 * share * (1 - share))


def test_a_late_first_record_disorder_and_blank_lines(check):
    log = "t=58: [[13, 13.2]]\n\nt=50: [[5, 5.1]]\n\n"
    assert check(log).json[-1]["verdict"] == "SAFE"
    unsafe = check("t=60: [[4, 6]]\nt=50: [[5, 5.1]]\n", equation="x + (1 if t < 55 else -1) + ep", limit=9.5)
    assert unsafe.status == 1 and unsafe.json[-1]["counterexample"]["violation"]["t"] == 55


def test_a_log_that_the_model_cannot_produce(check):
    result = check("t=0: [[0, 1]]\nt=7: [[50, 51]]\nt=9: [[52, 53]]\n")
    assert (result.status, result.json[-1]["cause"]) == (3, "mismatch")
    assert "t=7" in result.json[-1]["detail"]


@pytest.mark.parametrize("equation", ["sqrt(x - 9)", "x^64 + 9"])
def test_nan_and_overflow_name_the_equation(check, equation):
    result = check("t=0: [[0, 1]]\nt=7: [[0, 1]]\n", equation=equation, op="le", limit=-1)
    assert (result.status, result.json[-1]["cause"]) == (3, "numeric")
    assert "x'" in result.json[-1]["detail"]


def test_operators(check):
    assert check("t=0: [[0, 1]]\n", op=">=", limit=0).status == 1
    unknown = check("t=0: [[0, 1]]\n", op="above")
    assert unknown.status == 2 and "unknown operator 'above'" in unknown.err


def test_inline_constraints_are_used(check):
    assert check("t=0: [[0, 1]]\n").status == 0
    assert check("t=0: [[0, 1]]\n", '--constraints=[["x", "le", 0.5]]').status == 1


def test_a_constraints_file_is_matched_by_name(cli):
    Path("limits.json").write_text('{"state_vars": ["y", "x"], "safety_constraints": [[0, "ge", 1.0]]}')
    flags = "--constraints=limits.json", "--json", "--no-plots"
    result = cli("checkSafety", "--model", JET, "--log", CONFIGS / "jet.lg", *flags)
    assert result.status == 1 and result.json[0]["constraint"] == "y >= 1"


def test_plots_for_one_state_and_a_folder_that_cannot_be_written(check, cli):
    check("t=0: [[0, 1]]\nt=3: [[3, 4]]\n")
    assert cli("behavior", "--model=model.json", "--init=[0,1]", "--timestamp=9", "--log=one").status == 0
    assert Path("one/img/behaviorPair_0.png").exists()
    Path("img").write_text("in the way")
    result = cli("checkSafety", "--model=model.json", "--log=log.lg")
    assert result.status == 0 and result.out.startswith("SAFE") and "--out" in result.err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--init=[0,1]", "for each of x, y; this has 1"),
        ("--init=[1,0],[0,1]", "from low to high"),
        ("--init=[9,9],[9,9]", "x' yields nan at t=10"),
        ("--prob=101", "percentage"),
        ("--dtlog=nan", "--dtlog"),
        ("--timestamp=-1", "--timestamp"),
        ("--mode=ann", "the mode for this file is equation"),
    ],
)
def test_bad_flags_write_nothing(cli, flag, message):
    result = cli("generateLog", "--model", JET, "--log=a.lg", "--timestamp=99", "--prob=5", "--dtlog=1", flag)
    assert result.status == 2 and message in result.err
    assert not Path("a.lg").exists()


def test_a_log_never_replaces_its_model(cli):
    Path("jet.json").write_text(text := JET.read_text())
    result = cli(
        "generateLog", "--model=jet.json", "--log=./jet.json", "--timestamp=9", "--prob=5", "--dtlog=1"
    )
    assert result.status == 2 and "overwrite" in result.err
    assert Path("jet.json").read_text() == text


def test_the_start_of_a_whole_number_must_hold_one(cli):
    result = cli(
        "behavior", "--model", CONFIGS / "vehicle.json", "--timestamp=9", "--init=[0,0],[0.2,0.4],[0,0]"
    )
    assert result.status == 2 and "position takes whole numbers" in result.err


def test_input_errors_import_nothing_heavy():
    Path("bad.lg").write_text("t=0: [[0, 1]]\n")
    script = (
        "import sys; from posto_stream.cli.main import run\n"
        f"run(['checkSafety', '--model', {str(JET)!r}, '--log=bad.lg'])\n"
        f"run(['behavior', '--model', {str(JET)!r}, '--timestamp=5', '--init=?'])\n"
        "print({'numba', 'matplotlib', 'scipy'} & sys.modules.keys())"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "set()" and "bad.lg: the record at t=0 has 1" in result.stderr


@given(st.text("[](),.-e019 {}:'"))
def test_any_init_gives_a_box_or_a_message(text):
    try:
        box = initial_box(load_model(JET), text)
    except InputError as error:
        assert str(error).startswith("--init")
    else:
        assert list(box) == ["x", "y"]
