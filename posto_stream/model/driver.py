"""The compiled loop that takes blocks of trajectories along a leg. One serves every model.

`leg` is [start, end, inputs..., next inputs...]. `given` is noise (steps, Q or Q + I, n), or empty,
in which case each trajectory draws its own from the key, the leg's start and its id.
"""

from typing import Any

import numpy as np

from posto_stream.model.codegen import EXPLAIN, LOOK, OBSERVE, STEP
from posto_stream.model.distributions import draw_step
from posto_stream.model.jit import bits_of, call_address, compiled, inlined, wide_vectors
from posto_stream.model.randomness import draw_jumps, seed_lanes

Array = np.ndarray

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

MAX_JUMPS = 1_000_000
"""In one leg of a chain. A trajectory that needs more stops short, with its clock before the leg's end."""

_PACKING_PAYS = 16  # jumps, after which the trajectories that have arrived make room for the others


@compiled
def new_block(plan: Any) -> tuple[Array, Array]:
    """The rows of one block, and its generators followed by two rows of notes, aligned to cache lines."""
    size = plan.rows * plan.width
    space = np.empty(size + 4 * plan.width + 8)
    skip = -np.int64(space.ctypes.data // 8) & 7
    return space[skip : skip + size], space[skip + size : skip + size + 4 * plan.width].view(np.uint64)


@inlined
def copy_lanes(source: Array, first: int, target: Array, offset: int, count: int) -> None:
    # Unsigned indices spare the check for negative ones, which would stop vectorisation.
    for i in range(count):
        target[np.uint64(offset + i)] = source[np.uint64(first + i)]


@inlined
def fill_lanes(target: Array, offset: int, count: int, value: float) -> None:
    for i in range(count):
        target[np.uint64(offset + i)] = value


@inlined
def carried_row(plan: Any, index: int) -> int:
    return index if index < plan.own_rows else plan.output_row + plan.outputs + index - plan.own_rows


@inlined
def margin_row(plan: Any, check: int) -> int:
    return plan.margin_row if check == 0 else plan.output_row + check - 1


@inlined
def _load(source: Array, first: int, count: int, work: Array, offset: int, lanes: int) -> None:
    """Spare lanes repeat the last trajectory, so that they stay as tame as it does."""
    copy_lanes(source, first, work, offset, count)
    fill_lanes(work, offset + count, lanes - count, source[first + count - 1])


@inlined
def _clear_margins(plan: Any, work: Array, lanes: int) -> None:
    for check in range(1 + plan.outputs):
        fill_lanes(work, margin_row(plan, check) * plan.width, lanes, np.inf)


@inlined
def _set_inputs(plan: Any, work: Array, lanes: int, leg: Array, first: int) -> None:
    for k in range(plan.input_count):
        fill_lanes(work, (plan.input_row + k) * plan.width, lanes, leg[first + k])


@inlined
def _running(plan: Any, work: Array, count: int, until: float) -> int:
    running = 0
    for i in range(count):
        running += work[np.uint64(plan.clock_row * plan.width + i)] < until
    return running


@inlined
def _swap(values: Array, offset: int, generator: Array, width: int, first: int, last: int) -> None:
    for k in range(abs(last - first)):
        note = 2 * width + (first + k if first < last else first - 1 - k)
        a = np.uint64(offset) + generator[np.uint64(note)]
        b = np.uint64(offset) + generator[np.uint64(note + width)]
        values[a], values[b] = values[b], values[a]


@compiled(_nrt=False)
def _swap_lanes(plan: Any, work: Array, generator: Array, first: int, last: int) -> None:
    """Makes the noted swaps from `first` to `last` or, if that is backwards, takes them back."""
    width = plan.width
    for row in range(plan.margin_row + 1):
        _swap(work, row * width, generator, width, first, last)
    for row in range(plan.output_row, plan.output_row + plan.outputs + plan.memory_rows):
        _swap(work, row * width, generator, width, first, last)
    for row in range(2 * (first < last)):
        _swap(generator, row * width, generator, width, first, last)


@compiled(_nrt=False)
def _pack(plan: Any, work: Array, generator: Array, kept: int, count: int, until: float, swaps: int) -> int:
    """Moves a chain's running trajectories into the first `kept` lanes. Returns the swaps so far."""
    clock, notes = work[plan.clock_row * plan.width :], generator[2 * plan.width :]
    noted = filled = swaps
    for lane in range(kept, count):
        notes[np.uint64(noted)] = lane
        noted += clock[np.uint64(lane)] < until
    for lane in range(kept):
        notes[np.uint64(plan.width + filled)] = lane
        filled += not clock[np.uint64(lane)] < until
        if filled >= noted:
            break
    _swap_lanes(plan, work, generator, swaps, noted)
    return noted


@compiled(_nrt=False)
def run_block(
    plan: Any, shared: Array, laws: Array, work: Array, generator: Array,
    rows: Array, ids: Array, first: int, count: int, key: int, leg: Array, given: Array,
    fresh: bool, traced: Array, trace: Array,
) -> int:  # fmt: skip
    """Takes `count` trajectories from column `first` of `rows` along the leg, and leaves them in `work`.

    The watcher sees the first sample only if it is `fresh`. If `trace` (samples, len(traced), n) is not
    empty, it gets those rows at each sample. Returns the number of steps, or of a chain's jumps.
    """
    wide_vectors()
    width, lanes, start, end = plan.width, (count + 31) & -32, leg[0], leg[1]
    chain, tracing, drawing = plan.clock_row >= 0, len(trace) > 0, len(given) == 0
    own_inputs = not drawing and given.shape[1] > plan.noise_count
    steps = np.int64(end - start) if not chain else len(given) if not drawing else MAX_JUMPS * (end > start)
    noise = work[(plan.margin_row + 1) * width :]

    for index in range(plan.own_rows + plan.memory_rows):
        _load(rows[index], first, count, work, carried_row(plan, index) * width, lanes)
    if chain:
        fill_lanes(work, plan.clock_row * width, lanes, start)
    _clear_margins(plan, work, lanes)
    _set_inputs(plan, work, lanes, leg, 2)
    fill_lanes(work, plan.probe_row * width, plan.probe_count * width, np.nan)
    if drawing and plan.noise_count:
        salted = np.uint64(key) + np.uint64(bits_of(start)) * _GOLDEN
        salted ^= np.uint64(bits_of(start)) >> np.uint64(29)
        fill_lanes(generator, 0, 2 * width * (count < lanes), _GOLDEN)  # for the spare lanes
        seed_lanes(generator, salted, ids[first : first + count], width, count)

    running, swaps = count, 0
    for sample in range(steps + 1):
        last = sample == steps
        if running + 32 <= lanes and sample > _PACKING_PAYS and drawing and not tracing:
            swaps = _pack(plan, work, generator, (running + 31) & -32, min(count, lanes), end, swaps)
            lanes = (running + 31) & -32
        if sample:
            if not drawing:
                for k in range(plan.noise_count):
                    _load(given[sample - 1, k], first, count, noise, k * width, lanes)
            elif chain:
                draw_jumps(generator, width, noise, lanes)
            elif plan.noise_count:
                draw_step(laws, generator, noise, width, lanes)
            call_address(plan.address, work, shared, lanes, STEP, start + sample - 1, end)
            if chain:
                running = _running(plan, work, min(count, lanes), end)
                last |= running == 0
        if own_inputs:
            for k in range(plan.noise_count, given.shape[1]):
                _load(given[min(sample, steps - 1), k], first, count, noise, k * width, lanes)
        elif last and not chain:
            _set_inputs(plan, work, lanes, leg, 2 + plan.input_count)
        if sample or last or tracing:
            call_address(plan.address, work, shared, lanes, LOOK, start + sample, end)
        if plan.watcher and (sample or fresh):
            watched = work[plan.watched_row * width :]
            call_address(plan.watcher, watched, shared[plan.program :], width, lanes, start + sample)
        if tracing:
            # A chain's block may end before the others do, and then repeats its last sample.
            for row in range(sample, len(trace) if last else sample + 1):
                for k in range(len(traced)):
                    copy_lanes(work, traced[k] * width, trace[row, k], first, count)
            _clear_margins(plan, work, lanes)
        if last:
            break
    if lanes < count:
        _swap_lanes(plan, work, generator, swaps, 0)
        lanes = (count + 31) & -32
    if chain and plan.input_count:
        _set_inputs(plan, work, lanes, leg, 2 + plan.input_count)
        call_address(plan.address, work, shared, lanes, LOOK, end, end)
    call_address(plan.address, work, shared, lanes, OBSERVE if steps else OBSERVE | EXPLAIN, end, end)
    return sample


@compiled
def simulate(
    plans: Array, shared: Array, laws: Array, rows: Array, ids: Array, key: int, leg: Array, given: Array,
    fresh: bool, wanted: Array, final: Array, trace: Array,
) -> tuple[int, int]:  # fmt: skip
    """Fills `final` (len(wanted), n) or `trace`. Returns the trajectory-steps, and the most in one block."""
    wide_vectors()
    plan = plans[0]
    work, generator = new_block(plan)
    total = longest = 0
    for first in range(0, len(ids), plan.lanes):
        count = min(plan.lanes, len(ids) - first)
        steps = run_block(
            plan,
            shared,
            laws,
            work,
            generator,
            rows,
            ids,
            first,
            count,
            key,
            leg,
            given,
            fresh,
            wanted,
            trace,
        )
        for k in range(len(final)):
            copy_lanes(work, wanted[k] * plan.width, final[k], first, count)
        total += steps * count
        longest = max(longest, steps)
    return total, longest
