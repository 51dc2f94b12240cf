"""Sources and sinks alone, against the plain use of the same libraries on the same servers."""

import asyncio
import statistics
import tempfile
import threading
import time
from collections.abc import Iterable

import aiomqtt
import zmq
import zmq.asyncio
from prometheus_client import CollectorRegistry, Counter, Gauge

from benchmarks.harness import Figure, best_seconds
from posto_stream.ingest.mqtt_connection import NO_DELAY
from posto_stream.publish.metrics import Metrics
from tests.servers import LOOPBACK, MOSQUITTO, Mosquitto, Subscriber, eventually, free_port, publish
from tests.transports import payloads, records, sink_at, source_at, verdict

RECORD = b'{"stream":"rover-7","t":120,"state":{"x":[0.41,0.45],"y":[1.20,1.24]}}'


async def zeromq_rate(ours: bool, count: int = 50_000) -> float:
    """Messages a second of this thread's processor time, from a sender on another thread."""
    port = free_port()

    def send() -> None:
        with zmq.Context() as context, context.socket(zmq.PUSH) as sender:
            sender.connect(f"tcp://{LOOPBACK}:{port}")
            for _ in range(count):
                sender.send(RECORD)

    threading.Thread(target=send).start()
    started = time.thread_time()
    if ours:
        async with source_at(f"zmq+pull://{LOOPBACK}:{port}") as source:
            await payloads(source, count)
    else:
        with zmq.asyncio.Context() as context, context.socket(zmq.PULL) as receiver:
            receiver.bind(f"tcp://{LOOPBACK}:{port}")
            for _ in range(count):
                await receiver.recv()
    return count / (time.thread_time() - started)


async def mqtt_receive_rate(broker: Mosquitto, ours: bool, count: int = 10_000) -> float:
    sending = asyncio.to_thread(publish, broker, "in", [RECORD] * count)
    started = time.thread_time()
    if ours:
        async with source_at(broker.url("in")) as source:
            await eventually(lambda: source.ready)
            await asyncio.gather(sending, payloads(source, count))
    else:
        async with aiomqtt.Client(LOOPBACK, broker.port, socket_options=[NO_DELAY]) as client:
            await client.subscribe("in", 1)
            sender = asyncio.create_task(sending)
            for _ in range(count):
                await anext(client.messages)
            await sender
    return count / (time.thread_time() - started)


async def mqtt_publish_rate(broker: Mosquitto, ours: bool, count: int = 10_000) -> float:
    started = time.perf_counter()
    if ours:
        async with sink_at(broker.url("posto")) as sink:
            await sink.send(records([RECORD] * count))
    else:
        async with aiomqtt.Client(LOOPBACK, broker.port, socket_options=[NO_DELAY]) as client:
            for _ in range(count):
                await client.publish("posto/default/record", RECORD, 1)
    return count / (time.perf_counter() - started)


async def mqtt_echo_microseconds(broker: Mosquitto, ours: bool) -> float:
    def measure() -> float:
        with Subscriber(broker, "out/#") as vehicle:
            answered, trips = threading.Event(), []
            vehicle.client.on_message = lambda *_: answered.set()
            for _ in range(300):
                time.sleep(0.003)
                answered.clear()
                started = time.perf_counter()
                vehicle.client.publish("in", RECORD, 1)
                answered.wait()
                trips.append(time.perf_counter() - started)
        return 1e6 * statistics.median(trips)

    async def echo() -> None:
        if ours:
            async with (
                source_at(broker.url("in")) as source,
                sink_at(broker.url("out"), verbatim_topic=True) as sink,
            ):
                while True:
                    await sink.send(records(await payloads(source, 1)))
        async with aiomqtt.Client(LOOPBACK, broker.port, socket_options=[NO_DELAY]) as client:
            await client.subscribe("in", 1)
            async for message in client.messages:
                await client.publish("out", message.payload, 1)

    echoing = asyncio.create_task(echo())
    await asyncio.sleep(0.5)
    try:
        return await asyncio.to_thread(measure)
    finally:
        echoing.cancel()


def metrics_figure(count: int = 20_000) -> Figure:
    event, metrics, registry = verdict(), Metrics(), CollectorRegistry()
    gauges = [Gauge(name, "", ["stream"], registry=registry) for name in ("now", "risk", "margin", "valid")]
    counter = Counter("records", "", registry=registry)

    def ours() -> None:
        for _ in range(count):
            metrics.observe(event)

    def plain() -> None:
        for _ in range(count):
            counter.inc()
            for gauge in gauges:
                gauge.labels(event.stream).set(event.risk)

    costs = (1e6 * best_seconds(work) / count for work in (ours, plain))
    return Figure("Metrics for one verdict", *costs, "µs", "four labelled gauges and a counter", at_most=0.5)


def figures() -> Iterable[Figure]:
    def both(measure, *arguments) -> list[float]:
        return [asyncio.run(measure(*arguments, ours)) for ours in (True, False)]

    yield metrics_figure()
    yield Figure("ZeroMQ receive", *both(zeromq_rate), "messages/CPU s", "await recv() in a loop")
    if MOSQUITTO:
        with tempfile.TemporaryDirectory() as folder, Mosquitto(folder) as broker:
            yield Figure("MQTT receive, QoS 1", *both(mqtt_receive_rate, broker), "messages/CPU s", "aiomqtt")
            yield Figure("MQTT publish, QoS 1", *both(mqtt_publish_rate, broker), "messages/s", "aiomqtt")
            yield Figure("MQTT echo, median", *both(mqtt_echo_microseconds, broker), "µs", "aiomqtt")
