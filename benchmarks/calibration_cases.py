"""Random models and logs whose risk is known, in families that each try the sampler in another way.

Coefficients and limits are constants, so that a family needs only a few compiled kernels.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from posto_stream.records import Record
from tests import oracles
from tests.oracles import Watch
from tests.plain_model import PlainModel

FAR = 1e9


class Case(NamedTuple):
    model: dict
    records: list[Record]
    risk: float  # of the whole log
    error: float  # the standard error of that reference


def model_of(equations, constants=None, **more):
    """Unsafe where x0 reaches `limit` during the steps from `opens` to `closes`."""
    numbers = {name: float(value) for name, value in (constants or {}).items()}
    return {
        "state_vars": list(equations),
        "constants": numbers | {"limit": FAR, "opens": -FAR, "closes": FAR},
        "equations": {f"{name}'": text for name, text in equations.items()},
        "safety_constraints": [{"unsafe": "x0 >= limit and t >= opens and t <= closes"}],
        **more,
    }


def placed(model, records, watch, reference, target):
    """The case whose limit gives about the target risk, and lies above every box, so that no alarm helps."""
    seen = [record for record in records if watch.first <= record.t <= watch.last and "x0" in record.state]
    floor = max((record.state["x0"][1] + 1e-6 for record in seen), default=-np.inf)
    if isinstance(reference, oracles.Peaks):
        top = reference.values.max() + reference.values.std()
        limits = np.array([max(floor, np.quantile(reference.values, 1 - target) if target else top)])
    else:
        limits = floor + (reference.edges[-1] - floor) * np.linspace(0, 1, 32) ** 2
    risks = reference.risks(limits)
    best = np.argmin(abs(np.log(risks + 1e-6) - np.log(target + 1e-6)))
    window = {"opens": max(float(watch.first), -FAR), "closes": min(float(watch.last), FAR)}
    model = model | {"constants": model["constants"] | window | {"limit": float(limits[best])}}
    risk = float(risks[best])
    return Case(model, records, risk, (risk * (1 - risk) / reference.effective) ** 0.5)


def any_risk(random):
    return random.choice([0, 0.003, 0.012, 0.02, 0.05, 0.1, 0.3])


def times_of(random, count, shortest, longest):
    return np.cumsum(random.integers(shortest, longest + 1, count)).tolist()


def law(kind, deviation):
    numbers = {"uniform": [-(3**0.5) * deviation, 3**0.5 * deviation], "normal": [0, deviation]}
    return {str(kind): numbers.get(kind, {"df": 3, "scale": deviation / 2})}


def ring(random, size, kind, *, bent=False, noise=0.1):
    """States that each decay and push the one before; `bent` passes the push through sin or tanh."""
    equations, constants = {}, {}
    for i in range(size):
        push = f"x{(i + 1) % size}"
        push = f"{('sin', 'tanh')[i % 2]}(3 * {push}) / 3" if bent else push
        equations[f"x{i}"] = f"a{i} * x{i} + b{i} * {push} + e{i}"
        constants |= {f"a{i}": random.uniform(0.8, 0.92), f"b{i}": random.uniform(-0.07, 0.07)}
    noises = {f"e{i}": law(kind, noise * random.uniform(0.7, 1.3)) for i in range(size)}
    initial = {name: [-noise, noise] for name in equations}
    return model_of(equations, constants, noise=noises, initial=initial)


def true_log(model, random, times, half_widths):
    plain = PlainModel(model)
    start = {name: random.uniform(*bounds) for name, bounds in plain.priors.items()}
    return plain, plain.true_log(start, times, half_widths, random)


def some_observed(random, model, half_width):
    names = model["state_vars"]
    return dict.fromkeys([name for name in names if random.random() < 0.7] or names[-1:], half_width)


def wide_boxes(random, *, bent):
    """Short logs, against plain rejection."""
    model = ring(random, random.integers(1, 7), random.choice(["uniform", "normal", "student_t"]), bent=bent)
    half_widths = some_observed(random, model, 0.1 + 0.07 * len(model["state_vars"]))
    plain, records = true_log(model, random, times_of(random, random.integers(2, 5), 4, 14), half_widths)
    watch = Watch("x0")
    return placed(
        model, records, watch, oracles.rejection(plain, records, 200_000, random, watch), any_risk(random)
    )


def linear(random, *, half_width, gaps=(8, 30), count=4, noise=0.1, deviation=None):
    """Tight boxes on coupled states, against exact Gaussian conditioning."""
    model = ring(random, random.integers(1, 7), "normal", noise=noise)
    times = times_of(random, count, *gaps)
    half_widths = some_observed(random, model, half_width)
    if gaps == (1, 1) and len(model["state_vars"]) > 1:  # else nothing could be unsafe unseen
        half_widths = dict.fromkeys(model["state_vars"][1:], half_width)
    plain, records = true_log(model, random, times, half_widths)
    if deviation:
        records[1:] = [with_error(record, deviation, random) for record in records[1:]]
    watch = Watch("x0", times[-1] - 150)
    reference = oracles.linear_gaussian(plain, records, 60_000, random, watch)
    return placed(model, records, watch, reference, any_risk(random))


def hidden_speed(random):
    """Precise positions in quick succession pin down speeds that were drawn a record earlier."""
    size = random.integers(1, 4)
    equations = {f"x{i}": f"0.95 * x{i} + e{i}" for i in range(size)}
    equations |= {f"x{size + i}": f"x{size + i} + x{i}" for i in range(size)}
    noise, initial = {f"e{i}": law("normal", 0.1) for i in range(size)}, dict.fromkeys(equations, (-0.2, 0.2))
    model, times = model_of(equations, noise=noise, initial=initial), [-3, *times_of(random, 15, 1, 4)]
    plain, records = true_log(model, random, times, dict.fromkeys(list(equations)[size:], 0.005))
    watch = Watch("x0", times[-4])
    reference = oracles.linear_gaussian(plain, records, 60_000, random, watch)
    return placed(model, records, watch, reference, any_risk(random))


def with_error(record, deviation, random):
    middles = {name: sum(box) / 2 + random.normal(0, deviation) for name, box in record.state.items()}
    state = {name: (middle - 4 * deviation, middle + 4 * deviation) for name, middle in middles.items()}
    return replace(record, state=state, deviations=dict.fromkeys(state, deviation))


def wells(random, *, sizes=(1, 7), kinds=("uniform", "normal"), half_width=0.03, count=4, watched=None):
    """Separate nonlinear states, against a grid filter of the first. `watched` is a slice of the records."""
    size = random.integers(*sizes)
    equations = {f"x{i}": f"a{i} * x{i} + b{i} * sin(4 * x{i}) + e{i}" for i in range(size)}
    constants = {f"a{i}": random.uniform(0.8, 0.9) for i in range(size)}
    constants |= {f"b{i}": random.uniform(-0.03, 0.06) for i in range(size)}
    noise = {f"e{i}": law(random.choice(kinds), 0.1) for i in range(size)}
    model = model_of(equations, constants, noise=noise, initial={name: [-0.2, 0.2] for name in equations})
    times = times_of(random, count, 4, 25 if count < 50 else 8)
    plain, records = true_log(model, random, times, dict.fromkeys(equations, half_width))
    watch = Watch("x0", times[watched][0], times[watched][-1]) if watched else Watch("x0")
    reach = 1.2 + max(abs(record.state["x0"][0]) for record in records)
    return placed(
        model, records, watch, oracles.GridFilter(plain, records, watch, "e0", reach), any_risk(random)
    )


def pendulum(random, noise):
    equations = {"x0": "x0 + 0.1 * x1", "x1": "x1 - 0.1 * pull * sin(x0 + 0.1 * x1) - drag * x1 + e"}
    constants = {"pull": random.uniform(0.8, 1.3), "drag": random.uniform(0.004, 0.012)}
    initial = {"x0": [-0.3, 0.3], "x1": [-0.3, 0.3]}
    return model_of(equations, constants, noise={"e": law("uniform", noise)}, initial=initial)


def heater(random, noise):
    """A slow, hidden temperature, and a sensor that lags it."""
    equations = {"x0": "keep * x0 + e", "x1": "x1 + lag * (tanh(x0) - x1) + f"}
    constants = {"keep": random.uniform(0.99, 0.996), "lag": random.uniform(0.03, 0.08)}
    noises = {"e": law("normal", noise), "f": law("uniform", noise)}
    return model_of(equations, constants, noise=noises, initial={"x0": [-0.3, 0.3], "x1": [-0.3, 0.3]})


def hindsight(random, *, cuts=1, preamble=0, share=0.01, direction=1):
    """After the watched gap and some idle records, `cuts` records keep only `share` of the trajectories.

    They keep those that peaked highest in the gap or, with direction -1, lowest.
    """
    model = random.choice([pendulum, heater])(random, 0.02)
    plain = PlainModel(model)
    records = [Record(6 * index, {"x1": (-0.3, 0.3)}) for index in range(preamble + 1)]
    watch = Watch("x0", records[-1].t + 10, records[-1].t + 50)
    pilot = oracles.settled_pool(plain, records, 20_000, random, watch)
    t = watch.last
    pilot = oracles.walk(plain, pilot, records[-1].t, t, random, watch)
    for _ in range(random.choice([1, 3, 8])):
        records.append(Record(t, {"x1": (-9.0, 9.0)}))
        pilot, t = oracles.walk(plain, pilot, t, t + 3, random, watch), t + 3
    for _ in range(cuts):
        side = direction * np.sign(np.corrcoef(pilot["peak"], pilot["x1"])[0, 1])
        edge = float(side * np.quantile(side * pilot["x1"], 1 - share ** (1 / cuts)))
        records.append(Record(t, {"x1": (edge, 9.0) if side > 0 else (-9.0, edge)}))
        pilot = oracles.select(pilot, plain.inside(pilot, records[-1]))
        pilot, t = oracles.walk(plain, pilot, t, t + 3, random, watch), t + 3
    settled = max(preamble - 8, 0)
    reference = oracles.rejection(plain, records, int(6000 / share), random, watch, settled=settled)
    return placed(model, records, watch, reference, random.choice([0.02, 0.04]) if direction > 0 else 0)


def behind_a_tight_sensor(random, *, make):
    """A state on which nothing depends makes every record need aiming, and leaves the risk as it is."""
    case = make(random)
    model = case.model | {
        "state_vars": [*case.model["state_vars"], "z"],
        "equations": case.model["equations"] | {"z'": "0.5 * z + g"},
        "noise": case.model["noise"] | {"g": law("normal", 0.1)},
    }
    middles = random.normal(0, 0.1, len(case.records))
    records = [
        replace(record, state=record.state | {"z": (z - 0.002, z + 0.002)})
        for record, z in zip(case.records, middles.tolist(), strict=True)
    ]
    return case._replace(model=model, records=records)


NOISE_FREE = {
    "swinging": model_of(
        {"x0": "x0 + 0.1 * x1", "x1": "x1 - 0.1 * sin(x0 + 0.1 * x1)"},
        initial={"x0": [0.6, 0.8], "x1": [-0.1, 0.1]},
    ),
    "contracting": model_of(
        {"x0": "x0 + 0.1 * x1", "x1": "0.9 * x1 - 0.1 * x0 + 0.05 * sin(0.2 * t)"},
        initial={"x0": [0.6, 0.8], "x1": [-0.1, 0.1]},
    ),
    "unknown pull": model_of(
        {"x0": "x0 + 0.1 * x1", "x1": "x1 - 0.1 * pull * (x0 + 0.1 * x1)"},
        initial={"x0": [0.6, 0.8], "x1": [-0.1, 0.1]},
        parameters={"pull": [0.8, 1.2]},
    ),
    "chaotic": model_of(
        {"x0": "1 - 1.4 * x0 * x0 + x1", "x1": "0.3 * x0"}, initial={"x0": [0, 0.2], "x1": [0, 0.1]}
    ),
}


def noise_free(random, *, name, count, gaps=(3, 9)):
    model, times = NOISE_FREE[name], times_of(random, count, *gaps)
    plain, records = true_log(model, random, times, {"x1": 0.05})
    opens = times[0 if name == "contracting" else random.integers(count - 1)]
    watch = Watch("x0", opens + 1, opens + 3)
    reference = oracles.noise_free(plain, records, 60_000, random, watch)
    return placed(model, records, watch, reference, any_risk(random))


def unknown_drift(random, *, count):
    """A constant that only a long log pins down, and on which an early peak of the hidden state depends."""
    model = model_of(
        {"x0": "0.9 * x0 + drift + e", "x1": "0.8 * x1 + 0.2 * x0 + f"},
        noise={"e": law("normal", 0.02), "f": law("normal", 0.1)},
        initial={"x0": [-0.1, 0.1], "x1": [-0.1, 0.1]},
        parameters={"drift": [-0.03, 0.03]},
    )
    times = times_of(random, count, 3, 8)
    plain, records = true_log(model, random, times, {"x1": 0.02})
    opens = times[random.choice([5, count - 8])]
    watch = Watch("x0", opens, opens + 20)
    reference = oracles.linear_gaussian(plain, records, 60_000, random, watch)
    return placed(model, records, watch, reference, any_risk(random))


def saturating(_):
    equations = {"x0": "x0 + 0.1 * x1", "x1": "clip(x1 - 0.1 * x0 + e, -0.5, 0.5)"}
    return model_of(equations, noise={"e": law("uniform", 0.1)}, initial={"x0": [0, 0], "x1": [0, 0]})


def car(_):
    equations = {
        "x0": "x0 + 0.1 * v * cos(h)",
        "y": "y + 0.1 * v * sin(h)",
        "h": "h + w",
        "v": "0.98 * v + 0.1 + a",
    }
    initial = {"x0": [0, 0], "y": [0, 0], "h": [-3, 3], "v": [4, 6]}
    return model_of(equations, noise={"w": law("uniform", 0.03), "a": law("uniform", 0.1)}, initial=initial)


def far_from_limits(random, *, make, count, gaps, half_width):
    """Too hard for any reference, but certainly safe: every UNKNOWN is needless."""
    model = make(random)
    half_widths = dict.fromkeys(model["state_vars"], half_width)
    return Case(model, true_log(model, random, times_of(random, count, *gaps), half_widths)[1], 0.0, 0.0)


def safe_family(make, count, gaps, half_width):
    return partial(far_from_limits, make=make, count=count, gaps=gaps, half_width=half_width)


# The maker of each family's cases, and how many of them the full benchmark draws.
FAMILIES = {
    "linear, wide boxes": (partial(wide_boxes, bent=False), 30),
    "nonlinear, wide boxes": (partial(wide_boxes, bent=True), 30),
    "linear, tight boxes": (partial(linear, half_width=0.01), 30),
    "nonlinear, tight boxes": (wells, 30),
    "boxes of no width": (partial(linear, half_width=0.0), 12),
    "Gaussian sensor errors": (partial(linear, half_width=1e-3, deviation=0.03), 12),
    "gaps of 1 step": (partial(linear, half_width=0.01, gaps=(1, 1), count=12), 10),
    "hidden speeds, short gaps": (hidden_speed, 12),
    "gaps of 1,000 steps": (partial(linear, half_width=0.02, gaps=(1000, 1000), count=2), 4),
    "heavy tails": (partial(wells, sizes=(1, 4), kinds=["student_t"], half_width=0.05, count=8), 12),
    "long logs": (partial(wells, sizes=(1, 3), half_width=0.1, count=200), 6),
    "an early risk, kept": (partial(wells, sizes=(1, 2), half_width=0.1, count=300, watched=slice(2, 8)), 6),
    "hindsight, one record": (hindsight, 8),
    "hindsight, spread over six": (partial(hindsight, cuts=6), 8),
    "hindsight after 300 records": (partial(hindsight, preamble=300), 4),
    "spread hindsight after 300": (partial(hindsight, cuts=6, preamble=300), 4),
    "hindsight, spread over twelve": (partial(hindsight, cuts=12, preamble=60, share=0.003), 4),
    "spread hindsight, tight sensor": (partial(behind_a_tight_sensor, make=partial(hindsight, cuts=6)), 6),
    "withdrawn": (partial(hindsight, cuts=2, share=0.1, direction=-1), 6),
    "no noise": (partial(noise_free, name="swinging", count=100), 4),
    "no noise, contracting": (partial(noise_free, name="contracting", count=100), 4),
    "no noise, unknown constant": (partial(noise_free, name="unknown pull", count=100), 4),
    "no noise, chaotic": (partial(noise_free, name="chaotic", count=12, gaps=(1, 2)), 4),
    "unknown constant, long log": (partial(unknown_drift, count=150), 6),
    "safe: tiny noise": (safe_family(partial(pendulum, noise=1e-6), 300, (3, 9), 0.05), 3),
    "safe: one noise, two tight sensors": (safe_family(partial(pendulum, noise=0.02), 60, (1, 6), 0.002), 3),
    "safe: saturation, tight sensors": (safe_family(saturating, 40, (2, 20), 0.002), 3),
    "safe: car, four tight sensors": (safe_family(car, 40, (1, 40), 0.005), 3),
    "safe: chaotic, long log": (safe_family(lambda _: NOISE_FREE["chaotic"], 200, (1, 3), 0.02), 3),
}


def draw_case(family, index):
    return FAMILIES[family][0](np.random.default_rng([index, *family.encode()]))
