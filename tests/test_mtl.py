import math

import numpy as np
import pytest

from posto_stream import InputError, mtl, robustness


def test_tltks_getting_started_script_prints_4490(shared, capsys):
    page = (shared / "background" / "tltk.txt").read_text(encoding="utf-8")
    lines = page.partition("Getting Started Script")[2].partition("Falsification Example")[0].splitlines()
    code = [line for line in lines if line.startswith(("import ", "print(", "root.")) or " = " in line]
    exec("\n".join(code).replace("import tltk_mtl as MTL", "from posto_stream import mtl as MTL"), {})
    assert capsys.readouterr().out.endswith("Robustness: 4490.0\n")


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        (mtl.Predicate("point", [1, 1], [150]), 50 / math.sqrt(2)),
        (mtl.Predicate(["x", "y"], [[1, 0], [0, 1]], [1, 1]), -5),
        (mtl.Predicate("x", -2, -2), 3),
    ],
)
def test_a_predicate_is_a_euclidean_distance(predicate, expected):
    predicate.eval_interval({"point": np.array([[50, 50]]), "x": [4], "y": [5]}, [0])
    assert predicate.robustness == pytest.approx(expected)


def test_each_operator_is_that_of_the_text_form():
    generator = np.random.default_rng(0)
    traces, times = {name: generator.normal(size=50) for name in "xy"}, generator.uniform(0, 1, 50).cumsum()
    p, q = mtl.Predicate("x", 1, 0.5), mtl.Predicate("y", -1, 0)
    for formula, text in [
        (mtl.Or(mtl.Not(p), mtl.Next(q)), "not x <= 0.5 or X(y >= 0)"),
        (mtl.Global(1, 3.14, mtl.Finally(0, 1, mtl.And(p, q))), "G[1,3.14] F[0,1](x <= 0.5 and y >= 0)"),
        (mtl.Until(0.5, float("inf"), p, q, "cpu_threaded"), "x <= 0.5 U[0.5,inf] y >= 0"),
    ]:
        np.testing.assert_array_equal(formula.eval_interval(traces, times), robustness(text, traces, times))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mtl.Predicate("sped", 1, 0), "did you mean 'speed'"),
        (lambda: mtl.Predicate("speed", [1, 1], [0]), "A must be 1 by 1"),
        (lambda: mtl.Finally(2, 1, mtl.Predicate("speed", 1, 0)), "must run upwards"),
        (lambda: mtl.Not("speed < 1"), "takes predicates or formulas"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(InputError, match=message):
        make().eval_interval({"speed": [1]}, [0])
