"""The references are independent of each other, so their agreement is a check of each."""

import numpy as np

from benchmarks.calibration_cases import NOISE_FREE, ring, true_log
from tests import oracles

WATCH = oracles.Watch("x0", 5, 20)


def assert_agree(first, second):
    risks = np.array([0.02, 0.1, 0.4])
    limits = np.quantile(first.values, 1 - risks)
    errors = np.sqrt(risks * (1 - risks) * (1 / first.effective + 1 / second.effective))
    assert (abs(second.risks(limits) - risks) < 4 * errors).all()


def test_grid_gaussian_and_settled_references_agree_with_rejection():
    random = np.random.default_rng(0)
    model, records = true_log(ring(random, 1, "normal"), random, [0, 3, 12, 24], {"x0": 0.2})
    blind = oracles.rejection(model, records, 400_000, random, WATCH)
    assert_agree(blind, oracles.GridFilter(model, records, WATCH, "e0", 1.5))
    assert_agree(blind, oracles.linear_gaussian(model, records, 100_000, random, WATCH))
    assert_agree(blind, oracles.rejection(model, records, 100_000, random, WATCH, settled=1))


def test_the_noise_free_reference_agrees_with_rejection():
    random = np.random.default_rng(0)
    model, records = true_log(NOISE_FREE["unknown pull"], random, range(0, 60, 6), {"x1": 0.05})
    blind = oracles.rejection(model, records, 1_000_000, random, WATCH)
    assert_agree(blind, oracles.noise_free(model, records, 50_000, random, WATCH))
