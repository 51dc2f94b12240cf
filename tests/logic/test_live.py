import ctypes
import math
import os
from collections import Counter
from random import Random

import numpy as np
import pytest

from posto_stream import InputError, robustness
from posto_stream.logic import live, program
from posto_stream.logic.arrays import evaluate
from posto_stream.logic.live import Watcher, watcher_for
from posto_stream.logic.offline import for_trace
from posto_stream.logic.program import DOUBT
from posto_stream.logic.traces import violated_midway
from posto_stream.model.loading import model_from_dict
from tests.logic.reference import INF, brute, random_formula, random_signals, tree_of

FORMULAS = int(os.environ.get("POSTO_RANDOM_FORMULAS", 400))
STEP = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_double
)


def watcher_of(text):
    return Watcher({"p": for_trace(tree_of(text), True, text)})


def follow(text, signals, start=0, age=None):
    """What becomes certain at each sample, and whether something is pending after it."""
    watcher = watcher_of(text)
    values = {name: np.array(column, dtype=float) for name, column in signals.items()}
    probes = np.array([evaluate(probe, values) for probe in watcher.probes])
    output = len(probes)
    memory = watcher.memory if age is None else watcher.resumed(age)
    rows = np.concatenate([np.zeros(output + 1), memory, np.full(watcher.scratch, np.nan)])
    margins, pending = [], []
    for k, column in enumerate(probes.T):
        rows[:output], rows[output] = column, INF
        STEP(watcher.address)(rows.ctypes.data, watcher.program.ctypes.data, 1, 1, start + k)
        margins.append(float(rows[output]))
        pending.append(watcher.pending(rows[output + 1 :, None])[0])
    return margins, pending


def test_a_deadline_is_pending_until_it_comes():
    assert follow("F[2,2](x > 0)", {"x": [-1, -1, 4, -9]}) == ([INF, INF, 4, INF], [True, True, False, False])


@pytest.mark.parametrize(
    ("text", "y", "violated", "pending"),
    [
        ("G(x > 0 -> G[0,4](y > 0))", "++-+++++", "..!.....", ".????..."),
        ("G(x > 0 -> F[0,4](y > 0))", "--------", ".....!..", ".????..."),
        ("G(x > 0 -> F[0,4](y > 0))", "---+----", "........", ".??....."),
        ("G(x > 0 -> F[2,4](y > 0))", "-++-+---", "........", ".???...."),
        ("G(x > 0 -> y < 2 U[0,4] y > 0)", "---+----", "........", ".??....."),
        ("G(x > 0 -> F[0,4] G[0,1](y > 0))", "--++----", "........", ".??....."),
        ("G(x > 0 -> G(y > 0))", "-+++++-+", "......!.", "........"),
        ("G(x > 0 -> O[0,2](y > 0))", "--++++++", ".!......", "........"),
        ("F(y > 0)", "---+----", "........", "???....."),
        ("G[0,5](y > 0)", "++-+++++", "..!.....", "??......"),
    ],
)
def test_violations_come_as_soon_as_they_are_certain(text, y, violated, pending):
    signals = {"x": [-1, 1, -1, -1, -1, -1, -1, -1], "y": [1 if sign == "+" else -1 for sign in y]}
    margins, open_after = follow(text, signals)
    assert "".join("!" if margin < 0 else "." for margin in margins) == violated
    assert "".join("?" if each else "." for each in open_after) == pending


@pytest.mark.parametrize("outer", ["{}", "G({})"])
def test_every_prefix_agrees_with_brute_force(outer):
    random, tried = Random(outer), 0
    for _ in range(FORMULAS):
        text, signals = outer.format(random_formula(random, 3)), random_signals(random, 14)
        try:
            margins, pending = follow(text, signals, start=random.randint(-20, 20))
        except InputError as error:
            assert "unbounded" in str(error)
            continue
        tried += 1
        for length in range(1, 15):
            prefix = {name: column[:length] for name, column in signals.items()}
            at_best = brute(tree_of(text), prefix, 0, unknown=INF)
            assert min(margins[:length]) == at_best, (text, prefix)
            if outer == "{}" and "inf" not in text and not any(f"{op} (" in text for op in "GFU"):
                undecided = brute(tree_of(text), prefix, 0, unknown=-INF) < 0 < at_best
                assert pending[length - 1] or not undecided, (text, prefix)
    assert tried > 0.8 * FORMULAS


def test_live_agrees_with_offline_once_the_windows_have_passed():
    random = Random(1)
    for _ in range(FORMULAS // 2):
        text = f"G[0,20]{random_formula(random, 3, unbounded='HOS', longest=12)}"
        signals = random_signals(random, 70)
        margins, pending = follow(text, signals)
        assert min(margins) == robustness(text, signals)[0], text
        assert not pending[-1], text


@pytest.mark.parametrize("outer", ["{}", "G({})"])
def test_after_a_restart_a_violation_is_true_and_a_hidden_one_is_doubted(outer):
    random, seen = Random(outer), Counter()
    for _ in range(FORMULAS):
        text = outer.format(random_formula(random, 3, unbounded="HOS"))
        signals, age = random_signals(random, 60), random.choice([1, 2, 4, 40])
        rest = {name: column[age:] for name, column in signals.items()}
        whole, resumed = follow(text, signals)[0][age:], follow(text, rest, age, age)[0]
        for truth, found in zip(whole, resumed, strict=True):
            assert found == DOUBT or (found < 0) == (truth < 0), (text, signals, age)
            seen["doubt" if found == DOUBT else found < 0] += 1
        if min(resumed) < 0:
            formula = for_trace(tree_of(text), True)
            values = {name: np.array(column) for name, column in rest.items()}
            probes = np.array([evaluate(probe, values) for probe in formula.probes]).T[:, :, None]
            assert violated_midway(formula, probes, age), (text, signals, age)
    assert len(seen) == 3
    assert seen["doubt"] < seen[False] / 3


def test_packed_windows_keep_the_truth_and_never_overstate_it(monkeypatch):
    random, packed = Random(2), 0
    for _ in range(FORMULAS // 8):
        inner = random_formula(random, 2, unbounded="HOS", longest=70, operators="GFHOS")
        text, start = f"G({random_formula(random, 0)} -> {inner})", random.randint(-99, 99)
        signals = {name: np.repeat(each, 9) for name, each in random_signals(random, 25).items()}
        found, sizes = [], []
        for rows in (INF, 0):
            monkeypatch.setattr(program, "EXACT_ROWS", rows)
            monkeypatch.setattr(live, "MAX_MEMORY", INF)
            found.append(np.array([follow(text, signals, start, age)[0] for age in (None, 500)]))
            sizes.append(len(watcher_of(text).memory))
        exact, bound = found
        assert ((exact < 0) == (bound < 0)).all() and (abs(bound) <= abs(exact)).all(), text
        packed += sizes[1] < sizes[0]
    assert packed > FORMULAS // 20


def test_nan_is_neither_satisfied_nor_violated():
    margins, _ = follow("G(x > 0 -> F[0,1](y > 0))", {"x": [1, -1, 1, -1], "y": [math.nan, -1, math.nan, 1]})
    assert math.isnan(margins[1])
    assert margins[3] == 1


def test_memory_follows_the_windows_and_work_their_logarithm():
    short, long = (watcher_of(f"G(x > 0 -> F[0,{steps}](y > 0))") for steps in (100, 10_000))
    assert len(long.memory) < 10_000 / 14
    assert len(long.program) < 3 * len(short.program)


def with_property(text, **more):
    data = {"state_vars": ["x"], "equations": {"x'": "x"}, "properties": {"p": text}}
    return model_from_dict(data | more)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("G(x > 0 -> F(x < 0))", "properties.p: column 12: this unbounded F"),
        ("G x < 1 and x > 0", "column 9: G ends before this 'and'"),
        ("G[0,9] x > 1 -> F[0,2](x < 1)", "G ends before this '->'"),
        ("F G(x > 0)", "column 3: this unbounded G"),
        ("G(x > 0 -> F[0,1000000000](x < 0))", "would have to remember"),
        ("G(G[0,1000000](x > 0) or G[0,1000000](x < 1))", "too much work"),
        ("G[0,2s](x > 0)", "step_seconds"),
        ("G[0.2,0.7](x > 0)", "no step lies"),
        ("(F[0,1] x > 0) + 1 > 0", "column 2: F gives a truth"),
        ("G(P>0.5 [F[0,1] x > 0])", "only in a query"),
    ],
)
def test_refusals_give_the_reason(text, message):
    with pytest.raises(InputError, match=message):
        watcher_for(with_property(text))


@pytest.mark.parametrize("text", ["G x < 1 and G x > 0", "G[0,2](x < 1) and x > 0", "(G x < 1) or x > 0"])
def test_an_always_that_is_clearly_meant_to_end_is_accepted(text):
    assert watcher_for(with_property(text)).outputs == 1


def test_seconds_become_steps():
    watcher = watcher_for(with_property("G(x > 0 -> F[0,300ms](x < 0))", step_seconds=0.1))
    assert watcher.reach == (3,)
