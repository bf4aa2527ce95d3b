import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jdeconv as jd
from jdeconv._fourier.regression.local_polynomial import intercept
from tests.formulas import CFS, Exponential, assert_derivatives, gap, noise_of
from tests.fourier.regression_formulas import curved, normal_equations, row_terms, triweight_ridge

W, Y = curved(200)
X = np.linspace(-1.5, 1.5, 31)
NOISE = jd.noise.Normal(sd=0.4)
RNG = np.random.default_rng(4)
SIZES, WEIGHTS = RNG.uniform(0.2, 0.5, 200), RNG.uniform(0.5, 2, 200)


def error(fit, curve, x=X):
    return np.mean((np.asarray(fit.predict(x)) - curve(x)) ** 2)


@pytest.fixture(scope="module")
def criterion():
    return jd.criteria.simex(W, Y, Exponential(sd=SIZES), degree=0, weights=WEIGHTS, draws=1)


def test_a_level_is_the_error_of_refitting_without_each_row(criterion):
    family, sd = "exponential", SIZES
    level, h, v = criterion.levels[1], 0.2, WEIGHTS / WEIGHTS.sum()
    target, apart, weight = (
        np.asarray(values, float)[0, :200]
        for values in (level.rows.target, level.rows.apart, level.rows.weight)
    )
    step = float(level.spectrum.step)
    source = (target - apart) * step + sd
    assert stats.kstest(1 - apart * step / sd, "expon").pvalue > 0.001
    terms = row_terms(source, sd, target * step, h, 0, "triweight", family, v)
    ridge = triweight_ridge(source, sd, h, CFS[family], v)
    residuals = []
    for i in range(200):
        kept = np.arange(200) != i
        mean = np.average(Y[kept], weights=v[kept])
        s, t = normal_equations(terms[:, i, kept], Y[kept] - mean)
        residuals.append(Y[i] - mean - intercept(s, t, [ridge]))
    assert float(level(h)) == pytest.approx(weight @ np.square(residuals), rel=5e-4)


def test_both_levels_are_descended_and_tune_finds_the_extrapolation(criterion):
    scan, (h1, h2) = np.geomspace(*criterion.levels[0].bounds, 400), criterion.minimisers
    for level, found in zip(criterion.levels, (h1, h2), strict=True):
        assert float(found) == pytest.approx(scan[np.argmin(level(scan))], rel=0.01)
    assert 0 < np.log(criterion.bandwidth / h1) / np.log(h1 / h2) <= 1
    np.testing.assert_allclose(jd.tune(criterion).bandwidth, criterion.bandwidth, rtol=1e-4)


def test_the_default_is_accurate_and_follows_units_padding_and_keys():
    fit = jd.kernel_regression(W, Y, NOISE)
    assert fit.degree == 2 and error(fit, lambda x: np.sin(1.5 * x)) < 0.02
    moved = jd.kernel_regression(1e6 * (W + 1000), 1e-6 * (Y + 1000), jd.noise.Normal(sd=4e5))
    assert gap(1e6 * np.asarray(moved.predict(1e6 * (X + 1000))) - 1000, fit.predict(X)) < 3e-4
    assert float(moved.ridge) * 1e6 == pytest.approx(float(fit.ridge), rel=1e-3)


def test_flat_straight_binary_and_wiggly_responses():
    rng = np.random.default_rng(1)
    x = rng.normal(size=250)
    w, e = x + 0.4 * rng.normal(size=250), rng.normal(size=250)
    np.testing.assert_allclose(jd.kernel_regression(w, 0 * x + 7, NOISE).predict(X), 7)
    assert error(jd.kernel_regression(w, e, NOISE), np.zeros_like) < 0.03
    assert error(jd.kernel_regression(w, x + 0.2 * e, NOISE), lambda x: x) < 0.02
    risk = jd.kernel_regression(w, 2 * x > e, NOISE).predict(np.linspace(-9, 9, 31))
    assert 0 <= risk.min() < 0.05 and 0.95 < risk.max() <= 1
    with pytest.raises(ValueError, match="error variance, 4, is not below"):
        jd.kernel_regression(w, e, jd.noise.Normal(sd=2))


def test_near_the_reference_bandwidth(cases):
    case = cases("simex")["simex"]
    fit = jd.kernel_regression(case["inputs"]["w"], case["inputs"]["y"], noise_of(case), degree=0)
    assert float(fit.bandwidth) == pytest.approx(case["expected"]["h"], rel=0.25)


@pytest.mark.slow
def test_jit_and_vmap_agree_with_a_plain_call_and_keep_a_failure_alone():
    def bandwidth(y, key):
        fit = jd.kernel_regression(jnp.asarray(W), y, NOISE, degree=0, key=key)
        return fit.bandwidth, fit.status

    keys = jax.vmap(jax.random.key)(jnp.array([0, 1, 0]))
    h, status = jax.jit(jax.vmap(bandwidth))(jnp.stack([Y, Y, Y * np.nan]), keys)
    np.testing.assert_allclose(
        h[0], jd.kernel_regression(W, Y, NOISE, degree=0).bandwidth, rtol=1e-4
    )
    assert 1e-4 < abs(h[1] / h[0] - 1) < 0.3 and np.isnan(h[2])
    assert status.tolist() == [0, 0, jd.Status.Y_NOT_FINITE]


@pytest.mark.slow
def test_exact_data_are_cross_validated_on_a_grid_that_grows_to_fit():
    rng = np.random.default_rng(2)
    x = rng.uniform(-30, 30, 1000)
    y = np.sin(2 * x) + 0.05 * rng.normal(size=1000)
    fit = jd.kernel_regression(x, y, jd.noise.Exact(), bandwidth="cv", degree=0)
    assert error(fit, lambda x: np.sin(2 * x), 15 * X) < 0.02


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_derivatives_through_both_levels():
    def bandwidth(a):
        noise, weights = jd.noise.Normal(sd=0.4 + 0.1 * a), 1 + a * WEIGHTS
        w, y = W + 0.3 * a * SIZES, Y + 0.1 * a * W
        return jd.kernel_regression(w, y, noise, degree=0, weights=weights).bandwidth

    assert_derivatives(bandwidth, 0.1, rtol=1e-3)
