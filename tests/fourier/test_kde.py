import hypothesis
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from scipy import integrate, stats

import jdeconv as jd
from tests.formulas import KERNELS, LAWS, Formula, bimodal, gap, noise_of

W, NOISE = bimodal(200), jd.noise.Normal(sd=0.5)
FAR = np.linspace(-60, 60, 601)
SIZES = np.random.default_rng(1).uniform(0, 1, 200)
DESIGNS = [
    ("normal", 0.5, "triweight", 0.15),
    ("normal", 0.5, "sinc", 0.3),
    ("normal", 0.5, "gaussian", 0.65),
    ("exponential", 0.5, "power8", 0.2),
    ("normal", SIZES, "triweight", 0.2),
    ("exponential", SIZES, "triweight", 0.2),
]


def assert_matches_formula(family, sd, kernel, h, tolerance):
    fit = jd.kde(W, LAWS[family](sd=sd), bandwidth=h, kernel=KERNELS[kernel])
    formula = Formula(W, sd, family, kernel, nodes=600)
    assert gap(fit.raw_pdf(FAR), formula.pdf(h, FAR)) < tolerance
    assert gap(fit.raw_cdf(FAR), formula.cdf(h, FAR)) < tolerance


@pytest.mark.parametrize("design", DESIGNS)
def test_float32_matches_the_formula_near_and_far(design):
    assert_matches_formula(*design, 1e-4)


@pytest.mark.parametrize("design", [DESIGNS[0], DESIGNS[1], DESIGNS[4]])
def test_float64_matches_the_formula_near_and_far(design, x64):
    assert_matches_formula(*design, 1e-7)


def test_reference_curves(cases):
    for name, case in (cases("kde_*") | cases("cdf_*")).items():
        given = case["inputs"]
        options = {"bandwidth": given["bandwidth"], "kernel": KERNELS[given["kernel"]]}
        fit = jd.kde(given["w"], noise_of(case), **options)
        curve, key = (fit.raw_pdf, "pdf") if case["method"] == "kde" else (fit.raw_cdf, "cdf")
        assert gap(curve(given["x"]), case["formula"][f"{key}_unclipped"]) < 1e-4, name


def test_framingham_from_a_data_frame(shared, cases):
    men = pd.read_csv(shared / "data" / "framingham.csv")
    pressure, noise = men[["SBP31", "SBP32"]].mean(axis=1), jd.noise.Normal(sd=9.148)
    assert jd.kde(pressure, noise).bandwidth == pytest.approx(2.71, abs=0.005)
    case = cases("kde_framingham")["kde_framingham"]
    found = jd.kde(pressure, noise, bandwidth=4.0).raw_pdf(case["inputs"]["x"])
    assert gap(found, case["formula"]["pdf_unclipped"]) < 1e-4


@pytest.mark.parametrize(("kernel", "h"), [("triweight", 0.15), ("sinc", 0.3)])
def test_it_is_one_proper_distribution(kernel, h):
    fit = jd.kde(W, NOISE, bandwidth=h, kernel=KERNELS[kernel])
    x = np.linspace(-40, 40, 40_001)
    pdf, raw, cdf = (np.asarray(f(x), float) for f in (fit.pdf, fit.raw_pdf, fit.cdf))
    level = np.median((raw - pdf)[pdf > 0])
    assert level > 0 and gap(pdf, np.maximum(raw - level, 0)) < 1e-5
    assert gap(cdf, integrate.cumulative_trapezoid(pdf, x, initial=0)) < 2e-5
    assert np.all(np.diff(cdf) >= 0) and (cdf[0], cdf[-1]) == (0, 1)
    assert gap(fit.sf(x), 1 - cdf) < 1e-6
    assert gap(np.exp(fit.logpdf(x)), pdf) < 1e-6
    mean = np.trapezoid(x * pdf, x)
    assert fit.mean() == pytest.approx(mean, abs=1e-4)
    assert fit.var() == pytest.approx(np.trapezoid((x - mean) ** 2 * pdf, x), rel=1e-4)
    p = np.array([0, 0.01, 0.5, 0.99, 1])
    np.testing.assert_allclose(fit.cdf(fit.quantile(p)), p, atol=1e-6)
    assert stats.kstest(np.asarray(fit.sample(jax.random.key(0), 4000)), fit.cdf).pvalue > 0.01


def test_points_of_any_shape_and_at_infinity():
    fit, ends = jd.kde(W, NOISE, bandwidth=0.3), [-np.inf, np.inf, np.nan]
    assert fit.pdf(np.zeros((2, 3))).shape == (2, 3) and fit.quantile(0.5).shape == ()
    for density, distribution in [(fit.pdf, fit.cdf), (fit.raw_pdf, fit.raw_cdf)]:
        np.testing.assert_array_equal(density(ends), [0, 0, np.nan])
        np.testing.assert_array_equal(distribution(ends), [0, 1, np.nan])


def test_the_mean_and_variance_that_theory_gives():
    """Equations (2.3) and (2.4) of Delaigle and Hall's survey, for normal X and Laplace errors."""
    n, h, sd, x, samples = 250, 0.08, 0.3, 0.5, 3000
    rng = np.random.default_rng(0)
    w = rng.normal(size=(samples, n)) + rng.laplace(scale=sd / 2**0.5, size=(samples, n))
    estimate = jax.vmap(lambda w: jd.kde(w, jd.noise.Laplace(sd=sd), bandwidth=h).raw_pdf(x))
    values = np.asarray(jax.jit(estimate)(w), float)

    def integral(function, end):
        return integrate.quad(function, 0, end)[0] / np.pi

    mean = integral(lambda t: np.cos(t * x) * (1 - (h * t) ** 2) ** 3 * np.exp(-t * t / 2), 1 / h)
    assert values.mean() == pytest.approx(mean, abs=3 * values.std() / samples**0.5)
    f_w = integral(lambda t: np.cos(t * x) * np.exp(-t * t / 2) / (1 + (sd * t) ** 2 / 2), 20)
    energy = integral(lambda u: (1 - u**2) ** 6 * (1 + (sd * u / h) ** 2 / 2) ** 2, 1)
    # (2.4) is the leading term. The next is −mean² / n.
    assert values.var() == pytest.approx(f_w * energy / (n * h) - mean**2 / n, rel=0.1)


@hypothesis.given(st.integers(0, 2**31), st.floats(-12, 12), st.floats(-1000, 1000))
def test_equivariance(seed, exponent, shift):
    w, scale, x = bimodal(200, seed), 10.0**exponent, np.linspace(-5, 5, 41)
    shuffled = np.random.default_rng(seed).permutation(w)
    fit, moved = jd.kde(w, NOISE), jd.kde((shuffled + shift) * scale, LAWS["normal"](0.5 * scale))
    assert moved.bandwidth / scale == pytest.approx(float(fit.bandwidth), rel=1e-4)
    assert gap(moved.pdf((x + shift) * scale) * scale, fit.pdf(x)) < 1e-4


def test_few_compilations(compilations):
    jax.clear_caches()
    with compilations() as seen:
        for n in range(301, 501):
            jd.kde(bimodal(n), jd.noise.Normal(sd=0.3 + n / 2000)).pdf(FAR)
    assert 0 < len(seen) <= 6


def test_transformations_agree_with_plain_calls():
    samples, x = np.stack([bimodal(200, seed) for seed in range(3)]), np.linspace(-5, 5, 41)
    plain = np.array([jd.kde(w, NOISE).pdf(x) for w in samples])
    fits = jax.vmap(lambda w: jd.kde(w, NOISE))(samples)
    assert gap(fits.pdf(x), plain) < 1e-4
    bandwidths = np.array([0.2, 0.4, 30.0])
    plain = np.array([jd.kde(W, NOISE, bandwidth=h).pdf(x) for h in bandwidths])
    assert (
        gap(jax.lax.map(lambda h: jd.kde(W, NOISE, bandwidth=h).pdf(x), bandwidths), plain) < 1e-4
    )


def test_precision_follows_the_data(x64):
    single = jd.kde(W.astype(np.float32), NOISE)
    assert (
        single.bandwidth.dtype == single.pdf(FAR).dtype == single.quantile(0.5).dtype == "float32"
    )
    assert jd.kde(W, NOISE, bandwidth=0.15).pdf(FAR).dtype == "float64"


def test_vmap_over_numpy_constants_inside_jit():
    bandwidths = np.array([0.2, 0.4])
    mapped = jax.vmap(lambda h, x: jd.kde(W, NOISE, bandwidth=h).pdf(x), (0, None))
    found = jax.jit(lambda x: mapped(bandwidths, x))(0.0)
    assert gap(found, [jd.kde(W, NOISE, bandwidth=h).pdf(0.0) for h in bandwidths]) < 1e-4
