"""The monitor of one stream: a record in, a verdict out. It has no I/O and no clock."""

from bisect import bisect_right
from collections import deque

import numpy as np
from msgspec.structs import replace

from posto_stream.errors import InputError
from posto_stream.events import Alarm, Forecast, Incident, Verdict
from posto_stream.model.keys import derive
from posto_stream.model.model import Model
from posto_stream.monitor import checkpoint, sieve
from posto_stream.monitor.checkpoint import Mark, Saved
from posto_stream.monitor.effort import Sliced, finished
from posto_stream.monitor.forecast import forecast
from posto_stream.monitor.incidents import Account, Ledger, Review
from posto_stream.monitor.lineage import runs_of
from posto_stream.monitor.pools import Pool
from posto_stream.monitor.sampler import sampler_for
from posto_stream.monitor.sampling import Sampling, Step
from posto_stream.monitor.settings import Settings
from posto_stream.monitor.tracker import Tracker
from posto_stream.monitor.verdicts import alarmed, verdict_of
from posto_stream.records import DEFAULT_STREAM, Interval, Record


class Monitor:
    """The same model, seed, stream name and records always give the same verdicts.

    >>> from posto_stream import Record
    >>> from posto_stream.model.loading import model_from_dict
    >>> model = model_from_dict({"state_vars": ["x"], "ranges": {"e": [-1, 1]}, "equations": {"x'": "x + e"},
    ...                          "safety_constraints": [["x", "ge", 3]]})
    >>> monitor = Monitor(model, seed=1)
    >>> [monitor.push(Record(t, {"x": (-0.5, 0.5)})).now for t in (0, 2, 40, 42)]
    ['SAFE', 'SAFE', 'UNSAFE', 'SAFE']
    """

    def __init__(
        self,
        model: Model,
        *,
        seed: int | None = 0,
        stream: str = DEFAULT_STREAM,
        settings: Settings | None = None,
        confidence: float | None = None,
    ) -> None:
        self.model, self.seed, self.stream = model, seed or 0, stream
        self.settings = (settings or Settings()).at(confidence)
        self.sampler = sampler_for(model)
        self.simulator = self.sampler.simulator
        self.tracker = Tracker(self.sampler, self.settings, self.seed, stream)
        self.sampling = Sampling()
        self.ledger = self._new_ledger()
        self.last: Verdict | None = None
        self.changes: tuple[Incident, ...] = ()  # what the latest call did to incidents
        self._marks: deque[Mark] = deque(maxlen=self.settings.late_records)
        self._resting = False
        self._sender: str | None = None  # the stream that the records name
        self._found: Pool | None = None  # at the latest record, if too few to go on from

    def push(self, record: Record) -> Verdict:
        """Raises InputError, and changes nothing, if the record does not fit the model."""
        return finished(self.slices(record))

    def slices(self, record: Record) -> Sliced[Verdict]:
        """`push`, pausing between pieces of any long work. An ordinary record has no pause."""
        readings = self.model.readings(record)
        if record.stream not in (DEFAULT_STREAM, self._sender):
            self._note_sender(record.stream)
        alarm = self.sampler.record_check.alarm(record, readings)
        if type(record.t) is not int and not self.model.transitions:
            record = replace(record, t=int(record.t))
        if self._resting or (record.handling == "check" and self.last is None):
            record = replace(record, handling="gap")
        sampling = self.sampling
        closed: tuple[Incident, ...] = ()
        late = record.t < sampling.t and sampling.index > 0
        if late and record.handling == "gap":
            closed = tuple(self.ledger.close_all(record.t, record.time))
        if record.handling == "check" or (late and record.handling != "gap" and not self._can_insert(record)):
            return (yield from self._only_checked(record, alarm))
        if late and record.handling == "sample":
            step = yield from self._inserted(record, readings)
        else:
            step = yield from self.tracker.step(sampling, record, readings)
            self._marks.append(Mark(sampling, record))
            if record.handling == "gap":
                self._marks.clear()
        self.sampling, self._resting, self.changes = step.sampling, False, closed
        self._found = step.found.pool if step.found else None
        counterexample = None
        if alarm or self.ledger.open or self._has_news(step):
            yield
            review = self._review(record)
            yield from review.run(step.found or step.sampling, alarm, sampled=True, trusted=not step.cause)
            self.changes, counterexample = (*closed, *review.changes), review.counterexample
        foreseen = (yield from self._forecast()) if self.settings.horizon and step.sampling.pool else None
        self.last = verdict_of(
            self.sampler, self.stream, record, step, self.ledger, alarm, self.settings.critical_risk,
            counterexample, foreseen,
        )  # fmt: skip
        return self.last

    @property
    def open_incidents(self) -> tuple[Incident, ...]:
        return tuple(excursion.event for excursion in self.ledger.open)

    def reset(self) -> None:
        """Closes the incidents, into `changes`, and forgets the verdict. The next record is a first one."""
        self.changes = tuple(self.ledger.close_all(self.sampling.t, self.last.time if self.last else None))
        self.ledger = self._new_ledger(self.ledger.next_id)
        self.sampling, self.last, self._resting, self._found = Sampling(), None, False, None
        self._sender = None
        self._marks.clear()

    def rest(self) -> None:
        """Frees the trajectories of an idle stream. Its verdict and incidents stay, and a gap follows."""
        old = self.sampling
        self.sampling = Sampling(
            old.index, old.t, old.inputs, old.since, doubt=old.doubt, doubt_detail=old.doubt_detail
        )
        self._resting, self._found = True, None
        self._marks.clear()
        for excursion in self.ledger.open:
            excursion.stands, excursion.witnesses = True, None

    def save(self) -> bytes:
        saved = Saved(
            self.seed, self.stream, self.sampling, self.ledger, tuple(self._marks), self.last, self._resting
        )
        return checkpoint.encode(saved, self.model.fingerprint)

    @classmethod
    def restore(cls, model: Model, data: bytes, settings: Settings | None = None) -> "Monitor":
        """A monitor that goes on exactly as the saved one would have."""
        saved = checkpoint.decode(data, model.fingerprint)
        monitor = cls(model, seed=saved.seed, stream=saved.stream, settings=settings)
        monitor.sampling, monitor.ledger, monitor.last = saved.sampling, saved.ledger, saved.last
        monitor._marks += saved.marks
        monitor._resting = saved.resting
        return monitor

    def warm_up(self) -> None:
        """Loads or compiles what an ordinary record needs."""
        if not self.model.caches.setdefault("warm", False):
            scratch = Monitor(self.model, settings=Settings(confidence=0.5, budget=100))
            box = dict.fromkeys(self.model.states, (0.0, 1.0)) | dict(self.model.initial)
            scratch.push(Record(0, box))
            self.simulator.begin(np.zeros((self.simulator.height, 1)), 0)
            self.model.caches["warm"] = True

    def latest_paths(self, count: int) -> np.ndarray:
        """Valid trajectories over the latest stretch, (steps + 1, rows, count), drawn by weight."""
        pool = self._found or self.sampling.pool
        if pool is None:
            return np.empty((0, self.simulator.height, 0))
        ids = pool.ids[pool.picked(count, derive(self.seed, pool.index))]
        return runs_of(self.sampler, pool.epoch, pool.stretches, ids, np.inf)[-1][-1].paths.values

    def _note_sender(self, stream: str) -> None:
        if self._sender is not None:
            raise InputError(
                f"a record of {stream!r} follows those of {self._sender!r}: use a Monitor for each"
            )
        self._sender = stream

    def _new_ledger(self, next_id: int = 1) -> Ledger:
        return Ledger([Account() for _ in range(self.sampler.checks)], next_id=next_id)

    def _review(self, record: Record) -> Review:
        effort = self.tracker.effort(self.sampling.index, "incidents")
        return Review(self.ledger, self.stream, record, self.settings.critical_risk, effort)

    def _has_news(self, step: Step) -> bool:
        """Whether any trajectory is unsafe in a stretch that no closed incident accounts for."""
        sampling = step.found or step.sampling
        if (pool := sampling.pool) is not None and pool.figures[sieve.ANY_HISTORY]:
            for check, account in enumerate(self.ledger.accounts):
                if histories := int(pool.figure(check, sieve.HISTORIES)):
                    age = (histories & -histories).bit_length() - 1
                    if not (age and account.cause) or sampling.recent[-1 - age].leg.end > account.until:
                        return age < sieve.HISTORY_BITS - 1 or not account.cause
        return False

    def _can_insert(self, record: Record) -> bool:
        if record.handling != "sample" or not self._marks:
            return False
        oldest = self._marks[0].before
        return oldest.t <= record.t or not oldest.index

    def _inserted(self, record: Record, readings: dict[str, Interval]) -> Sliced[Step]:
        """Rolls the sampler back, and runs the late record and those after it in their order."""
        old = list(self._marks)
        place = bisect_right(old, record.t, key=lambda mark: mark.record.t)
        marks, sampling, failure = old[:place], old[place].before, None
        for each in (record, *(mark.record for mark in old[place:])):
            marks.append(Mark(sampling, each))
            step = yield from self.tracker.step(sampling, each, self.model.readings(each))
            sampling, failure = step.sampling, failure or (step if step.cause else None)
        self._marks = deque(marks, self.settings.late_records)
        self.ledger.reconsider(record.t, readings)
        return replace(failure, sampling=sampling, found=step.found) if failure else step

    def _only_checked(self, record: Record, alarm: Alarm | None) -> Sliced[Verdict]:
        """The latest sampled verdict stands, unless this record raises an alarm."""
        assert self.last is not None
        self.changes = ()
        verdict = replace(self.last, t=record.t, time=record.time, counterexample=None)
        if alarm is None:
            return verdict
        review = self._review(record)
        yield from review.run(self.sampling, alarm, sampled=False, trusted=False)
        self.changes = tuple(review.changes)
        self.last = alarmed(verdict, alarm, self.settings.critical_risk)
        return self.last

    def _forecast(self) -> Sliced[Forecast]:
        yield
        sampling, pool = self.sampling, self.sampling.pool
        assert pool is not None
        key = self.tracker.effort(sampling.index, "forecast").key()
        return forecast(
            self.simulator, pool.rows, pool.weights, sampling.t, sampling.inputs, self.settings.horizon, key
        )
