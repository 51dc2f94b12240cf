import asyncio
import json
import socket
import subprocess
import sys
import time

import pytest
from aiomqtt import MqttError
from msgspec.structs import replace

from posto_stream.events import Counterexample, Status, Violation
from posto_stream.publish.mqtt_client import Client
from tests.servers import Broker, Mosquitto, Relay, Subscriber, eventually, needs_mosquitto, wait_until
from tests.transports import in_event_loop, incident, numbered, outgoing, records, sink_at, statuses, verdict


def retained(broker, topic):
    with Subscriber(broker, topic) as late:
        return json.loads(wait_until(lambda: late.messages)[0].payload)


@in_event_loop
async def test_each_stream_name_is_one_level_of_the_topic(tmp_path):
    names = {"rover-7": "rover-7", "a/b": "a%2Fb", "+#": "%2B%23", "nul\0": "nul%00", "5%é": "5%25é"}
    with Broker(tmp_path) as broker, Subscriber(broker, "out/+/verdict") as subscriber:
        async with sink_at(broker.url("out")) as sink:
            batch = outgoing(*map(verdict, names))
            await sink.send(batch)
        await eventually(lambda: len(subscriber.messages) == len(names))
    assert [(message.topic, message.payload) for message in subscriber.messages] == [
        (f"out/{level}/verdict", sent.payload) for level, sent in zip(names.values(), batch, strict=True)
    ]


@in_event_loop
async def test_a_vehicle_publishes_to_its_own_topic_and_nothing_else(tmp_path):
    with Broker(tmp_path) as broker, Subscriber(broker, "#") as subscriber:
        async with sink_at(broker.url("fleet/+/state"), verbatim_topic=True) as sink:
            await sink.send(records([b"t=0: [[0, 1]]"], "rover"))
        await eventually(lambda: subscriber.messages)
    assert [message.topic for message in subscriber.messages] == ["fleet/rover/state"]


@needs_mosquitto
@in_event_loop
async def test_the_retained_state_has_a_time_and_does_not_stay_safe_through_silence(tmp_path):
    with Mosquitto(tmp_path) as broker, Subscriber(broker, "posto/rover/latest") as subscriber:
        async with sink_at(broker.url("posto")) as sink:
            before = time.time()
            await sink.send(outgoing(verdict(t=7), Status("rover", 7, "sequence_gap")))
            await eventually(lambda: subscriber.messages)
            latest = retained(broker, "posto/rover/latest")
            assert (latest["now"], latest["t"]) == ("SAFE", 7)
            assert before - 0.001 <= latest["as_of"] <= time.time()
            assert retained(broker, "posto/status")["status"] == "online"
            await sink.send(outgoing(Status("rover", 7, "stale", now="UNKNOWN", cause="stale")))
        latest = retained(broker, "posto/rover/latest")
        assert (latest["now"], latest["cause"]) == ("UNKNOWN", "stale")
        assert retained(broker, "posto/status")["status"] == "offline"


@in_event_loop
async def test_a_connection_that_ends_just_after_a_publish_prints_no_traceback(tmp_path):
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: errors.append(context))
    with Broker(tmp_path) as broker:
        async with Client("127.0.0.1", broker.port) as client:
            paho = client._client
            paho.publish("out", b"")
            paho.socket().shutdown(socket.SHUT_RDWR)
            paho.loop_read()  # finds the end and closes the socket, in the same turn of the loop
            await asyncio.sleep(0)
            assert paho.socket() is None
            with pytest.raises(MqttError):
                await anext(client.messages)
            assert errors == []


PUBLISHER = """
import asyncio, sys
from posto_stream.ingest.transport_options import TransportOptions
from posto_stream.publish.sinks import open_sink

async def main():
    await open_sink(sys.argv[1], TransportOptions(), print).start()
    await asyncio.sleep(60)

asyncio.run(main())
"""


@needs_mosquitto
def test_the_last_will_says_offline_after_a_kill(tmp_path):
    with Mosquitto(tmp_path) as broker, Subscriber(broker, "posto/status") as subscriber:
        with subprocess.Popen([sys.executable, "-c", PUBLISHER, broker.url("posto")]) as process:
            try:
                wait_until(lambda: subscriber.messages)
            finally:
                process.kill()
        wait_until(lambda: len(subscriber.messages) == 2)
        assert [event["status"] for event in subscriber.events("status")] == ["online", "offline"]
        assert retained(broker, "posto/status")["status"] == "offline"


@needs_mosquitto
@in_event_loop
async def test_send_waits_out_a_dead_connection_and_then_delivers_everything(tmp_path):
    with Mosquitto(tmp_path) as broker, Relay(broker.port) as relay, Subscriber(broker, "in") as subscriber:
        url = f"mqtt://127.0.0.1:{relay.port}/in"
        async with sink_at(url, mqtt={"keepalive_seconds": 1}, verbatim_topic=True) as sink:
            await sink.send(records(numbered(1)))
            relay.abandon()
            await sink.send(records(numbered(599, start=1)))
            assert statuses(sink) == ["connected", "disconnected", "connected"]
        await eventually(lambda: len(subscriber.messages) >= 600)
    assert [message.payload for message in subscriber.messages] == numbered(600)


@needs_mosquitto
@in_event_loop
async def test_an_incident_too_large_for_the_broker_arrives_without_its_counterexample(tmp_path):
    def lasting(steps):
        course = {"x": [0.125] * steps}
        found = Counterexample(0, course, course, Violation(1, "x <= -0.1"))
        return replace(incident("opened"), id=steps, counterexample=found)

    with Mosquitto(tmp_path, max_packet_size=5000) as broker, Subscriber(broker, "posto/rover/+") as reader:
        async with sink_at(broker.url("posto")) as sink:
            await sink.send(outgoing(lasting(1000), verdict(t=2)))
            connections = statuses(sink).count("connected")
            await sink.send(outgoing(lasting(2000), lasting(10), verdict(t=3)))
            assert statuses(sink).count("connected") == connections
            assert statuses(sink).count("too_large") == 1
        await eventually(lambda: len(reader.events("verdict")) == 2)
    kept = [(each["id"], "counterexample" in each) for each in reader.events("incident")]
    assert kept == [(1000, False), (2000, False), (10, True)]


@in_event_loop
async def test_closing_does_not_wait_for_a_stalled_broker(tmp_path):
    with Broker(tmp_path) as broker, Relay(broker.port) as relay:
        async with sink_at(f"mqtt://127.0.0.1:{relay.port}/posto", mqtt={"keepalive_seconds": 600}) as sink:
            await sink.send(outgoing(verdict()))
            relay.stall()
            sending = asyncio.create_task(sink.send(outgoing(verdict(t=2))))
            await asyncio.sleep(0.2)
            assert not sending.done()
            sending.cancel()
        assert asyncio.all_tasks() == {asyncio.current_task()}
