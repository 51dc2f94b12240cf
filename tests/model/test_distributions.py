import numpy as np
import pytest
from scipy import stats

from posto_stream.model.distributions import draw_step, from_normals, pack
from posto_stream.model.model import Distribution
from posto_stream.model.randomness import seed_lanes, standard_normals, uniforms

CONTINUOUS = [
    (Distribution("uniform", (0.0, 0.3)), stats.uniform(0, 0.3)),
    (Distribution("normal", (2.0, 0.5)), stats.norm(2, 0.5)),
    (Distribution("exponential", (3.0,)), stats.expon(0, 3)),
    *((Distribution("student_t", (df, 1.0, 2.0)), stats.t(df, 1, 2)) for df in (0.2, 1, 2.5, 30, 1e4, 1e15)),
]
CHOICE = Distribution("choice", (5.0, -1.0, 7.0, 2.0), (0.5, 0.001, 0.0, 0.499))
LAWS = [law for law, _ in CONTINUOUS] + [CHOICE]
continuous = pytest.mark.parametrize(("law", "oracle"), CONTINUOUS, ids=[str(law[:2]) for law in LAWS[:-1]])


def draw(laws, ids, steps, key=1, width=256):
    generator, out = np.empty(2 * width, np.uint64), np.empty((steps, len(laws), width))
    seed_lanes(generator, np.uint64(key), np.array(ids), width, len(ids))
    packed = pack(laws)
    for step in out:
        draw_step(packed, generator, step.ravel(), width, len(ids))
    return out[:, :, : len(ids)]


def shaped(law, z):
    return from_normals(pack([law]), np.reshape(z, (1, 1, -1))).ravel()


@continuous
def test_draws_follow_their_law(law, oracle):
    assert stats.kstest(draw([law], range(256), 400).ravel(), oracle.cdf).pvalue > 1e-3


def test_normal_draws_have_their_far_tails():
    z = standard_normals(5, np.arange(4000), 1000)
    for count in ((z > 4).sum(), (z < -4).sum()):
        assert stats.binomtest(int(count), z.size, stats.norm.sf(4)).pvalue > 1e-3


def test_choices_follow_their_weights():
    values, counts = np.unique(draw([CHOICE], range(256), 400), return_counts=True)
    assert list(values) == [-1, 2, 5]
    assert stats.chisquare(counts, counts.sum() * np.array([0.001, 0.499, 0.5])).pvalue > 1e-3


def test_a_long_choice_is_its_quantile_function():
    random = np.random.default_rng(0)
    values, weights = random.permutation(3000), random.dirichlet(np.ones(3000))
    z = random.normal(size=2000)
    expected = stats.rv_discrete(values=(values, weights)).ppf(stats.norm.cdf(z))
    assert list(shaped(Distribution("choice", tuple(values), tuple(weights)), z)) == list(expected)


@continuous
def test_from_normals_keeps_the_rank(law, oracle):
    z = np.linspace(0, 8, 4001)
    np.testing.assert_allclose(oracle.cdf(shaped(law, -z)), stats.norm.sf(z), rtol=1e-6)
    z = z[z < 6] if law.kind == "uniform" else z  # doubles are too sparse just below its upper bound
    np.testing.assert_allclose(oracle.sf(shaped(law, z)), stats.norm.sf(z), rtol=1e-6)


@continuous
def test_from_normals_is_smooth_enough_to_differentiate(law, oracle):
    z = np.linspace(-2, 2, 401)
    slope = (shaped(law, z + 1e-10) - shaped(law, z - 1e-10)) / 2e-10
    np.testing.assert_allclose(slope, stats.norm.pdf(z) / oracle.pdf(shaped(law, z)), rtol=2e-3)


@pytest.mark.parametrize("law", [*LAWS, Distribution("student_t", (0.01, 0.0, 1.0))])
def test_from_normals_never_decreases_and_keeps_nan(law):
    values = shaped(law, np.linspace(-60, 60, 20001))
    assert (values[1:] >= values[:-1]).all()
    assert np.isnan(shaped(law, [np.nan])).all()


@pytest.mark.parametrize("bounds", [(0.1, 0.3), (-1e-3, 1e-19), (2.0, 2.0), (1.0, 1.0 + 2**-52)])
def test_uniforms_stay_within_their_bounds(bounds):
    law = Distribution("uniform", bounds)
    values = [*shaped(law, [-np.inf, -9, 9, np.inf]), *draw([law], range(256), 4).ravel()]
    assert bounds[0] <= min(values) and max(values) <= bounds[1]


def test_from_normals_gives_each_row_its_law():
    z = np.random.default_rng(0).normal(size=(3, len(LAWS), 5))
    values = from_normals(pack(LAWS), z)
    for index, law in enumerate(LAWS):
        assert list(values[:, index].ravel()) == list(shaped(law, z[:, index]))


def test_a_lane_depends_on_its_key_and_id_alone():
    ids = [200, 3, 77, 3, 0, 255, 9, 10]
    np.testing.assert_array_equal(draw(LAWS, ids, 300, width=8), draw(LAWS, range(256), 300)[:, :, ids])
    for table in (uniforms, standard_normals):
        np.testing.assert_array_equal(
            table(2**64 - 1, [900, 3], 4), table(2**64 - 1, range(999), 9)[:4, [900, 3]]
        )


def test_neighbouring_keys_ids_steps_and_uses_are_uncorrelated():
    count = 20_000
    ids, law = np.arange(count), LAWS[:1] * 2
    rows = np.concatenate(
        [
            *(uniforms(key, ids + shift, 3) for key in (0, 1, 2**63) for shift in (0, 1, 2**32)),
            standard_normals(0, ids, 3),
            draw(law, ids, 2, key=0, width=count).reshape(4, count),
        ]
    )
    assert abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4.5 / count**0.5
    assert stats.kstest(rows[0], "uniform").pvalue > 1e-3
