"""The compiled core of sampling: step a table of trajectories to a record, and keep those in its box.

A table has one column for each trajectory. Below the simulator's rows come the weight, the id, and for
each check a history and then the latest stretch's margin. Bit k of a history says that the trajectory
was unsafe k stretches ago; the top bit stands for all earlier ones. Ids and histories are int64 bits.
"""

from typing import Any

import numpy as np

from posto_stream.model.driver import Array, carried_row, copy_lanes, margin_row, new_block, run_block
from posto_stream.model.jit import bits_of, compiled, float_of, inlined, select, wide_vectors
from posto_stream.model.vector_math import exp

_STRIDE = 8

HISTORY_BITS = 52
LONG_AGO = 1 << (HISTORY_BITS - 1)

EXTEND, OPEN, RECHECK = range(3)
"""A further stretch; the first sample of a run; or a second look at a record, which leaves no history."""

ROW, LOW, HIGH, DEVIATION, PERIOD, PER_BOUND = range(6)
"""The columns of `bounds`, which has a row for each reading."""

TOTAL, SQUARES, VALID, CLEARANCE, ANY_HISTORY, CHECKS = range(6)
UNSAFE_NOW, UNSAFE_EVER, HISTORIES, LEAST, MEAN, SPREAD, PER_CHECK = range(7)
"""A tally holds the first five, and from CHECKS on the next six for each check.

VALID is the effective number of trajectories. CLEARANCE is how many of the margins' own deviations lie
between their mean and the nearest limit. A long tail widens the deviation: the least margin counts as
no more than 3.5 of them from the mean.
"""


@inlined
def _weigh(value: Array, weight: Array, low: float, high: float, deviation: float, period: float) -> None:
    middle = 0.5 * (low + high)
    if not (deviation or period):
        for i in range(len(weight)):
            weight[i] = weight[i] if (value[i] >= low) & (value[i] <= high) else 0.0
        return
    turns, sharpness = 1 / period if period else 0.0, -0.5 / deviation**2 if deviation else 0.0
    for i in range(len(weight)):
        miss = value[i] - middle
        miss -= period * np.rint(miss * turns)
        weight[i] = weight[i] * exp(sharpness * miss * miss) if abs(miss) <= high - middle else 0.0


@inlined
def _all_alive(weight: Array, first: int) -> bool:
    alive = True
    for i in range(_STRIDE):
        alive &= weight[np.uint64(first + i)] > 0
    return alive


@inlined
def _drop_weightless(table: Array, weight_row: int, first: int, end: int) -> int:
    """Fills each hole from the far end, which moves no more columns than were lost or kept."""
    weight = table[weight_row]
    while True:
        while first + _STRIDE <= end and _all_alive(weight, first):
            first += _STRIDE
        while first < end and weight[np.uint64(first)] > 0:
            first += 1
        while first < end and not weight[np.uint64(end - 1)] > 0:
            end -= 1
        if first == end:
            return end
        end -= 1
        for row in range(len(table)):
            table[row, first] = table[row, end]


@inlined
def _in_order(bits: int) -> int:
    """A double's bits as an integer of the same rank, and back. LLVM vectorises only integer minima."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@compiled(fastmath={"reassoc"}, _nrt=False)
def _add_up(table: Array, count: int, height: int, figures: Array) -> None:
    wide_vectors()
    weight, checks = table[height], (len(table) - height - 2) // 2
    for check in range(checks):
        history, margin = table[height + 2 + check].view(np.int64), table[height + 2 + checks + check]
        total = squares = now = ever = first = second = 0.0
        histories, least = 0, bits_of(np.inf)
        for i in range(count):
            total += weight[i]
            squares += weight[i] * weight[i]
            histories |= history[i]
            least = min(least, _in_order(bits_of(margin[i])))
            first += weight[i] * margin[i]
            second += weight[i] * margin[i] * margin[i]
        for i in range(count if histories else 0):
            now += weight[i] if history[i] & 1 else 0.0
            ever += weight[i] if history[i] else 0.0
        figures[TOTAL], figures[SQUARES] = total, squares
        at, mean = CHECKS + check * PER_CHECK, first / total
        figures[at + UNSAFE_NOW], figures[at + UNSAFE_EVER] = now / total, ever / total
        figures[at + HISTORIES], figures[at + LEAST] = histories, float_of(_in_order(least))
        figures[at + MEAN], figures[at + SPREAD] = mean, np.sqrt(abs(second / total - mean * mean))


@compiled(_nrt=False)
def tally(table: Array, count: int, height: int, figures: Array) -> None:
    _add_up(table, count, height, figures)
    figures[VALID] = figures[TOTAL] ** 2 / figures[SQUARES] if figures[SQUARES] else 0.0
    figures[CLEARANCE], figures[ANY_HISTORY] = np.inf, 0.0
    for at in range(CHECKS, len(figures), PER_CHECK):
        mean, least = figures[at + MEAN], figures[at + LEAST]
        clearance = mean / max(figures[at + SPREAD], (mean - least) / 3.5)
        # A property decides nothing for some trajectories, whose infinite margins spoil the mean.
        if least < mean == np.inf:
            clearance = 0.0
        if clearance < figures[CLEARANCE]:
            figures[CLEARANCE] = clearance
        figures[ANY_HISTORY] += figures[at + HISTORIES]


@compiled(_nrt=False)
def cull(table: Array, count: int, height: int, floor: float, luck: Array) -> int:
    """Raises each low weight to the floor, or drops its trajectory, at fair odds. Returns how many stay."""
    wide_vectors()
    weight = table[height]
    for i in range(count):
        weight[i] = max(weight[i], floor) if weight[i] > floor * luck[i] else 0.0
    return _drop_weightless(table, height, 0, count)


@inlined
def _note_margins(margin: Array, before: Array, after: Array, kept: Array, lanes: int, mode: int) -> int:
    """Keeps one check's margins and brings its histories up to date. Returns how many margins are NaN."""
    broken = 0
    for i in range(lanes):
        history, value = before[i], margin[i]
        shifted = ((history << 1) & (2 * LONG_AGO - 1)) | (history & LONG_AGO) | (value < 0)
        after[i], kept[i] = select(mode == RECHECK, history, shifted), value
        broken += value != value
    return broken


@compiled(_nrt=False)
def _sift_blocks(
    plan: Any, shared: Array, laws: Array, work: Array, generator: Array, table: Array, count: int, key: int,
    leg: Array, given: Array, mode: int, kept: Array,
) -> tuple[int, int, float, int]:  # fmt: skip
    wide_vectors()
    width, height, checks = plan.width, plan.own_rows + plan.memory_rows, 1 + plan.outputs
    ids = table[height + 1].view(np.int64)
    end = steps = 0
    broken_weight, broken_id = 0.0, -1
    for first in range(0, count, plan.lanes):
        lanes = min(plan.lanes, count - first)
        steps += lanes * run_block(
            plan, shared, laws, work, generator, table, ids, first, lanes, key, leg, given,
            mode == OPEN, ids[:0], given[:0],
        )  # fmt: skip
        # The generators are done with, and their row is aligned and in the first-level cache.
        weight = generator.view(np.float64)[: (lanes + 31) & -32]
        copy_lanes(table[height], first, weight, 0, lanes)
        if plan.clock_row >= 0:
            clock, margin = work[plan.clock_row * width :], work[plan.margin_row * width :]
            for i in range(lanes):
                margin[i] = np.nan if clock[i] < leg[1] else margin[i]
        for check in range(checks):
            margin, row = work[margin_row(plan, check) * width :], height + 2 + check
            before, after = table[row].view(np.int64)[first:], kept[row].view(np.int64)[end:]
            broken = _note_margins(margin, before, after, kept[row + checks][end:], lanes, mode)
            for i in range(lanes if broken else 0):
                if margin[i] != margin[i] and weight[i] > 0:
                    broken_weight += weight[i]
                    broken_id, weight[i] = ids[first + i], 0.0
        for at in range(2 + 2 * plan.input_count, len(leg), PER_BOUND):
            value = work[np.int64(leg[at + ROW]) * width :]
            _weigh(value, weight, leg[at + LOW], leg[at + HIGH], leg[at + DEVIATION], leg[at + PERIOD])
        alive, kept_weight = 0, kept[height][end:]
        for i in range(lanes):
            kept_weight[i] = weight[i]
            alive += weight[i] > 0
        if alive:
            copy_lanes(table[height + 1], first, kept[height + 1], end, lanes)
            for row in range(height):
                copy_lanes(work, carried_row(plan, row) * width, kept[row], end, lanes)
            end = _drop_weightless(kept, height, end, end + lanes) if alive < lanes else end + alive
    return end, steps, broken_weight, broken_id


@compiled
def sieve(
    plans: Array, shared: Array, laws: Array, table: Array, count: int, key: int, leg: Array, given: Array,
    mode: int, kept: Array, figures: Array,
) -> tuple[int, int, float, int]:  # fmt: skip
    """Writes the survivors to `kept` and their tally to `figures`. `leg` goes on with its bounds' rows.

    Returns how many they are, the steps simulated, and the weight and one id of those that broke down.
    """
    plan = plans[0]
    work, generator = new_block(plan)
    found = _sift_blocks(plan, shared, laws, work, generator, table, count, key, leg, given, mode, kept)
    tally(kept, found[0], plan.own_rows + plan.memory_rows, figures)
    return found
