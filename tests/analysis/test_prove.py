import json
import random
from itertools import product

import pytest

from posto_stream import load_model
from posto_stream.analysis.prove import prove
from posto_stream.analysis.verify import verify
from posto_stream.model.loading import model_from_dict
from tests.analysis.exact import CONFIGS

VEHICLE = json.loads((CONFIGS / "vehicle.json").read_text())
PATIENCE = 120


def vehicle(**changes):
    return model_from_dict(VEHICLE | {"properties": {}} | changes)


def real(equation, unsafe, **more):
    plain = {
        "state_vars": ["x"],
        "initial": {"x": 0},
        "ranges": {"e": [-1, 1]},
        "equations": {"x'": equation},
    }
    return model_from_dict(plain | {"safety_constraints": [{"unsafe": unsafe}]} | more)


def failure(model, **options):
    proof = prove(model, seconds=PATIENCE, **options)
    assert not proof.proved and verify(proof.counterexample, model).accepted
    return proof.counterexample


def test_the_vehicle_is_safe_by_induction_of_depth_four_or_by_spacer():
    [claim] = prove(vehicle(), methods=["induction"], seconds=PATIENCE).claims
    assert claim.proved and claim.depth == 4
    assert prove(vehicle(), methods=["spacer"], seconds=PATIENCE).claims[0].method == "spacer"


def test_the_vehicle_settles_after_four_calm_steps_but_not_three():
    assert prove(model_from_dict(VEHICLE), seconds=PATIENCE).proved
    hasty = vehicle(properties={"settles": "G(G[0,2](gust == 0) -> F[3,3](position == 0))"})
    assert failure(hasty).violation.property == "settles"


def test_counterexamples_are_the_shortest():
    narrow = failure(vehicle(safety_constraints=[{"unsafe": "abs(position) > 2"}]))
    assert narrow.noise["gust"] in ([1, 0, 1], [-1, 0, -1])
    eager = failure(vehicle(constants={"gain": 4}))
    assert eager.violation.t == 3 and eager.noise["gust"] in ([1, 1, 1], [-1, -1, -1])


def test_reals_are_exact_and_a_counterexample_keeps_clear_of_rounding():
    assert prove(real("0.9*x + 0.1*e", "x > 1"), seconds=PATIENCE).proved
    assert failure(real("0.9*x + 0.1*e", "x > 0.5")).violation.t == 7
    assert prove(real("0.5*x + sin(x + e)", "abs(x) > 2"), seconds=PATIENCE).proved
    assert failure(real("0.5*x + n", "x > 50", noise={"n": {"normal": [0, 1]}})).violation.t == 1


def test_an_invariant_helps_but_is_never_assumed():
    changes = {
        "state_vars": ["x", "y"],
        "initial": {"x": 0, "y": 0},
        "equations": {"x'": "x + y", "y'": "2*y + e^2"},
    }
    model, options = real("", "x < -1", **changes), {"methods": ["induction"]}
    assert prove(model, invariant="y >= 0", seconds=PATIENCE, **options).proved
    assert "time limit" in prove(model, seconds=0.3, **options).reason
    assert failure(real("x + e", "x > 2.5"), invariant="x < 1.5").violation.t == 3


def test_inputs_are_free_unless_bounded():
    model = real("0.5*x + u", "x > 2", inputs={"u": 0})
    assert failure(model).inputs["u"][0] > 2
    assert prove(model, input_ranges={"u": (-1, 1)}, seconds=PATIENCE).proved


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (real("min(abs(1/e), 1)", "x > 2"), "undefined"),
        (real("min(x + e, 1)", "sqrt(x) > 5"), "undefined"),
        (real("cos(e)", "x < -0.5"), "only bounds for cos"),
        (real("e", "x > 2", properties={"live": "G(F(x > 0))"}), "upper bound"),
        (real("x", "x > 2", initial={}), "where x starts"),
    ],
)
def test_what_is_not_proved_says_why(model, words):
    proof = prove(model, seconds=PATIENCE)
    assert not proof.proved and proof.counterexample is None and words in proof.reason


def test_a_chain_may_take_any_transition_with_a_rate():
    path = CONFIGS / "tandem.json"
    assert prove(load_model(path, constraints="a > c or b < 0"), seconds=PATIENCE).proved
    assert len(failure(load_model(path, constraints="b == 2 and phase == 2")).clock) == 7


def expression(draw, depth):
    if not depth:
        return draw.choice(["x", "y", "e", "x", "y", "1", "2", "(-3)"])
    a, b, c = (expression(draw, draw.randrange(depth)) for _ in range(3))
    k = draw.choice([2, 3, -2, -3])
    return draw.choice(
        [f"({a} + {b})", f"({a} - {b})", f"({k} * {a})", f"({a} // {k})", f"({a} % {k})", f"round({a} / 2)",
         f"abs({a})", f"min({a}, {b})", f"({a} if {b} < {c} else {b} + 1)", f"({a} * e)"]
    )  # fmt: skip


def first_violation(equations, unsafe):
    """Breadth first, in Python's own arithmetic."""
    seen = frontier = {(0, 1)}
    for step in range(1000):
        if any(eval(unsafe, {"x": x, "y": y}) for x, y in frontier):
            return step
        places = ({"x": x, "y": y, "e": e} for (x, y), e in product(frontier, (-1, 0, 1)))
        frontier = {tuple(eval(each, place) for each in equations) for place in places} - seen
        seen = seen | frontier
    return None


def agrees_with_exhaustive_search(seed):
    draw = random.Random(seed)
    equations = [f"max(-6, min(6, {name} + {expression(draw, 3)}))" for name in draw.sample("xy", 2)]
    unsafe = f"x {draw.choice(['==', '>=', '<'])} {draw.randint(-6, 6)} and y == {draw.randint(-6, 6)}"
    model = model_from_dict(
        {
            "state_vars": ["x", "y"], "integers": ["x", "y"], "initial": {"x": 0, "y": 1},
            "noise": {"e": {"choice": [-1, 0, 1]}},
            "equations": dict(zip(("x'", "y'"), equations, strict=True)),
            "safety_constraints": [{"unsafe": unsafe}],
        }
    )  # fmt: skip
    proof, step = prove(model, seconds=3), first_violation(equations, unsafe)
    assert not (proof.proved and step is not None), (equations, unsafe)
    assert proof.counterexample is None or proof.counterexample.violation.t == step, (equations, unsafe)
    return "proved" if proof.proved else "fails" if proof.counterexample else "open"


def test_random_integer_models_agree_with_exhaustive_search():
    assert {"proved", "fails"} <= {agrees_with_exhaustive_search(seed) for seed in range(16)}


def counters(equations, unsafe, choices):
    plain = {"state_vars": ["x", "y"], "integers": ["x", "y"], "initial": {"x": 0, "y": 0}}
    return model_from_dict(
        plain
        | {"noise": {"e": {"choice": choices}}, "equations": dict(zip(("x'", "y'"), equations, strict=True))}
        | {"safety_constraints": [{"unsafe": unsafe}]}
    )


def test_spacer_finds_parities_and_ratios():
    assert prove(counters(("x + 2*e", "y + 4*e"), "x + y == 15", [-1, 0, 1]), seconds=PATIENCE).proved
    assert prove(counters(("x + e", "y"), "x == 7", [-2, 0, 2]), seconds=PATIENCE).proved
    assert prove(counters(("x + e", "y + 2*e"), "x == 100 and y != 200", [0, 1]), seconds=PATIENCE).proved


def test_a_timer_does_not_hide_a_late_violation():
    model = counters(("(x + 1) % 30", "y + e if x == 29 else y"), "y >= 3", [0, 1])
    assert failure(model, methods=["induction"]).violation.t == 90
