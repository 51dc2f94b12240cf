"""What `behavior` and `generateLog` do, for the command line and for System alike."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from posto_stream.analysis.posto_inputs import initial_box
from posto_stream.errors import InputError
from posto_stream.events import Box, Message
from posto_stream.model.model import Model
from posto_stream.records import Interval, Record

if TYPE_CHECKING:
    from posto_stream.publish.plots import Scene
    from posto_stream.replay.generator import Runs

MAX_STEPS = 5_000_000
RUNS = 20
ALL_PAIRS_UP_TO = 8  # states; beyond that each is drawn with the next

Say = Callable[[str], None]


def silent(text: str) -> None:
    pass


class Behaviour(Message, frozen=True, tag="behavior"):
    trajectories: int
    steps: int
    ranges: dict[str, Interval]
    plots: list[str]
    warning: str | None = None

    def lines(self) -> list[str]:
        return [
            f"Simulated {self.trajectories} trajectories of {self.steps:,} steps.",
            *(f"  {state} from {low:.6g} to {high:.6g}" for state, (low, high) in self.ranges.items()),
            *([f"Warning: {self.warning}."] if self.warning else []),
            *saved_lines(self.plots),
        ]


class GeneratedLog(Message, frozen=True, tag="log"):
    path: str
    records: int
    steps: int
    plots: list[str]

    def lines(self) -> list[str]:
        return [f"Logged {self.records:,} of {self.steps:,} steps in {self.path}", *saved_lines(self.plots)]


def saved_lines(files: Sequence[str]) -> list[str]:
    if len(files) > 6:
        return [f"Saved {len(files)} files in {Path(files[0]).parent}"]
    return [f"Saved {file}" for file in files]


def show_behaviour(
    model: Model, init: Any, steps: int, images: Path | None, seed: int = 0, say: Say = silent
) -> Behaviour:
    box, steps = initial_box(model, init), _checked_steps(steps)
    import numpy as np

    from posto_stream.replay.generator import random_runs

    count = min(RUNS, max(1, MAX_STEPS // (steps * len(model.states))))
    runs = random_runs(model, box, steps, count, seed)
    lows, highs = (extreme.reduce(runs.states, axis=(0, 2)).tolist() for extreme in (np.fmin, np.fmax))
    ranges = dict(zip(model.states, zip(lows, highs, strict=True), strict=True))
    plots = []
    if images:
        scene, title = _scene(model, runs, "trajectories"), f"{model.name}: {count} random trajectories"
        plots = _draw_pairs(model, scene, images / "behaviorPair", title, say)
    return Behaviour(count, steps, ranges, plots, runs.first_not_finite(model))


def make_log(
    model: Model, init: Any, steps: int, percent: float, radius: float,
    path: Path, images: Path | None, seed: int = 0, say: Say = silent,
) -> GeneratedLog:  # fmt: skip
    box, steps = initial_box(model, init), _checked_steps(steps)
    if not 0 <= percent <= 100:
        raise InputError(f"--prob is a percentage from 0 to 100, not {percent}")
    if not 0 <= radius < math.inf:
        raise InputError(f"--dtlog must be a finite number, 0 or more, not {radius}")
    from posto_stream.replay.generator import generate_log
    from posto_stream.replay.logs import write_log

    records, run = generate_log(model, box, steps, percent, radius, seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_log(path, records)
    plots = []
    if images:
        scene = _scene(model, run, "true run")._replace(records=boxes_of(model, records))
        title = f"{path.name}: {len(records):,} records"
        plots = _draw_pairs(model, scene._replace(paths={}), images / f"{path.stem}_pair", title, say)
        plots += _draw_pairs(
            model, scene, images / f"{path.stem}_traj_log_pair", f"{title} and the true run", say
        )
    return GeneratedLog(str(path), len(records), steps, plots)


def boxes_of(model: Model, records: Sequence[Record]) -> list[Box]:
    return [Box(record.t, model.readings(record)) for record in records]


def _checked_steps(steps: int) -> int:
    if not 0 <= steps <= MAX_STEPS or steps % 1:
        raise InputError(f"--timestamp must be a whole number from 0 to {MAX_STEPS:,}, not {steps}")
    return max(int(steps), 1)


def _scene(model: Model, runs: "Runs", label: str) -> "Scene":
    from posto_stream.publish.plots import Scene

    paths = {state: runs.states[:, row] for row, state in enumerate(model.states)}
    return Scene((), model.limits, (), runs.times, paths, label, jumps=bool(model.transitions))


def _draw_pairs(model: Model, scene: "Scene", stem: Path, title: str, say: Say) -> list[str]:
    from posto_stream.publish.plots import save_pair_plot, save_state_plot

    states, saved = model.states, []
    if len(states) == 1:
        save_state_plot(scene, states[0], f"{stem}_0.png", title)
        return [f"{stem}_0.png"]
    rows = range(len(states))
    for first, second in combinations(rows, 2) if len(states) <= ALL_PAIRS_UP_TO else pairwise(rows):
        saved.append(f"{stem}_{first}_{second}.png")
        say(f"Drawing {saved[-1]}")
        save_pair_plot(scene, states[first], states[second], saved[-1], title)
    return saved
