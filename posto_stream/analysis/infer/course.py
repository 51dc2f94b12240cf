"""A log as a course that trajectories must run, record by record."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from posto_stream.errors import InputError
from posto_stream.events import Message, Miss
from posto_stream.model.model import Model
from posto_stream.model.simulator import Array
from posto_stream.model.starts import start_ranges
from posto_stream.monitor import diagnosis
from posto_stream.monitor.batch import Log
from posto_stream.monitor.lineage import Piece
from posto_stream.monitor.pools import Epoch, Pool, Stretch
from posto_stream.monitor.sampler import standing_at
from posto_stream.records import Record

MAX_STEPS = 1_000_000


class Unexplained(Message, frozen=True):
    """The first record that no trajectory was found to pass."""

    t: int | float
    cause: str  # mismatch; or else the search fell short, and the record may yet have an explanation
    detail: str
    mismatch: dict[str, Miss] | None = None
    scarce_from: int | float | None = None  # an earlier record that hardly any trajectory passed


class Arrival(NamedTuple):
    rows: Array
    distance: Array  # from the record's box, in its half widths; 0 inside
    surprise: Array  # minus the log-likelihood of the readings with a Gaussian error


class Course:
    def __init__(self, model: Model, records: Iterable[Record]) -> None:
        # Without its checks, the sampler spends nothing on incidents.
        self.log = Log(replace(model, constraints=(), properties={}), _unbroken(records))
        self.model, self.sampler = self.log.model, self.log.sampler
        self.simulator, self.stretches = self.sampler.simulator, self.log.stretches()
        opening, closing = self.stretches[0], self.stretches[-1]
        if (span := closing.leg.end - opening.leg.end) > MAX_STEPS and not model.transitions:
            raise InputError(f"the log spans {span:,} steps, and the limit is {MAX_STEPS:,}")
        box = {name: reading for name, reading in opening.readings.items() if name in model.states}
        for name, (_, low, high, deviation, _) in zip(opening.readings, opening.bounds, strict=True):
            if deviation and name in box:
                box[name] = low, high
        self.ranges = start_ranges(model, box)

    def arrive(self, rows: Array, stretch: Stretch) -> Arrival:
        """Takes trajectories along a stretch that needs no noise."""
        height = self.simulator.height
        signals, low, high, deviation, period = stretch.bounds.T[:, :, None]
        observed = self.simulator.observe(
            rows, stretch.leg, np.concatenate([np.arange(height), signals[:, 0]])
        )
        rows, values, middle = observed[:height], observed[height:], (low + high) / 2
        with np.errstate(all="ignore"):
            if period.any():
                values -= period * np.rint((values - middle) / np.where(period, period, np.inf))
            distance = (np.maximum(low - values, values - high) / (high - middle)).max(axis=0, initial=0)
            distance[~np.isfinite(distance + rows.sum(axis=0))] = np.inf
            surprise = np.zeros(len(distance))
            for k in np.flatnonzero(deviation):
                surprise += np.square((values[k] - middle[k]) / deviation[k]) / 2
        return Arrival(rows, distance, surprise)

    def unexplained(self, arrived: Array, stretch: Stretch) -> Unexplained:
        """`arrived` have passed all the earlier records, and stand at this one."""
        count, t = arrived.shape[1], stretch.leg.end
        table = np.vstack([arrived, np.zeros((2, count))])
        pool = Pool(Epoch(0, None), (), stretch.index, table, count, len(arrived), [])
        missed, together = diagnosis.misses(self.sampler, pool, standing(stretch))
        if not missed:
            return Unexplained(t, "numeric", f"every trajectory turns NaN or overflows by t={t}")
        return Unexplained(t, "mismatch", diagnosis.mismatch_text(stretch, missed, together), missed)

    def run(self, starts: Array, noise: Array | None = None, until: float = np.inf) -> list[Piece]:
        """The paths from these starts, on the legs that begin by `until`. `noise` covers the whole log."""
        pieces, first, ids = [], self.stretches[0].leg.end, np.arange(starts.shape[1])
        for stretch in (each for each in self.stretches if each.leg.start <= until):
            leg = stretch.leg
            own = None if noise is None else noise[int(leg.start - first) : int(leg.end - first)]
            pieces.append(Piece(stretch, leg, self.simulator.trace(starts, leg, noise=own), 0, ids))
            starts = pieces[-1].paths.values[-1]
        return pieces


def standing(stretch: Stretch) -> Stretch:
    return structs.replace(stretch, leg=standing_at(stretch.leg))


def _unbroken(records: Iterable[Record]) -> list[Record]:
    """Hidden values carry over a silence, so it is simulated. Nothing leads across a restart."""
    kept: list[Record] = []
    for record in records:
        if record.handling == "gap" and kept and record.t < kept[-1].t:
            raise InputError(
                f"the log starts again at t={record.t}, after t={kept[-1].t}; ask about one part"
            )
        if record.handling != "check":
            kept.append(structs.replace(record, handling="sample"))
    return kept
