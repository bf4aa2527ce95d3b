"""Awkward inputs to `kde`, whose summary all estimators share, checked against its formula."""

import jax
import numpy as np
import pytest

import jdeconv as jd
from tests.formulas import Formula, gap

RNG = np.random.default_rng(0)
W, X, NOISE = RNG.normal(size=300), np.linspace(-4, 4, 81), jd.noise.Normal(sd=0.3)


def spoiled(value):
    return np.concatenate([[value, value], W[2:]])


@pytest.mark.parametrize("sd", [-1, np.nan, np.abs(spoiled(np.nan)), -np.ones(300), np.ones(7)])
def test_a_bad_sd_raises(sd):
    with pytest.raises(ValueError, match="sd"):
        jd.kde(W, jd.noise.Normal(sd=sd), bandwidth=0.3)


@pytest.mark.parametrize("unit", [1, 1000, 1e-60])
def test_weights_have_no_scale_and_zero_means_absent(unit):
    weights = np.append(np.full(300, unit), [0, 0])
    fit = jd.kde(np.append(W, [np.nan, 1e30]), NOISE, weights=weights)
    assert gap(fit.pdf(X), jd.kde(W, NOISE).pdf(X)) < 1e-5


@pytest.mark.parametrize("far", [1e6, -1e30])
def test_an_outlier_leaves_the_bulk_alone(far):
    alone, w = jd.kde(W, NOISE), np.append(W, far)
    for fit in (jd.kde(w, NOISE), JITTED(w, NOISE)):
        assert fit.bandwidth == pytest.approx(float(alone.bandwidth), rel=0.02)
        assert gap(fit.pdf(X), alone.pdf(X)) < 0.01
        assert fit.cdf(100) - fit.cdf(-100) == pytest.approx(300 / 301, abs=3e-4)


@pytest.mark.parametrize(("n", "far"), [(6, 1e7), (30, 1e7), (30, -1e7)])
def test_an_outlier_beside_a_few_rows(n, far):
    fit = jd.kde(np.append(3 * W[:n], far), NOISE)
    assert 0.2 < fit.bandwidth < 2
    assert fit.cdf(100) - fit.cdf(-100) == pytest.approx(n / (n + 1), abs=0.02)
    assert fit.cdf(fit.quantile(0.5)) == pytest.approx(0.5, abs=1e-5)


JITTED = jax.jit(jd.kde)


def test_distant_clusters_are_both_resolved():
    alone, fit = jd.kde(W, NOISE), jd.kde(np.append(W, W + 1000), NOISE)
    assert fit.bandwidth == pytest.approx(float(alone.bandwidth), rel=0.1)
    expected = Formula(W, 0.3).pdf(float(fit.bandwidth), X) / 2
    assert gap(fit.raw_pdf(X), expected) < 1e-4 and gap(fit.raw_pdf(X + 1000), expected) < 1e-4
    assert fit.quantile(0.75) == pytest.approx(float(1000 + alone.quantile(0.5)), abs=0.05)


@pytest.mark.parametrize("w", [RNG.lognormal(size=100_000), RNG.standard_t(2, 100_000)])
@pytest.mark.slow
def test_heavy_tails_keep_their_peak(w):
    fit, near = jd.kde(w, jd.noise.Normal(sd=0.05)), np.abs(w) < 8
    expected = Formula(w[near], 0.05, nodes=160).pdf(float(fit.bandwidth), X / 4) * near.mean()
    assert fit.bandwidth < 0.06 and gap(fit.raw_pdf(X / 4), expected) < 1e-4


def test_ties():
    assert jd.kde(np.round(3 * W), jd.noise.Exact()).bandwidth > 0.3
    assert jd.kde([1.0, 2.5, 7.0], jd.noise.Exact()).bandwidth > 0.3
    assert jd.kde([4] * 9 + [6], NOISE).bandwidth > 0
    with pytest.raises(ValueError, match="ties"):
        jd.kde([4] * 9 + [6], jd.noise.Exact())


def test_laws_with_equal_fields_stay_apart_under_jit():
    curve = jax.jit(lambda noise: jd.kde(W, noise, bandwidth=0.15).raw_pdf(X))
    for name, law in [("normal", jd.noise.Normal), ("laplace", jd.noise.Laplace)] * 2:
        assert gap(curve(law(sd=0.3)), Formula(W, 0.3, name).pdf(0.15, X)) < 1e-4


def test_in_a_batch_each_fit_fails_alone():
    clusters = W + 1000 * (np.arange(300) % 2)
    samples = np.stack([W, spoiled(np.nan), np.ones(300), W / 10, clusters * 10])
    fits = jax.vmap(JITTED, (0, None))(samples, NOISE)
    names = ["OK", "W_NOT_FINITE", "CONSTANT", "NOISE_TOO_LARGE", "GRID_TOO_COARSE"]
    assert [jd.Status(code).name for code in fits.status.tolist()] == names
    curves = jax.vmap(lambda fit: fit.pdf(X))(fits)
    assert gap(curves[0], jd.kde(W, NOISE).pdf(X)) < 1e-4
    assert np.isnan(curves[1:]).all() and np.isnan(fits.bandwidth[1:]).all()
    assert "2 missing" in fits.message[1] and "KernelDensity(5 stacked, 4 failed)" in repr(fits)


def test_exact_and_uninformative_rows():
    sd = np.tile([0, 0.5, np.inf], 100)
    fit = jd.kde(np.where(sd < 1, W, 1e9), jd.noise.Normal(sd=sd), bandwidth=0.2)
    assert gap(fit.raw_pdf(X), Formula(W[sd < 1], sd[sd < 1]).pdf(0.2, X)) < 1e-4
    exact = jd.kde(W, jd.noise.Normal(sd=np.zeros(300)), bandwidth=0.2)
    assert gap(exact.raw_pdf(X), Formula(W, 0).pdf(0.2, X)) < 1e-4


def test_error_sizes_over_six_orders_of_magnitude():
    rng = np.random.default_rng(4)
    sd = 10 ** rng.uniform(-3, 3, 300)
    w = W + sd * rng.normal(size=300)
    fit = jd.kde(w, jd.noise.Normal(sd=sd), bandwidth=0.3)
    assert gap(fit.raw_pdf(X), Formula(w, sd, nodes=3000).pdf(0.3, X)) < 1e-4


def test_large_errors_do_not_leave_mostly_noise():
    w = np.random.default_rng(36).normal(size=300)
    h = float(jd.kde(w, jd.noise.Normal(sd=0.9)).bandwidth)
    added = Formula(w, 0.9).variance(h) - Formula(w, 0).variance(h)
    assert added == pytest.approx(0.25 / (2 * np.sqrt(np.pi) * w.std(ddof=1)), rel=1e-3)


def test_an_outlier_beside_rows_that_are_tighter_than_their_error():
    assert jd.kde(np.append(W[:24] / 5, 1e5), NOISE).bandwidth < 0.5
