import itertools
import math

import numpy as np
import pytest

from posto_stream.model.intervals import Enclosure
from posto_stream.model.layers import ACTIVATIONS, Layer
from posto_stream.model.loading import model_from_dict
from posto_stream.model.network_bounds import NetworkBounds
from posto_stream.model.networks import Network

MODEL = model_from_dict({"state_vars": ["x", "y"], "equations": {"x'": "x", "y'": "y"}})
PYTHON = vars(math) | {"pow": pow, "sign": np.sign, "clip": lambda x, low, high: min(max(x, low), high)}
UNARY = "sin cos tan asin acos atan sinh cosh tanh exp log log2 log10 sqrt abs sign floor ceil round"
EXPRESSIONS = [
    *(f"{name}(x)" for name in UNARY.split()),
    *(f"x {op} y" for op in ["+", "-", "*", "/", "//", "%", "**", "<", "<=", ">", ">=", "==", "!="]),
    *(f"{name}(x, y)" for name in ("atan2", "hypot", "min", "max")),
    *(f"x ** {power}" for power in (0, 2, 3, -1, -2, -3, 0.5, -1.5)),
    *("clip(x, -1, y)", "x * x - x", "x if y > 0 else -y", "not x", "x > 0 and y < 1", "x > 0 or y < 1"),
]


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_bounds_hold_what_python_computes_and_are_exact_at_a_point(text):
    enclosure, code = Enclosure(MODEL, MODEL.parse(text)), compile(text, "", "eval")
    random = np.random.default_rng(1)
    checked = 0
    for _ in range(150):
        ends = np.sort(random.normal(0, random.choice([0.5, 3]), (2, 2)).round(random.choice([0, 2]))) + 0.0
        box = dict(zip("xy", map(tuple, ends.tolist()), strict=True))
        low, high = enclosure([box[name] for name in enclosure.variables])
        for x, y in itertools.product(*(np.linspace(*box[name], 5).tolist() for name in "xy")):
            try:
                value = float(eval(code, PYTHON, {"x": x, "y": y}))
            except (ArithmeticError, ValueError, TypeError):
                continue
            checked += 1
            assert low - 4 * math.ulp(value) <= value <= high + 4 * math.ulp(value), (box, x, y)
            point = enclosure([({"x": x, "y": y}[name],) * 2 for name in enclosure.variables])
            assert point == pytest.approx((value, value)), (x, y)
    assert checked > 500


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_huge_and_unbounded_boxes_give_ordered_bounds(text):
    enclosure = Enclosure(MODEL, MODEL.parse(text))
    sides = [(-math.inf, math.inf), (0.0, math.inf), (-1e299, -1e298), (1e299, 1e299), (0.0, 0.0)]
    for box in itertools.product(sides, repeat=len(enclosure.variables)):
        low, high = enclosure(box)
        assert low <= high or (math.isnan(low) and math.isnan(high)), box


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_network_bounds_hold_the_compiled_network_and_close_in(activation):
    random = np.random.default_rng(2)
    sizes = itertools.pairwise([2, 6, 6, 2])
    layers = [Layer(random.normal(0, 0.6, s), random.normal(0, 0.3, s[1]), activation, 0.3) for s in sizes]
    network = Network(2, 2, tuple(layers), "")
    for width in (2, 0.3, 0.01, 0):
        corner = random.normal(0, 0.3, 2)
        values = network.predict(corner + width * random.random((2000, 2)))[:, 1]
        low, high = NetworkBounds(network, 1)(*((c, c + width) for c in corner))
        assert low - 1e-9 <= values.min() and values.max() <= high + 1e-9
        assert width > 0.01 or high - low <= max(3 * np.ptp(values), width) + 1e-12
