"""`from_asymmetry`, which sees no replicates."""

import jax
import numpy as np
import pytest
from scipy import stats

import jdeconv as jd
from tests.formulas import gap

N, Z = 4000, np.linspace(-8, 8, 801)
pytestmark = pytest.mark.usefixtures("optimised")
RNG = np.random.default_rng(0)
X, NORMAL, LAPLACE = RNG.gamma(1.5, size=N), RNG.normal(size=N), RNG.laplace(0, 0.5**0.5, N)
W = X + 0.6 * NORMAL


@pytest.fixture
def optimised(optimise):
    optimise()


@pytest.mark.parametrize(
    ("u", "law"), [(NORMAL, stats.norm()), (LAPLACE, stats.laplace(0, 0.5**0.5))]
)
def test_it_finds_the_error_and_is_one_law(u, law):
    noise = jd.noise.from_asymmetry(X + 0.6 * u)
    # The data say little against a smoother X with less error, so the size is rough.
    assert noise.sd == pytest.approx(0.6, rel=0.25)
    assert gap(noise.cdf(0.6 * Z), law.cdf(Z)) < 0.07
    pdf = np.asarray(noise.pdf(Z), float)
    assert np.trapezoid(Z**2 * pdf, Z) == pytest.approx(float(noise.sd) ** 2, rel=1e-3)
    assert np.trapezoid(np.cos(2 * Z) * pdf, Z) == pytest.approx(float(noise.cf(2.0)), abs=1e-4)
    assert stats.kstest(np.asarray(noise.sample(jax.random.key(0), N)), noise.cdf).pvalue > 0.01


def test_units_direction_weights_and_an_outlier():
    sd = float(jd.noise.from_asymmetry(W).sd)
    moved = jd.noise.from_asymmetry(np.r_[1e9 - 1e3 * W[::-1], np.nan], weights=np.r_[5 + 0 * W, 0])
    assert moved.sd == pytest.approx(1e3 * sd, rel=1e-3)
    assert jd.noise.from_asymmetry(np.r_[W, 1e6]).sd == pytest.approx(sd, rel=0.03)


@pytest.mark.parametrize(
    ("w", "message"),
    [
        (LAPLACE + NORMAL, "too near symmetric"),
        (np.sign(LAPLACE) + 0.3 * NORMAL, "too near symmetric"),
        (np.r_[W[1:], np.nan], "non-finite"),
        (0 * W, "constant"),
    ],
)
def test_refusals(w, message):
    with pytest.raises(ValueError, match=message):
        jd.noise.from_asymmetry(w)


@pytest.mark.slow
def test_under_jit_with_its_derivative():
    def sd(a):
        return jd.noise.from_asymmetry((1 - a) * W + a * LAPLACE).sd

    low, middle, high = (float(sd(a)) for a in (-0.02, 0.0, 0.02))
    jax.config.update("jax_disable_most_optimizations", True)
    found, slope = jax.jit(lambda a: jax.jvp(sd, (a,), (1.0,)))(0.0)
    assert found == pytest.approx(middle, rel=1e-3)
    assert slope == pytest.approx((high - low) / 0.04, rel=0.03)
