"""Real recordings: `fit` on one half and `backtest` on the other, and `replay` against real time.

It needs the three recordings that docs/telemetry.md names, in ../shared/telemetry.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.harness import Figure
from posto_stream.analysis.scores import Score

LONG = True
FOLDER = Path(__file__).resolve().parents[2] / "shared" / "telemetry"


class Recording(NamedTuple):
    file: str
    seconds: float  # for which the vehicle was sending
    every: float
    mapping: str


RECORDINGS = (
    Recording("car.csv", 6222, 5, "--signal speed=speed_mph --scale speed=0.44704 --tolerance speed=0.28"),
    Recording(
        "husky.bag",
        395,
        1,
        "--topic /husky_velocity_controller/odom --signal speed=twist.twist.linear.x --tolerance speed=0.02",
    ),
    Recording(
        "copter.tlog",
        1049,
        1.2,
        "--topic GLOBAL_POSITION_INT --signal alt=relative_alt --scale alt=0.001 --tolerance alt=0.5 "
        "--signal climb=vz --scale climb=0.01 --tolerance climb=0.2",
    ),
)


def command(*arguments: object) -> bytes:
    done = subprocess.run(
        [sys.executable, "-m", "posto_stream", *map(str, arguments), "--json"], capture_output=True
    )
    if done.returncode not in (0, 1, 3):
        raise RuntimeError(done.stderr.decode())
    return done.stdout


def measured(recording: Recording, folder: Path) -> Iterator[Figure]:
    name, log, every = recording.file, FOLDER / recording.file, ("--every", recording.every)
    fit = command("fit", log, *recording.mapping.split(), *every, "--half=first", "--holdout=0", "-o", folder)
    config = ("--config", json.loads(fit)["config"])
    found = command("backtest", log, *config, *every, "--half=second", "--no-plots")
    score = msgspec.json.decode(found, type=Score)
    yield Figure(f"{name}: mismatches", score.mismatches, score.records, "records", "all", at_most=0.003)
    yield Figure(f"{name}: out of budget", score.unknown.get("budget", 0), score.records, "records", "all")
    level = score.at(score.recommended_risk or 0.2)
    yield Figure(
        f"{name}: paging at {level.risk:.0%} catches {level.caught} of {score.crossings}",
        level.false_alarms,
        level.margin_false_alarms,
        "false alarms",
        "plain margin, same catch",
        at_most=1,
    )
    for band in score.bands:
        if band.enough:
            work = f"{name}: predicted at a risk of {band.low:.0%} to {band.high:.0%}"
            yield Figure(work, band.predicted, max(band.observed, 1), "crossings", "observed", 0.5, 2)

    started = time.perf_counter()
    command("replay", log, *config)
    speed = recording.seconds / (time.perf_counter() - started)
    yield Figure(f"{name}: replay, whole process", speed, 1, "recorded s/s", "real time", at_least=30)


def figures() -> Iterator[Figure]:
    for recording in RECORDINGS if FOLDER.is_dir() else ():
        with tempfile.TemporaryDirectory() as folder:
            yield from measured(recording, Path(folder))
