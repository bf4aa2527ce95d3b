import jax
import numpy as np
import pytest
from scipy import special, stats

import jdeconv as jd
from tests.formulas import bimodal, gap

W, NOISE = bimodal(200), jd.noise.Normal(sd=0.5)


def test_the_share_below_a_requirement():
    rng = np.random.default_rng(0)
    logs = 4 + rng.normal(0, 0.35, (20_000, 1)) + rng.normal(0, 0.5, (20_000, 2))
    w, noise = jd.noise.from_replicates(logs)
    requirement = np.exp(stats.norm.ppf(0.2, 4, 0.35) + 0.5**2 / 2)
    fit = jd.density(w, noise)
    assert jd.back_transform(fit, noise=noise).cdf(requirement) == pytest.approx(0.2, abs=0.015)
    assert jd.back_transform(fit).cdf(requirement) == pytest.approx(0.31, abs=0.02)


@pytest.mark.parametrize(("power", "noise"), [(0, NOISE), (0.5, NOISE), (-0.5, None)])
@pytest.mark.slow
def test_it_is_one_proper_distribution_of_the_right_variable(power, noise):
    fit = jd.kde(W / 6, jd.noise.Normal(sd=0.05), bandwidth=0.05)
    back, p = jd.back_transform(fit, power=power, noise=noise), np.array([0.01, 0.5, 0.99])
    u, weights = special.roots_hermitenorm(40) if noise else (np.zeros(1), np.ones(1))
    x = np.asarray(fit.quantile(p), float)[:, None] + 0.5 * u
    expected = np.nan_to_num(special.inv_boxcox(x, power)) @ weights / weights.sum()
    np.testing.assert_allclose(back.quantile(p), expected, rtol=1e-4)
    np.testing.assert_allclose(back.cdf(expected), p, atol=1e-4)
    y = np.linspace(-1, 9, 1001)
    assert np.trapezoid(back.pdf(y), y) == pytest.approx(1, abs=1e-3)
    assert back.mean() == pytest.approx(float(np.trapezoid(y * back.pdf(y), y)), rel=1e-3)
    assert gap(back.sf(y), 1 - back.cdf(y)) < 1e-5
    assert jax.grad(back.cdf)(1.2) == pytest.approx(float(back.pdf(1.2)), rel=1e-4)


def test_refusals():
    with pytest.raises(ValueError, match="too heavy"):
        jd.back_transform(jd.kde(W, NOISE), noise=jd.noise.Laplace(sd=1.5))
    with pytest.raises(ValueError, match="logarithm"), np.errstate(divide="ignore"):
        jd.kde(np.log(np.arange(200)), NOISE)
