"""Agreement with RTAMT. It differs only in `next` at a trace's end, which it takes to be true."""

import re
from random import Random

import pytest

from posto_stream import robustness
from posto_stream.logic.formula import horizon
from posto_stream.logic.offline import for_trace
from tests.logic.reference import NAMES, random_formula, random_signals, tree_of
from tests.logic.test_live import follow

rtamt = pytest.importorskip("rtamt", reason="RTAMT does not run on this Python")

WORDS = {
    "G": "always", "F": "eventually", "U": "until", "X": "next",
    "H": "historically", "O": "once", "S": "since",
}  # fmt: skip


def formulas(seed, count, operators):
    """RTAMT has no window that starts late and never ends."""
    random = Random(seed)
    while count:
        if "inf" not in (text := random_formula(random, 3, operators=operators, unbounded="HOS")):
            count -= 1
            yield text, random_signals(random, 50)


def specification(text):
    found = rtamt.StlDiscreteTimeSpecification()
    for name in NAMES:
        found.declare_var(name, "float")
    found.spec = re.sub("[GFUXHOS]", lambda match: WORDS[match[0]], text).replace("-0.75", "(0 - 0.75)")
    found.parse()
    return found


def test_offline_at_every_sample():
    for text, signals in formulas(0, 100, "GFUXHOS"):
        theirs = [value for _, value in specification(text).evaluate({"time": list(range(50)), **signals})]
        same = 50 - int(horizon(for_trace(tree_of(text), True).tree)) if "X" in text else 50
        assert robustness(text, signals).tolist()[:same] == theirs[:same], text


def test_live_on_the_past_against_its_online_monitor():
    for text, signals in formulas(1, 60, "HOS"):
        monitor = specification(text)
        theirs = [monitor.update(t, [(name, signals[name][t]) for name in NAMES]) for t in range(50)]
        assert follow(f"G({text})", signals)[0] == theirs, text


def test_live_on_the_future_once_the_windows_have_passed():
    for text, signals in formulas(2, 60, "GFUXHOS"):
        theirs = specification(text).evaluate({"time": list(range(50)), **signals})
        assert min(follow(f"G[0,20]({text})", signals)[0]) == min(value for _, value in theirs[:21]), text
