"""query, infer, prove, step and graph, as a user runs them."""

import io
import json
import subprocess
import sys

import pytest

from tests.analysis.exact import CONFIGS

VEHICLE, TANDEM = CONFIGS / "vehicle.json", CONFIGS / "tandem.json"
NODES = CONFIGS / "node-path-node.json", CONFIGS / "node-path-node.jsonl"


@pytest.fixture
def typed(cli, monkeypatch):
    def session(model, *lines):
        monkeypatch.setattr(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
        return cli("step", model, "--json")

    return session


def test_query_answers_with_status_0_and_falls_short_with_3(cli):
    result = cli("query", TANDEM, "P>=0.6 [F[0,0.25] a == 5]", "--json")
    assert result.status == 0 and result.json[0]["holds"] is False
    assert {"estimate", "interval", "samples"} <= result.json[0].keys()
    assert cli("query", VEHICLE, "E[at(wind, 0)]", "--set", "wind=2").out.startswith("2.0")
    short = cli("query", VEHICLE, "P=? [F position == 9]", "--cap", 50)
    assert short.status == 3 and "cap of 50 steps" in short.out


def test_infer_gives_ranges_a_witness_and_a_plot(cli, tmp_path):
    result = cli("infer", *NODES, "--out", tmp_path)
    assert result.status == 0 and "50 of 5,050" in result.out and "51 to 100" in result.out
    assert (tmp_path / "node-path-node_parameters.png").read_bytes().startswith(b"\x89PNG")
    none = cli("infer", *NODES, "--set", "refractory=0:50", "--json", "--no-plots")
    assert none.status == 3 and none.json[0]["consistent"] is False
    assert none.json[0]["first_unexplained"]["t"] == 80


def test_a_counterexample_of_prove_is_accepted_by_verify(cli, tmp_path):
    saved = tmp_path / "gusts.json"
    result = cli("prove", VEHICLE, "--set", "gain=4", "--save", saved)
    assert result.status == 1 and "fails at step 3" in result.out and "exact integers and reals" in result.out
    assert cli("verify", saved, "--model", VEHICLE, "--set", "gain=4").status == 0
    assert cli("verify", saved, "--model", VEHICLE).status == 1
    assert cli("prove", VEHICLE, "--time-limit", 1e-9).status == 3


def test_step_takes_chosen_noise_undoes_and_saves_a_log_that_fits(typed, cli, tmp_path):
    log = tmp_path / "run.jsonl"
    result = typed(VEHICLE, "gust=1", "gust=1", "undo", "gust = 0", "gust=1", f"save {log}")
    assert [line["state"]["position"] for line in result.json] == [0, 1, 0, 1, -1, 3]
    assert result.json[-1]["margins"] == {"abs(position) > 3": 0}
    assert cli("infer", VEHICLE, log, "--json").json[0]["witness"]["noise"] == {"gust": [1, 0, 1]}
    assert "exists" in typed(VEHICLE, f"save {log}").err


def test_step_refuses_what_the_model_does_not_allow(typed):
    assert "line 2: gust cannot be 2" in typed(VEHICLE, "", "gust=2").err
    result = typed(TANDEM, "transition=1", "transition=2", "transition=5")
    assert result.json[-1]["state"]["phase"] == 2 and result.status == 2 and "not possible" in result.err


def test_graph_shows_what_feeds_what_and_keeps_names_as_text(cli, tmp_path):
    model = {
        "state_vars": ["x", "end"], "inputs": {"u": 0}, "ranges": {"e": [0, 1]},
        "equations": {"x'": "x + u", "end'": "e"}, "properties": {'a"]<b>': "G(end < 2)"},
    }  # fmt: skip
    (tmp_path / "m.json").write_text(json.dumps(model))
    head, *lines = (line.strip() for line in cli("graph", tmp_path / "m.json").out.splitlines())
    labels = {line[:2]: line.split('"')[1] for line in lines if '"' in line}
    edges = {(labels[line[:2]], labels[line[-2:]]) for line in lines if line[3:6] in ("-->", "==>")}
    assert head == "flowchart LR"
    assert edges == {("x", "x"), ("u", "x"), ("e", "end"), ("end", "property: a#34;#93;#60;b#62;")}


def test_input_errors_come_with_status_2_and_without_numba():
    cases = [
        ["query", VEHICLE, "P=? [F positon > 1]"],
        ["query", CONFIGS / "jet.json", "P=? [F[0,9] x > 1]", "--set", "x=a"],
        ["infer", VEHICLE, NODES[1]],
        ["prove", VEHICLE, "--invariant", "wind >"],
        ["step", VEHICLE, "--set", "gian=4"],
        ["graph", NODES[1]],
    ]
    script = (
        "import sys; from posto_stream.cli.main import run\n"
        f"print([(run(case), 'numba' in sys.modules) for case in {[[*map(str, case)] for case in cases]}])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == str([(2, False)] * len(cases)), result.stderr


@pytest.mark.parametrize("command", ["prove", "falsify"])
def test_a_counterexample_needs_a_place_of_its_own_before_the_search(cli, tmp_path, command):
    (model := tmp_path / "vehicle.json").write_text(VEHICLE.read_text())
    for save, words in [(model, "overwrite"), (tmp_path / "absent" / "found.json", "no folder")]:
        result = cli(command, model, "--set", "gain=4", "--save", save)
        assert result.status == 2 and words in result.err
    assert model.read_text() == VEHICLE.read_text()
