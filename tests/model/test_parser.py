import math
import operator
import pickle

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from posto_stream.errors import InputError
from posto_stream.model.expression import FUNCTIONS, Node, Window
from posto_stream.model.parser import MAX_DEPTH, MAX_LENGTH, parse

NAMES = ["x", "y", "z"]
OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "%": operator.mod, "^": operator.pow, "<": operator.lt, "<=": operator.le, ">": operator.gt,
    ">=": operator.ge, "==": operator.eq, "!=": operator.ne, "neg": operator.neg, "not": operator.not_,
}  # fmt: skip
CALLS = {"abs": abs, "min": min, "max": max, "sin": math.sin, "atan2": math.atan2}


def evaluate(node, values):
    """By Python's rules, so that only the tree's shape is under test."""
    if node.op in ("number", "name"):
        return values[node.name] if node.name else node.value
    first, *rest = node.args
    first = evaluate(first, values)
    if node.op == "if":
        return evaluate(rest[0 if first else 1], values)
    if node.op in ("and", "or"):
        return evaluate(rest[0], values) if bool(first) == (node.op == "and") else first
    function = CALLS[node.name] if node.op == "call" else OPERATORS[node.op]
    return function(first, *(evaluate(arg, values) for arg in rest))


def grown(texts):
    """Parentheses are rare, so that precedence decides."""
    infix = st.sampled_from([*list(OPERATORS)[:13], "**", "and", "or"])
    return st.one_of(
        st.builds("{} {} {}".format, texts, infix, texts),
        st.builds("{} {} {} {} {}".format, texts, infix, texts, infix, texts),
        st.builds(str.format, st.sampled_from(["-{}", "+{}", "({})", "not {}", "abs({})", "sin({})"]), texts),
        st.builds(
            str.format,
            st.sampled_from(["{} if {} else {}", "min({}, {}, {})", "max({},{})", "atan2({}, {})"]),
            texts,
            texts,
            texts,
        ),
    )


expressions = st.recursive(
    st.sampled_from([*NAMES, "0.", "2.0", ".5", "3e0", "1.25E-1"]), grown, max_leaves=10
)


@settings(max_examples=400)
@given(expressions, st.lists(st.sampled_from([-2.5, -1.0, 0.0, 0.75, 2.0, 3.0]), min_size=3, max_size=3))
def test_an_expression_means_what_it_means_in_python(text, numbers):
    values = dict(zip(NAMES, numbers, strict=True))
    try:
        expected = eval(text.replace("^", "**"), dict(CALLS), values)
    except (SyntaxError, ArithmeticError, TypeError):
        assume(False)
    try:
        tree = parse(text, NAMES)
    except InputError as error:
        assert "the middle of a chain" in str(error)
    else:
        assert evaluate(tree, values) == pytest.approx(expected, rel=0, abs=0, nan_ok=True)


PIECES = [
    *NAMES, *OPERATORS, *"GFXHOUSPE()[],.'\"\\=?\n", "->", "=?", "if", "else", "and", "or", "min", "clip",
    "net", "inf", "s", "ms", "limit", "0", "1", "2.5", "1e999", "np.", "[0,1]", "²", "٣", "\0", "\ud800",
]  # fmt: skip


@settings(max_examples=600)
@given(
    st.text(max_size=30) | st.builds(str.join, st.sampled_from(["", " "]), st.lists(st.sampled_from(PIECES))),
    st.booleans(),
)
def test_any_text_gives_a_tree_or_an_input_error(text, formula):
    try:
        tree = parse(text, NAMES, calls=["net"], formula=formula, constants={"limit": 3})
    except InputError as error:
        assert str(error).startswith("column ")
        assert all(line.isprintable() for line in str(error).split("\n"))
    else:
        assert tree.names() <= set(NAMES)
        assert {node.name for node in tree.walk() if node.op == "call"} <= {*FUNCTIONS, "net"}


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')", "x.real", "().__class__", "lambda: 1", "[x for x in y]", "(x := 1)", "x; y",
        "'x'", "f'{x}'", "x[0]", "eval(x)", "np.load(x)", "math.sin.__self__", "np.x", "x # y", "x @ y", "1j",
    ],
)  # fmt: skip
def test_the_rest_of_python_is_refused(text):
    with pytest.raises(InputError):
        parse(text, NAMES)


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("math.sin(x) + np.arctan2(x, y) + numpy.fabs(z)", "sin(x) + atan2(x, y) + abs(z)"),
        ("pow(x, 2) + ln(y)", "x^2 + log(y)"),
        ("x < y <= z", "x < y and y <= z"),
        ("x -> y -> z or x", "x -> (y -> (z or x))"),
        ("math.pi + true", f"{math.pi} + 1"),
        ("G x > 0 and F y > 0", "(G(x > 0)) and (F(y > 0))"),
        ("not x > 0 U y > 0 U z > 0 and x", "((not x > 0) U ((y > 0) U (z > 0))) and x"),
        ("G[0,limit] X x", "G[0,3](X(x))"),
    ],
)
def test_spellings_of_one_tree(text, same):
    assert parse(text, NAMES, formula=True, constants={"limit": 3}) == parse(same, NAMES, formula=True)


def test_a_models_names_come_before_built_in_ones_unless_those_have_a_prefix():
    assert parse("e * math.e", ["e"]).args == (Node("name", name="e"), Node("number", value=math.e))
    tree = parse("G(F > 1 and S < G)", ["F", "G", "S"], formula=True)
    assert (tree.op, tree.names()) == ("G", {"F", "G", "S"})


@pytest.mark.parametrize(
    ("bounds", "window"),
    [("[1,2]", Window(1, 2)), ("[0,inf]", Window(0, math.inf)), ("[500ms,1min]", Window(0.5, 60, True)),
     ("[1,2s]", Window(1, 2, True))],
)  # fmt: skip
def test_time_bounds(bounds, window):
    assert parse(f"F{bounds} x", NAMES, formula=True).window == window


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("x + sped", 5, "unknown name 'sped'; did you mean 'speed'?"),
        ("sqr(x)", 1, "did you mean 'sqrt'?"),
        ("x = 1", 3, "write '=='"),
        ("x ≥ 1", 3, "write '>='"),
        ("always(x > 0)", 1, "write 'G'"),
        ("G(Eventually[0,5] x > 0)", 3, "write 'F'"),
        ("G(x > 0 until speed > 0)", 9, "write 'U'"),
        ("x > 0 => speed > 0", 7, "write '->' for an implication, or '>='"),
        ("x =< 1", 3, "write '<='"),
        ("2 x", 3, "expected an operator"),
        ("(x + 1", 7, "expected ')', found the end"),
        ("x if x", 7, "expected 'else'"),
        ("1 + clip(x, 1)", 5, "clip takes 3 arguments, not 2"),
        ("x * 1e999", 5, "too large"),
        ("F[3,1] x", 2, "time bounds must run upwards"),
    ],
)
def test_an_error_points_at_its_column(text, column, cause):
    with pytest.raises(InputError) as caught:
        parse(text, ["x", "speed"], formula=True)
    message, quoted, pointer = str(caught.value).split("\n")
    assert message.startswith(f"column {column}: ") and cause in message
    assert pointer.index("^") - quoted.index(text) == column - 1


def test_a_temporal_word_may_name_a_signal_and_is_otherwise_sent_to_the_formulas():
    assert parse("next > since", ["next", "since"], formula=True).names() == {"next", "since"}
    with pytest.raises(InputError, match="write 'G', in a property or a query"):
        parse("always(x > 0)", ["x"])


def test_temporal_operators_stand_only_in_formulas():
    for text in ("G(x > 0)", "x U y", "[x, y]"):
        with pytest.raises(InputError):
            parse(text, NAMES)


NESTINGS = [
    ("(", ")"),
    ("-", ""),
    ("not ", ""),
    ("sin(", ")"),
    ("x^", ""),
    ("x+", ""),
    ("G ", ""),
    ("[", "]"),
]


@pytest.mark.parametrize(("opening", "closing"), NESTINGS)
def test_nesting_is_limited_before_the_stack_is(opening, closing):
    def nested(depth):
        return parse(opening * depth + "x" + closing * depth, NAMES, formula=True)

    assert pickle.loads(pickle.dumps(nested(MAX_DEPTH - 1))).names() == {"x"}
    for depth in (MAX_DEPTH, 3000):
        with pytest.raises(InputError, match=f"more than {MAX_DEPTH}"):
            nested(depth)


def test_length_is_limited():
    with pytest.raises(InputError, match="longer than 20,000 characters"):
        parse("x" + " " * MAX_LENGTH, NAMES)


def test_chains_inside_chains_cannot_double_the_tree_at_each_level():
    with pytest.raises(InputError, match="the middle of a chain"):
        parse("0 < (" * 60 + "x" + ") < 1" * 60, NAMES)
