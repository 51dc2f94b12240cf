"""A service to test against: in this process, or as the real command."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import zmq

from benchmarks.workloads import JET, jet_log
from posto_stream.ingest.payloads import format_json
from posto_stream.schemas import convert
from posto_stream.service.config import Config
from posto_stream.service.feeds import feed_source
from posto_stream.service.service import Service
from tests.servers import free_port, http_get, wait_until

COMMAND = [sys.executable, "-m", "posto_stream"]


def jet_model(folder, **changes):
    path = Path(folder) / "jet.json"
    path.write_text(json.dumps(JET | changes))
    return str(path)


def jet_payloads(count, stream="default", **options):
    return [format_json(record) for record in jet_log(count, stream=stream, **options)]


def unsafe_payload(t, stream="default"):
    return json.dumps({"stream": stream, "t": t, "state": {"x": [-0.5, -0.4], "y": [0.5, 0.6]}}).encode()


def step_of(payload):
    return json.loads(payload)["t"]


class Events:
    """Queries on `self.events`, a list of decoded events."""

    def of(self, kind, **fields):
        wanted = (fields | {"type": kind}).items()
        return [each for each in self.events if all(each.get(key) == value for key, value in wanted)]

    def statuses(self, stream):
        return [each["status"] for each in self.of("status", stream=stream)]


class Sender:
    def __init__(self, port):
        self.socket = zmq.Context.instance().socket(zmq.PUSH)
        self.socket.linger, self.socket.sndhwm = 0, 0
        self.socket.connect(f"tcp://127.0.0.1:{port}")

    def __call__(self, *payloads):
        for payload in payloads:
            self.socket.send(payload)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.socket.close()


class Inside(Events):
    def __init__(self, service, send):
        self.service, self.pipeline, self.send, self.events = service, service.pipeline, send, []
        self.pipeline.listeners.append(lambda event: self.events.append(event.to_dict()))


@asynccontextmanager
async def service_inside(folder, **keys):
    """It listens on a ZeroMQ port of its own, and ends as if by SIGTERM."""
    port = free_port()
    defaults = {"sources": [f"zmq+pull://127.0.0.1:{port}"], "control": "off", "plots": False}
    if "model" not in keys:
        defaults["model"] = jet_model(folder)
    service = Service(convert(defaults | keys, Config), "none")
    with Sender(port) as send:
        inside = Inside(service, send)
        async with service:
            running = asyncio.create_task(service.run(feed_source(service, each) for each in service.sources))
            try:
                yield inside
            finally:
                service.interrupt()
                await running


class Process(Events):
    """`posto-stream run`, whose events gather in one file over all its lives."""

    def __init__(self, folder, *arguments, **options):
        self.port, self.metrics = free_port(), free_port()
        self.output, self.errors = Path(folder) / f"events-{self.port}", Path(folder) / f"errors-{self.port}"
        self.arguments = [*map(str, arguments), "--metrics", f"127.0.0.1:{self.metrics}", "--json"]
        if "--source" not in arguments:
            self.arguments += ["--source", f"zmq+pull://127.0.0.1:{self.port}"]
        if "--control" not in arguments:
            self.arguments += ["--control", "off"]
        self._options, self._events, self._read = options, [], 0

    def __enter__(self):
        self.send = Sender(self.port)
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop(signal.SIGKILL)
        self.send.socket.close()

    def start(self):
        with self.output.open("ab") as out, self.errors.open("ab") as err:
            options = {"stdout": out, "stderr": err} | self._options
            self.process = subprocess.Popen([*COMMAND, "run", *self.arguments], **options)
        wait_until(lambda: self.process.poll() is not None or http_get(self.metrics, "/readyz")[0] == 200, 60)
        assert self.process.poll() is None, self.errors.read_text()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    @property
    def events(self):
        with self.output.open("rb") as file:
            file.seek(self._read)
            whole = file.read().rpartition(b"\n")
        self._read += len(whole[0]) + len(whole[1])
        # A kill can cut a line short, and then the next life's first line follows it.
        self._events += [json.loads(line[line.rindex(b'{"type":') :]) for line in whole[0].splitlines()]
        return self._events

    def metric(self, name):
        lines = http_get(self.metrics, "/metrics")[1].splitlines()
        return sum(
            float(line.rpartition(" ")[2]) for line in lines if line.startswith((f"{name} ", f"{name}{{"))
        )

    def wait_for_records(self, count, seconds=200):
        wait_until(lambda: self.metric("posto_records_total") >= count, seconds, every=0.05)
