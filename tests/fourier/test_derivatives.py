import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jdeconv as jd
from jdeconv._base.isolation import isolated
from jdeconv._base.status import Check, Result
from tests.formulas import KERNELS, assert_derivatives, bimodal

pytestmark = pytest.mark.usefixtures("x64")
W = bimodal(120)
RNG = np.random.default_rng(5)
DIRECTION, TILT, SIZES = RNG.normal(size=120), RNG.uniform(size=120), RNG.uniform(0.5, 1.5, 120)


def perturbed(a, sd=0.5, **options):
    """A fit whose data, weights and error size all move with a."""
    noise = jd.noise.Normal(sd=sd * (1 + 0.3 * a))
    return jd.kde(W + 0.1 * a * DIRECTION, noise, weights=1 + 0.5 * a * TILT, **options)


@pytest.mark.parametrize("selector", ["plugin", "cv", "bootstrap", "normal_reference"])
@pytest.mark.slow
def test_through_each_selector(selector):
    assert_derivatives(lambda a: perturbed(a, bandwidth=selector).bandwidth, 0.1)


@pytest.mark.slow
def test_through_the_sinc_kernel_whose_band_ends_in_a_jump():
    def value(a):
        fit = perturbed(a, kernel=KERNELS["sinc"])
        return fit.raw_pdf(0.3) + fit.bandwidth

    assert_derivatives(value, 0.1)


@pytest.mark.slow
def test_through_every_method_and_the_bandwidth():
    def value(a):
        fit = perturbed(a, bandwidth=0.25 + 0.05 * a)
        draws = fit.sample(jax.random.key(0), 3).sum()
        curves = fit.logpdf(a) + fit.cdf(1.0) + 2 * fit.sf(-1.0) + fit.raw_cdf(2.0)
        return curves + fit.quantile(0.8) + fit.mean() + 0.1 * fit.var() + draws

    assert_derivatives(value, 0.1, rtol=1e-3)


@pytest.mark.slow
def test_with_respect_to_each_rows_error_size():
    def value(a):
        return jd.kde(W, jd.noise.Normal(sd=0.5 * SIZES + 0.1 * a * DIRECTION)).cdf(1.0)

    assert_derivatives(value, 0.1, rtol=1e-3)


def test_the_slope_of_cdf_is_pdf_even_on_a_knot():
    fit = jd.kde(np.append(W, -W), jd.noise.Normal(sd=0.5), bandwidth=0.3)
    assert jax.grad(fit.cdf)(0.0) == pytest.approx(float(fit.pdf(0.0)))
    assert jax.grad(fit.sf)(0.0) == pytest.approx(-float(fit.pdf(0.0)))


def test_through_a_users_criterion_that_closes_over_a_parameter():
    def minimiser(a):
        return jd.tune(lambda h: h**4 + a / h).bandwidth

    assert jax.grad(minimiser)(4.0) == pytest.approx(1 / 20)
    assert jax.hessian(minimiser)(4.0) == pytest.approx(-1 / 100)


def test_a_failed_fit_leaves_the_shared_gradient_alone():
    samples = jnp.stack([W, W.copy() * np.nan, np.ones(120), W * 1.1])

    def total(parameters, samples):
        sd, x = parameters
        values = jax.vmap(lambda w: jd.kde(w, jd.noise.Normal(sd=sd), bandwidth=0.3).cdf(x))(
            samples
        )
        return jnp.nansum(values)

    gradient = jax.jit(jax.grad(total))
    parameters = jnp.array([0.5, 1.0])
    doubled = gradient(parameters, samples[np.array([0, 0, 3, 3])])
    np.testing.assert_allclose(gradient(parameters, samples), doubled / 2, rtol=1e-9)


def test_absent_rows_have_no_gradient_and_spoil_none():
    w, weights = np.append(W, [np.nan, np.inf]), np.append(np.ones(120), [0, 0])

    def value(w, weights):
        return jd.kde(w, jd.noise.Normal(sd=0.5), weights=weights, bandwidth=0.3).pdf(1.0)

    padded = np.array(jax.grad(value, (0, 1))(w, weights))
    np.testing.assert_array_equal(padded[:, 120:], 0)
    assert np.isfinite(padded).all() and np.abs(padded).max() > 1e-3


@pytest.mark.slow
def test_with_respect_to_responses_that_are_zero():
    def curve(y):
        noise = jd.noise.Normal(sd=0.5)
        return jd.kernel_regression(W, y, noise, degree=0, bandwidth=0.3, ridge=0).predict(1.0)

    # The textbook curve is linear in y, so its derivative along any y is its value there.
    _, slope = jax.jvp(curve, (1.0 * (W > 1),), (TILT,))
    assert slope == pytest.approx(float(curve(TILT)))


@pytest.mark.parametrize("each", [jax.lax.map, lambda f, xs: jax.vmap(f)(xs)])
def test_a_failure_stays_out_of_shared_derivatives_of_any_order(each):
    class Root(Result):
        value: jax.Array

    def root(a, w):
        return Root(Check.passed().require(w > 0, jd.Status.BAD_WEIGHTS), jnp.sqrt(a * w))

    def total(a):
        found = each(lambda w: isolated(root, a, w), jnp.array([4.0, -1.0]))
        return jnp.where(found.ok, found.value, 0).sum()

    for expected in (1, -1 / 2, 3 / 4):
        total = jax.grad(total)
        assert total(1.0) == pytest.approx(expected) == jax.jit(total)(1.0)
