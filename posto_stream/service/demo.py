"""A simulated jet engine, and the story that `posto-stream demo` tells with it."""

import asyncio
import json
import random
import socket
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from time import monotonic

from posto_stream.events import Event, Incident, Status
from posto_stream.ingest.payloads import format_json
from posto_stream.records import Record
from posto_stream.replay.logs import write_log
from posto_stream.service.commands import INTERRUPTED
from posto_stream.service.config import Config
from posto_stream.service.feeds import feed_source
from posto_stream.service.service import Display, Service
from posto_stream.service.vehicle import Message, publish

MODEL = {
    "state_vars": ["x", "y"],
    "constants": {"dt": 0.01},
    "ranges": {"ep": [0, 0.002]},
    "equations": {"x'": "x + dt*(0.5 - y - 1.5*x^2 + 0.5*x^3) + ep", "y'": "y + dt*(3*x - y) + ep"},
    "safety_constraints": [["x", "<=", -0.1], ["y", "<=", -0.1]],
}
"""A compressor's mass flow and pressure rise, after Moore and Greitzer."""

STEPS_PER_SECOND = 40
SENSOR_ERROR = 0.02
DROPOUT = range(96, 200)


def flight(stream: str, x: float, y: float, chance: random.Random, steps: int) -> Iterator[Record]:
    """What the engine's sensors report, at every fourth step."""
    for t in range(steps + 1):
        if t % 4 == 0:
            read = {
                "x": x + chance.uniform(-0.5, 0.5) * SENSOR_ERROR,
                "y": y + chance.uniform(-0.5, 0.5) * SENSOR_ERROR,
            }
            state = {
                name: (round(v - SENSOR_ERROR, 4), round(v + SENSOR_ERROR, 4)) for name, v in read.items()
            }
            yield Record(t, state, stream=stream)
        noise = chance.uniform(0, 0.002)
        x, y = x + 0.01 * (0.5 - y - 1.5 * x**2 + 0.5 * x**3) + noise, y + 0.01 * (3 * x - y) + noise


def fleet_messages(vehicles: int, seed: int) -> Iterator[Message]:
    """One flight after another, for ever. Some start high enough to dip, and some of those lose telemetry."""
    chance, steps = random.Random(seed), 2400

    def records(name: str) -> list[Record | None]:
        start, drops = chance.uniform(0.6, 1.0), chance.random() < 0.5
        return [None if drops and r.t in DROPOUT else r for r in flight(name, start, start, chance, steps)]

    for round_ in count():
        for moment in zip(*(records(f"jet-{number + 1}") for number in range(vehicles)), strict=True):
            for record in filter(None, moment):
                yield Message(record.stream, round_ * (steps + 4) + record.t, format_json(record))


async def demo(folder: Path, display: Display, seed: int, confidence: float | None, speed: float) -> int:
    model, log = folder / "jet.json", folder / "jet.jsonl"
    records = [each for each in flight("jet", 0.96, 0.96, random.Random(1), 320) if each.t not in DROPOUT]
    folder.mkdir(parents=True, exist_ok=True)
    model.write_text(json.dumps(MODEL, indent=2) + "\n")
    write_log(log, records)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    config = Config(
        model=str(model), sources=[f"zmq+pull://{address}"], counterexamples=str(folder), seed=seed
    )
    config = config.overridden(confidence=confidence, control="off", expect=["jet"], stale_after=3600.0)
    seen: list[Event] = []

    async with Service(config, display, title="demo: a jet engine over ZeroMQ") as service:
        pipeline = service.pipeline
        pipeline.listeners.append(seen.append)

        def tell(story: str) -> None:
            pipeline.emit(Status("", None, "demo", story))

        async def fly() -> None:
            tell("loading the model; the first run on a machine also compiles it")
            while pipeline.sampler.warm_since > monotonic():
                await asyncio.sleep(0.02)
            listening = asyncio.create_task(feed_source(service, service.sources[0]))
            messages = (Message("jet", each.t, format_json(each)) for each in records)
            sending = asyncio.create_task(
                publish(messages, f"zmq+push://{address}", config, STEPS_PER_SECOND * speed)
            )
            try:
                for story, until in (
                    (
                        "the engine publishes a record every 4 steps; x must stay above -0.1",
                        DROPOUT.start // 4,
                    ),
                    ("telemetry drops out", DROPOUT.start // 4 + 1),
                    ("telemetry is back, and no record shows anything wrong", len(records)),
                ):
                    tell(story)
                    while pipeline.records < until:
                        for task in (listening, sending):
                            if task.done():
                                task.result()
                        await asyncio.sleep(0.01)
            finally:
                listening.cancel()
                sending.cancel()

        await service.run([fly()])
    if service.interrupted:
        return INTERRUPTED
    if display != "json":
        print(_closing_words(seen, service.saver.newest if service.saver else None, model, log))
    return 0


def _closing_words(events: list[Event], saved: Path | None, model: Path, log: Path) -> str:
    found = next((each for each in events if isinstance(each, Incident) and each.counterexample), None)
    if not (found and found.counterexample and saved):
        return "\nNo counterexample was saved."
    return (
        f"\nEvery record was safe, but {found.risk:.0%} of the trajectories that fit them pass through "
        f"{found.constraint}\nduring the dropout. One that does so at t={found.counterexample.violation.t}:\n"
        f"  plot   {saved.with_suffix('.png')}\n"
        f"  check  posto-stream verify {saved} --model {model} --log {log}"
    )
