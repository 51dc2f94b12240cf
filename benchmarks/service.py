"""The service against the bare transports, and `replay` against `Monitor.push`."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import zmq

from benchmarks.harness import Figure
from benchmarks.workloads import jet_log
from posto_stream import Monitor, load_model
from posto_stream.replay.logs import write_log
from tests.servers import MOSQUITTO, Mosquitto, free_port, publish
from tests.service.running import COMMAND, Process, Sender, jet_model, jet_payloads

ECHO = """
import asyncio, sys, zmq, zmq.asyncio
async def echo():
    context = zmq.asyncio.Context()
    inward, outward = context.socket(zmq.PULL), context.socket(zmq.PUSH)
    inward.bind(f"tcp://127.0.0.1:{sys.argv[1]}")
    outward.connect(f"tcp://127.0.0.1:{sys.argv[2]}")
    while True:
        await outward.send(await inward.recv())
asyncio.run(echo())
"""

COUNTER = """
import asyncio, sys, aiomqtt
async def count(left):
    async with aiomqtt.Client("127.0.0.1", int(sys.argv[1]), keepalive=600) as client:
        await client.subscribe("bare", 1)
        print(flush=True)
        async for _ in client.messages:
            if not (left := left - 1):
                return print(flush=True)
asyncio.run(count(int(sys.argv[2])))
"""


@contextmanager
def program(*command: object, **options) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(list(map(str, command)), **{"stdout": subprocess.DEVNULL} | options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def listener() -> Iterator[tuple[zmq.Socket, int]]:
    with zmq.Context.instance().socket(zmq.PULL) as socket:
        socket.rcvtimeo, socket.rcvhwm = 120_000, 0
        yield socket, socket.bind_to_random_port("tcp://127.0.0.1")


def latency(folder: Path, count: int = 1200) -> Iterator[Figure]:
    """Both get 100 records a second, in turns, so that both meet the same noise."""
    with ExitStack() as stack:
        routes = []
        for ours in (True, False):
            (replies, back), port = stack.enter_context(listener()), free_port()
            urls = ("--source", f"zmq+pull://127.0.0.1:{port}", "--sink", f"zmq+push://127.0.0.1:{back}")
            service = (*COMMAND, "run", "--model", jet_model(folder), *urls, "--control", "off")
            stack.enter_context(program(*(service if ours else (sys.executable, "-c", ECHO, port, back))))
            routes.append((stack.enter_context(Sender(port)), replies, []))
        for payload in jet_payloads(count):
            for send, replies, seconds in routes:
                started = time.perf_counter()
                send(payload)
                while replies.recv().startswith(b'{"type":"status"'):
                    pass
                seconds.append(time.perf_counter() - started)
                time.sleep(max(0.005 - seconds[-1], 0))
    ours, echo = (1e6 * np.array(seconds[20:]) for *_, seconds in routes)
    work, name = "Record to verdict over ZeroMQ, Jet, 100 a second", "a bare asyncio echo's median"
    yield Figure(f"{work}: median", np.median(ours), np.median(echo), "µs", name, at_most=3)
    yield Figure(f"{work}: 99th percentile", np.quantile(ours, 0.99), np.median(echo), "µs", name, at_most=30)


def replay(folder: Path, count: int) -> Iterator[Figure]:
    records, model, log = list(jet_log(count)), jet_model(folder), folder / "long.jsonl"
    write_log(log, records)
    monitor = Monitor(load_model(model))
    monitor.warm_up()
    started = time.perf_counter()
    for record in records:
        monitor.push(record)
    pushed = time.perf_counter()
    subprocess.run(
        [*COMMAND, "replay", log, "--model", model, "--json"], stdout=subprocess.DEVNULL, check=True
    )
    ours, baseline = count / (time.perf_counter() - pushed), count / (pushed - started)
    work = f"`replay --json` of {count:,} Jet records, whole process"
    yield Figure(work, ours, baseline, "records/s", "Monitor.push", at_least=0.7)


def mqtt(folder: Path, count: int = 10_000) -> Iterator[Figure]:
    """Each subscriber is paused while the broker fills its queue, which leaves the publisher's speed out."""
    payloads = jet_payloads(count + 1)
    (config := folder / "mqtt.toml").write_text("[mqtt]\nkeepalive_seconds = 600")

    def rate(process: subprocess.Popen, topic: str, wait) -> float:
        process.send_signal(signal.SIGSTOP)
        publish(broker, topic, payloads[1:])
        started = time.perf_counter()
        process.send_signal(signal.SIGCONT)
        wait()
        return count / (time.perf_counter() - started)

    with Mosquitto(folder) as broker:
        with program(sys.executable, "-c", COUNTER, broker.port, count, stdout=subprocess.PIPE) as bare:
            bare.stdout.readline()
            baseline = rate(bare, "bare", bare.stdout.readline)
        for topic, extra, label in (("a", (), ""), ("b", ("--state", folder / "state"), ", journaled")):
            with Process(
                folder, config, "--model", jet_model(folder), "--source", broker.url(topic), *extra
            ) as service:
                publish(broker, topic, payloads[:1])
                service.wait_for_records(1)
                ours = rate(service.process, topic, lambda: service.wait_for_records(count + 1))
            work = f"Jet verdicts from mosquitto at QoS 1{label}"
            yield Figure(work, ours, baseline, "records/s", "aiomqtt, only receiving")


def figures() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        yield from latency(Path(folder))
        for count in (100_000, 400_000):
            yield from replay(Path(folder), count)
        if MOSQUITTO:
            yield from mqtt(Path(folder))
