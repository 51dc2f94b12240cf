"""A model ready for sampling: its kernel, what its steps cost, and the step from one record to the next."""

import numpy as np
from msgspec import Struct

from posto_stream.errors import InputError
from posto_stream.logic.live import watcher_for
from posto_stream.model.codegen import STAGED
from posto_stream.model.model import Model
from posto_stream.model.simulator import NOTHING, Array, Leg, Simulator
from posto_stream.monitor import sieve
from posto_stream.monitor.immediate import RecordCheck
from posto_stream.monitor.pools import Pool, Stretch
from posto_stream.records import GAUSSIAN_REACH, ROUNDING, Interval, Record

# The nanoseconds to draw a value of each kind, and to make it from a given normal.
_NOISE_COSTS = {"uniform": (0.3, 1.7), "choice": (1.0, 2.5), "normal": (1.5, 0.7)}
_OTHER_NOISE_COSTS = (3.0, 2.0)


# Once glibc has freed a block this large, it keeps freed tables for reuse instead of handing them back to
# the system, from which they would return page by page (mallopt(3), M_MMAP_THRESHOLD). No page is touched.
np.empty(30_000_000, np.uint8)


class Sifted(Struct, frozen=True, gc=False):
    pool: Pool
    steps: int
    broken_weight: float  # of the trajectories that turned NaN or overflowed
    broken_id: int


class Sampler:
    """Holds no state of any stream, so all the streams of a model share one."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.record_check = RecordCheck(model)
        self.watcher = watcher_for(model)
        simulator = self.simulator = Simulator(model, watcher=self.watcher)
        self.height, self.checks = simulator.height, simulator.checks
        self.table_rows = self.height + 2 + 2 * self.checks
        costs = [_NOISE_COSTS.get(law.kind, _OTHER_NOISE_COSTS) for law in model.noise.values()]
        self.step_cost, self.steered_cost = (
            _step_cost(simulator) + sum(each[k] for each in costs) for k in (0, 1)
        )
        self.noise_free = not (model.noise or model.transitions or model.dynamics)
        self._signal_rows = {name: float(row) for name, row in simulator.kernel.program.rows.items()}
        self._figure_count = sieve.CHECKS + self.checks * sieve.PER_CHECK

    def stretch(
        self, index: int, start: int | float | None, inputs: tuple[float, ...], record: Record,
        readings: dict[str, Interval],
    ) -> Stretch:  # fmt: skip
        """From step `start`, where `inputs` hold, to the record. Without a start, it stands at the record."""
        end, after = record.t, inputs
        if type(end) is not int and not self.model.transitions:
            end = int(end)
        if record.inputs:
            held = zip(self.model.inputs, inputs or self.model.inputs.values(), strict=True)
            after = tuple(float(record.inputs.get(name, value)) for name, value in held)
        # A NamedTuple's own constructor would double the cost of making it.
        leg = tuple.__new__(Leg, (end, end, after, after) if start is None else (start, end, inputs, after))
        if record.at_step:
            readings = {**readings, **record.at_step}
        packed, rows = self.simulator.packed(leg), self._signal_rows
        deviations, periods = record.deviations, record.periods
        for name, (low, high) in readings.items():
            deviation = deviations.get(name, 0.0) if deviations else 0.0
            if deviation or high - low < 2 * ROUNDING * (abs(low) + 1):
                middle = 0.5 * (low + high)
                reach = GAUSSIAN_REACH * deviation or max(ROUNDING * max(abs(middle), 1e-3), high - middle)
                low, high = middle - reach, middle + reach
            packed += (rows[name], low, high, deviation, periods.get(name, 0.0) if periods else 0.0)
        return Stretch(index, leg, readings, record.time, np.array(packed, float), leg.end - leg.start)

    def along(self, leg: Leg, *stretches: Stretch) -> Stretch:
        """A stretch along this leg to the latest reading of each signal in these."""
        readings = {name: box for each in stretches for name, box in each.readings.items()}
        bounds = {bound[sieve.ROW]: bound for each in stretches for bound in each.bounds}
        packed, last = (
            np.concatenate([self.simulator.packed(leg), *bounds.values()], dtype=float),
            stretches[-1],
        )
        return Stretch(last.index, leg, readings, last.time, packed, leg.end - leg.start)

    def start_bounds(self, stretch: Stretch) -> Array:
        """Those that a start drawn in the box may still miss: of definitions, and of rounded states."""
        model, bounds = self.model, stretch.bounds
        rounded = np.array([name in model.integers for name in stretch.readings], bool)
        return bounds[
            (bounds[:, sieve.ROW] >= len(model.states)) | (rounded & (bounds[:, sieve.DEVIATION] == 0))
        ]

    def sift(
        self, pool: Pool, stretch: Stretch, noise: Array | None = None, mode: int = sieve.EXTEND
    ) -> Sifted:
        """The pool's trajectories that go on to pass the record at the stretch's end."""
        epoch, stretches, packed, tried = pool.epoch, pool.stretches, stretch.packed, pool.count
        if mode == sieve.EXTEND:
            stretches += (stretch,)
        else:
            bounds = self.start_bounds(stretch)
            packed = np.concatenate([self.simulator.packed(standing_at(stretch.leg)), *bounds], dtype=float)
        if noise is None:
            python_steps = self.model.dynamics and mode == sieve.EXTEND
            noise = (
                self.simulator.given(pool.rows, stretch.leg, epoch.key, pool.ids) if python_steps else NOTHING
            )
        # Tables of a few sizes let the allocator hand back memory that is still cached.
        kept, figures = np.empty((self.table_rows, (tried | 63) + 9)), np.empty(self._figure_count)
        kernel = self.simulator.kernel
        plan, shared, laws = kernel.machine
        count, steps, broken_weight, broken_id = sieve.sieve(
            plan, shared, laws, pool.table, tried, epoch.key, packed, noise, mode, kept, figures
        )
        if kernel.failure:
            self.simulator.raise_failure()
        if 2 * count < tried:
            kept = kept[:, :count].copy()
        passed = Pool(epoch, stretches, stretch.index, kept, count, self.height, figures.tolist())
        return Sifted(passed, steps, broken_weight, broken_id)


def sampler_for(model: Model) -> Sampler:
    if not isinstance(model, Model):
        raise InputError(f"expected a model, as load_model returns, not a {type(model).__name__}")
    if "sampler" not in model.caches:
        model.caches["sampler"] = Sampler(model)
    return model.caches["sampler"]


def standing_at(leg: Leg) -> Leg:
    """The leg of no length at this one's end."""
    inputs = leg.next_inputs or leg.inputs
    return Leg(leg.end, leg.end, inputs, inputs)


def _step_cost(simulator: Simulator) -> float:
    """Roughly the nanoseconds of one step of one trajectory, less its noise, judged from the model alone."""
    model = simulator.model
    if model.dynamics:
        return model.dynamics.cost
    cost = 0.3 + 0.02 * model.operations + 0.05 * len(model.states) + 3 * bool(model.transitions)
    cost += sum(1.5 * (value.op in STAGED) for value in simulator.kernel.program.graph.values)
    for network in model.networks.values():
        cost += sum(0.05 * layer.weights.size + 1 for layer in network.layers) if network.layers else 1000
    if watcher := simulator.watcher:
        cost += 0.4 * len(watcher.probes) + 0.013 * (len(watcher.program) + len(watcher.memory))
    return cost
