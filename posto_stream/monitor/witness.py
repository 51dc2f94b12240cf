"""Counterexamples: one unsafe trajectory, with all that it takes to recompute it."""

import math
from collections.abc import Sequence

import numpy as np

from posto_stream.events import Box, Counterexample, Violation
from posto_stream.model.simulator import Array, Leg, Paths, Simulator, python_seeds
from posto_stream.monitor.lineage import Piece, runs_of
from posto_stream.monitor.pools import Pool
from posto_stream.monitor.sampler import Sampler

_CONTEXT_RECORDS = 3
_CONTEXT_STEPS = 5_000


def witness_in(
    sampler: Sampler, pool: Pool, check: int, mask: int, span: tuple[float, float], *, whole: bool = False
) -> Counterexample | None:
    """A trajectory of the pool with one of these history bits, which is unsafe within `span`.

    It covers a few records around the violation or, if `whole`, all that are remembered.
    """
    columns = np.flatnonzero(pool.histories(check) & mask)
    weights = pool.weights[columns]
    likely = columns[weights >= np.median(weights)]
    column = likely[pool.margins(check)[likely].argmin()]
    watcher = sampler.simulator.watcher
    reach = watcher.reach[check - 1] if watcher and check else 0
    back_to = -math.inf if whole else span[0] - reach
    for run in runs_of(sampler, pool.epoch, pool.stretches, pool.ids[column : column + 1], back_to):
        for position, (_, leg, paths, _, _) in enumerate(run):
            if (
                span[0] <= leg.start
                and leg.end <= span[1]
                and (paths.margins[bool(position) :, check] < 0).any()
            ):
                return _around(sampler.simulator, run, position, check, math.inf if whole else reach)
    return None


def _around(
    simulator: Simulator, run: Sequence[Piece], position: int, check: int, reach: float
) -> Counterexample:
    leg, first, last = run[position].leg, position, position
    while first and (
        run[first].leg.end >= leg.start - reach
        or (position - first < _CONTEXT_RECORDS and leg.start - run[first - 1].leg.end < _CONTEXT_STEPS)
    ):
        first -= 1
        if run[first].leg.end <= leg.start - reach and position - first >= _CONTEXT_RECORDS:
            break
    while last + 1 < len(run) and (math.isinf(reach) or run[last + 1].leg.end - leg.end < _CONTEXT_STEPS):
        last += 1
    opening = run[first]
    if first:
        values, margins, probes, noise = opening.paths
        end = Paths(values[-1:], margins[-1:], probes[-1:], noise[:0])
        opening = opening._replace(
            leg=Leg(opening.leg.end, opening.leg.end, opening.leg.next_inputs or ()), paths=end
        )
    pieces = [opening, *run[first + 1 : last + 1]]
    stamped = [(piece.leg.end, piece.stretch.time) for piece in pieces if piece.stretch.time is not None]
    return counterexample_from(
        simulator,
        [(piece.leg, piece.paths) for piece in pieces],
        check,
        after=leg.start if position else -math.inf,
        stamps=stamped if len(stamped) == len(pieces) else (),
        records=tuple(Box(piece.leg.end, piece.stretch.readings) for piece in pieces),
        seeds=tuple(
            (int(piece.leg.start), int(python_seeds(piece.leg, piece.key, piece.ids)[0]))
            for piece in pieces[1:]
            if simulator.model.dynamics and piece.leg.end > piece.leg.start
        ),
    )


def counterexample_from(
    simulator: Simulator,
    parts: Sequence[tuple[Leg, Paths]],
    check: int = 0,
    *,
    lane: int = 0,
    after: float = -math.inf,
    stamps: Sequence[tuple[float, float]] = (),
    own_inputs: Array | None = None,
    **fields: object,
) -> Counterexample:
    """One lane of consecutive traces, which must violate `check`: the first time later than `after` counts.

    `stamps` pair steps with real times. `own_inputs` (samples, I) replace those of the legs.
    """
    model, clock_row = simulator.model, simulator.clock_row
    defaults = tuple(model.inputs.values())
    values: list[Array] = []
    margins, noise, inputs = [], [], [parts[0][0].inputs or defaults]
    for leg, paths in parts:
        end = len(paths.values)
        if clock_row >= 0:  # a chain repeats its last sample
            end = min(end, int((paths.values[:, clock_row, lane] < leg.end).sum()) + 1)
        first = bool(values)
        values.append(paths.values[first:end, :, lane])
        margins.append(paths.margins[first:end, check, lane])
        noise.append(paths.noise[: end - 1, :, lane])
        inputs += [leg.inputs or defaults] * (end - 1)
        inputs[-1] = leg.next_inputs or leg.inputs or defaults
    rows, t0 = np.concatenate(values), parts[0][0].start
    steps = rows[:, clock_row] if clock_row >= 0 else t0 + np.arange(len(rows))
    held = np.array(inputs).reshape(len(rows), -1) if own_inputs is None else own_inputs
    unsafe = np.concatenate(margins) < 0
    sample = int((unsafe & (steps > after) if (unsafe & (steps > after)).any() else unsafe).argmax())
    t = steps[sample].item()
    times = (
        np.interp(steps, [t for t, _ in stamps], [time for _, time in stamps]).tolist() if stamps else None
    )
    name = list(model.properties)[check - 1] if check else None
    broken = (
        model.properties[name] if name else simulator.nearest_constraint(rows[sample], t, tuple(held[sample]))
    )
    return Counterexample.of(
        t0=t0,
        states=dict(zip(model.states, rows.T.tolist(), strict=False)),
        noise=dict(zip(simulator.noise_names, np.concatenate(noise).T.tolist(), strict=True)),
        violation=Violation(t, broken.text, name, times[sample] if times else None),
        parameters=dict(zip(model.parameters, rows[0, len(model.states) :].tolist(), strict=False)),
        inputs=dict(zip(model.inputs, held.T.tolist(), strict=True)),
        clock=steps.tolist() if clock_row >= 0 else None,
        times=times,
        limits=model.limits,
        **fields,
    )
