import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.servers import Broker, Subscriber, publish, wait_until
from tests.service.running import COMMAND, Process, jet_model, jet_payloads, unsafe_payload


def of(events, kind):
    return [each for each in events if each["type"] == kind]


@pytest.mark.parametrize(("name", "status", "alarms"), [("A3a", 0, []), ("A3b", 1, [134, 137, 161])])
def test_postos_logs_give_the_same_events_by_every_way_in(cli, shared, tmp_path, name, status, alarms):
    log, model = shared / f"posto/{name}.lg", ("--model", shared / "posto/Jet.json", "--seed", 7)
    replayed = cli("replay", log, *model, "--json")
    verdicts = of(replayed.json, "verdict")
    assert replayed.status == status and len(verdicts) == len(log.read_text().splitlines())
    assert [each["t"] for each in of(replayed.json, "alarm")] == alarms
    assert status or {(each["verdict"], each["now"]) for each in verdicts} == {("SAFE", "SAFE")}
    assert [each["t"] for each in replayed.json] == sorted(each["t"] for each in replayed.json)

    from_file = cli("run", *model, "--source", log, "--json")
    assert (from_file.status, of(from_file.json, "verdict")) == (status, verdicts)

    with Process(tmp_path, *model) as service:
        assert cli("replay", log, "--to", f"zmq+push://127.0.0.1:{service.port}").status == 0
        service.wait_for_records(len(verdicts))
        assert service.stop(signal.SIGINT) == 0
    assert (service.of("verdict"), service.of("alarm")) == (verdicts, of(replayed.json, "alarm"))

    with Broker(tmp_path) as broker, Subscriber(broker, "posto/default/+") as audit:
        with Process(
            tmp_path, *model, "--source", broker.url("jet"), "--sink", broker.url("posto")
        ) as service:
            assert cli("replay", log, "--to", broker.url("jet")).status == 0
            service.wait_for_records(len(verdicts))
            assert service.stop() == 0
        wait_until(lambda: len(audit.events("verdict")) >= len(verdicts))
    assert (audit.events("verdict"), audit.events("alarm")) == (verdicts, service.of("alarm"))
    assert not service.errors.read_text()


def test_the_car_configuration_runs_as_it_is(cli, shared, tmp_path):
    rows = (shared / "telemetry/car.csv").read_text().splitlines()[:200]
    (log := tmp_path / "car.csv").write_text("\n".join(rows))
    result = cli("replay", log, "--config", shared / "cases/telemetry/car.toml", "--json")
    assert result.status in (0, 3) and len(of(result.json, "verdict")) > 150
    assert of(result.json, "verdict")[-1]["now"] == "SAFE"


def test_the_agv_configuration_runs_on_a_broker_of_our_own(shared, tmp_path):
    message = {"headerId": 812, "timestamp": "2026-03-01T09:15:02.12Z", "velocity": {"vx": 0.9}}
    with Broker(tmp_path) as broker:
        urls = ("--source", broker.url("uagv/v2/+/+/visualization"), "--sink", broker.url("posto"))
        with Process(tmp_path, shared / "cases/telemetry/agv.toml", *urls) as service:
            publish(broker, "uagv/v2/acme/agv7/visualization", [json.dumps(message)])
            wait_until(lambda: service.of("verdict", stream="acme/agv7", now="SAFE"), 200)


def test_a_bad_line_ends_a_replay_but_not_a_run(cli, tmp_path):
    first, second = jet_payloads(2)
    (log := tmp_path / "log.jsonl").write_bytes(first + b"\nnonsense\n" + second)
    replayed = cli("replay", log, "--model", jet_model(tmp_path), "--json")
    assert replayed.status == 2 and "log.jsonl, line 2" in replayed.err and len(replayed.json) == 1
    live = cli("run", "--source", log, "--model", jet_model(tmp_path), "--json")
    assert len(of(live.json, "verdict")) == 2 and "line 2" in of(live.json, "reject")[0]["detail"]


def test_a_bad_constraint_is_blamed_on_the_file_or_the_flag_that_has_it(cli, tmp_path):
    (config := tmp_path / "run.toml").write_text(f'model = "{jet_model(tmp_path)}"\nconstraints = "z <= 1"')
    assert "run.toml: constraints: " in cli("run", config, "--source", "-").err
    assert cli("run", config, "--source", "-", "--constraints", "q <= 1").err.startswith(
        "Error: constraints: "
    )


def test_no_records_are_never_safe(cli, tmp_path):
    (log := tmp_path / "empty.lg").touch()
    assert cli("replay", log, "--model", jet_model(tmp_path)).status == 2
    assert cli("run", "--source", log, "--model", jet_model(tmp_path)).status == 3


def test_a_replay_never_sheds_or_goes_stale_and_leaves_the_live_service_alone(cli, tmp_path):
    (log := tmp_path / "log.jsonl").write_bytes(b"\n".join(jet_payloads(300)))
    keys = 'state = "state"\nsinks = ["live.jsonl"]\nstale_after = 0.001\nretire_after = 0.001\n'
    (config := tmp_path / "run.toml").write_text(keys + "[limits]\nqueue = 10\nlag = 0.001")
    result = cli(
        "replay", log, "--config", config, "--model", jet_model(tmp_path), "--speed", 20_000, "--json"
    )
    assert [each.get("verdict") for each in result.json] == ["SAFE"] * 300
    assert not (tmp_path / "state").exists() and not (tmp_path / "live.jsonl").exists()


@pytest.mark.parametrize("cluster", [(), ("--workers", 2)], ids=["here", "dask"])
def test_several_logs_give_one_row_each(cli, tmp_path, cluster):
    if cluster:
        pytest.importorskip("distributed")
    contents = {
        "safe": jet_payloads(5),
        "unsafe": [*jet_payloads(2), unsafe_payload(400)],
        "bad": [b"t=1: ["],
    }
    for name, lines in contents.items():
        (tmp_path / name).write_bytes(b"\n".join(lines))
    result = cli(
        "replay", *(tmp_path / name for name in contents), "--model", jet_model(tmp_path), "--json", *cluster
    )
    rows = [
        (Path(each["log"]).name, each["verdict"], each["records"], each["first_unsafe"])
        for each in result.json
    ]
    assert rows == [("safe", "SAFE", 5, None), ("unsafe", "UNSAFE", 3, 400), ("bad", "UNKNOWN", 0, None)]
    assert result.status == 2 and "bad, line 1" in result.err


def test_input_errors_come_before_numba(tmp_path):
    (log := tmp_path / "log.lg").write_text("t=0: [[0, 1]]")
    for arguments in (
        ["replay", log, "--model", log],
        ["run", "--model", jet_model(tmp_path), "--source", "ftp://x"],
    ):
        done = subprocess.run(
            [COMMAND[0], "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
        )
        assert (
            done.returncode == 2
            and "Error: " in done.stderr
            and "numba" not in done.stderr.replace(str(tmp_path), "")
        )


def test_the_demo_finds_a_dip_that_no_record_shows(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli("demo", "--json", "--speed", 20)
    verdicts = of(result.json, "verdict")
    assert result.status == 0 and not of(result.json, "alarm")
    assert [each["now"] for each in verdicts] == ["SAFE"] * 24 + ["UNSAFE"] + ["SAFE"] * (len(verdicts) - 25)
    [saved] = Path("posto-demo").glob("counterexample-*.json")
    assert min(json.loads(saved.read_text())["states"]["x"]) <= -0.1
    assert saved.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    assert cli("verify", saved, "--model", "posto-demo/jet.json", "--log", "posto-demo/jet.jsonl").status in (
        0,
        1,
    )


@pytest.mark.parametrize("to", [False, True])
def test_replay_passes_on_each_line_of_a_quiet_pipe_and_obeys_ctrl_c(tmp_path, to):
    out = tmp_path / "out.jsonl"
    out.touch()
    flags = (
        ["--to", out] if to else ["--model", Path(__file__).parents[2] / "configs/jet.json", "--sink", out]
    )
    with subprocess.Popen(
        [*COMMAND, "replay", "-", *flags], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0
    ) as process:
        for t in range(3):
            process.stdin.write(b"t=%d: [[0.7, 1.0], [0.8, 1.0]]\n" % t)
            wait_until(lambda t=t: len(out.read_bytes().splitlines()) > t)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
