"""X that depends on covariates, or on the size of its error."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jdeconv as jd
from benchmarks import effects

N, Normal = 3000, jd.noise.Normal


def coverage(posterior, x):
    low, high = posterior.interval(0.9)
    return np.mean((low <= x) & (x <= high))


def test_an_sd_that_grows_with_x():
    rng = np.random.default_rng(0)
    x = rng.gamma(2, size=N)
    w, noise = rng.normal(x, x / 2), Normal(sd=x / 2)
    fit, p = jd.density(w, noise), np.array([0.1, 0.5, 0.9])
    np.testing.assert_allclose(fit.cdf(stats.gamma(2).ppf(p)), p, atol=0.03)
    assert fit.given(noise=Normal(sd=1.0)).mean() == pytest.approx(2, abs=0.15)
    assert jd.density(w, noise, independent=True).cdf(np.median(x)) > 0.6
    with pytest.raises(ValueError, match=r"depends on the error's sd.*jd\.density"):
        jd.kde(w, noise)


def test_an_sd_that_x_does_not_follow_costs_nothing():
    _, w, sd = effects.draw(effects.Cell(2001, effects.PRIORS[5], 0, N), 0)
    fit, assumed = (jd.density(w, Normal(sd=sd), independent=flag) for flag in (False, True))
    x = np.linspace(-5, 5, 41)
    np.testing.assert_allclose(fit.given(noise=Normal(sd=2.0)).pdf(x), fit.pdf(x), rtol=1e-5)
    # The two bin the rows in different groups of sd.
    np.testing.assert_allclose(fit.pdf(x), assumed.pdf(x), atol=0.006)


@pytest.mark.parametrize(("unit", "shift", "outlier"), [(1e-9, 30, 0), (1, 3000, 0), (1, 0, 1e6)])
@pytest.mark.slow
def test_the_dependence_is_found_in_any_units_and_beside_an_outlier(unit, shift, outlier):
    rng = np.random.default_rng(0)
    x = rng.gamma(2, size=N)
    w = rng.normal(x, x / 2) + outlier * (np.arange(N) == 0)
    fit = jd.density(unit * (w + shift), Normal(sd=unit * x / 2))
    assert fit.cdf(unit * (np.median(x) + shift)) == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
def test_a_batch_gives_the_plain_fits_whether_or_not_they_follow_the_sd():
    rng = np.random.default_rng(6)
    sd = np.exp(rng.uniform(-1, 0.5, N)).astype(np.float32)
    samples = rng.normal(np.array([[0], [2], [np.nan]]) * sd, np.hypot(1, sd)).astype(np.float32)

    def curve(w):
        return jd.density(w, Normal(sd=sd)).pdf(np.linspace(-2, 5, 15))

    found = jax.jit(jax.vmap(curve))(samples)
    np.testing.assert_allclose(found[:2], list(map(curve, samples[:2])), atol=1e-4)
    assert np.isnan(found[2]).all()


def plugged_in(kind):
    rng = np.random.default_rng(1)
    if "proportion" in kind:
        x, trials = rng.beta(75, 210, N), np.exp(rng.uniform(0, 6.4, N)).astype(int)
        trials += 300 * ("large" in kind)
        w = rng.binomial(trials, x) / trials
        sd = np.sqrt(w * (1 - w) / trials)
        return (x, w.round(3), sd.round(3)) if "rounded" in kind else (x, w, sd)
    x = rng.gamma(8, 25 if "large" in kind else 1, N)
    if "count" in kind:
        w = rng.poisson(x).astype(float)
        return x, w, np.sqrt(w)
    share = 0.05 if "small" in kind else 0.2
    w = rng.normal(x, share * x)
    return x, w, share * np.abs(w)


@pytest.mark.parametrize("kind", ["proportion", "rounded proportion", "count", "percentage"])
def test_sds_computed_from_w_are_refused(kind):
    _, w, sd = plugged_in(kind)
    with pytest.raises(ValueError, match=r"computed from w.*Binomial"):
        jd.density(w, Normal(sd=sd))


@pytest.mark.parametrize("kind", ["large proportion", "large count", "small percentage"])
def test_sds_that_change_slowly_with_w_give_honest_posteriors(kind):
    x, w, sd = plugged_in(kind)
    fit = jd.density(w, Normal(sd=sd))
    assert fit.var() == pytest.approx(x.var(), rel=0.1)
    assert 0.87 < coverage(fit.posterior(w, Normal(sd=sd)), x) < 0.93


def test_sds_that_are_merely_overstated_give_a_narrow_fit():
    rng = np.random.default_rng(2)
    sd = rng.uniform(0.5, 2, N)
    assert jd.density(rng.normal(0, sd / 2), Normal(sd=sd)).var() < 0.01


@pytest.mark.slow
def test_covariates_move_a_shape_that_is_not_normal():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"age": rng.uniform(20, 80, N), "site": rng.choice(list("abc"), N)})

    def law(age, site):
        return 5 * np.sin(age / 15) + 4 * (site == "c"), np.exp(0.4 * (site == "b"))

    location, scale = map(np.asarray, law(table.age, table.site))
    x = location + scale * rng.normal(rng.choice([-1, 1], N), 0.4)
    w, noise = rng.normal(x, 0.5), Normal(sd=0.5)
    fit = jd.density(w, noise, covariates=table)
    np.testing.assert_allclose(fit.cdf(np.quantile(x, [0.1, 0.5, 0.9])), [0.1, 0.5, 0.9], atol=0.01)
    for age, site in (30, "a"), (70, "b"), (50, "c"):
        location, scale = law(age, site)
        heights = fit.given({"age": age, "site": site}).pdf(location + scale * np.arange(-1, 2))
        np.testing.assert_allclose(scale * heights, [0.5, 0.044, 0.5], atol=0.08)

    posterior = fit.posterior(w, noise, covariates=table)
    assert 0.87 < coverage(posterior, x) < 0.93
    alone = fit.given(table.iloc[5]).posterior(w[5], noise)
    assert alone.mean() == pytest.approx(float(posterior.mean()[5]), abs=1e-4)
    assert alone.log_likelihood() == pytest.approx(float(posterior.log_likelihood()[5]), abs=1e-4)
    draws, row = fit.draws(jax.random.key(0), 200), {"age": 70, "site": "b"}
    assert np.std(draws.mean()) == pytest.approx(w.std() / N**0.5, rel=0.25)
    assert 0.03 < np.std(draws.given(row).mean()) < 0.15
    with pytest.raises(TypeError, match="needs covariates: age, site"):
        fit.posterior(w, noise)
    with pytest.raises(ValueError, match="covariates has missing or non-finite values in 1 rows"):
        jd.density(w, noise, covariates=table.assign(age=table.age.mask(table.index == 7)))

    # A covariate that does nothing costs almost nothing.
    w, t = rng.normal(rng.normal(rng.choice([-1, 1], N), 0.4), 0.5), np.linspace(-3, 3, 61)
    idle = jd.density(w, noise, covariates=table)
    np.testing.assert_allclose(idle.pdf(t), jd.density(w, noise).pdf(t), atol=0.02)


@pytest.mark.slow
def test_rates_follow_their_exposure_and_may_be_exactly_0():
    rng = np.random.default_rng(4)
    exposure = np.exp(rng.uniform(-1, 3, N))
    x = rng.gamma(3, 0.5, N) * exposure**-0.5 * (rng.random(N) < 0.7)
    w, noise = rng.poisson(x * exposure), jd.noise.Poisson(exposure)
    fit = jd.density(w, noise, point_mass=0)
    assert fit.null_share == pytest.approx(0.3, abs=0.05)
    assert fit.mean() == pytest.approx(np.mean(w / exposure), rel=0.03)
    assert fit.given(noise=jd.noise.Poisson(4.0)).mean() == pytest.approx(0.525, rel=0.08)
    assert coverage(fit.posterior(w, noise), x) > 0.88


@pytest.mark.slow
@pytest.mark.parametrize("with_covariates", [False, True])
def test_traced_fits_and_their_derivatives(with_covariates, x64):
    rng = np.random.default_rng(5)
    z, sd, u = rng.normal(size=250), np.exp(rng.uniform(-1, 0.5, 250)), rng.normal(size=250)
    x = rng.normal(4 * sd + z, 1) * (rng.random(250) > special.expit(z - 1))

    def statistic(t):
        w, noise = x + sd * u + t * u**2, Normal(sd=sd * jnp.exp(t))
        table = {"covariates": z + t * u} if with_covariates else {}
        fit = jd.density(w, noise, point_mass=t / 10, **table)
        posterior = fit.posterior(w, noise, **table)
        return fit.cdf(3.0) + posterior.mean().std() + posterior.false_sign_rate().mean()

    traced = jax.jit(jax.value_and_grad(statistic))
    value, slope = traced(0.0)
    np.testing.assert_allclose(slope, (traced(1e-4)[0] - traced(-1e-4)[0]) / 2e-4, 2e-3, 1e-3)
    assert np.isnan(traced(np.nan)[0]) and 1 < value < 5
