"""The work that waits for one stream's monitor, and how a monitor does it."""

from collections import deque
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from posto_stream.errors import InputError
from posto_stream.events import Event, Status
from posto_stream.model.model import Model
from posto_stream.monitor.settings import Settings
from posto_stream.records import Record

if TYPE_CHECKING:
    from posto_stream.monitor.monitor import Monitor


class Job(Struct, gc=False):
    """One task for a monitor: answer a record, act on a status, load a checkpoint, or (None) save one.

    Doing a stream's jobs again from a checkpoint gives the same monitor, which is all that recovery needs.
    """

    number: int  # counts a stream's records and statuses; a checkpoint has that of the last one it covers
    task: Record | Status | bytes | None
    arrived: float = 0.0  # on the monotonic clock
    patient: bool = True  # it may not be shed
    shed: bool = False
    repeat: bool = False  # its events have gone out before


Result = Sequence[Event] | bytes | Exception


class Recipe(NamedTuple):
    """All that it takes to make a stream's monitor, in this process or another."""

    models: tuple[Model, ...]
    seed: int
    settings: Settings

    def monitor(self, model: int, stream: str) -> "Monitor":
        from posto_stream.monitor.monitor import Monitor

        return Monitor(self.models[model], seed=self.seed, stream=stream, settings=self.settings)


class Lane:
    """A stream's monitor with its unanswered jobs, oldest first."""

    def __init__(self, name: str, model: int) -> None:
        self.name = name
        self.model = model  # an index into the recipe's models
        self.jobs: deque[Job] = deque()
        self.shed_until = 0  # jobs up to this number go without sampling, unless they are patient
        self.monitor: Monitor | None = None


def perform(lane: Lane, recipe: Recipe) -> Generator[None, None, Result]:
    """Do the lane's oldest job. It yields before any piece of work that may take long."""
    job = lane.jobs[0]
    task = job.task
    try:
        if recipe.models[lane.model].dynamics:
            yield  # users' Python can take any time
        monitor = lane.monitor
        if monitor is None:
            monitor = lane.monitor = recipe.monitor(lane.model, lane.name)
        if isinstance(task, Record):
            if job.shed or (job.number <= lane.shed_until and not job.patient and task.handling == "sample"):
                job.shed, task = True, replace(task, handling="shed")
            verdict = yield from monitor.slices(task)
            return (verdict, *monitor.changes)
        if isinstance(task, Status):
            return _act(monitor, task)
        yield
        if task is None:
            return monitor.save()
        try:
            lane.monitor = monitor.restore(recipe.models[lane.model], task, recipe.settings)
        except InputError as error:
            return (Status(lane.name, None, "set_aside", f"the checkpoint cannot be used: {error}"),)
        return ()
    except Exception as error:
        if lane.monitor is not None:
            lane.monitor.rest()  # a pool that was left half way proves nothing
        return error


def _act(monitor: "Monitor", status: Status) -> Sequence[Event]:
    match status.status:
        case "reset" | "ended":
            monitor.reset()
            return (*monitor.changes, status)
        case "retired" | "skipped":
            monitor.rest()
        case "resumed":
            still_open = (replace(incident, status="updated") for incident in monitor.open_incidents)
            return (*filter(None, [monitor.last]), status, *still_open)
    return (status,)
