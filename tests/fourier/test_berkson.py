import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies
from scipy import stats

import jdeconv as jd
from tests.formulas import LAWS, Exponential, assert_derivatives, bimodal, gap

W, X = bimodal(200), np.linspace(-6, 6, 151)
RNG = np.random.default_rng(6)
SIZES, WEIGHTS = RNG.uniform(0.3, 0.8, 200), RNG.uniform(0.5, 2, 200)
Y = np.sin(W + 0.5 * RNG.normal(size=200)) + 0.2 * RNG.normal(size=200)
NOISE = jd.noise.Normal(sd=0.5)


@pytest.mark.parametrize(
    ("family", "sd", "double"), [("normal", SIZES, False), ("laplace", 0.5, True)]
)
def test_the_density_is_the_mean_of_the_error_densities(family, sd, double):
    law = stats.norm(W, sd) if family == "normal" else stats.laplace(W, sd / 2**0.5)
    v, tolerance = WEIGHTS / WEIGHTS.sum(), 1e-7 if double else 1e-4
    with jax.enable_x64(double):
        fit = jd.berkson.density(W, LAWS[family](sd=sd), weights=WEIGHTS)
        for method in ("pdf", "cdf", "sf"):
            assert gap(getattr(fit, method)(X), getattr(law, method)(X[:, None]) @ v) < tolerance
        p = np.array([0.01, 0.5, 0.99])
        np.testing.assert_allclose(fit.cdf(fit.quantile(p)), p, atol=tolerance)
        assert float(fit.var()) == pytest.approx(v @ ((W - v @ W) ** 2 + sd**2), rel=1e-5)
        assert fit.bandwidth == 0


def test_a_biased_error_moves_the_density_forward():
    fit = jd.berkson.density(W, Exponential(sd=0.5), bandwidth=0)
    assert gap(fit.cdf(X), stats.expon(W, 0.5).cdf(X[:, None]).mean(1)) < 2e-3
    widened = jd.berkson.density(W, Exponential(sd=0.5), bandwidth=0.4)
    assert float(widened.mean()) == pytest.approx(W.mean() + 0.5, abs=1e-4)


def test_exact_rows_get_a_bandwidth_and_ties_need_none():
    fit = jd.berkson.density(W, jd.noise.Normal(sd=0))
    assert 0.2 < fit.bandwidth < 0.7
    assert gap(fit.pdf(X), stats.norm(W, float(fit.bandwidth)).pdf(X[:, None]).mean(1)) < 1e-4
    doses = jd.berkson.density(np.repeat([1.0, 5.0], 100), NOISE)
    assert gap(doses.pdf(X), stats.norm([1, 5], 0.5).pdf(X[:, None]).mean(1)) < 1e-4
    with pytest.raises(ValueError, match="positive and finite"):
        jd.berkson.density(W, jd.noise.Normal(sd=0), bandwidth=0)


def test_absent_rows_and_bad_sizes():
    w, sd = np.append(W, [np.nan, 50]), np.append(SIZES, [np.nan, np.inf])
    padded = jd.berkson.density(w, jd.noise.Normal(sd=sd), weights=np.append(WEIGHTS, [0, 1]))
    expected = jd.berkson.density(W, jd.noise.Normal(sd=SIZES), weights=WEIGHTS)
    assert gap(padded.pdf(X), expected.pdf(X)) < 1e-5
    with pytest.raises(ValueError, match="negative or NaN sd"):
        jd.berkson.density(W, jd.noise.Normal(sd=SIZES - 0.4), weights=WEIGHTS)


@pytest.mark.parametrize("family", ["normal", "exponential"])
def test_regression_undoes_the_blur_up_to_the_ends_of_the_data(family):
    rng = np.random.default_rng(0)
    w, sd = rng.uniform(-3, 3, 4000), rng.uniform(0.4, 0.8, 4000)
    u = rng.normal(size=4000) if family == "normal" else rng.exponential(size=4000)

    def curve(x):
        return np.sin(2 * x) + 0.5 * x

    y, x = curve(w + sd * u) + 0.2 * rng.normal(size=4000), np.linspace(-2.4, 2.9, 151)
    fit = jd.berkson.regression(w, y, LAWS[family](sd=sd))
    assert np.mean((fit.predict(x) - curve(x)) ** 2) < 0.01
    assert y.min() - 1e-5 < fit.predict(-np.inf) < fit.predict(1e9) < y.max() + 1e-5


@pytest.mark.usefixtures("x64")
def test_regression_is_penalised_least_squares():
    v, middle, half = WEIGHTS / WEIGHTS.sum(), (W.max() + W.min()) / 2, np.ptp(W) / 2
    reach = half + 2 * 0.5 * half / np.hypot(0.5, half)
    t = 2 * np.pi / (3 * reach) * np.arange(1, 65)

    def basis(x, sd):
        waves = np.exp(1j * np.outer(x - middle, t) - (sd * t) ** 2 / 2)
        return np.column_stack([np.ones_like(x), (x - middle) / reach, waves.real, waves.imag])

    penalty = ((0.03 * v @ v + 2e-5) ** (1 / 3) + (0.2 * np.r_[0, t, t]) ** 2) ** 3
    design, x = basis(W, 0.5), np.linspace(-3, 3, 151)
    solution = np.linalg.solve(design.T * v @ design + np.diag([0, *penalty]), design.T * v @ Y)
    fit = jd.berkson.regression(W, Y, NOISE, bandwidth=0.2, weights=WEIGHTS)
    assert gap(fit.predict(x), basis(x, 0) @ solution) < 1e-7
    single = jd.berkson.regression(W.astype(np.float32), Y, NOISE, bandwidth=0.2, weights=WEIGHTS)
    assert single.dtype == np.float32 and gap(single.predict(x), fit.predict(x)) < 1e-4


@hypothesis.given(
    unit=strategies.sampled_from([1e-6, 1.0, 1e6]), shift=strategies.floats(-1e3, 1e3)
)
def test_equivariance(unit, shift):
    w, x, noise = unit * (W[::-1] + shift), unit * (X / 2 + shift), jd.noise.Normal(sd=unit / 2)
    assert (
        gap(unit * jd.berkson.density(w, noise).pdf(x), jd.berkson.density(W, NOISE).pdf(X / 2))
        < 1e-4
    )
    found = jd.berkson.regression(w, Y[::-1] + shift, noise).predict(x) - shift
    assert gap(found, jd.berkson.regression(W, Y, NOISE).predict(X / 2)) < 3e-4


def test_a_flat_response_and_a_far_row():
    np.testing.assert_allclose(jd.berkson.regression(W, 0 * Y + 3, NOISE).predict(X), 3)
    far = jd.berkson.regression(np.append(W, 1e6), np.append(Y, 0), NOISE)
    assert np.mean((far.predict(X / 2) - np.sin(X / 2)) ** 2) < 0.03


@pytest.mark.slow
def test_a_failed_fit_is_alone_in_its_batch():
    def both(w):
        return jd.berkson.density(w, NOISE).pdf(1.0), jd.berkson.regression(w, Y, NOISE).predict(
            1.0
        )

    found = np.array(jax.jit(jax.vmap(both))(jnp.stack([W, W * np.nan])))
    np.testing.assert_allclose(found[:, 0], both(W), rtol=1e-4)
    assert np.isnan(found[:, 1]).all()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ["density", "regression"])
@pytest.mark.slow
def test_derivatives(name):
    def value(a):
        w, noise, weights = W + a * SIZES, jd.noise.Normal(sd=0.5 + 0.1 * a), 1 + a * WEIGHTS
        if name == "density":
            fit = jd.berkson.density(w, noise, weights=weights, bandwidth=0.1 + a)
            return fit.pdf(1.0) + fit.quantile(0.8)
        curve = jd.berkson.regression(w, Y + a * W, noise, weights=weights, cells=64)
        return curve.predict(1.0) + curve.bandwidth

    assert_derivatives(value, 0.1)


def test_draws_follow_the_density_and_its_weights():
    def draws(share):
        weights = jax.numpy.stack([1 - share, share])
        fit = jd.berkson.density([0.0, 2.0], jd.noise.Normal(sd=1.0), weights=weights, bandwidth=0)
        return fit.sample(jax.random.key(0), 20_000)

    values, slopes = jax.jit(lambda share: jax.jvp(draws, (share,), (1.0,)))(0.25)
    found = values.mean(), values.var(), slopes.mean()
    np.testing.assert_allclose(found, [0.5, 1.75, 2], rtol=0.05)


def test_the_curve_of_many_rows_is_that_of_their_least_squares():
    rng = np.random.default_rng(3)
    w = rng.uniform(-3, 3, 10_000)
    y, x = np.sin(2 * (w + 0.3 * rng.normal(size=10_000))), np.linspace(-3, 3, 61)
    # With one sd a row, the rows are not condensed.
    one, each = (jd.berkson.regression(w, y, jd.noise.Normal(sd)) for sd in (0.3, 0.3 + 0 * w))
    assert gap(one.predict(x), each.predict(x)) < 1e-3


def test_a_few_doses_with_almost_no_error():
    rng = np.random.default_rng(4)
    w = np.round(3 * rng.standard_t(3, 200))
    fit = jd.berkson.regression(w, w + rng.normal(size=200), jd.noise.Normal(sd=0.01))
    np.testing.assert_allclose(fit.predict([-2.5, 0.0, 2.5]), [-2.5, 0, 2.5], atol=0.3)
