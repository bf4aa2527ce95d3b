"""The weighted KDE of several variables, and its error law."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jdeconv as jd
from tests.formulas import gap
from tests.fourier import weighted_formulas as formulas


def correlated(n, d):
    """Rows of W, and the covariance of their error."""
    rng, cov = np.random.default_rng(d), 0.15 * np.eye(d) + 0.1
    return rng.multivariate_normal(np.zeros(d), 0.6 * np.eye(d) + 0.4 + cov, n), cov


def test_reference_cases(cases):
    for case in cases("weighted_kde_mv_*").values():
        given, expected = case["inputs"], case["expected"]
        noise = jd.noise.MultivariateNormal(cov=given["error"]["cov"])
        fit = jd.weighted_kde(given["w"], noise, bandwidth=given["bandwidth"], ridge=given["ridge"])
        assert gap(fit.pdf(given["x"]), expected["pdf"]) < 1e-4
        assert gap(fit.weights, expected["weights"]) < 1e-3


def test_defaults_in_three_dimensions():
    w, cov = correlated(250, 3)
    fit = jd.weighted_kde(w, jd.noise.MultivariateNormal(cov))
    h = np.asarray(fit.bandwidth, float)
    p = formulas.normal_program(w, cov, h, float(fit.ridge))
    assert gap(fit.pdf(w), formulas.normal_kernels(w, w, h) @ p) < 1e-4
    assert gap(h, (4 / (5 * 250)) ** (2 / 7) * np.cov(w.T)) < 0.3
    # The weights take away most of the variance that the error added.
    assert np.trace(np.cov(w.T) + h - fit.cov()) > np.trace(cov) / 2

    scales = np.array([1e-6, 1.0, 1e6])
    moved = jd.weighted_kde(
        (w + 100) * scales, jd.noise.MultivariateNormal(cov * scales * scales[:, None])
    )
    assert gap(moved.pdf((w + 100) * scales), fit.pdf(w)) < 1e-4

    with pytest.raises(ValueError, match="collinear"):
        jd.weighted_kde(w[:, [0, 1, 1]], jd.noise.MultivariateNormal(cov))


def test_methods_agree_in_six_dimensions():
    w, cov = correlated(120, 6)
    v, h = np.random.default_rng(0).uniform(0.5, 2, 120), 0.4 * np.cov(w.T)
    padded = np.vstack([w, np.full(6, np.nan)])
    fit = jd.weighted_kde(
        padded, jd.noise.MultivariateNormal(cov), bandwidth=h, ridge=0.01, weights=[*v, 0]
    )
    p = formulas.normal_program(w, cov, h, 0.01, v)
    assert gap(fit.weights, [*120 * p, 0]) < 1e-3

    far = np.full(6, 30.0)
    expected = special.logsumexp(stats.multivariate_normal(far, h).logpdf(w), b=p)
    assert fit.logpdf(far) == pytest.approx(expected, rel=1e-4)
    assert fit.pdf(np.full(6, np.inf)) == 0

    x, pair = np.linspace(-4, 4, 30), [4, 1]
    assert gap(fit.marginal(2).pdf(x), formulas.normal_kernels(x, w[:, 2], h[2, 2]) @ p) < 1e-4
    joint = formulas.normal_kernels(w[:, :2], w[:, pair], h[np.ix_(pair, pair)]) @ p
    assert gap(fit.marginal(pair).pdf(w[:, :2]), joint) < 1e-4
    with pytest.raises(ValueError, match="from 0 to 5"):
        fit.marginal(6)

    draws = np.asarray(fit.sample(jax.random.key(0), 40_000))
    assert gap(np.cov(draws.T), fit.cov()) < 0.03
    np.testing.assert_allclose(draws.mean(0), fit.mean(), atol=0.03)


@pytest.mark.slow
def test_the_lattice_meets_the_optimality_conditions_despite_an_outlier():
    w, cov = correlated(3000, 2)
    w[-1] = 1e5, -1e5
    n, h = len(w), 0.08 * np.eye(2) + 0.02
    fit = jd.weighted_kde(w, jd.noise.MultivariateNormal(cov), bandwidth=h)
    r = np.asarray(fit.weights, float)
    q, b = (formulas.normal_kernels(w[-300:], w, 2 * h + k * cov) for k in (2, 1))
    implied, r = (b.mean(1) - q @ r / n) * n**2 / float(fit.ridge), r[-300:]
    shift = np.median((implied - r)[r > 0])
    assert gap(np.maximum(implied - shift, 0), r) < 2e-3


def test_derivative_in_two_dimensions():
    w, cov = correlated(120, 2)
    push = np.random.default_rng(0).normal(size=w.shape)

    def given(s):
        return w + s * push, cov * (1 + s), 0.3 * np.eye(2) + s / 4, 0.5 + s

    def ours(s):
        w, cov, h, ridge = given(s)
        return jd.weighted_kde(w, jd.noise.MultivariateNormal(cov), bandwidth=h, ridge=ridge).pdf(
            np.ones(2)
        )

    def formula(s):
        w, _, h, _ = given(s)
        return formulas.normal_kernels(np.ones((1, 2)), w, h)[0] @ formulas.normal_program(
            *given(s)
        )

    expected = (formula(1e-6) - formula(-1e-6)) / 2e-6
    assert jax.jit(jax.grad(ours))(0.0) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((50, 7), {}, "limit is 6 dimensions"),
        ((10_001, 3), {}, "limit in 3 dimensions is 10000"),
        ((500_001, 2), {}, "limit in 2 dimensions is 500000"),
        ((50, 3), {"discrepancy": "absolute"}, "2 dimensions"),
        ((120, 2), {"bandwidth": 0.5}, "covariance matrix"),
        ((120, 2), {"bandwidth": np.eye(3)}, "2 columns"),
        ((120, 2), {"bandwidth": np.ones((2, 2)), "ridge": 1.0}, "positive definite"),
    ],
)
def test_refusals(shape, options, message):
    w, cov = correlated(*shape)
    with pytest.raises(ValueError, match=message):
        jd.weighted_kde(w, jd.noise.MultivariateNormal(cov), **options)


def test_bad_rows_and_laws_are_named():
    w, cov = correlated(120, 2)
    with pytest.raises(TypeError, match="MultivariateNormal"):
        jd.weighted_kde(w, jd.noise.Laplace(sd=0.5))
    for other in np.tile(cov, (120, 1, 1)), np.diag([1, np.inf]):
        with pytest.raises(ValueError, match=r"jd\.density"):
            jd.weighted_kde(w, jd.noise.MultivariateNormal(other))
    w[3, 1] = np.nan
    with pytest.raises(ValueError, match="1 missing"):
        jd.weighted_kde(w, jd.noise.MultivariateNormal(cov))
    for bad in ([[1, 2], [2, 1]], [[1, 0.5], [0, 1]], [[np.nan, 0], [0, 1]], [[-1e-9, 0], [0, 1]]):
        with pytest.raises(ValueError, match="positive semi-definite"):
            jd.noise.MultivariateNormal(bad)


def test_the_law():
    cov, u = np.array([[2.0, -0.5], [-0.5, 0.3]]), np.array([[0.3, -1.0], [1.0, 0.2]])
    law = jd.noise.MultivariateNormal(cov)
    np.testing.assert_allclose(law.pdf(u), stats.multivariate_normal(cov=cov).pdf(u), rtol=1e-5)
    draws = np.asarray(law.sample(jax.random.key(0), 40_000))
    np.testing.assert_allclose(law.cf(u), np.cos(draws @ u.T).mean(0), atol=0.02)
    exact = jd.noise.MultivariateNormal([[1, 0], [0, 0]]).sample(jax.random.key(0), 40_000)
    np.testing.assert_allclose(exact.std(0), [1, 0], atol=0.02)

    rows = jd.noise.MultivariateNormal([cov, [[4, np.nan], [np.nan, np.inf]]])
    np.testing.assert_allclose(rows.pdf(u), [law.pdf(u[0]), stats.norm(0, 2).pdf(1)], rtol=1e-5)
    assert np.isnan(rows.sample(jax.random.key(0))).tolist() == [[False, False], [False, True]]


def test_rows_too_spread_for_the_lattice_are_refused():
    w, _ = correlated(3000, 2)
    with pytest.raises(ValueError, match="limit is 1024"):
        jd.weighted_kde(w, jd.noise.Exact(), bandwidth=1e-5 * np.eye(2))
