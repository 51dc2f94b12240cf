import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import quad

from posto_stream import InputError, Record, load_model
from posto_stream.analysis.query.answers import query
from posto_stream.analysis.query.language import parse_query
from posto_stream.analysis.query.statistics import WaldTests
from posto_stream.model.loading import model_from_dict
from tests.analysis.exact import CONFIGS, Tandem, vehicle_runs

VEHICLE, TANDEM = load_model(CONFIGS / "vehicle.json"), load_model(CONFIGS / "tandem.json")
GUSTS, POSITIONS = vehicle_runs(10)
Q = Tandem()


def assert_covers(model, text, exact, **options):
    answer = query(model, text, **{"confidence": 0.9999, "width": 0.02 * max(abs(exact), 1), **options})
    assert answer.reason is None
    low, high = answer.interval
    assert low - 1e-9 <= exact <= high + 1e-9
    assert high - low <= options.get("width", 0.02 * max(abs(exact), 1))
    return answer


def walk(**more):
    noise = {"e": {"normal": [0, 1]}}
    return model_from_dict(
        {"state_vars": ["x"], "initial": {"x": 0}, "noise": noise, "equations": {"x'": "x + e"}} | more
    )


@pytest.mark.parametrize(
    ("model", "text", "published", "exact"),
    [
        (VEHICLE, "P=? [F[0,10] abs(position) == 3]", 0.380870, (abs(POSITIONS) == 3).any(axis=0).mean()),
        (TANDEM, "P=? [F[0,0.25] a == 5]", 0.508412, Q.start @ Q.reach(Q.a == 5, 0.25)),
        (TANDEM, "P=? [F[0,10] full]", 0.015446, Q.start @ Q.reach((Q.a + Q.b == 10) & (Q.phase == 2), 10)),
        (TANDEM, "P=? [phase == 1 U[0,2] b >= 2]", 0.465331, Q.start @ Q.reach(Q.b >= 2, 2, Q.phase == 2)),
        (
            TANDEM,
            "P=? [F[0,2] P<0.35 [F[0,0.5] b == 0]]",
            0.217380,
            Q.start @ Q.reach(Q.reach(Q.b == 0, 0.5) < 0.35, 2),
        ),
        (TANDEM, "E[at(a + b, 0.2)]", 3.576668, Q.start @ Q.moves(0.2) @ (Q.a + Q.b)),
        (TANDEM, "E[at(a + b, 1)]", 5.495405, Q.start @ Q.moves(1) @ (Q.a + Q.b)),
    ],
)
def test_reference_answers(model, text, published, exact):
    assert exact == pytest.approx(published, abs=1e-6)
    assert_covers(model, text, exact, width=0.006)


@pytest.mark.parametrize(
    ("text", "outcomes"),
    [
        ("P=? [G[0,6] abs(position) < 2]", (abs(POSITIONS[:7]) < 2).all(axis=0)),
        ("P=? [F[3,5] position == 2]", (POSITIONS[3:6] == 2).any(axis=0)),
        ("P=? [X X position > 0]", POSITIONS[2] > 0),
        ("P=? [F[0,4] (gust == 1 and position == 1)]", ((GUSTS[:5] == 1) & (POSITIONS[:5] == 1)).any(axis=0)),
        (
            "P=? [G[0,5] F[0,2] position == 0]",
            np.all([(POSITIONS[t : t + 3] == 0).any(axis=0) for t in range(6)], axis=0),
        ),
        ("E[max_until(position, 8)]", POSITIONS[:9].max(axis=0)),
        ("E[sum_until(abs(position), 8)]", abs(POSITIONS[:8]).sum(axis=0)),
        ("E[mean_until(gust^2, 4)]", (GUSTS[:4] ** 2).mean(axis=0)),
        (
            "E[time_until(position == 2 or t == 9)]",
            ((POSITIONS == 2) | (np.arange(11) == 9)[:, None]).argmax(axis=0),
        ),
    ],
)
def test_discrete_paths_agree_with_every_run_of_gusts(text, outcomes):
    assert_covers(VEHICLE, text, outcomes.mean())


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("P=? [F[0.5,1] b == 2]", Q.start @ Q.moves(0.5) @ Q.reach(Q.b == 2, 0.5)),
        ("P=? [G<=1 b < 2]", 1 - Q.start @ Q.reach(Q.b == 2, 1)),
        ("P=? [phase == 1 U b == 3]", Q.start @ Q.reach(Q.b == 3, 1000, Q.phase == 2)),
        ("P=? [X X a == 2]", 20 / 22),
        ("E[time_until(b == 3)]", Q.until(Q.b == 3, 1)[0]),
        ("E[sum_until(a, b == 2)]", Q.until(Q.b == 2, Q.a)[0]),
        ("E[at(b, a == 5)]", Q.until(Q.a == 5, 1)[1] @ Q.b),
        ("E[sum_until(a, 0.5)]", quad(lambda t: Q.start @ Q.moves(t) @ Q.a, 0, 0.5)[0]),
    ],
)
def test_chain_paths_agree_with_the_generator_matrix(text, exact):
    assert_covers(TANDEM, text, exact)


def test_a_python_function_is_a_model_too(tmp_path):
    (tmp_path / "m.py").write_text(
        "import random\ndef step(state):\n    return [state[0] + random.gauss(0, 1)]\n"
    )
    model = load_model(f"{tmp_path}/m.py:step", states="x")
    assert_covers(model, "P=? [F[4,4] x > 2]", stats.norm.sf(1), records=[Record(0, {"x": 0})], width=0.04)


def test_thresholds_hold_on_the_right_side_with_about_walds_number_of_samples():
    answers = [query(TANDEM, "P>=0.4 [F[0,0.25] a == 5]", seed=seed) for seed in range(60)]
    assert all(answer.holds is True for answer in answers)
    assert np.mean([answer.samples for answer in answers]) < 1.2 * 511
    for text, holds in (
        ("P<0.4", False),
        ("P>0.6", False),
        ("P<=0.6", True),
        ("P>=0", True),
        ("P>=1", False),
    ):
        assert query(TANDEM, f"{text} [F[0,0.25] a == 5]").holds is holds
    assert query(TANDEM, "a == 0 -> P>0.4 [F[0,0.25] a == 5]").holds is True


def test_at_the_edge_of_indifference_a_test_errs_no_more_than_stated():
    random, tests = np.random.default_rng(0), WaldTests(">=", 0.3, 0.05, 0.05, 4000)
    while len(tests.open):
        tests.add(tests.open, (random.random((len(tests.open), 100)) < 0.35).astype(float))
    assert 0.02 < (tests.truth < 0).mean() < 0.05 + 3 * math.sqrt(0.05 / 4000)


def test_paths_that_reach_the_cap_or_turn_nan_are_reported_and_widen_the_interval():
    answer = query(walk(), "P=? [F x > 10]", cap=100)
    assert (
        answer.unfinished > 0.3 * answer.samples and answer.interval[1] == 1 and "cap of 100" in answer.reason
    )
    mean = query(walk(), "E[time_until(x > 10)]", cap=100)
    assert mean.estimate is None and mean.unfinished
    assert query(walk(), "P>=0.9 [F x > 10]", cap=100).holds is None
    broken = query(walk(), "P=? [G[0,3] sqrt(x + 1) < 9]")
    assert broken.numeric and "NaN" in broken.reason


def test_a_path_at_rest_for_good_has_ended():
    ruin = walk(noise={"e": {"choice": [-1, 1]}}, equations={"x'": "x + e if -2 < x < 6 else x"})
    assert_covers(ruin, "P=? [F x == 6]", 0.25)


@pytest.mark.parametrize("start", ["first", 3, "last"])
def test_a_log_conditions_the_paths(start):
    records = [Record(0, {"position": 0}), Record(2, {"position": (0, 3)}), Record(6, {"position": 2})]
    t, fits = {"first": 0, "last": 6}.get(start, start), (POSITIONS[2] >= 0) & (POSITIONS[6] == 2)
    for text, outcomes in (
        ("P=? [F[0,4] position < -1]", (POSITIONS[t : t + 5] < -1).any(axis=0)),
        ("P=? [F[1,3] gust == 0]", (GUSTS[t + 1 : t + 4] == 0).any(axis=0)),
        ("E[sum_until(position, 4)]", POSITIONS[t : t + 4].sum(axis=0)),
    ):
        answer = assert_covers(VEHICLE, text, outcomes[fits].mean(), records=records, start=start, width=0.04)
        assert answer.independent and answer.since == t


@pytest.mark.parametrize("start", [0, 0.4])
def test_a_log_conditions_a_chain(start):
    records, seen, goal = [Record(0, {"a": 0}), Record(1, {"b": 0})], Q.b == 0, Q.b == 2
    before = Q.start @ Q.moves(start)
    missed = before * ~goal @ Q.moves(0.5, goal) * ~goal @ Q.moves(0.5 - start) @ seen
    exact = 1 - missed / (Q.start @ Q.moves(1) @ seen)
    assert_covers(TANDEM, "P=? [F[0,0.5] b == 2]", exact, records=records, start=start, width=0.01)


def test_precise_records_give_the_brownian_bridge_and_say_that_it_is_approximate():
    records = [Record(t, {"x": t / 4}) for t in range(0, 41, 4)]
    answer = assert_covers(walk(), "P=? [F[6,6] x > 2.5]", stats.norm.sf(1), records=records)
    assert answer.independent is False
    assert query(walk(), "P<0.2 [F[6,6] x > 2.5]", records=records).holds is True


def test_a_log_that_nothing_fits_is_no_answer():
    answer = query(VEHICLE, "P=? [F[0,1] wind > 0]", records=[Record(0, {"wind": 0}), Record(2, {"wind": 3})])
    assert answer.estimate is None and "t=2" in answer.reason


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("F[0,1] a == 5", "asks nothing"),
        ("P=? [F[0,1] aa == 5]", "did you mean 'a'"),
        ("P>=2 [F a == 5]", "between 0 and 1"),
        ("P=? [F P=? [F a == 5]]", "needs a threshold"),
        ("E[a]", "path quantity"),
        ("E[at(a, -1)]", "no time"),
        ("P=? [F t > 1]", "time bounds"),
    ],
)
def test_a_bad_query_names_its_fault(text, words):
    with pytest.raises(InputError, match=words):
        query(TANDEM, text)


@given(
    st.sampled_from(["P=? [{}]", "P>0.5 [{}]", "E[{}]", "E[at({})]", "{}"]),
    st.lists(
        st.sampled_from(
            ["P<0.1[", "]", "(", ")", ",", "F", "U", "[0,2]", "a", "b>1", "1", "not", "time_until"]
        ),
        max_size=8,
    ),
)
def test_any_text_is_a_query_or_an_input_error(frame, words):
    try:
        tree = parse_query(TANDEM, frame.format(" ".join(words)))
    except InputError:
        return
    assert any(node.op in ("P", "E") for node in tree.walk())


@pytest.mark.parametrize("text", ["P=? [G[0,9] x < 5]", "P=? [F[0,9] x > 5]", "P=? [x < 9 U[0,9] x > 5]"])
def test_a_state_that_turns_nan_makes_no_condition_true_or_false(text):
    answer = query(walk(equations={"x'": "sqrt(x + e)"}), text)
    assert answer.numeric > answer.samples / 2 and answer.estimate is None and "NaN" in answer.reason


def test_a_path_that_turns_nan_after_its_answer_keeps_it():
    assert_covers(walk(equations={"x'": "sqrt(x + e) if t > 2 else e"}), "P=? [F[0,9] x > 0 or t == 2]", 1)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("F[0,1] a == 5 and b == 5 or full", "F[0,1] (a == 5 and b == 5 or full)"),
        ("a < 5 and b < 5 U (a == 1) or full", "(a < 5 and b < 5) U (a == 1 or full)"),
        ("G F[0,1] a == 1 and P>0.5 [F full or b]", "G (F[0,1] (a == 1 and P>0.5 [F (full or b)]))"),
        ("F a == 5 and G b < 5", "(F a == 5) and (G b < 5)"),
        ("a == 0 -> a < 5 U full", "a == 0 -> (a < 5 U full)"),
    ],
)
def test_a_paths_operator_reaches_over_plain_conditions(typed, meant):
    assert parse_query(TANDEM, f"P=? [{typed}]") == parse_query(TANDEM, f"P=? [{meant}]")
    assert parse_query(TANDEM, "P=? [(F full) and a == 0]").args[0].op == "and"
