"""Counterexamples small enough to work out on paper, and every way of tampering with them."""

import json
import math

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from posto_stream import InputError, Record
from posto_stream.analysis.counterexample_files import read_counterexamples
from posto_stream.analysis.precise import Arithmetic, Moment
from posto_stream.analysis.verify import verify
from posto_stream.events import Counterexample
from posto_stream.model.loading import model_from_dict

CART = {
    "state_vars": ["x", "n"],
    "ranges": {"ep": [0, 1]},
    "noise": {"coin": {"choice": [0, 1]}},
    "parameters": {"gain": [1, 3]},
    "inputs": {"u": 1},
    "definitions": {"double": "2*x"},
    "initial": {"n": [0, 2]},
    "integers": ["n"],
    "equations": {"x'": "x + gain*u + ep", "n'": "n + coin + 0.2"},
    "safety_constraints": [["x", "ge", 5]],
}
LOG = [Record(0, {"x": (0, 1)}), Record(2, {"double": (9, 11)}, {"u": -1}), Record(3, {"x": 3.75})]
CART_RUN = {
    "t0": 0,
    "states": {"x": [0.5, 3, 5.25, 3.75], "n": [1, 2, 2, 3]},
    "noise": {"ep": [0.5, 0.25, 0.5], "coin": [1, 0, 1]},
    "parameters": {"gain": 2},
    "inputs": {"u": [1, 1, -1, -1]},
    "violation": {"t": 2, "constraint": "x >= 5"},
}
QUEUE = {
    "state_vars": ["a"],
    "integers": ["a"],
    "initial": {"a": 0},
    "transitions": [
        {"guard": "a < 3", "rate": "2", "update": {"a": "a + 1"}},
        {"guard": "a > 0", "rate": "6", "update": {"a": "a - 1"}},
    ],
    "safety_constraints": [["a", "ge", 2]],
}
QUEUE_RUN = {
    "t0": 0,
    "states": {"a": [0, 1, 2, 1, 1]},
    "clock": [0, 0.5, 0.75, 0.875, 1],
    "noise": {"wait": [1, 2, 1, 4], "pick": [0.9, 0.2, 0.3, 0.1]},
    "violation": {"t": 0.75, "constraint": "a >= 2"},
}


def verified(run, model=CART, log=LOG, change=""):
    run = json.loads(json.dumps(run))
    exec(change, {}, run)
    return verify(msgspec.convert(run, Counterexample), model_from_dict(model), log)


def test_true_counterexamples_are_accepted():
    assert verified(CART_RUN).accepted and verified(CART_RUN).records == 3
    assert verified(CART_RUN, log=None).accepted
    assert verified(CART_RUN, change="del inputs").accepted
    assert verified(
        QUEUE_RUN, QUEUE, [Record(0, {"a": 0}), Record(0.6, {"a": 1}), Record(1, {"a": 1})]
    ).accepted


@pytest.mark.parametrize(
    ("change", "t", "words"),
    [
        ("states['x'][1] += 1e-8", 1, "the model gives 3.0"),
        ("states['n'][2] = 2.2", 2, "n is 2.2"),
        ("noise['ep'][1] = 0.5", 2, "the model gives 5.5"),
        ("noise['ep'][1] = 1.25; states['x'][2] += 1", 1, "cannot give"),
        ("noise['coin'][0] = 0.9", 0, "cannot give"),
        ("parameters['gain'] = 3.5", 0, "outside its range"),
        ("states['n'] = [5, 6, 6, 7]", 0, "initial range"),
        ("states['n'][0] = 0.9", 0, "not a whole number"),
        ("inputs['u'][1] = 1.1", 1, "the log has 1.0"),
        ("noise['ep'][1] = 0.75; states['x'][2:] = 5.75, 4.25", 2, "double is 11.5, outside the record's"),
        ("noise['ep'][2] += 1e-7; states['x'][3] += 1e-7", 3, "outside the record's"),
        ("violation['t'] = 1", 1, "does not hold"),
        ("violation['t'] = 9", 9, "none of its steps"),
        ("violation['t'] = 2.5", 2.5, "none of its steps"),
        ("violation['constraint'] = 'x >= 1'", 2, "no constraint"),
        ("violation['property'] = 'calm'", 2, "no property"),
        ("t0 = 1", 1, "no record"),
        ("del noise['coin']", None, "not the model's"),
        ("noise['ep'].pop()", None, "2 values where 3"),
    ],
)
def test_tampering_is_rejected_at_its_first_step(change, t, words):
    result = verified(CART_RUN, change=change)
    assert (result.accepted, result.t) == (False, t)
    assert words in result.detail


def test_it_must_reach_the_record_after_the_violation():
    result = verified(
        CART_RUN,
        log=[LOG[0], Record(9, {"x": 0})],
        change="del inputs; noise['ep'][2] = 0; states['x'][3] = 7.25",
    )
    assert not result.accepted and "before the record at t=9" in result.detail


@pytest.mark.parametrize(
    ("change", "t"),
    [("clock[2] = 0.8", 0.8), ("clock[2] = 0.7", 0.7), ("noise['pick'][1] = 0.3", 0.75),
     ("states['a'][4] = 2", 1), ("noise['wait'][3] = 0.5", 1), ("violation['t'] = 0.9", 0.9)],
)  # fmt: skip
def test_a_tampered_chain_is_rejected(change, t):
    result = verified(QUEUE_RUN, QUEUE, None, change)
    assert (result.accepted, result.t) == (False, t)


@pytest.mark.parametrize(
    ("reading", "more", "accepted"),
    [
        (3.75 + 3e-9, {}, True),
        ((4.0, 4.6), {"deviations": {"x": 0.1}}, True),
        ((4.1, 4.7), {"deviations": {"x": 0.1}}, False),
        ((3.7 - math.tau, 3.8 - math.tau), {"periods": {"x": math.tau}}, True),
        ((3.8 - math.tau, 3.9 - math.tau), {"periods": {"x": math.tau}}, False),
    ],
)
def test_kinds_of_reading(reading, more, accepted):
    assert verified(CART_RUN, log=[*LOG[:2], Record(3, {"x": reading}, **more)]).accepted == accepted


@pytest.mark.parametrize(
    ("formula", "t", "late", "accepted"),
    [
        ("G(x > 5 -> F[0,1](double < 4))", 3, False, True),
        ("G(x > 5 -> F[0,1](double < 4))", 2, False, False),
        ("G(x > 5 -> F[0,1](double < 8))", 3, False, False),
        ("G(ep > 0.3)", 2, False, True),
        ("G(ep > 0.3)", 1, False, False),
        ("G(x < 5)", 2, True, True),
        ("G(O[0,9](x < 0))", 2, False, True),
        ("G(O[0,9](x < 0))", 2, True, False),
        ("F[0,1](x < 0)", 1, True, False),
    ],
)
def test_a_property_must_have_failed_for_certain(formula, t, late, accepted):
    run = CART_RUN | {"violation": {"t": t, "constraint": formula, "property": "p"}}
    log = [Record(-5, {"x": -1})] * late + LOG
    assert verified(run, CART | {"properties": {"p": formula}}, log).accepted == accepted


def test_rounding_may_decide_a_comparison():
    model = {"state_vars": ["x"], "equations": {"x'": "9 if x + 0.2 >= 0.30000000000000004 else 0"}}
    run = {"t0": 0, "states": {"x": [0.1, 9]}, "noise": {}, "violation": {"t": 1, "constraint": "x > 1"}}
    assert verified(run, model | {"safety_constraints": ["x > 1"]}, None).accepted


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((f"{name}(x/9)", getattr(math, name)(-7 / 9)) for name in ["tan", "asin", "acos", "cosh", "ceil"]),
        ("x // 2 + x % 2 + 7 % -2", -4), ("round(2.5) + round(x/2)", -2), ("log2(8) + hypot(3, 4)", 8),
        ("atan2(0, x)", math.pi), ("clip(x, -1, 1) * sign(x)", 1), ("x^3 + 0^0", -342),
        ("1/0", math.inf), ("log(0)", -math.inf), ("exp(exp(exp(9)))", math.inf), ("exp(-1/0) % 1", 0),
        ("sqrt(x)", math.nan), ("x^0.5", math.nan), ("0/0", math.nan), ("x % 0", math.nan),
        ("max(1, log(x))", math.nan), ("log(x) < 1", math.nan), ("sin(1/0)", math.nan),
        ("log(x) if x > 0 else 2", 2), ("x < 0 or log(x)", 1), ("x > 0 and log(x)", 0), ("not x", 0),
    ],
)  # fmt: skip
def test_expressions(text, expected):
    model = model_from_dict({"state_vars": ["x"], "equations": {"x'": text}})
    value = Moment(Arithmetic(model, 128), {"x": -7}).value(model.equations["x"])
    np.testing.assert_allclose(float(value), expected, rtol=1e-14)


def test_files_hold_it_bare_in_an_event_or_among_lines(tmp_path):
    event = json.dumps({"type": "incident", "stream": "rover", "counterexample": CART_RUN})
    texts = {
        json.dumps(CART_RUN, indent=2): None,
        event: "rover",
        f'{{"t": 1}}\r\n\r\n{event}\n{event}': "rover",
    }
    for text, stream in texts.items():
        (tmp_path / "saved.json").write_text(text, encoding="utf-8-sig")
        assert read_counterexamples(tmp_path / "saved.json") == [
            (msgspec.convert(CART_RUN, Counterexample), stream)
        ]


@given(
    st.integers(0, 200), st.integers(0, 5), st.sampled_from(["", "0", "-", "null", "[", '"', "1e308", ".5"])
)
def test_a_damaged_file_gets_a_message_or_an_answer(tmp_path_factory, at, length, insert):
    text, path = json.dumps(CART_RUN), tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(text[:at] + insert + text[at + length :])
    try:
        [(found, _)] = read_counterexamples(path)
    except InputError as error:
        assert "damaged.json" in str(error)
    else:
        assert not verify(found, model_from_dict(CART), LOG).accepted or found.states == CART_RUN["states"]
