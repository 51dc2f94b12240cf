"""Where a query's paths come from: the model's `initial`, or the trajectories that fit a log."""

from collections.abc import Callable, Iterator

from posto_stream.analysis.query.runs import Batch, Runner
from posto_stream.model.model import Model
from posto_stream.model.simulator import Leg
from posto_stream.model.starts import draw_start, start_ranges


class FromInitial:
    independent, since, failure = True, 0, None

    def __init__(self, model: Model) -> None:
        ranges = start_ranges(model, {})
        self.single = bool((ranges[:, 0] == ranges[:, 1]).all())
        self.legs = [Leg(0, 0)]

    def draw(self, runner: Runner, count: int, key: Callable[[], int]) -> Iterator[Batch]:
        yield Batch(draw_start(runner.simulator, {}, count, key()), 0, (), key())


class FromLog: ...
