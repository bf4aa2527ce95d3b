"""Counts, limits and a user's own observation, in every call that takes them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jdeconv as jd
from benchmarks.likelihood.observations import PRIORS, bayes_means, count_study
from jdeconv.noise import Binomial, Censored, Normal, Poisson, StudentT, Truncated
from tests.formulas import gap

RNG = np.random.default_rng(0)
Z, U, E = RNG.normal(size=(3, 4000))
RATE, YEARS = RNG.gamma(3, 1, 4000), RNG.uniform(0.5, 6, 4000)
CLAIMS, AT = RNG.poisson(YEARS * RATE), np.linspace(0, 9, 46)


class Claims(jd.noise.Observation):
    """Poisson as a user would write it, with no word of its support."""

    years: object

    def log_prob(self, w, x):
        return jax.scipy.stats.poisson.logpmf(w, self.years * x)


class LogOdds(jd.noise.Observation):
    """With no successes, or no failures, its likelihood has no peak."""

    def log_prob(self, w, x):
        return w * x - 8 * jnp.logaddexp(0, x)


@pytest.fixture(scope="module")
def rates():
    return jd.density(CLAIMS, Poisson(YEARS))


def test_probabilities_against_scipy():
    w, x = np.array([0.0, 3, 40, 5e5], "f"), np.array([0.2, 0.5, 0.9, 0.5004], "f")
    size = np.array([7, 7, 40, 1e6], "f")
    exact = x.astype(float)
    for law, known in (
        (Poisson(size), stats.poisson(size * exact)),
        (Binomial(size), stats.binom(size.astype(int), exact)),
    ):
        np.testing.assert_allclose(law.log_prob(w, x), known.logpmf(w.astype(int)), atol=2e-4)
        np.testing.assert_allclose(law.at_most(w, x)[:3], known.cdf(w)[:3], atol=2e-5)
        np.testing.assert_allclose(law.at_least(w, x)[:3], known.sf(w - 1)[:3], atol=2e-5)


def test_rates_their_posteriors_and_their_likelihood(rates):
    assert gap(rates.cdf(AT), stats.gamma.cdf(AT, 3)) < 0.02 and rates.cdf(0.0) == 0
    posterior, x = rates.posterior(CLAIMS, Poisson(YEARS)), np.linspace(0, 25, 5001)[:, None]
    joint = np.asarray(rates.pdf(x), float) * stats.poisson.pmf(CLAIMS[:200], YEARS[:200] * x)
    total = np.trapezoid(joint, x, axis=0)
    np.testing.assert_allclose(posterior.log_likelihood()[:200], np.log(total), atol=5e-4)
    np.testing.assert_allclose(
        posterior.mean()[:200], np.trapezoid(joint * x, x, axis=0) / total, 5e-4
    )


@pytest.mark.parametrize(("family", "name"), PRIORS)
def test_posterior_means_come_near_the_bayes_rule(family, name):
    x, w, size, noise = count_study(family, name, True, 4000, 0)
    ours = jd.density(w, noise).posterior(w, noise).mean()
    best = bayes_means(family, PRIORS[family, name], w, size)
    assert np.mean((ours - best) ** 2) < 0.02 * np.mean((best - x) ** 2)


def test_units_order_and_absent_rows_change_nothing(rates):
    w, years = np.r_[CLAIMS[::-1], np.nan, 0], np.r_[YEARS[::-1], 1, 0] * 1e6
    moved = jd.density(w, Poisson(years), weights=np.r_[np.ones(4000), 0, 1])
    assert gap(moved.pdf(AT / 1e6) / 1e6, rates.pdf(AT)) < 1e-4


@pytest.mark.slow
def test_a_table_of_rare_claims():
    table = np.round(9000 * stats.nbinom.pmf(np.arange(7), 0.7, 0.7 / 0.9))
    fit = jd.density(np.arange(7), Poisson(), counts=table)
    rows = jd.density(np.repeat(np.arange(7), table.astype(int)), Poisson())
    assert gap(fit.cdf(AT / 5), rows.cdf(AT / 5)) < 1e-4
    means = fit.posterior(np.arange(3), Poisson()).mean()
    np.testing.assert_allclose(means, (0.7 + np.arange(3)) / 4.5, rtol=0.05)


def test_a_users_observation_gives_the_built_in_fit(rates):
    own = jd.density(CLAIMS, Claims(YEARS))
    assert gap(own.cdf(AT), rates.cdf(AT)) < 0.005 and own.cdf(0.0) == 0
    means = (rates.posterior(CLAIMS, law(YEARS)).mean() for law in (Claims, Poisson))
    np.testing.assert_allclose(*means, rtol=1e-3)


def test_a_users_observation_on_another_scale_than_w():
    fit = jd.density(np.random.default_rng(1).binomial(8, special.expit(Z - 1)), LogOdds())
    np.testing.assert_allclose(fit.quantile([0.25, 0.5, 0.75]), [-1.67, -1, -0.33], atol=0.12)


def test_a_third_of_the_rows_below_a_detection_limit():
    w, p = np.exp(Z) + 0.2 * U, np.array([0.25, 0.5, 0.75])
    noise = Censored(Normal(0.2), lower=0.65)
    fit = jd.density(np.maximum(w, 0.65), noise)
    np.testing.assert_allclose(fit.quantile(p), stats.lognorm.ppf(p, 1), rtol=0.06)
    # What stands in for a censored value does not matter, and nor does the origin.
    moved = jd.density(np.where(w < 0.65, 0, w) + 1e3, noise.replace(lower=np.float64(1000.65)))
    assert gap(moved.cdf(AT + 1e3), fit.cdf(AT)) < 1e-4
    x = np.linspace(-6, 6, 2401)
    joint = fit.pdf(x) * stats.norm.cdf(0.65, x, 0.2)
    assert fit.posterior(0.0, noise).mean() == pytest.approx(
        float(joint @ x / joint.sum()), abs=1e-3
    )


def test_rounding_above_a_detection_limit_leaves_no_spikes():
    w, x = np.round(2 * (Z + 0.05 * U)) / 2, np.linspace(-0.5, 3, 50)
    fit = jd.density(w, Censored(Normal(0.05), lower=-0.75))
    assert gap(fit.pdf(x), stats.norm.pdf(x)) < 0.08


def test_a_selected_sample_gives_the_population():
    w, noise, x = Z + 0.5 * U, Truncated(Normal(0.5), lower=-0.5), np.linspace(-0.5, 2.5, 31)
    fit = jd.density(w[w > -0.5], noise)
    assert gap(fit.pdf(x) / fit.sf(-0.5), stats.norm.pdf(x) / stats.norm.sf(-0.5)) < 0.1
    recorded = np.linspace(-0.5, 7, 200)
    likelihood = np.exp(fit.log_likelihood(recorded, noise))
    assert np.trapezoid(likelihood, recorded) == pytest.approx(1, abs=2e-3)


def test_counts_that_are_never_zero():
    w = np.random.default_rng(1).poisson(RATE)
    fit = jd.density(w[w > 0], Truncated(Poisson(), lower=1))
    assert fit.mean() == pytest.approx(3, abs=0.2) and w[w > 0].mean() > 3.35


def test_student_t_with_one_df_a_row():
    df = np.random.default_rng(1).integers(3, 12, 4000)
    w = Z + 0.7 * np.random.default_rng(1).standard_t(df) * np.sqrt(1 - 2 / df)
    fit = jd.density(w, StudentT(0.7, df))
    assert gap(fit.cdf(AT - 4), stats.norm.cdf(AT - 4, Z.mean(), Z.std())) < 0.015
    x = np.linspace(-9, 9, 1801)[:, None]
    errors = stats.t.pdf(w[:9], df[:9], x, 0.7 * np.sqrt(1 - 2 / df[:9]))
    expected = np.log(np.sum(fit.pdf(x) * errors, 0) / 100)
    np.testing.assert_allclose(fit.log_likelihood(w, StudentT(0.7, df))[:9], expected, atol=1e-3)
    with pytest.raises(TypeError, match=r"jd\.density"):
        jd.kde(w, StudentT(0.7, df))


def test_a_curve_against_a_rate():
    curve, at = jd.regression(CLAIMS, np.sin(RATE) + 0.3 * E, Poisson(YEARS)), AT[5:30]
    assert np.abs(curve.predict(at) - np.sin(at)).max() < 0.08


@pytest.mark.slow
def test_groups_and_intervals_give_the_plain_fits(rates):
    groups = np.arange(4000) % 2
    _, fits = jd.by_group(jd.density, CLAIMS, Poisson(YEARS), groups=groups)
    plain = jd.density(CLAIMS[1::2], Poisson(YEARS[1::2]))
    assert gap(jax.tree.map(lambda leaf: leaf[1], fits).pdf(AT), plain.pdf(AT)) < 1e-4
    found = jd.interval(
        lambda *rows: jd.density(*rows).mean(), CLAIMS, Poisson(YEARS), refits=20, bias_rate=None
    )
    assert found.estimate == pytest.approx(float(rates.mean()), rel=1e-4)
    assert found.low < RATE.mean() < found.high < found.low + 0.25


def test_impossible_values_are_refused():
    for w, noise in (
        (np.r_[-1, CLAIMS[1:]], Poisson(YEARS)),
        (np.r_[0.5, CLAIMS[1:]], Poisson(YEARS)),
        (np.r_[100, CLAIMS[1:]], Binomial(np.full(4000, 99))),
        (np.r_[-9, np.abs(Z[1:])], Truncated(Normal(0.5), lower=-0.5)),
        (np.r_[-1, CLAIMS[1:]], Claims(YEARS)),
        (np.r_[1, CLAIMS[1:]], Poisson(np.r_[0, YEARS[1:]])),
    ):
        with pytest.raises(ValueError, match="1 impossible"):
            jd.density(w, noise)
    with pytest.raises(ValueError, match="invalid parameter, in 1 rows"):
        jd.density(CLAIMS, Poisson(np.r_[-1, YEARS[1:]]))
    with pytest.raises(TypeError, match="needs a limit"):
        Censored(Normal(1))
    with pytest.raises(TypeError, match=r"jd\.density"):
        jd.kde(CLAIMS, Poisson())


@pytest.mark.slow
@pytest.mark.parametrize("case", ["Poisson", "own", "limits"])
def test_derivatives(x64, case):
    def statistic(t):
        weights, years = jnp.exp(t * E[:200]), YEARS[:200] * jnp.exp(0.3 * t * (1 + U[:200]))
        w, noise = CLAIMS[:200], (Poisson if case == "Poisson" else Claims)(years)
        if case == "limits":
            w = jnp.abs(Z[:200]) * jnp.exp(0.1 * t * U[:200])
            noise = Censored(Truncated(Normal(0.3 + 0.1 * t), lower=-0.01), upper=1.5 + 0.001 * t)
        fit = jd.density(w, noise, weights=weights)
        return fit.cdf(1.0) + fit.posterior(w, noise).mean()[:5].sum()

    slope = jax.jit(jax.value_and_grad(statistic))
    difference = (slope(0.1001)[0] - slope(0.0999)[0]) / 2e-4
    assert slope(0.1)[1] == pytest.approx(float(difference), rel=2e-3)
