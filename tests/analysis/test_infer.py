import dataclasses
from itertools import product

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

from posto_stream import InputError, Record, load_model, read_log
from posto_stream.analysis.infer.inference import infer
from posto_stream.model.loading import model_from_dict
from tests.analysis.exact import CONFIGS

NODES = load_model(CONFIGS / "node-path-node.json")
SIGNALS = list(read_log(CONFIGS / "node-path-node.jsonl"))


def one_state(equation, parameters, **more):
    return model_from_dict(
        {"state_vars": ["x"], "parameters": parameters, "equations": {"x'": equation}} | more
    )


def test_a_small_integer_space_is_enumerated():
    found = infer(NODES, SIGNALS).inference
    assert found.consistent and found.exact and (found.fitting, found.combinations) == (50, 5050)
    assert found.parameters == {"conduction": (30, 30), "refractory": (51, 100)}
    assert np.flatnonzero(found.witness.observed["sig_out"]).tolist() == [30, 130]
    assert np.flatnonzero(found.witness.inputs["sig_in"]).tolist() == [0, 50, 100]


def test_the_first_record_that_nothing_explains_is_named():
    late = [replace(record, state={"sig_out": int(record.t in (30, 131))}) for record in SIGNALS]
    found = infer(NODES, late).inference
    assert found.consistent is False and found.exact and found.first_unexplained.t == 130


def test_choices_are_enumerated_with_their_weights():
    chances = {-1: 0.2, 0: 0.3, 2: 0.5}
    noise = {"e": {"choice": {"values": [*chances], "weights": [*chances.values()]}}}
    model = one_state("x + b + e", {"b": [-3, 3]}, integers=["x", "b"], noise=noise)
    weights = dict.fromkeys(range(-3, 4), 0.0)
    for b, start, *draws in product(weights, (0, 1), *[chances] * 5):
        path = start + np.cumsum(np.array(draws) + b)
        weights[b] += np.prod([chances[e] for e in draws]) * (1 <= path[1] <= 4 and path[4] == 5)
    found = infer(model, [Record(0, {"x": (0, 1)}), Record(2, {"x": (1, 4)}), Record(5, {"x": 5})]).inference
    spread, witness = found.distributions["b"], found.witness
    expected = {b: weight / sum(weights.values()) for b, weight in weights.items() if weight}
    assert found.exact and dict(zip(spread.values, spread.shares, strict=True)) == pytest.approx(expected)
    assert np.diff(witness.states["x"]).tolist() == [witness.parameters["b"] + e for e in witness.noise["e"]]
    assert witness.states["x"][5] == 5 and 1 <= witness.states["x"][2] <= 4


@pytest.mark.parametrize("error", [0.5, 1e-6])
def test_without_noise_every_draw_fits_and_the_range_is_the_true_one(error):
    model = one_state("x + d", {"d": [-100, 100]}, initial={"x": 0})
    readings = {t: 0.3 * t + 0.6 * error * np.sin(t) for t in range(5, 200, 5)}
    records = [Record(0, {}), *(Record(t, {"x": (x - error, x + error)}) for t, x in readings.items())]
    low, high = (
        max((x - error) / t for t, x in readings.items()),
        min((x + error) / t for t, x in readings.items()),
    )
    found, values, _ = infer(model, records)
    assert not found.exact and found.method == "sampled"
    shares = (values[0] - low) / (high - low)
    assert -1e-3 < shares.min() < 0.01 and 0.99 < shares.max() < 1.001
    assert stats.kstest(shares, "uniform").statistic < 0.05
    records[20] = Record(100, {"x": (30 + 2 * error, 30 + 4 * error)})
    assert infer(model, records).inference.first_unexplained.t in (100, 105)


def test_gaussian_readings_give_the_least_squares_posterior():
    times = np.arange(0, 100, 2)
    readings = 1 + 0.3 * times + np.random.default_rng(0).normal(0, 0.01, len(times))
    records = [Record(int(t), {"x": x}, deviations={"x": 0.01}) for t, x in zip(times, readings, strict=True)]
    slope, deviation = np.polyfit(times, readings, 1)[0], 0.01 / (times.std() * np.sqrt(len(times)))
    scores = (infer(one_state("x + d", {"d": [-10, 10]}), records).values[0] - slope) / deviation
    assert stats.kstest(scores, "norm").statistic < 0.05


def test_a_noisy_model_agrees_with_its_likelihood_and_has_one_unbroken_witness():
    model, x = one_state("a*x + e", {"a": [0, 1]}, noise={"e": {"normal": [0, 1]}}), [0.0]
    for e in np.random.default_rng(1).normal(size=150):
        x.append(0.6 * x[-1] + e)
    before, after = np.array(x[:-1]), np.array(x[1:])
    exact = stats.norm(before @ after / (before @ before), (before @ before) ** -0.5)
    found = infer(model, [Record(t, {"x": value}) for t, value in enumerate(x)]).inference
    assert found.distributions["a"].central_90 == pytest.approx(exact.interval(0.9), abs=0.4 * exact.std())
    assert found.witness.noise["e"] == pytest.approx(after - found.witness.parameters["a"] * before, abs=1e-6)


def test_a_chains_rate_has_the_gamma_posterior():
    births = [{"guard": "1", "rate": "r", "update": {"n'": "n + 1"}}]
    model = model_from_dict({"state_vars": ["n"], "parameters": {"r": [0, 20]}, "transitions": births})
    found, values, _ = infer(model, [Record(0, {"n": 0}), Record(1.5, {"n": 4}), Record(2.5, {"n": 7})])
    assert found.independent and stats.kstest(values[0], stats.gamma(8, scale=1 / 2.5).cdf).pvalue > 1e-3
    assert found.witness.clock[-1] == 2.5 and found.witness.states["n"][-1] == 7


def test_numbers_that_fail_are_not_called_a_mismatch():
    found = infer(
        one_state("sqrt(x - k)", {"k": [2, 3]}), [Record(0, {"x": 1}), Record(3, {"x": 1})]
    ).inference
    assert found.consistent is None and found.first_unexplained.cause == "numeric"


def test_a_log_that_cannot_be_run_is_refused():
    model = one_state("x + d", {"d": [0, 1]})
    for records, words in (
        ([Record(0, {"x": 0}), Record(10**9, {"x": 1})], "the limit is"),
        ([Record(5, {"x": 0}), Record(0, {"x": 1}, handling="gap")], "starts again"),
        ([Record(0, {}), Record(1, {"x": 1})], "where x starts"),
    ):
        with pytest.raises(InputError, match=words):
            infer(model, records)


def test_a_wrong_noisy_model_is_told_from_a_right_one():
    cooling, records = load_model(CONFIGS / "cooling.json"), list(read_log(CONFIGS / "cooling.jsonl"))
    found = infer(cooling, records, samples=500).inference.parameters
    assert found["rate"][0] < 0.04 < found["rate"][1] and found["room"][0] < 21 < found["room"][1]
    warm = dataclasses.replace(cooling, parameters={**cooling.parameters, "room": (25, 40)})
    failed = infer(warm, records, samples=500).inference
    # The readings fall below 25 at about t=75.
    unexplained = failed.first_unexplained
    assert failed.consistent is False and 20 <= (unexplained.scarce_from or unexplained.t) <= 75
