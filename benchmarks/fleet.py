"""A thousand streams in one process, fairness under a flood, and Dask workers."""

import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.harness import Figure
from benchmarks.service import listener, program
from tests.service.running import Process, jet_model, jet_payloads

LONG = True
FLOOD = """
import sys, time, zmq
socket = zmq.Context().socket(zmq.PUSH)
socket.connect(f"tcp://127.0.0.1:{sys.argv[1]}")
started, rate = time.monotonic(), float(sys.argv[2])
for sent in range(0, 10**9, 20):
    time.sleep(max(started + sent / rate - time.monotonic(), 0))
    for t in range(sent, sent + 20):
        socket.send(b'{"stream":"flood","t":%d,"state":{"x":[0.13,0.18],"y":[0.54,0.59]}}' % (1000 + 200 * t))
"""


def fleet_payloads(streams: int, each: int, **options) -> list[bytes]:
    logs = [jet_payloads(each, f"jet-{number}", seed=number, **options) for number in range(streams)]
    return [payload for moment in zip(*logs, strict=True) for payload in moment]


def memory(service: Process) -> float:
    return psutil.Process(service.process.pid).memory_info().rss / 1e6


@contextmanager
def served(folder: Path, config: str, *arguments: object) -> Iterator[tuple[Process, Callable[[], bytes]]]:
    """A service, and a way to get its next verdict."""
    (folder / "run.toml").write_text(config)
    with listener() as (events, port):

        def next_verdict() -> bytes:
            while not (event := events.recv()).startswith(b'{"type":"verdict"'):
                pass
            return event

        given = (folder / "run.toml", "--model", jet_model(folder), "--sink", f"zmq+push://127.0.0.1:{port}")
        with Process(folder, *given, *arguments, stdout=subprocess.DEVNULL) as service:
            yield service, next_verdict


def throughput(folder: Path, parts: list[list[bytes]], *arguments: object) -> tuple[list[float], float]:
    """Records a second for each part, and the megabytes that all took, once every worker is warm."""
    with served(folder, "[limits]\nshed = false", *arguments) as (service, next_verdict):
        service.send(*(payload for name in "ab" for payload in jet_payloads(100, name)))
        for _ in range(200):
            next_verdict()
        before, rates = memory(service), []
        for part in parts:
            started = time.perf_counter()
            service.send(*part)
            for _ in part:
                next_verdict()
            rates.append(len(part) / (time.perf_counter() - started))
        return rates, memory(service) - before


def thousand_streams(folder: Path) -> Iterator[Figure]:
    """A young stream costs more: it is still sampled from its first record, and its memory is new."""
    payloads = fleet_payloads(1000, 350)
    (young, settled), megabytes = throughput(folder, [payloads[:250_000], payloads[250_000:]])
    (single,), _ = throughput(folder, [fleet_payloads(1, 100_000)])
    work = "1,000 Jet streams in one process"
    yield Figure(f"{work}: their first 250 records", young, single, "records/s", "one stream")
    yield Figure(f"{work}: after those", settled, single, "records/s", "one stream", at_least=0.7)
    yield Figure("Memory for each of them", megabytes / 1000, 4, "MB", "the allowance", at_most=1)


def calm_latency(folder: Path, flood_rate: float) -> float:
    """The 99th percentile, in milliseconds, of fifty streams at 4 records a second each."""
    with served(folder, "") as (service, next_verdict), ExitStack() as stack:
        service.send(*jet_payloads(1))
        next_verdict()
        if flood_rate:
            stack.enter_context(program(sys.executable, "-c", FLOOD, service.port, flood_rate))
        seconds = []
        for payload in fleet_payloads(50, 40):
            started = time.perf_counter()
            service.send(payload)
            while b'"flood"' in next_verdict():
                pass
            seconds.append(time.perf_counter() - started)
            while flood_rate and time.perf_counter() < started + 0.005:
                next_verdict()
            time.sleep(max(started + 0.005 - time.perf_counter(), 0))
    return 1e3 * np.quantile(seconds, 0.99)


def flood(folder: Path) -> Iterator[Figure]:
    """The flood's long gaps are far more than can be sampled."""
    alone = calm_latency(folder, 0)
    for rate, words in ((10_000, "10,000 records a second"), (math.inf, "as fast as it can")):
        work = f"99th-percentile latency of 50 streams beside one that sends {words}"
        yield Figure(work, calm_latency(folder, rate), alone, "ms", "without it", at_most=3)


def two_workers(folder: Path) -> Iterator[Figure]:
    """While streams are young, much of the time goes to the system's finding them memory."""
    payloads, heavy = fleet_payloads(16, 130, logged=0.005), ("--confidence", 0.9995)
    parts = [payloads[: 16 * 50], payloads[16 * 50 :]]
    one, _ = throughput(folder, parts, *heavy)
    two, _ = throughput(folder, parts, *heavy, "--workers", 2)
    work = "Sampling-heavy streams on two Dask workers"
    yield Figure(f"{work}: their first 50 records", two[0], one[0], "records/s", "one core")
    yield Figure(f"{work}: after those", two[1], one[1], "records/s", "one core", at_least=1.6)


def figures() -> Iterator[Figure]:
    with TemporaryDirectory() as folder:
        for part in (thousand_streams, flood, two_workers):
            yield from part(Path(folder))
