"""The likelihood estimator of a density."""

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import stats

import jdeconv as jd
from tests.formulas import Exponential, bimodal, gap

W, NOISE, X = bimodal(1000), jd.noise.Normal(sd=0.5), np.linspace(-6, 6, 241)
TRUTH = (stats.norm.pdf(X, -1.5, 0.8) + stats.norm.pdf(X, 2, 0.8)) / 2
Z = np.random.default_rng(1).normal(size=(3, 1000))


EXACT = jd.noise.Normal(sd=0.0)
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
    found, exact, blurred = (
        jd.density(rows, law).pdf(X)
        for rows, law in ((w, noise), (bimodal(1000, sd=0), EXACT), (w - noise.mean, EXACT))
    )
    assert gap(found, exact) < 0.07 and gap(blurred, exact) > 0.18


def test_takes_a_law_from_replicates():
    matrix = bimodal(1000, sd=0)[:, None] + 0.8 * Z.T
    matrix[::2, 1:] = np.nan
    w, noise = jd.noise.from_replicates(matrix)
    known = jd.density(w, jd.noise.Normal(sd=np.resize([0.8, 0.8 / 3**0.5], 1000))).pdf(X)
    assert gap(jd.density(w, noise).pdf(X), known) < 0.03
    assert gap(jd.density(w, EXACT).pdf(X), known) > 0.15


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


@pytest.mark.slow
def test_many_distant_clusters_get_a_finer_mesh():
    w = Z[0] + 0.5 * Z[1] + 1000 * (np.arange(1000) % 5)
    clusters = jd.density(w, NOISE)
    for k in range(5):
        alone = jd.density(w[k::5] - 1000 * k, NOISE)
        assert gap(5 * clusters.cdf(X + 1000 * k) - k, alone.cdf(X)) < 0.02
        assert gap(5 * clusters.pdf(X + 1000 * k), alone.pdf(X)) < 0.1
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


def heaped(share, step):
    w = 8 * (Z[0] + 0.1 * Z[1])
    return (
        np.where(Z[2] < stats.norm.ppf(share), np.round(w / 5) * 5, np.round(w / step) * step) / 8
    )


@pytest.mark.parametrize(
    "w",
    [
        heaped(0.3, 0.5),
        heaped(0.6, 1e-9),
        2 * np.log(np.round(np.exp(2 + (Z[0] + 0.1 * Z[1]) / 2))) - 4,
    ],
    ids=["heaps among rounded values", "heaps among exact values", "logs of whole numbers"],
)
def test_heaps_and_uneven_rounding_leave_no_spikes_in_any_order(w):
    noise = jd.noise.Normal(sd=0.1)
    found = jd.density(w, noise).pdf(X)
    assert gap(found, jd.density(Z[0] + 0.1 * Z[1], noise).pdf(X)) < 0.04
    assert gap(jd.density(np.sort(w), noise).pdf(X), found) < 1e-4


def test_a_summary_of_rounded_rows_gives_their_fit():
    w, noise = np.round(Z[0] + 0.1 * Z[1]), jd.noise.Normal(sd=0.1)
    found = jd.density(jd.summarize(w, noise, bounds=(-9, 9))).pdf(X)
    assert gap(found, jd.density(w, noise).pdf(X)) < 1e-3
    assert gap(found, stats.norm.pdf(X, Z[0].mean(), Z[0].std())) < 0.04


def test_precise_zeros_beside_noisy_rows():
    noisy = np.arange(1000) % 2
    noise = jd.noise.Normal(sd=np.where(noisy, 0.3, 1e-4))
    found = jd.density(noisy * (Z[0] + 0.3 * Z[1]), noise, weights=np.ones(1000), mesh=128)
    assert found.var() == pytest.approx(np.var(noisy * Z[0]), rel=0.08)
    assert found.cdf(0.01) - found.cdf(-0.01) > 0.5


def test_a_table_of_counts_gives_the_fit_of_its_rows():
    w = np.round(W, 1)
    values, counts = np.unique(w, return_counts=True)
    table = jd.density(np.r_[values, np.nan], NOISE, counts=np.r_[counts, 0])
    assert gap(table.pdf(X), jd.density(w, NOISE).pdf(X)) < 1e-4
    with pytest.raises(ValueError, match="counts has 1 values"):
        jd.density(values, NOISE, counts=np.r_[0.5, counts[1:]])


@pytest.mark.slow
def test_a_traced_call_gives_the_plain_fit_of_skewed_and_heavy_tailed_rows(optimise):
    optimise()
    traced = jax.jit(lambda w, sd: jd.density(w, jd.noise.Normal(sd=sd)))
    for law in (stats.lognorm(1.5), stats.cauchy(), stats.pareto(1), stats.gamma(0.5)):
        x, at = law.rvs(100_000, random_state=0), law.ppf(np.linspace(0.2, 0.99, 30))
        for sd in (0.0, 0.05):
            w = x + sd * np.random.default_rng(0).normal(size=len(x))
            found = traced(w, sd)
            assert gap(found.pdf(at), jd.density(w, jd.noise.Normal(sd=sd)).pdf(at)) < 1e-4
            assert gap(found.cdf(at), law.cdf(at)) < 0.01


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_large_batch_is_taken_in_parts_and_compiled_once(compilations):
    samples = np.random.default_rng(0).normal(size=(35, 100)).astype(np.float32)
    samples[17, 0], noise = np.nan, jd.noise.Normal(sd=0.5)
    fits = jax.vmap(lambda w: jd.density(w, noise))(samples)
    assert np.flatnonzero(~fits.ok).tolist() == [17]
    alone = float(jd.density(samples[34], noise).cdf(0.3))
    assert fits[34].cdf(0.3) == pytest.approx(alone, abs=1e-4)
    with compilations() as seen:
        jax.vmap(lambda w: jd.density(w, noise))(samples)
    assert not seen
