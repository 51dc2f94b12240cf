"""What a newcomer meets first: help, errors, completion and schemas."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import jsonschema
import pytest

from posto_stream.cli.main import COMMANDS
from tests.command_lines import unknown_options

ROOT = Path(__file__).parents[2]
JET, JET_LOG = str(ROOT / "configs/jet.json"), str(ROOT / "configs/jet.lg")

# One process serves many commands: each is run in a fork, so that it starts with nothing imported.
RUN_EACH = """
import contextlib, io, json, os, sys
from posto_stream.cli.main import run

for arguments in json.loads(sys.argv[1]):
    if not os.fork():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as err:
            status = run(arguments)
        print(json.dumps([status, err.getvalue(), "numba" in sys.modules]), flush=True)
        os._exit(0)
    os.wait()
"""


def in_fresh_processes(commands, folder):
    """Each command's status, its errors, and whether it imported numba."""
    done = subprocess.run(
        [sys.executable, "-c", RUN_EACH, json.dumps(commands)],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=True,
    )
    return dict(zip(map(" ".join, commands), map(json.loads, done.stdout.splitlines()), strict=True))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_with_real_options(cli, name):
    result = cli(name, "--help")
    examples = re.findall(
        rf"\bposto-stream {name}\b(.*)", result.out.partition("Example")[2].replace("\\\n", "")
    )
    assert result.status == 0 and examples
    assert unknown_options(name, " ".join(examples)) == set()


def test_the_list_of_commands_cuts_no_summary_short(cli):
    listed = cli("--help").out.partition("Commands:")[2]
    assert re.findall(r"^  (\w+)", listed, re.MULTILINE) == list(COMMANDS) and "..." not in listed


def test_help_does_not_import_numba(tmp_path):
    results = in_fresh_processes([["--help"], *([name, "--help"] for name in COMMANDS)], tmp_path)
    assert {command for command, result in results.items() if result != [0, "", False]} == set()


def uses(model, log):
    return [
        ["replay", log, "--model", model],
        ["checkSafety", "--log", log, "--model_path", model],
        ["verify", "counterexample.json", "--model", model, "--log", log],
        ["backtest", log, "--model", model],
        ["falsify", model, "--log", log],
        ["query", model, "P=? [F[0,5] x < 0]", "--log", log],
        ["infer", model, log],
    ]


def test_an_input_error_is_one_message_and_does_not_import_numba(tmp_path):
    (tmp_path / "bad.json").write_text('{"state_vars": ["x"], "equation": {}}')
    (tmp_path / "bad.toml").write_text('modle = "jet.json"')
    (tmp_path / "bad.lg").write_text("t=0: [[0.8, 1.0], [0.8\n")
    found = {"t0": 0, "states": {"x": [1], "y": [1]}, "noise": {}, "violation": {"t": 0, "constraint": ""}}
    (tmp_path / "counterexample.json").write_text(json.dumps(found))
    simulation = ["--log", "out.lg", "--init", "[0, 1]", "--timestamp", "5", "--model_path", "bad.json"]
    commands = [
        *uses("bad.json", JET_LOG),
        *uses(JET, "bad.lg"),
        *([name, "bad.json"] for name in ("prove", "step", "graph")),
        ["behavior", *simulation],
        ["generateLog", *simulation, "--prob", "5", "--dtlog", "0.1"],
        ["run", "--model", "bad.json", "--source", "-"],
        ["run", "bad.toml"],
        ["fit", "bad.lg"],
        ["query", JET, "P=? [F[0,5] bad < 0]"],
        ["robustness", "G(bad < 0", JET_LOG, "--states", "x,y"],
    ]
    assert {
        command: (status, errors, numba)
        for command, (status, errors, numba) in in_fresh_processes(commands, tmp_path).items()
        if status != 2 or numba or errors.count("Error: ") != 1 or "bad" not in errors or "Usage" in errors
    } == {}


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("model.json", '{"constraints": []}', "did you mean 'safety_constraints'?"),
        ("model.json", '{"safety": []}', "did you mean 'safety_constraints'?"),
        ("model.json", '{"unsafe": []}', "known: state_vars"),
        ("run.toml", 'constraint = "x < 0"', "did you mean 'constraints'?"),
        ("run.toml", 'safety_constraints = "x < 0"', "did you mean 'constraints'?"),
        ("run.toml", '[monitor]\nconstraints = "x < 0"', "move it to the top level"),
        ("run.toml", '[[streams]]\nmatch = "*"\nconstrains = "x < 0"', "did you mean 'constraints'?"),
        ("run.toml", 'constraints = [{unsave = "x < 0"}]', "did you mean 'unsafe'?"),
        ("run.toml", "[signals.x]\ntolerence = 1", "did you mean 'tolerance'?"),
    ],
)
def test_a_misspelled_or_misplaced_key_stops_the_run(cli, tmp_path, name, content, advice):
    path = tmp_path / name
    path.write_text(content)
    given = ["--model", path] if name == "model.json" else ["--model", JET, "--config", path]
    result = cli("replay", JET_LOG, *given)
    assert (result.status, result.out) == (2, "") and advice in result.err


def test_an_unknown_command_suggests_the_nearest(cli):
    result = cli("check-safety")
    assert result.status == 2 and "did you mean 'checkSafety'?" in result.err


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("che", "checkSafety"), ("replay --mod", "--model"), ("schema m", "model")],
)
def test_bash_completes_as_the_help_and_the_readme_say(cli, typed, offered):
    [set_up] = re.findall(r"eval .*", cli("--help").out)
    assert set_up in (ROOT / "README.md").read_text(encoding="utf-8")
    script = f"""
        {set_up}
        COMP_WORDS=(posto-stream {typed}) COMP_CWORD={len(typed.split())}
        $(complete -p posto-stream | sed 's/.*-F //')
        echo "${{COMPREPLY[@]}}"
    """
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    if "older than 4.4" in done.stderr:
        pytest.skip("completion needs bash 4.4")
    assert done.stdout.split() == [offered], done.stderr


@pytest.mark.parametrize(
    ("kind", "pattern", "loads"), [("model", "*.json", json.loads), ("config", "*.toml", tomllib.loads)]
)
def test_a_schema_accepts_our_files_and_refuses_a_misspelled_key(cli, kind, pattern, loads):
    schema = json.loads(cli("schema", kind).out)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    paths = [*(ROOT / "configs").glob(pattern), *(ROOT / "docker").glob(pattern)]
    assert paths
    for path in paths:
        data = loads(path.read_text(encoding="utf-8"))
        validator.validate(data)
        assert not validator.is_valid(data | {"safety_constraint": []})
