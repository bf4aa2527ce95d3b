import jax
import numpy as np
import pytest
from scipy import special, stats

import jdeconv as jd
from tests.formulas import CFS, Exponential, Formula, bimodal, gap

T, U, X = np.linspace(-3, 3, 25), np.linspace(-5.1, 5.1, 36), np.linspace(-5, 5, 41)


class Triangular(jd.noise.Noise):
    """Its characteristic function touches 0 without crossing."""

    def standard_cf(self, t):
        return jax.numpy.sinc(t * 1.5**0.5 / np.pi) ** 2


def replicates(n, errors, seed=0):
    """One to three measurements a row, and their counts."""
    rng = np.random.default_rng(seed)
    counts = np.arange(n) % 3 + 1
    matrix = 2 * rng.normal(size=(n, 1)) + errors.rvs((n, 3), random_state=rng)
    return np.where(np.arange(3) < counts[:, None], matrix, np.nan), counts


@pytest.mark.parametrize(
    ("noise", "law", "tolerance"),
    [
        (jd.noise.Normal(sd=2), stats.norm(0, 2), 1e-5),
        (jd.noise.Laplace(sd=2), stats.laplace(0, 2**0.5), 1e-5),
        (jd.noise.Uniform(sd=2), stats.uniform(-(12**0.5), 48**0.5), 1e-5),
        (jd.noise.StudentT(sd=2, df=5), stats.t(5, 0, 2 * 0.6**0.5), 1e-5),
        (Exponential(sd=2), stats.expon(0, 2), 5e-3),
    ],
)
def test_density_distribution_and_draws(noise, law, tolerance):
    assert gap(noise.pdf(U), law.pdf(U)) < tolerance and gap(noise.cdf(U), law.cdf(U)) < tolerance
    assert noise.mean == pytest.approx(law.mean(), abs=1e-4)
    assert stats.kstest(np.asarray(noise.sample(jax.random.key(0), 3000)), law.cdf).pvalue > 0.01


@pytest.mark.parametrize("df", [2.5, 5.0, 60.0])
def test_student_t_transform(df, x64):
    z, a = np.sqrt(df - 2) * np.geomspace(1e-3, 12, 30), df / 2
    expected = special.kv(a, z) * z**a / (special.gamma(a) * 2 ** (a - 1))
    found = jd.noise.StudentT(sd=1, df=df).cf(z / np.sqrt(df - 2))
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_zeros_are_found_in_a_users_law():
    assert Triangular(sd=1).standard_zero() == pytest.approx(np.pi / 1.5**0.5, rel=0.01)
    assert Exponential(sd=1).standard_zero() == np.inf


def test_uniform_errors_keep_the_selector_above_their_zero():
    w = bimodal(200)
    fit = jd.kde(w, jd.noise.Uniform(sd=0.8))
    assert fit.bandwidth >= 0.8 * 3**0.5 / np.pi
    assert gap(fit.raw_pdf(X), Formula(w, 0.8, "uniform").pdf(float(fit.bandwidth), X)) < 1e-4


@pytest.mark.parametrize(
    ("family", "truth"),
    [("empirical", "normal"), ("empirical", "laplace"), ("normal",) * 2, ("laplace",) * 2],
)
def test_replicates_give_the_law_of_each_mean(family, truth):
    errors = stats.norm() if truth == "normal" else stats.laplace(0, 0.5**0.5)
    matrix, counts = replicates(15_000, errors)
    w, noise = jd.noise.from_replicates(matrix, family=family)
    np.testing.assert_allclose(w, np.nanmean(matrix, 1))
    noise, m = noise.replace(sd=noise.sd[:3]), counts[:3]
    assert gap(noise.cf(T[:, None]), CFS[truth](T[:, None] / m) ** m) < 0.03
    assert gap(noise.pdf(U[:, None])[:, 0], errors.pdf(U)) < 0.1
    draws = noise.sample(jax.random.key(0), (20_000, 3))
    np.testing.assert_allclose(draws.std(0), m**-0.5, rtol=0.04)


def test_replicates_honour_weights_and_empty_rows_under_jit():
    matrix, _ = replicates(600, stats.norm())
    expected = jd.kde(*jd.noise.from_replicates(matrix), bandwidth=0.4).pdf(X)
    extra = np.array([[np.nan] * 3, [0, 50, np.inf]])

    def curve(matrix, weights):
        w, noise = jd.noise.from_replicates(matrix, weights=weights)
        return jd.kde(w, noise, weights=weights, bandwidth=0.4).pdf(X)

    found = jax.jit(curve)(np.vstack([matrix, extra]), np.append(np.full(601, 7.0), 0))
    assert gap(found, expected) < 1e-4


def test_too_few_replicates():
    matrix, _ = replicates(600, stats.norm())
    matrix[6:, 1:] = np.nan
    with pytest.raises(ValueError, match=r"replicates.*got 6"):
        jd.noise.from_replicates(matrix)
    with pytest.raises(ValueError, match="two replicates"):
        jd.noise.from_replicates(matrix[:, 0])


@pytest.mark.slow
def test_reference_replicates_land_near(cases):
    for name, case in cases("replicates_*").items():
        given = case["inputs"]
        fit = jd.kde(*jd.noise.from_replicates(np.column_stack([given["w1"], given["w2"]])))
        # The peer pools the 2n values where we average them, and n can be as low as 150.
        x, difference = given["x"], fit.pdf(given["x"]) - np.array(case["expected"]["pdf"])
        assert np.trapezoid(np.abs(difference), x) < 0.2, name


def test_a_sample_of_biased_skewed_errors():
    rng = np.random.default_rng(0)
    noise = jd.noise.from_sample(5 + rng.exponential(size=15_000))
    assert np.abs(noise.cf(T) - np.exp(5j * T) * CFS["exponential"](T)).max() < 0.03
    assert gap(noise.cdf(U + 5), stats.expon.cdf(U)) < 0.03
    w = bimodal(200) + rng.exponential(size=200)
    found = jd.kde(w + 5, noise, bandwidth=0.3).raw_pdf(X)
    assert gap(found, Formula(w, 1, "exponential").pdf(0.3, X)) < 0.03
