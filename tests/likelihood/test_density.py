"""The likelihood estimator of a density."""

import functools

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import optimize, stats

import jdeconv as jd
from jdeconv._likelihood.counts import Counts
from jdeconv._likelihood.density import binned
from jdeconv._likelihood.models import fit_pair
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import make_rows
from jdeconv._summary.grid import Resolution
from jdeconv._summary.summary import build_summary
from tests.formulas import Exponential, bimodal, gap

W, NOISE, X = bimodal(1000), jd.noise.Normal(sd=0.5), np.linspace(-6, 6, 241)
TRUTH = (stats.norm.pdf(X, -1.5, 0.8) + stats.norm.pdf(X, 2, 0.8)) / 2
Z = np.random.default_rng(1).normal(size=(3, 1000))


def summary_of(w, noise):
    sample = make_rows(w, noise)
    return build_summary(sample, check_rows(sample), Resolution(1024, 1, 8, 1))


COMB = 3 * (np.arange(1000) % 14) + 0.55 * Z[0]


@pytest.fixture(scope="module")
def fit():
    return jd.density(W, NOISE)


def test_is_closer_to_the_truth_than_the_kde(fit):
    ours, theirs = (np.mean((f.pdf(X) - TRUTH) ** 2) for f in (fit, jd.kde(W, NOISE)))
    assert ours < theirs / 2


def test_is_one_proper_distribution(fit):
    x = np.linspace(-12, 12, 24001)
    pdf, p = np.asarray(fit.pdf(x), float), np.array([1e-4, 0.01, 0.5, 0.99])
    cdf = np.cumsum(pdf) / 1000 - pdf / 2000
    assert gap(fit.cdf(x), cdf) < 1e-5
    assert gap(fit.sf(x), 1 - cdf) < 1e-5
    assert np.diff(fit.cdf(x)).min() > -2e-7
    np.testing.assert_allclose(fit.cdf(fit.quantile(p)), p, rtol=1e-4)
    mean = pdf @ x / 1000
    np.testing.assert_allclose([fit.mean(), fit.var()], [mean, pdf @ (x - mean) ** 2 / 1000], 1e-4)
    np.testing.assert_array_equal(fit.cdf(np.array([-np.inf, np.inf])), [0, 1])


def test_logpdf_leads_back_from_far_away(fit):
    x = jnp.array([-1e9, -100.0, 30.0, 1e6])
    value, slope = jax.vmap(jax.value_and_grad(fit.logpdf))(x)
    assert np.isfinite(value).all()
    assert (slope * x < 0).all()


def test_the_binned_likelihood_has_the_mode_of_the_exact_one():
    w = Z[0] + 0.5 * Z[1]
    mesh, bins, _ = binned(summary_of(w, NOISE), (None, None), 128)
    centre, spread = float(mesh.axis.value(mesh.centre)), float(mesh.spread * mesh.axis.step)

    def objective(p):
        prior = ((p[0] - centre) / spread) ** 2 + (np.log(p[1] / spread) + 0.15) ** 2
        return prior / 2 - stats.norm.logpdf(w, p[0], np.hypot(p[1], 0.5)).sum()

    mean, sd = optimize.minimize(objective, [0, 1], method="Nelder-Mead", tol=1e-9).x
    counts = functools.partial(Counts, bins.counts.T, bins.kernel[0], bins.strays.T)
    one_normal = jax.jit(lambda prior: fit_pair(counts, mesh, prior).masses)
    normal = one_normal(np.array([[-0.15, 0, 0, 0], [1, 0.01, 0.01, 0.01]])) / (
        mesh.widths * mesh.axis.step
    )
    assert gap(normal, stats.norm.pdf(mesh.axis.value(mesh.nodes), mean, sd)) < 2e-3


@hypothesis.given(st.floats(-6, 6), st.sampled_from([-1, 1]), st.floats(-1e3, 1e3), st.integers(0))
def test_follows_units_and_ignores_order(fit, power, sign, shift, seed):
    scale, w = sign * 10**power, np.random.default_rng(seed).permutation(W)
    moved = jd.density((w + shift) * scale, jd.noise.Normal(sd=0.5 * abs(scale)))
    assert gap(moved.pdf((X + shift) * scale) * abs(scale), fit.pdf(X)) < 1e-4


def test_fits_from_a_summary(fit):
    assert gap(jd.density(jd.summarize(W, NOISE, bounds=(-9, 9))).pdf(X), fit.pdf(X)) < 1e-4


def test_weights_have_no_scale_and_zero_means_absent(fit):
    padded = jd.density(np.r_[W, np.nan, 1e9], NOISE, weights=np.r_[np.full(1000, 1e3), 0, 0])
    assert gap(padded.pdf(X), fit.pdf(X)) < 1e-4
    tilted = jd.density(W, NOISE, weights=np.where(W > 0.25, 3, 1))
    assert tilted.sf(0.25) == pytest.approx(0.75, abs=0.04)


def test_one_sd_a_row(fit):
    same = jd.density(W, jd.noise.Normal(sd=np.full(1000, 0.5)), weights=np.ones(1000))
    assert gap(same.pdf(X), fit.pdf(X)) < 1e-4
    sd = np.r_[0, 0, np.exp(np.linspace(-7, 7, 998))]
    w = bimodal(1000, sd=0) + sd * Z[0]
    sd[0], w[0] = np.inf, np.nan
    # Half of the rows say nothing, and must do no harm.
    every, precise = (jd.density(w, jd.noise.Normal(sd), weights=v) for v in (sd >= 0, sd < 10))
    assert gap(every.pdf(X), precise.pdf(X)) < 0.03
    assert np.sqrt(np.mean((every.pdf(X) - TRUTH) ** 2)) < 0.02


@pytest.mark.parametrize("law", [jd.noise.Laplace, jd.noise.Uniform, Exponential])
def test_takes_any_error_law(law):
    noise = law(sd=0.7)
    w = bimodal(1000, sd=0) + np.asarray(noise.sample(jax.random.key(0), 1000))
    assert gap(jd.density(w, noise).pdf(X), TRUTH) < 0.2


def test_takes_a_law_from_replicates():
    matrix = bimodal(1000, sd=0)[:, None] + 0.8 * Z.T
    matrix[::2, 1:] = np.nan
    assert gap(jd.density(*jd.noise.from_replicates(matrix)).pdf(X), TRUTH) < 0.2


def test_support_bounds_x_but_not_w():
    w = np.random.default_rng(0).exponential(size=1000) + 0.5 * Z[0]
    bounded, x = jd.density(w, NOISE, support=(0, np.inf)), np.linspace(0, 5, 241)
    assert gap(bounded.pdf(x), np.exp(-x)) < 0.25
    assert bounded.pdf(-1e-6) == bounded.cdf(0.0) == 0
    assert 0 <= bounded.quantile(0.0) < 1e-5
    assert bounded.posterior(w, NOISE).quantile(1e-3).min() > -1e-6
    for support in ((50, None), (1.5, None), (np.nan, None)):
        with pytest.raises(ValueError, match="support"):
            jd.density(w, NOISE, support=support)
    with pytest.raises(TypeError, match="pair"):
        jd.density(w, NOISE, support=0)


def test_an_outlier_keeps_its_mass_and_leaves_the_bulk_alone():
    near, far = jd.density(W[:300], NOISE), jd.density(np.r_[W[:300], 1e6], NOISE)
    assert gap(far.pdf(X), near.pdf(X)) < 0.05
    assert far.sf(1e5) == pytest.approx(1 / 301, rel=0.1)


def test_many_distant_clusters_get_a_finer_mesh():
    w = Z[0] + 0.5 * Z[1] + 1000 * (np.arange(1000) % 5)
    clusters = jd.density(w, NOISE)
    for centre in range(0, 5000, 1000):
        assert gap(clusters.pdf(X + centre), stats.norm.pdf(X) / 5) < 0.3
    with pytest.raises(ValueError, match="mesh=512"):
        jd.density(w, NOISE, mesh=128)


def test_many_overlapping_modes_are_resolved_and_rounding_is_not():
    comb = jd.density(COMB, NOISE)
    assert np.median(comb.pdf(3 * np.arange(14)) / comb.pdf(3 * np.arange(14) + 1.5)) > 5
    rounded = jd.density(np.round(2 * W), NOISE, mesh=128)
    assert rounded.degrees_of_freedom < 10


@pytest.mark.parametrize("sd", [0.0, 0.05])
def test_rounding_that_the_error_cannot_hide_leaves_no_spikes(sd):
    w = np.round(2 * (Z[0] + sd * Z[1])) / 2
    fit = jd.density(w, jd.noise.Normal(sd=sd))
    assert gap(fit.pdf(X), stats.norm.pdf(X, Z[0].mean(), Z[0].std())) < 0.06
    moved = jd.density(1e3 * w + 7, jd.noise.Normal(sd=1e3 * sd))
    assert gap(1e3 * moved.pdf(1e3 * X + 7), fit.pdf(X)) < 1e-3


def test_a_failure_in_a_batch_stays_alone(fit):
    fits = jax.jit(jax.vmap(lambda w: jd.density(w, NOISE)))(np.stack([W, W * np.nan, COMB]))
    pdf = jax.vmap(lambda fit: fit.pdf(X))(fits)
    np.testing.assert_array_equal(
        fits.status, [0, jd.Status.W_NOT_FINITE, jd.Status.MESH_TOO_COARSE]
    )
    assert gap(pdf[0], fit.pdf(X)) < 1e-4
    assert np.isnan(pdf[1]).all()


def test_float32_agrees_with_float64(fit, x64):
    double = jd.density(W, NOISE).pdf(X)
    assert double.dtype == np.float64
    assert gap(fit.pdf(X), double) < 1e-4
    assert (
        gap(jd.density(1e3 * W + 5, jd.noise.Normal(sd=500.0)).pdf(1e3 * X + 5) * 1e3, double)
        < 1e-7
    )
