import asyncio
import json
import math
import socket
import threading
from time import monotonic

import pytest

from benchmarks.workloads import jet_log
from posto_stream import InputError, Monitor, load_model, read_log
from posto_stream.service import control
from tests.servers import eventually, free_port
from tests.service.running import jet_model, jet_payloads, service_inside, step_of, unsafe_payload
from tests.transports import in_event_loop


@in_event_loop
async def test_interleaved_streams_get_the_verdicts_of_monitors_of_their_own(tmp_path):
    names = ["a", "b/c", "../d"]
    logs = [jet_payloads(80, name, seed=seed) for seed, name in enumerate(names)]
    async with service_inside(tmp_path, seed=5) as live:
        live.send(*(payload for moment in zip(*logs, strict=True) for payload in moment))
        await eventually(lambda: live.pipeline.records == 240, 80)
    for seed, name in enumerate(names):
        monitor = Monitor(load_model(jet_model(tmp_path)), seed=5, stream=name)
        alone = [monitor.push(record).to_dict() for record in jet_log(80, seed=seed, stream=name)]
        assert live.of("verdict", stream=name) == alone


@in_event_loop
async def test_an_alarm_goes_out_while_the_kernels_compile(tmp_path, compiling):
    async with service_inside(tmp_path) as live:
        live.send(*jet_payloads(3), unsafe_payload(500))
        await eventually(lambda: live.of("alarm", t=500))
        assert not live.of("verdict")
        compiling.set()
        await eventually(lambda: len(live.of("verdict")) == 4)


@in_event_loop
async def test_a_long_record_holds_up_no_other_stream(tmp_path, monkeypatch):
    slices, release = Monitor.slices, threading.Event()

    def long_for_one(monitor, record):
        while record.stream == "slow" and not release.wait(0.001):
            yield
        return (yield from slices(monitor, record))

    monkeypatch.setattr(Monitor, "slices", long_for_one)
    async with service_inside(tmp_path) as live:
        live.send(*jet_payloads(2, "slow"), unsafe_payload(900, "slow"), *jet_payloads(100, "quick"))
        await eventually(lambda: len(live.of("verdict", stream="quick")) == 100)
        assert live.of("alarm", stream="slow") and not live.of("verdict", stream="slow")
        release.set()
        await eventually(lambda: len(live.of("verdict", stream="slow")) == 3)


@in_event_loop
async def test_a_slice_that_hangs_holds_up_no_other_streams_refill(tmp_path, monkeypatch):
    slices, release = Monitor.slices, threading.Event()

    def hangs_for_one(monitor, record):
        yield
        assert record.stream != "hung" or release.wait(100)
        return (yield from slices(monitor, record))

    monkeypatch.setattr(Monitor, "slices", hangs_for_one)
    async with service_inside(tmp_path) as live:
        live.send(*jet_payloads(2, "hung"), *jet_payloads(100, "quick"))
        await eventually(lambda: len(live.of("verdict", stream="quick")) == 100, 80)
        assert not live.of("verdict", stream="hung")
        release.set()
        await eventually(lambda: len(live.of("verdict", stream="hung")) == 2)


@pytest.mark.parametrize(
    ("left", "lags", "shed"), [(100, 0.9, 0), (100, 1.1, 100), (50, 1.1, 0), (50, 3, 50)]
)
@in_event_loop
async def test_a_late_backlog_is_shed_unless_it_is_going_down_fast_enough(
    tmp_path, monkeypatch, left, lags, shed
):
    slices, release, payloads = Monitor.slices, threading.Event(), jet_payloads(100, "a")
    allowed = [0]

    def gated(monitor, record):
        while record.stream == "a" and record.t >= step_of(payloads[allowed[0]]) and not release.wait(0.001):
            yield
        return (yield from slices(monitor, record))

    monkeypatch.setattr(Monitor, "slices", gated)
    async with service_inside(tmp_path, limits={"lag": 1000}) as live:
        live.send(*payloads)
        await eventually(
            lambda: live.pipeline.queued == 100 and live.pipeline.sampler.warm_since < math.inf, 80
        )
        live.service.upkeep.tick(monotonic())
        allowed[0] = 100 - left
        await eventually(lambda: live.pipeline.queued == left)
        live.service.upkeep.tick(monotonic() + 1000 * lags)
        release.set()
        await eventually(lambda: live.pipeline.records == 100)
    assert live.pipeline.shed in (shed, shed - 1)  # the oldest may be under way


@in_event_loop
async def test_a_record_that_fails_leaves_the_stream_unknown_and_the_service_running(tmp_path, monkeypatch):
    slices, payloads = Monitor.slices, jet_payloads(4)
    monkeypatch.setattr(
        Monitor, "slices", lambda m, r: 1 / 0 if r.t == step_of(payloads[1]) else slices(m, r)
    )
    async with service_inside(tmp_path) as live:
        live.send(*payloads)
        await eventually(lambda: len(live.of("verdict")) == 3)
    assert "ZeroDivisionError" in live.of("status", status="failed", now="UNKNOWN")[0]["detail"]
    assert [(each["verdict"], each["now"]) for each in live.of("verdict")] == [
        ("SAFE", "SAFE"), ("UNKNOWN", "UNKNOWN"), ("UNKNOWN", "SAFE"),
    ]  # fmt: skip


@in_event_loop
async def test_rules_choose_the_model_and_its_constants(tmp_path):
    model = jet_model(
        tmp_path, constants={"dt": 0.01, "floor": -0.1}, safety_constraints=[{"unsafe": "x <= floor"}]
    )
    rules = [
        {"match": "fussy-*", "model": model, "constants": {"floor": 5}},
        {"match": "easy-?", "model": model},
    ]
    async with service_inside(tmp_path, model=None, streams=rules) as live:
        live.send(*(jet_payloads(1, name)[0] for name in ("other", "fussy-1", "easy-1")))
        await eventually(lambda: len(live.of("verdict")) == 2)
    assert {each["stream"]: each["now"] for each in live.of("verdict")} == {
        "fussy-1": "UNSAFE",
        "easy-1": "SAFE",
    }
    assert "'other'" in live.of("reject")[0]["detail"]


@in_event_loop
async def test_silence_is_stale_until_the_stream_speaks_or_signs_off(tmp_path):
    keys = {"stale_after": 0.2, "expect": ["mute"], "sign_off": {"where": {"bye": True}}}
    first, second = jet_payloads(2, "a")
    async with service_inside(tmp_path, **keys) as live:
        live.send(first)
        await eventually(lambda: live.statuses("a") == ["stale"] == live.statuses("mute"))
        assert live.of("status", stream="a", now="UNKNOWN", cause="stale")
        live.send(second)
        await eventually(lambda: live.statuses("a") == ["stale", "stale"])
        live.send(b'{"stream": "a", "bye": true}')
        await eventually(lambda: "signed_off" in live.statuses("a"))
        await asyncio.sleep(0.5)
    assert live.statuses("a") == ["stale", "stale", "signed_off"]
    assert live.statuses("mute") == ["stale"]


@in_event_loop
async def test_a_service_that_hears_nothing_at_all_says_so(tmp_path):
    async with service_inside(tmp_path, stale_after=0.1) as live:
        await eventually(lambda: live.statuses("default") == ["stale"])
        live.send(*jet_payloads(1, "a"))
        await eventually(lambda: live.statuses("default") == ["stale", "ended"])


@in_event_loop
async def test_a_retired_stream_keeps_its_verdict_and_stays_stale(tmp_path):
    async with service_inside(tmp_path, stale_after=0.1, retire_after=0.3) as live:
        live.send(unsafe_payload(0, "a"))
        await eventually(lambda: live.statuses("a") == ["stale", "retired"])
        stream = live.pipeline.streams["a"]
        assert stream.stale and stream.incidents and len(stream.monitor.save()) < 5000
        live.send(jet_payloads(2, "a")[1])
        await eventually(lambda: len(live.of("verdict")) == 2)
    assert live.of("verdict")[1]["verdict"] == "UNSAFE"


@in_event_loop
async def test_an_operator_resets_and_ends_a_stream_but_a_web_page_cannot(tmp_path):
    port = free_port()

    def ask(*request):
        return asyncio.to_thread(control.ask, "127.0.0.1", port, control.Request(*request))

    def post():
        with socket.create_connection(("127.0.0.1", port)) as browser:
            browser.sendall(b'POST / HTTP/1.1\r\nHost: x\r\n\r\n{"action": "reset", "stream": "a"}\n')
            return browser.recv(100)

    async with service_inside(tmp_path, control=str(port)) as live:
        live.send(unsafe_payload(0, "a"), b'{"action": "reset", "stream": "a"}')
        await eventually(lambda: live.of("incident", status="opened") and live.of("reject"))
        assert await asyncio.to_thread(post) == b""
        assert [(row.verdict, row.open_incidents) for row in (await ask("list")).streams] == [("UNSAFE", 1)]
        await ask("reset", "a")
        assert live.of("incident", status="closed") and live.statuses("a") == ["reset"]
        live.send(jet_payloads(2, "a")[1])
        await eventually(lambda: live.of("verdict", verdict="SAFE"))
        await ask("end", "a")
        assert "a" not in [row.stream for row in (await ask("list")).streams]
        with pytest.raises(InputError, match="no stream 'a'"):
            await ask("end", "a")


@in_event_loop
async def test_control_needs_its_secret_where_one_is_set(tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setenv(control.TOKEN_VARIABLE, "right")
    async with service_inside(tmp_path, control=str(port)):
        assert not (await asyncio.to_thread(control.ask, "127.0.0.1", port, control.Request("list"))).error
        monkeypatch.setenv(control.TOKEN_VARIABLE, "wrong")
        with pytest.raises(InputError, match="wrong"):
            await asyncio.to_thread(control.ask, "127.0.0.1", port, control.Request("list"))


@in_event_loop
async def test_overload_sheds_the_flood_and_nothing_else(tmp_path, monkeypatch):
    slices = Monitor.slices

    def slow_flood(monitor, record):
        if record.stream == "flood" and record.handling == "sample":
            yield
            threading.Event().wait(0.01)
        return (yield from slices(monitor, record))

    monkeypatch.setattr(Monitor, "slices", slow_flood)
    flood, calm = jet_payloads(3000, "flood"), jet_payloads(30, "calm")
    async with service_inside(tmp_path, limits={"queue": 500}) as live:
        live.send(calm[0])
        await eventually(lambda: live.of("verdict"), 80)
        live.send(*flood[:1500], *calm[1:], *flood[1500:])
        await eventually(lambda: live.pipeline.records == 3030)
    shed = live.of("verdict", now="UNKNOWN", cause="budget")
    assert len(shed) == live.pipeline.shed > 2000
    assert [each["t"] for each in live.of("verdict", stream="flood")] == list(map(step_of, flood))
    assert len(live.of("verdict", stream="calm", verdict="SAFE")) == 30
    assert "behind" in live.statuses("flood")


@in_event_loop
async def test_a_queue_that_does_not_move_stays_bounded_and_lets_alarms_through(tmp_path, compiling):
    payloads = jet_payloads(1001)
    async with service_inside(tmp_path, limits={"queue": 300}) as live:
        live.send(*payloads[:999], unsafe_payload(step_of(payloads[999])))
        await eventually(lambda: live.of("alarm"))
        live.send(*jet_payloads(5, "calm"))
        await eventually(lambda: "calm" in live.pipeline.streams)
        assert live.pipeline.queued < 600
        compiling.set()
        await eventually(lambda: not live.pipeline.queued, 80)
    assert len(live.of("verdict")) + len(live.of("reject", reason="overload")) == 1005
    assert live.of("verdict", stream="default")[-1]["verdict"] == "UNSAFE"
    assert live.of("verdict", stream="calm", now="SAFE") and not live.of("reject", stream="calm")


@in_event_loop
async def test_without_shedding_a_full_queue_only_pushes_back(tmp_path):
    async with service_inside(tmp_path, limits={"queue": 10, "shed": False}) as live:
        live.send(*jet_payloads(1000))
        await eventually(lambda: live.pipeline.records == 1000, 80)
    assert len(live.of("verdict", verdict="SAFE")) == 1000


@in_event_loop
async def test_counterexamples_are_saved_under_harmless_names_and_only_the_newest_kept(tmp_path, shared):
    case, folder = shared / "cases/verdicts/hindsight", tmp_path / "found"
    keys = {"counterexamples": str(folder), "limits": {"counterexamples": 2}}
    async with service_inside(tmp_path, model=str(case / "model.json"), **keys) as live:
        for name in ["first", "../../up", "$x$\n"]:
            for record in read_log(case / "log.lg"):
                live.send(json.dumps({"stream": name, "t": record.t, "state": record.state}).encode())
            await eventually(lambda: live.of("status", status="saved", stream=name), 80)  # noqa: B023
    saved = [json.loads(path.read_text()) for path in sorted(folder.iterdir())]
    assert saved == [each["counterexample"] for each in live.of("incident") if "counterexample" in each][-2:]
