"""Draws from a likelihood fit, and the posterior intervals that allow for them."""

import hypothesis
import jax
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import interpolate, stats

import jdeconv as jd
from jdeconv._likelihood.uncertainty import with_masses

NOISE, KEY = jd.noise.Normal(sd=0.5), jax.random.key(0)
X, U, E = np.random.default_rng(0).normal(size=(3, 1000))
W = X + 0.5 * U


@pytest.fixture(scope="module")
def fit():
    return jd.density(W, NOISE)


def test_the_spread_of_a_mean_and_a_variance_is_their_standard_error(fit):
    draws = fit.draws(KEY, 500)
    assert len(draws) == 500 and draws.ok.all()
    assert np.std(draws.mean()) == pytest.approx(W.std() / 1000**0.5, rel=0.12)
    low, middle, high = np.quantile(draws.var(), stats.norm.cdf([-1, 0, 1]))
    assert (high - low) / 2 == pytest.approx(W.var() * (2 / 1000) ** 0.5, rel=0.2)
    assert middle == pytest.approx(float(fit.var()), abs=0.02)


def test_a_draw_of_the_spline_follows_its_formula(fit):
    known, z = fit.uncertainty, np.random.default_rng(1).normal(size=67)
    spline = jax.tree.map(lambda x: np.asarray(x, float), known.models[0])
    basis = interpolate.BSpline.design_matrix(np.arange(129) / 2, np.arange(-3.0, 68), 3)
    logs = basis @ spline.theta[0] + 2 * np.arcsinh(basis @ spline.frame[0] @ z / 2)
    masses = spline.family.widths * np.exp(logs)
    expected = masses / masses.sum() + spline.strays[0]
    np.testing.assert_allclose(known.masses(0, z.astype("f")), expected, rtol=1e-3)
    assert with_masses(fit, expected).mean() == pytest.approx(
        float(fit.units.value(expected @ known.nodes / expected.sum())), abs=1e-3
    )


@hypothesis.settings(max_examples=5)
@hypothesis.given(st.floats(-5, 5), st.floats(-1e3, 1e3))
def test_draws_follow_the_units(fit, power, shift):
    a = 10**power
    moved = jd.density((W + shift) * a, jd.noise.Normal(sd=0.5 * a)).draws(KEY, 500)
    gaps = np.abs(moved.cdf((0.5 + shift) * a) - fit.draws(KEY, 500).cdf(0.5))
    # A draw at the boundary between two models' weights may change sides.
    assert np.quantile(gaps, 0.99) < 1e-3


@pytest.mark.slow
def test_intervals_from_draws_and_posteriors_cover_in_small_samples():
    noise, medians, rows = jd.noise.Normal(sd=1.0), [], []
    for seed in range(60):
        x, u = np.random.default_rng([1, seed]).normal(size=(2, 50))
        fit = jd.density(x + u, noise)
        low, high = np.quantile(fit.draws(KEY, 500).cdf(0.0), [0.05, 0.95])
        medians.append(low < 0.5 < high)
        low, high = fit.posterior(x + u, noise).interval(0.9)
        rows.append(np.mean((low < x) & (x < high)))
    assert np.mean(medians) > 0.82 and 0.88 < np.mean(rows) < 0.93
    assert np.quantile(rows, 0.05) > 0.75


def test_draws_keep_bounds_and_scales():
    w = np.abs(X) + 0.5 * U
    draws = jd.density(w, NOISE, support=(0, None)).draws(KEY, 500)
    assert np.all(draws.cdf(0.0) == 0) and 0.01 < np.std(draws.mean()) < 0.04
    original = jd.back_transform(jd.density(W, NOISE)).draws(KEY, 500)
    logs = jd.density(W, NOISE).draws(KEY, 500)
    np.testing.assert_allclose(original.cdf(np.exp(0.5)), logs.cdf(0.5), atol=1e-5)


def test_the_draws_of_a_curve_hold_the_truth():
    at = np.linspace(-1.5, 1.5, 31)
    curve = jd.regression(W, np.sin(2 * X) + 0.3 * E, NOISE)
    values = curve.draws(KEY, 500).predict(at)
    assert np.abs(values.mean(0) - curve.predict(at)).max() < 0.02
    errors = (curve.predict(at) - np.sin(2 * at)) / values.std(0)
    assert 0.3 < np.sqrt(np.mean(errors**2)) < 1.5


def test_refusals(fit):
    for count in (0, 2.5, 10**9):
        with pytest.raises((ValueError, TypeError), match="count"):
            fit.draws(KEY, count)
    with pytest.raises(TypeError, match="itself a draw"):
        fit.draws(KEY, 500)[0].draws(KEY, 2)


@pytest.mark.slow
def test_derivatives_pass_through_draws_and_posterior_intervals(fit):
    @jax.jit
    def value(factor):
        models = tuple(m.replace(frame=factor * m.frame) for m in fit.uncertainty.models)
        wider = fit.replace(uncertainty=fit.uncertainty.replace(models=models))
        return wider.draws(KEY, 4).cdf(0.5)[0] + wider.posterior(3.0, NOISE).interval()[1]

    difference = float(value(1.05) - value(0.95)) / 0.1
    assert jax.grad(value)(1.0) == pytest.approx(difference, rel=0.02)
