"""The likelihood estimator of a regression curve."""

import contextlib

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import special, stats

import jdeconv as jd
from benchmarks.likelihood.unseen import corrected_line
from tests.formulas import assert_derivatives, gap

NOISE, AT = jd.noise.Normal(sd=0.5), np.linspace(-1.5, 1.5, 31)
X, U, E = np.random.default_rng(0).normal(size=(3, 1000))
W, Y = X + 0.5 * U, np.sin(2 * X) + 0.3 * E


def distance(curve, truth):
    return np.sqrt(np.mean((curve.predict(AT) - truth) ** 2))


@pytest.fixture(scope="module")
def fit():
    return jd.regression(W, Y, NOISE)


def test_recovers_a_curve_that_the_error_has_flattened(fit):
    assert distance(fit, np.sin(2 * AT)) < 0.12
    assert fit.slope(0.0) == pytest.approx(2, abs=0.3)
    assert np.abs(fit.predict(np.array([-np.inf, -1e9, -6, 6, 50]))).max() < 2


@hypothesis.settings(max_examples=8)
@hypothesis.given(st.floats(-6, 6), st.floats(-6, 6), st.floats(-1e3, 1e3), st.integers(0))
def test_follows_units_and_ignores_order(fit, power, y_power, shift, seed):
    a, b, order = 10**power, -(10**y_power), np.random.default_rng(seed).permutation(1000)
    moved = jd.regression(
        (W[order] + shift) * a, (Y[order] + shift / 10) * b, jd.noise.Normal(0.5 * a)
    )
    assert gap(moved.predict((AT + shift) * a) / b - shift / 10, fit.predict(AT)) < 1e-4


def test_two_values_give_a_curve_between_them():
    y = np.random.default_rng(1).random(1000) < special.expit(2 * X)
    curve = jd.regression(W, y + 1000, NOISE)
    assert gap(curve.predict(AT) - 1000, special.expit(2 * AT)) < 0.08
    far = curve.predict(30 * AT)
    assert 1000 <= far.min() < far.max() <= 1001


@pytest.mark.parametrize("kind", ["skewed", "uneven", "counts", "mostly 0"])
def test_other_noise_in_y_leaves_no_bias(kind):
    rng = np.random.default_rng(2)
    x, u, e = rng.normal(size=(3, 30_000))
    mean = 1.5 + np.sin(2 * x)
    y = {
        "skewed": mean + 0.5 * (rng.exponential(size=len(x)) - 1),
        "uneven": mean + 0.4 * e * np.exp(x / 2),
        "counts": rng.poisson(mean),
        "mostly 0": np.where(e > 0.6745, 4 * mean, 0),
    }[kind]
    bias = distance(jd.regression(x + 0.5 * u, y, NOISE), 1.5 + np.sin(2 * AT))
    assert bias < (0.15 if kind == "mostly 0" else 0.05)


@pytest.mark.slow
def test_weights_and_one_sd_a_row(fit):
    w, y, weights = np.r_[W, np.nan, 0], np.r_[Y, 0, np.nan], np.r_[np.full(1000, 1e3), 0, 1]
    noise = jd.noise.Normal(sd=np.r_[np.full(1001, 0.5), np.inf])
    assert gap(jd.regression(w, y, noise, weights=weights).predict(AT), fit.predict(AT)) < 1e-4
    sd = np.r_[np.linspace(0, 1.5, 1000), 1, 1]
    uneven = jd.regression(
        np.r_[X + sd[:-2] * U, 0, 0], np.r_[Y, 0, 0], jd.noise.Normal(sd), weights=sd + 1
    )
    assert distance(uneven, np.sin(2 * AT)) < 0.15


@pytest.mark.parametrize(
    ("truth", "share", "coarse_fails"),
    [
        (np.sin, 0.25, False),
        (lambda x: 3 * np.exp(-((x - 50) ** 2) / 3), 0.27, False),
        (lambda x: np.sin(2 * x), 0.4, True),
    ],
)
@pytest.mark.slow
def test_many_waves_or_a_spike_are_followed(truth, share, coarse_fails):
    rng, noise = np.random.default_rng(5), jd.noise.Normal(sd=0.2)
    x, points = rng.uniform(0, 100, 1000), np.linspace(3, 97, 500)
    w, y = x + 0.2 * rng.normal(size=1000), truth(x) + 0.3 * rng.normal(size=1000)
    error = jd.regression(w, y, noise).predict(points) - truth(points)
    assert error.std() < share * truth(points).std()
    with pytest.raises(ValueError, match="mesh=512") if coarse_fails else contextlib.nullcontext():
        jd.regression(w, y, noise, mesh=128)


@pytest.mark.slow
def test_a_traced_call_follows_the_tail_of_a_skewed_x_as_a_plain_one_does(optimise):
    optimise()
    z, u, e = np.random.default_rng(3).normal(size=(3, 100_000))
    x, noise, at = np.exp(z), jd.noise.Normal(sd=0.2), np.linspace(0.5, 7, 14)

    def curve(w, y):
        return jd.regression(w, y, noise).predict(at)

    rows = x + 0.2 * u, np.sin(2 * x) + 0.3 * e
    assert gap(jax.jit(curve)(*rows), curve(*rows)) < 1e-4
    np.testing.assert_allclose(curve(*rows), np.sin(2 * at), atol=0.05)
    np.testing.assert_allclose(curve(*rows)[:5], np.sin(2 * at[:5]), atol=0.025)


def test_twenty_points_on_a_line_keep_its_slope():
    x, noise = np.linspace(0, 7.4, 20), jd.noise.Normal(sd=0.1)
    for u, e in np.random.default_rng(4).normal(size=(10, 2, 20)):
        curve = jd.regression(x + 0.1 * u, 5.5 - x / 2 + 0.3 * e, noise)
        np.testing.assert_allclose(curve.slope(x[2:-2]), -0.5, atol=0.25)


def test_a_line_under_very_large_errors_is_no_worse_than_by_moments():
    errors = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.standard_t(3, 1000) / 3**0.5
        w, y = x + 3 * rng.normal(size=1000), x + 0.3 * rng.normal(size=1000)
        ours = jd.regression(w, y, jd.noise.Normal(sd=3.0)).predict(AT)
        errors.append([np.mean((line - AT) ** 2) for line in (ours, corrected_line(w, y, 3, AT))])
    ours, moments = np.mean(errors, 0)
    assert ours < moments


def test_constant_and_missing_y():
    np.testing.assert_allclose(jd.regression(W, np.full(1000, 3), NOISE).predict(AT), 3)
    with pytest.raises(ValueError, match="y has 1 missing"):
        jd.regression(W, np.r_[np.nan, Y[1:]], NOISE)


@pytest.mark.slow
def test_derivatives_of_the_curve_and_its_density(x64):
    def statistic(t):
        w, y = W[:200] + 0.3 * t * E[200:400], Y[:200] + 0.3 * t * U[200:400]
        noise, weights = jd.noise.Normal(sd=0.5 + 0.2 * t), jnp.exp(0.3 * t * X[200:400])
        curve = jd.regression(w, y, noise, weights=weights)
        return curve.predict(0.6) + curve.density.logpdf(1.0)

    # Just below 0.1, a pair with a weight of 1e-4 changes mode, and the value steps by 5e-6.
    assert_derivatives(statistic, 0.103, rtol=1e-3, second_rtol=0.015)


def test_a_y_that_is_often_zero():
    latent = stats.norm(0.3 + AT, 0.5)
    truth = (0.3 + AT) * latent.sf(0) + 0.25 * latent.pdf(0)
    curves = [
        jd.regression(x + 0.5 * u, np.maximum(x + 0.3 + 0.5 * e, 0), NOISE)
        for x, u, e in np.random.default_rng(1).normal(size=(16, 3, 1000))
    ]
    assert np.mean([distance(curve, truth) for curve in curves]) < 0.045


def test_coarse_rounding_counts_as_error():
    curve = jd.regression(np.round(X + 0.3 * U), Y, jd.noise.Normal(sd=0.3))
    assert distance(curve, np.sin(2 * AT)) < 0.15


@pytest.mark.slow
def test_covariates_and_known_errors_in_y():
    rng = np.random.default_rng(6)
    z, sd = 0.7 * X + rng.normal(size=1000), rng.choice([0.1, 3], 1000)
    y = Y + 2 * z + sd * rng.normal(size=1000)
    curve = jd.regression(W, y, NOISE, covariates={"z": z + 100}, y_noise=jd.noise.Normal(sd))
    assert curve.linear.coefficients[0] == pytest.approx(2, abs=0.08)
    assert np.std(curve.predict(AT, covariates={"z": 100}) - np.sin(2 * AT)) < 0.17
    assert gap(curve.predict(AT), curve.predict(AT, covariates={"z": 100 + z.mean()})) < 1e-4
    assert curve.density.var() == pytest.approx(float(jd.density(W, NOISE).var()), rel=1e-4)
    assert 0.01 < np.std(curve.draws(jax.random.key(0), 500).linear.coefficients) < 0.05
    with pytest.raises(TypeError, match="no limits in y"):
        jd.regression(W, y, NOISE, y_noise=jd.noise.Censored(NOISE, lower=0))
