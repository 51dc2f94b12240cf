"""Models small enough to reason about, and logs for them."""

from posto_stream.model.loading import model_from_dict
from posto_stream.monitor.monitor import Monitor
from posto_stream.records import Record


def one_state(equation, noise, unsafe, **more):
    data = {
        "state_vars": ["x"],
        "noise": noise,
        "equations": {"x'": equation},
        "safety_constraints": [unsafe],
    }
    return model_from_dict(data | more)


def walk(limit=3):
    """No trajectory moves more than 1 a step, so what is possible is plain."""
    return one_state("x + e", {"e": {"uniform": [-1, 1]}}, "x >= limit", constants={"limit": limit})


def around(t, x=0.0, half_width=0.5, **more):
    return Record(t, {"x": (x - half_width, x + half_width)}, **more)


def pushed(model, records, **options):
    """The verdicts, and every change to an incident."""
    monitor, verdicts, changes = Monitor(model, **options), [], []
    for record in records:
        verdicts.append(monitor.push(record))
        changes += monitor.changes
    return verdicts, changes
