import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies

import jdeconv as jd
from tests.formulas import KERNELS, LAWS, Exponential, assert_derivatives, gap, noise_of
from tests.fourier.regression_formulas import curved, local_polynomial

W, Y = curved(200)
X = np.linspace(-1.5, 1.5, 61)
NOISE = jd.noise.Normal(sd=0.4)
RNG = np.random.default_rng(3)
SIZES, WEIGHTS = RNG.uniform(0.1, 0.5, 200), RNG.uniform(0.5, 2, 200)


def given(w=W, y=Y, noise=NOISE, bandwidth=0.2, **options):
    return jd.kernel_regression(w, y, noise, bandwidth=bandwidth, **options)


def test_reference_cases(cases):
    for name, case in cases("regression*").items():
        inputs, expected = case["inputs"], np.array(case["expected"]["mean"])
        options = {key: inputs[key] for key in ("degree", "bandwidth", "ridge")}
        fit = jd.kernel_regression(
            inputs["w"], inputs["y"], noise_of(case), kernel=KERNELS[inputs["kernel"]], **options
        )
        above = np.array(case.get("formula", {}).get("denominator", [1] * 61)) > inputs["ridge"]
        if inputs["ridge"]:
            expected = np.clip(expected, min(inputs["y"]), max(inputs["y"]))
        assert gap(np.asarray(fit.predict(inputs["x"]))[above], expected[above]) < 1e-4, name


@pytest.mark.parametrize(
    ("degree", "kernel", "family", "sd", "h", "double"),
    [
        (2, "power8", "normal", 0.4, 0.2, False),
        (3, "power8", "exponential", 0.3, 0.2, False),
        (1, "triweight", "exponential", SIZES, 0.25, False),
        (3, "gaussian", "laplace", 0.3, 0.7, True),
        (2, "power8", "exponential", 0.3, 0.2, True),
    ],
)
def test_against_the_formula(degree, kernel, family, sd, h, double):
    expected = local_polynomial(W, Y, sd, X, h, degree, kernel, family, WEIGHTS)
    options = {"degree": degree, "kernel": KERNELS[kernel], "weights": WEIGHTS, "ridge": 0}
    with jax.enable_x64(double):
        found = given(noise=LAWS[family](sd=sd), bandwidth=h, **options).predict(X)
    assert found.dtype == (np.float64 if double else np.float32)
    assert gap(found, expected) < (1e-7 if double else 1e-4)


def test_a_skewed_error_is_removed_with_the_right_signs():
    """A local quadratic reproduces a parabola at any bandwidth, if odd moments are right."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=200_000)
    w = x + rng.exponential(0.6, len(x))
    fit = given(w, x**2 + x, Exponential(sd=0.6), bandwidth=0.4)
    np.testing.assert_allclose(fit.predict(X), X**2 + X, atol=0.06)
    np.testing.assert_allclose(fit.slope(X), 2 * X + 1, atol=0.1)


def test_with_no_error_it_is_weighted_least_squares():
    fit = given(noise=jd.noise.Exact(), bandwidth=0.4, degree=1, kernel=KERNELS["gaussian"])
    expected = [np.polyfit(W - x, Y, 1, w=np.exp(-(((W - x) / 0.4) ** 2) / 4))[1] for x in X]
    assert gap(fit.predict(X), expected) < 1e-4


def test_the_slope_is_the_derivative_of_the_curve():
    fit = given()
    assert gap(fit.slope(X), (fit.predict(X + 0.01) - fit.predict(X - 0.01)) / 0.02) < 2e-3


def test_the_ridge_removes_spikes_and_falls_back_on_the_mean():
    x = np.concatenate([np.linspace(-12, 12, 4001), [-np.inf, -1e9, 1e4, np.inf]])
    assert np.nanmax(np.abs(given(ridge=0).predict(x))) > 20
    fit = given()
    curve = np.asarray(fit.predict(x))
    assert np.abs(curve).max() < 1.5 and np.abs(np.diff(curve[:-4])).max() < 0.03
    np.testing.assert_allclose(curve[-4:], Y.mean(), atol=1e-4)
    assert np.isfinite(fit.slope(x)).all()
    assert gap(given(ridge=fit.ridge).predict(x), curve) < 1e-5


@hypothesis.given(
    seed=strategies.integers(0, 99),
    unit=strategies.sampled_from([1e-6, 1.0, 1e6]),
    y_unit=strategies.sampled_from([1e-6, -3.0, 1e6]),
    shift=strategies.floats(-1e3, 1e3),
)
def test_equivariance(seed, unit, y_unit, shift):
    w, y = curved(200, seed)
    order, x = np.random.default_rng(seed).permutation(200), 2 * X
    noise = jd.noise.Normal(sd=0.4 * unit)
    moved = given(unit * (w + shift)[order], y_unit * (y + shift)[order], noise, 0.2 * unit)
    found = np.asarray(moved.predict(unit * (x + shift)), float) / y_unit - shift
    assert gap(found, given(w, y).predict(x)) < 3e-4


def test_a_float32_offset_in_y_costs_only_its_rounding():
    found = given(y=(Y + 1000).astype(np.float32)).predict(X)
    np.testing.assert_allclose(found - 1000, given().predict(X), atol=2e-4)


def test_absent_rows_and_a_far_one_change_nothing():
    w, y = np.append(W, [np.nan, 3.0]), np.append(Y, [1e9, np.nan])
    padded = given(w, y, weights=np.append(1000 * WEIGHTS, [0, 0]))
    assert gap(padded.predict(X), given(weights=WEIGHTS).predict(X)) < 1e-5
    far = given(np.append(W, 1e6), np.append(Y, Y.mean()))
    assert gap(far.predict(X), given().predict(X)) < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.where(np.arange(200) < 3, np.nan, Y)}, "y has 3 missing"),
        ({"y": Y[1:]}, "y has length 199"),
        ({"degree": 4}, "degree must be"),
        ({"degree": 2, "kernel": KERNELS["triweight"]}, "first 4 moments"),
        ({"degree": 1, "kernel": KERNELS["sinc"]}, "first 2 moments"),
        ({"ridge": -1}, "positive and finite"),
        ({"bandwidth": 0.01}, "smallest usable bandwidth"),
        ({"bandwidth": "cv"}, "one of"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        given(**options)


def test_a_failed_fit_is_alone_in_its_batch():
    def total(sd, ys):
        fits = jax.vmap(lambda y: given(y=y, noise=jd.noise.Normal(sd=sd), degree=0))(ys)
        return jnp.nansum(jax.vmap(lambda fit: fit.predict(0.5))(fits)), fits.status

    gradient = jax.jit(jax.grad(total, has_aux=True))
    slope, status = gradient(0.4, jnp.stack([Y, Y * np.nan]))
    assert status.tolist() == [jd.Status.OK, jd.Status.Y_NOT_FINITE]
    np.testing.assert_allclose(2 * slope, gradient(0.4, jnp.stack([Y, Y]))[0], rtol=1e-5)


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_derivatives_where_the_ridge_acts_and_where_it_does_not():
    def value(a):
        noise, weights = jd.noise.Normal(sd=0.4 + 0.1 * a), 1 + a * WEIGHTS
        fit = given(W + a * SIZES, Y + a * W, noise, 0.2 + 0.05 * a, degree=1, weights=weights)
        return fit.predict(jnp.array([0.3, 2.6])).sum()

    assert_derivatives(value, 0.1)


def test_minimum_contrast_is_a_ratio_of_sinc_estimates():
    fit = jd.minimum_contrast_regression(W, Y, NOISE, cutoff=3.0, ridge=0)
    assert gap(fit.predict(X), local_polynomial(W, Y, 0.4, X, 1 / 3, 0, "sinc")) < 1e-4
    with pytest.raises(ValueError, match="positive and finite, but got -2"):
        jd.minimum_contrast_regression(W, Y, NOISE, cutoff=-2.0, ridge=0)


def test_minimum_contrast_chooses_its_cutoffs():
    fit = jd.minimum_contrast_regression(W, Y, NOISE)
    assert np.mean((fit.predict(X) - np.sin(1.5 * X)) ** 2) < 0.04
    moved = jd.minimum_contrast_regression(W, 1000 - 50 * Y, NOISE)
    assert gap((1000 - moved.predict(X)) / 50, fit.predict(X)) < 1e-4
    np.testing.assert_allclose(jd.minimum_contrast_regression(W, 0 * Y + 3, NOISE).predict(X), 3)
