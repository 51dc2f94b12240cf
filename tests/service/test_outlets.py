import asyncio
import json

from posto_stream.events import Alarm, Incident, Reject
from posto_stream.service.outlets import Outlet
from tests.servers import eventually, free_port
from tests.service.running import jet_payloads, service_inside, unsafe_payload
from tests.transports import in_event_loop, payloads, source_at


class GatedSink:
    def __init__(self):
        self.open, self.got = asyncio.Event(), []

    async def send(self, batch):
        await self.open.wait()
        self.got += [json.loads(each.payload) for each in batch]


@in_event_loop
async def test_a_full_outlet_drops_the_oldest_chatter_keeps_incidents_and_sends_alarms_first():
    outlet = Outlet(GatedSink(), 50_000)
    for t in range(5000):
        outlet.put(Reject("a", t, "syntax", "bad"))
        if t % 500 == 0:
            outlet.put(Incident("a", t, t, "opened", "critical", "measured", "x < 0", t, t, 1.0))
        assert outlet.size <= 50_000
    outlet.put(Alarm("a", 5000, "measured", "x < 0", {}, -1.0))
    running = asyncio.create_task(outlet.run())
    assert not await outlet.flush(patience=0.05)
    outlet.sink.open.set()
    await eventually(lambda: not len(outlet))
    running.cancel()
    got = outlet.sink.got
    assert got[0]["type"] == "alarm" and got[-1]["t"] == 4999
    assert [each["t"] for each in got if each["type"] == "incident"] == list(range(0, 5000, 500))
    assert len(got) + outlet.dropped == 5011


@in_event_loop
async def test_a_stuck_sink_stalls_nothing_and_its_incidents_outlast_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr("posto_stream.service.service.GRACE_SECONDS", 0.5)
    address, file = f"127.0.0.1:{free_port()}", tmp_path / "events.jsonl"
    keys = {"sinks": [f"zmq+push://{address}", str(file)], "state": str(tmp_path / "state")}
    async with service_inside(tmp_path, **keys) as live:
        live.send(unsafe_payload(0), *jet_payloads(300)[1:])
        await eventually(lambda: file.read_text().count('"type":"verdict"') == 300, 80)
    owed = [each for each in live.events if each["type"] in ("alarm", "incident")]
    async with source_at(f"zmq+pull://{address}") as peer, service_inside(tmp_path, **keys):
        got = [json.loads(each) for each in await payloads(peer, len(owed))]
    assert len(owed) >= 2 and got[: len(owed)] == owed


@in_event_loop
async def test_a_flood_of_events_neither_delays_nor_displaces_those_of_other_streams():
    outlet = Outlet(GatedSink(), 500_000)
    for t in range(10_000):
        outlet.put(Reject("flood", t, "syntax", "bad"))
        if t % 10 == 0:
            outlet.put(Alarm("flood", t, "measured", "x < 0", {}, -1.0))
        if t % 1000 == 0:
            outlet.put(Reject("calm", t, "syntax", "bad"))
    outlet.put(Alarm("calm", 0, "measured", "x < 0", {}, -1.0))
    outlet.sink.open.set()
    running = asyncio.create_task(outlet.run())
    assert await outlet.flush() and not len(outlet) and not outlet.size
    running.cancel()
    assert sum(each["stream"] == "calm" for each in outlet.sink.got[:200]) == 11
    assert len(outlet.sink.got) + outlet.dropped == 11_011 and outlet.dropped
