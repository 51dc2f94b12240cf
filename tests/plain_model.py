"""A model file evaluated in whole-array NumPy. It shares no code with the product's parser or compiler."""

import ast
from functools import reduce

import numpy as np
from scipy import stats

from posto_stream.records import Record

FUNCTIONS = {
    **{
        name: getattr(np, name) for name in ("sin", "cos", "tan", "tanh", "exp", "log", "sqrt", "abs", "clip")
    },
    "min": np.minimum,
    "max": np.maximum,
    "where": np.where,
    "And": lambda *parts: reduce(np.logical_and, parts),
    "Or": lambda *parts: reduce(np.logical_or, parts),
}
OPERATORS = {"ge": ">=", "gt": ">", "le": "<=", "lt": "<"}


class WholeArrays(ast.NodeTransformer):
    def call(self, name, *arguments):
        return ast.Call(ast.Name(name, ast.Load()), list(map(self.visit, arguments)), [])

    def visit_IfExp(self, node):
        return self.call("where", node.test, node.body, node.orelse)

    def visit_BoolOp(self, node):
        return self.call(type(node.op).__name__, *node.values)


def expression(text):
    tree = WholeArrays().visit(ast.parse(text.replace("^", "**"), mode="eval"))
    return compile(ast.fix_missing_locations(tree), text, "eval")


class Law:
    """One entry of `noise`, with its `draw(random, count)` and its SciPy distribution."""

    def __init__(self, entry):
        [(self.kind, self.numbers)] = entry.items()

    def draw(self, random, count):
        if self.kind == "student_t":
            return self.numbers["scale"] * random.standard_t(self.numbers["df"], count)
        if self.kind == "choice":
            return random.choice(self.numbers, count)
        return getattr(random, self.kind)(*np.atleast_1d(self.numbers), size=count)

    @property
    def distribution(self):
        if self.kind == "uniform":
            return stats.uniform(self.numbers[0], self.numbers[1] - self.numbers[0])
        if self.kind == "exponential":
            return stats.expon(0, *np.atleast_1d(self.numbers))
        return stats.t(**self.numbers) if self.kind == "student_t" else stats.norm(*self.numbers)


class PlainModel:
    """`values` maps each state and parameter to an array with one entry for each trajectory."""

    def __init__(self, data):
        self.states = data["state_vars"]
        self.equations = {name.rstrip("'"): expression(text) for name, text in data["equations"].items()}
        ranges = {name: {"uniform": bounds} for name, bounds in data.get("ranges", {}).items()}
        self.noise = {name: Law(entry) for name, entry in (ranges | data.get("noise", {})).items()}
        self.priors = data.get("initial", {}) | data.get("parameters", {})
        self.constraints = [
            expression(each.get("unsafe") or f"{each['state']} {OPERATORS[each['op']]} {each['const']}")
            for each in data["safety_constraints"]
        ]
        self.scope = FUNCTIONS | data.get("constants", {})

    def box(self, record):
        state = record.state
        return state if isinstance(state, dict) else dict(zip(self.states, state, strict=True))

    def start_ranges(self, record):
        return self.priors | self.box(record)

    def start(self, record, random, count):
        return {name: random.uniform(*bounds, count) for name, bounds in self.start_ranges(record).items()}

    def draw_noise(self, random, count):
        return {name: law.draw(random, count) for name, law in self.noise.items()}

    def step(self, values, noise, t):
        names = values | noise | {"t": t}
        return values | {name: eval(code, self.scope, names) for name, code in self.equations.items()}

    def unsafe(self, values, t):
        return FUNCTIONS["Or"](*(eval(code, self.scope, values | {"t": t}) for code in self.constraints))

    def inside(self, values, record, slack=0.0):
        within = (
            (low - slack <= values[name]) & (values[name] <= high + slack)
            for name, (low, high) in self.box(record).items()
        )
        return FUNCTIONS["And"](*within)

    def true_log(self, start, times, half_widths, random):
        """Records of one run. The truth lies anywhere in each box, as the monitor assumes."""
        values, t = dict(start), times[0]
        records = []
        for time in times:
            for step in range(t, time):
                values = self.step(values, self.draw_noise(random, None), step)
            t, box = time, {}
            for name, half in half_widths.items():
                middle = float(values[name] + random.uniform(-half, half))
                box[name] = (middle - half, middle + half)
            records.append(Record(int(time), box))
        return records
