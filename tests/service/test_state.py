import asyncio
import json
import resource
import signal
import subprocess

import pytest
from paho.mqtt import client as paho

from benchmarks.workloads import jet_log
from posto_stream import InputError, Monitor, load_model
from posto_stream.ingest.payloads import parse_record
from posto_stream.service.store import Changes, Store
from tests.servers import Broker, Mosquitto, eventually, needs_mosquitto, publish, wait_until
from tests.service.running import Process, jet_model, jet_payloads, service_inside, step_of, unsafe_payload
from tests.transports import in_event_loop


async def one_life(folder, payloads, **keys):
    async with service_inside(folder, state=str(folder / "state"), **keys) as live:
        live.send(*payloads)
        await eventually(lambda: live.pipeline.records == len(payloads) and not live.pipeline.queued, 80)
    return live


@in_event_loop
async def test_a_restart_changes_no_verdict_and_repeats_none(tmp_path):
    payloads = jet_payloads(200)
    lives = [await one_life(tmp_path, part) for part in (payloads[:90], payloads[90:])]
    monitor = Monitor(load_model(jet_model(tmp_path)))
    assert lives[0].of("verdict") + lives[1].of("verdict") == [
        monitor.push(r).to_dict() for r in jet_log(200)
    ]


def test_after_a_kill_it_resumes_with_its_open_incidents(tmp_path):
    payloads, state = jet_payloads(60, "a"), tmp_path / "state"
    with Process(tmp_path, "--model", jet_model(tmp_path), "--state", state) as service:
        service.send(*payloads[:30], unsafe_payload(7, "b"))
        wait_until(lambda: (state / "incidents.jsonl").exists() and len(service.of("verdict")) == 31, 200)
        service.stop(signal.SIGKILL)
        service.start()
        wait_until(lambda: service.of("incident", stream="b", status="updated"))
        assert service.metric("posto_open_incidents") == 1
        service.send(*payloads[30:])
        wait_until(lambda: service.of("verdict", t=step_of(payloads[-1])))
        assert service.stop() == 0
    monitor = Monitor(load_model(jet_model(tmp_path)), stream="a")
    by_step = {each["t"]: each for each in service.of("verdict", stream="a")}
    assert list(by_step.values()) == [monitor.push(record).to_dict() for record in jet_log(60, stream="a")]
    assert json.loads((state / "incidents.jsonl").read_text().splitlines()[0]) == service.of("incident")[0]


@in_event_loop
async def test_an_alarm_that_a_crash_kept_from_the_sinks_goes_out_after_it(tmp_path):
    store, file = Store(tmp_path / "state"), tmp_path / "events.jsonl"
    fingerprint = load_model(jet_model(tmp_path)).fingerprint
    store.commit(
        Changes([("a", 1, parse_record(unsafe_payload(7, "a")))], [], [("a", fingerprint, b"", b"")])
    )
    store.close()
    async with service_inside(tmp_path, state=str(store.folder), sinks=[str(file)]):
        await eventually(lambda: '"type":"verdict"' in file.read_text(), 80)
    assert json.loads(file.read_text().splitlines()[0]).items() >= {"type": "alarm", "t": 7}.items()


@needs_mosquitto
@in_event_loop
async def test_messages_whose_acknowledgements_were_lost_count_once(tmp_path, monkeypatch):
    payloads = jet_payloads(1501)
    with Mosquitto(tmp_path) as broker:
        keys = {"state": str(tmp_path / "state"), "sources": [broker.url("in")]}
        with monkeypatch.context() as patch:
            patch.setattr(paho.Client, "ack", lambda *_: None)
            async with service_inside(tmp_path, **keys) as live:
                await eventually(lambda: live.service.sources[0].ready)
                await asyncio.to_thread(publish, broker, "in", payloads[:-1])
                await eventually(lambda: live.pipeline.records == 1500, 80)
        publish(broker, "in", payloads[-1:])
        async with service_inside(tmp_path, **keys) as live:
            await eventually(lambda: live.of("verdict"))
    assert [(each["t"], each["verdict"]) for each in live.of("verdict")] == [(step_of(payloads[-1]), "SAFE")]


@in_event_loop
async def test_working_through_the_journal_costs_new_records_no_room(tmp_path, monkeypatch, request):
    payloads, keys = jet_payloads(330), {"state": str(tmp_path / "state"), "limits": {"queue": 100}}
    monkeypatch.setattr("posto_stream.service.service.Service._checkpoint_all", lambda _: asyncio.sleep(0))
    await one_life(tmp_path, payloads[:300])
    compiling = request.getfixturevalue("compiling")
    async with service_inside(tmp_path, **keys) as live:
        live.send(*payloads[300:])
        await eventually(lambda: live.pipeline.queued > 330)
        compiling.set()
        await eventually(lambda: live.pipeline.records == 30)
    assert [each["verdict"] for each in live.of("verdict")] == ["SAFE"] * 30


@pytest.mark.parametrize("fault", ["checkpoint", "journal", "model"])
@in_event_loop
async def test_what_cannot_be_resumed_is_reported_and_set_aside(tmp_path, fault):
    payloads, state = jet_payloads(20), tmp_path / "state"
    await one_life(tmp_path, payloads[:10])
    victim = state / "journal.sqlite" if fault == "journal" else next((state / "checkpoints").iterdir())
    content = victim.read_bytes()
    if fault != "model":
        victim.write_bytes(content := content[:5] + b"damage" + content[11:])
    model = jet_model(tmp_path, constants={"dt": 0.010001 if fault == "model" else 0.01})
    live = await one_life(tmp_path, payloads[10:], model=model)
    assert fault in live.of("status", status="set_aside")[0]["detail"]
    assert [path.read_bytes() for path in (state / "set-aside").iterdir()] == [content]
    assert live.of("verdict")[-1]["now"] == "SAFE"


@in_event_loop
async def test_two_services_cannot_share_a_folder(tmp_path):
    await one_life(tmp_path, jet_payloads(1))
    async with service_inside(tmp_path, state=str(tmp_path / "state")):
        with pytest.raises(InputError, match="another posto-stream"):
            await one_life(tmp_path, [])


@in_event_loop
async def test_the_journal_is_trimmed_as_it_goes(tmp_path, monkeypatch):
    monkeypatch.setattr("posto_stream.service.pipeline.CHECKPOINT_EVERY", 50)
    async with service_inside(tmp_path, state=str(tmp_path / "state")) as live:
        live.send(*jet_payloads(520))
        await eventually(lambda: live.pipeline.records == 520, 80)
        keeper = live.service.keeper
        await keeper.settle()
        [saved] = (await keeper._on_disk(keeper._store.load)).streams
    assert saved.checkpoint.number == 500
    assert [number for number, *_ in saved.journal] == list(range(501, 521))


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_does_not_stop_alerts(tmp_path):
    payloads = jet_payloads(200)
    arguments = ("--model", jet_model(tmp_path), "--state", tmp_path / "state")
    with (
        Broker(tmp_path) as broker,
        Process(tmp_path, *arguments, "--source", broker.url("in"), stdout=subprocess.DEVNULL) as service,
    ):
        publish(broker, "in", payloads[:10])
        service.wait_for_records(10)
        usual = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        publish(broker, "in", [*payloads[10:100], unsafe_payload(step_of(payloads[100]))])
        service.wait_for_records(101)
        assert service.metric("posto_alarms_total") == 1
        wait_until(lambda: service.metric("posto_storage_errors_total") > 0)
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, usual)
        assert service.stop() == 0
        service.start()
        publish(broker, "in", payloads[101:])
        service.wait_for_records(99)
        assert service.metric("posto_verdict") == 2
    assert '"status":"opened"' in (tmp_path / "state/incidents.jsonl").read_text()
