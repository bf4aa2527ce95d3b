"""`glm` with several predictors that have errors, and with a long-run mean."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import jdeconv as jd
from jdeconv.noise import MultivariateNormal

pytestmark = pytest.mark.slow
N, RNG = 1000, np.random.default_rng(0)
COV = np.array([[0.5, 0.3, 0.2], [0.3, 0.5, -0.1], [0.2, -0.1, 0.3]])
Z, U = RNG.normal(size=N), RNG.multivariate_normal(np.zeros(3), COV, N)
X = np.c_[RNG.gamma(2, 0.7, N) + Z / 2, RNG.normal(size=N)] @ [[1, 0.5], [0, 1]]
W, LINE = X + U[:, :2], X @ [1, -0.7] + Z / 2 - 1
TRUTH = np.array([-1, 1, -0.7, 0.5])


def test_correlated_errors_in_two_predictors_and_in_y_are_undone():
    w, y = pd.DataFrame(W, columns=["mass", "radius"]), LINE + U[:, 2] + RNG.normal(0, 0.5, N)
    fit = jd.glm(w, y, MultivariateNormal(cov=COV), covariates={"z": Z})
    assert fit.names == ["Intercept", "mass", "radius", "z"]
    assert np.all(np.abs(fit.params - TRUTH) < 3 * fit.bse) and fit.bse[1] < 0.04
    assert fit.scale == pytest.approx(0.25, abs=0.06)
    design = np.c_[np.ones(N), W, Z]
    np.testing.assert_allclose(fit.naive.params, np.linalg.lstsq(design, y)[0], atol=1e-4)
    found = fit.predict(W[:5], covariates={"z": Z[:5]})
    np.testing.assert_allclose(found, design[:5] @ fit.params, atol=1e-4)
    with pytest.raises(TypeError, match="only in the normal family"):
        jd.glm(w, y > 0, MultivariateNormal(cov=COV), family="binomial")


def test_one_predictor_whose_error_is_correlated_with_that_of_y():
    sizes = np.linspace(0.5, 1.5, N)
    w, y = 100 + X[:, 0] + sizes * U[:, 0], X[:, 0] / 5 + sizes * U[:, 2] + Z / 50
    fit = jd.glm(w, y, MultivariateNormal(cov=sizes[:, None, None] ** 2 * COV[::2, ::2]))
    assert fit.names == ["Intercept", "x"] and fit.naive.params[1] > fit.params[1] + 0.03
    assert abs(fit.params[1] - 0.2) < 3 * fit.bse[1] < 0.06
    assert fit.density.mean() == pytest.approx(w.mean(), abs=0.05)


def test_a_logistic_fit_maximises_the_likelihood_under_the_posteriors():
    y, noise = RNG.random(N) < special.expit(LINE), MultivariateNormal(cov=COV[:2, :2])
    fit = jd.glm(W, y, noise, covariates={"z": Z}, family="binomial")
    trend = np.outer(Z - Z.mean(), np.polyfit(Z, W, 1)[0])
    shares, means, covs = (
        np.asarray(a, float) for a in fit.density.posterior(W - trend, noise).mixtures()
    )
    u, weights = np.polynomial.hermite_e.hermegauss(40)

    def misfit(beta):
        b = beta[1:3]
        centres = (beta[0] + trend @ b + beta[3] * Z)[:, None] + means @ b
        chances = special.expit(centres[..., None] + np.sqrt(covs @ b @ b)[..., None] * u)
        p = np.sum(shares * (chances @ weights), 1) / weights.sum()
        return -np.sum(np.log(np.where(y, p, 1 - p)))

    assert np.all(np.abs(fit.params - optimize.minimize(misfit, TRUTH).x) < 0.05 * fit.bse)
    assert np.all(np.abs(fit.params - TRUTH) < 3 * fit.bse) and fit.naive.params[1] < 0.8


def test_overdispersed_counts_give_the_slopes_of_two_predictors():
    rng = np.random.default_rng(2)
    y = rng.poisson(np.exp(LINE / 2 + 3) * rng.gamma(2, 0.5, N))
    noise = MultivariateNormal(cov=COV[:2, :2])
    fit = jd.glm(W, y, noise, covariates={"z": Z}, family="poisson")
    assert np.all(np.abs(fit.params - TRUTH / 2 - np.array([3, 0, 0, 0])) < 3 * fit.bse)
    assert fit.bse[1] < 0.04


def test_recalls_with_zeros_give_the_slope_of_the_long_run_mean():
    rng = np.random.default_rng(1)
    often, much = special.expit(rng.normal(size=N)), np.exp(rng.normal(0, 0.5, N))
    recalls = (
        much[:, None] * rng.lognormal(-0.125, 0.5, (N, 2)) * (rng.random((N, 2)) < often[:, None])
    )
    y = 2 * often * much + rng.normal(0, 0.5, N)
    fit = jd.glm(recalls, y)
    assert abs(fit.params[1] - 2) < 3 * fit.bse[1] < 0.8 and fit.naive.params[1] < 1
    given = jd.glm(recalls, y, jd.long_run_mean(recalls))
    np.testing.assert_allclose(given.params, fit.params, atol=1e-4)
