"""`long_run_mean`, against simulated truths and against its model written out in float64."""

import hypothesis
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from matplotlib import figure
from scipy import special, stats

import jdeconv as jd
from benchmarks.likelihood import nci
from benchmarks.likelihood.recalls import LEVELS, Design, two_peaked
from jdeconv._laws.replicates import Replicates
from jdeconv._likelihood.long_run.table import Table
from tests.formulas import gap

# Each length of table is compiled, so nearly all have this one.
N = 1000
EPISODIC = Design(logit=0.5, correlation=0.6, shift=-0.3, second=0.8)
RECALLS, USUAL = EPISODIC.draw(np.random.default_rng(0), N)
Z = np.random.default_rng(1).normal(size=(5, N, 1))
X, U = Z[0], np.hstack(Z[1:3])


def near(expected, **tolerance):
    return pytest.approx(float(expected), **tolerance)


@pytest.fixture(scope="module")
def fit():
    return jd.long_run_mean(RECALLS)


def test_draws_hold_the_percentiles(fit):
    found = fit.draws(jax.random.key(0), 200).quantile(LEVELS)
    assert np.all(np.abs(np.median(found, 0) - fit.quantile(LEVELS)) < 0.5 * found.std(0))
    errors = (fit.quantile(LEVELS) - EPISODIC.percentiles(100_000)) / found.std(0)
    assert np.abs(errors).max() < 3 and np.all(found.std(0) < 0.15 * found.mean(0))


def with_covariates():
    """Recalls, a table of covariates that move how often and how much, and the long-run means."""
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"age": 50 + 10 * Z[3, :, 0], "sex": rng.choice(["f", "m"], N)})
    male = (table["sex"] == "m").to_numpy()[:, None]
    x, chance = 0.2 * X + 0.3 * Z[3] + 0.8 * male, special.expit(1 + Z[4] + Z[3] - male)
    matrix = np.exp(x + 0.4 * U) * (rng.uniform(size=U.shape) < chance)
    return matrix, table, (chance * np.exp(x + 0.08))[:, 0]


@pytest.mark.parametrize(
    ("design", "tolerance"),
    [
        (Design(), 0.05),
        (Design(power=0.5, mean=14, sd=2.2, error=2.8), 0.04),
        (Design(shape=two_peaked, sd=0.6, error=0.4), 0.08),
        (Design(growth=-0.3), 0.05),
        (EPISODIC, 0.12),
    ],
)
def test_percentiles_of_the_long_run_mean(design, tolerance):
    rng = np.random.default_rng(3)
    found = [jd.long_run_mean(design.draw(rng, N)[0]).quantile(LEVELS) for _ in range(3)]
    np.testing.assert_allclose(np.mean(found, 0), design.percentiles(50_000), rtol=tolerance)


def test_clean_data_give_the_plain_models_answer():
    matrix = Design().draw(np.random.default_rng(4), N)[0]
    found = jd.long_run_mean(matrix)
    np.testing.assert_allclose(found.quantile(LEVELS), nci.percentiles(matrix, LEVELS), rtol=0.015)
    assert found.power < 0.1 and found.correlation == 0 and "power=" in repr(found)


AWKWARD = {
    "signed": (X + 0.7 * U, X),
    "far from 0": (2.45e6 + 10 * X + 7 * U, 2.45e6 + 10 * X),
    "an outlier": (np.r_[[[1e9, 1.0]], np.exp(0.4 * X + 0.3 * U)[1:]], np.exp(0.4 * X + 0.045)),
    "whole servings": (np.round(3 * np.exp(0.4 * X + 0.4 * U)), 3 * np.exp(0.4 * X + 0.08)),
    "heavy-tailed errors": (20 + X + 0.7 * U * np.abs(Z[3]), 20 + X),
    "no error": (np.exp(0.5 * X + 0 * U), np.exp(0.5 * X)),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_but_ordinary_tables(name):
    matrix, usual = AWKWARD[name]
    found = jd.long_run_mean(matrix).cdf(np.quantile(usual, LEVELS))
    np.testing.assert_allclose(found, LEVELS, atol=0.04)


def test_it_is_one_proper_distribution(fit):
    x, p = np.geomspace(1e-3, 2e3, 4001), np.array([1e-4, 0.01, 0.5, 0.99])
    pdf, cdf = np.asarray(fit.pdf(x), float), np.asarray(fit.cdf(x))
    assert np.trapezoid(pdf, x) == near(1, abs=1e-4) and np.all(np.diff(cdf) >= 0)
    assert np.trapezoid(x * pdf, x) == near(fit.mean(), rel=1e-3)
    assert np.trapezoid((x - fit.mean()) ** 2 * pdf, x) == near(fit.var(), rel=1e-2)
    np.testing.assert_allclose(fit.cdf(fit.quantile(p)), p, rtol=1e-3)
    np.testing.assert_allclose(fit.sf(x), 1 - cdf, atol=1e-5)
    ends = np.array([-np.inf, -1, 0, np.inf, np.nan])
    np.testing.assert_array_equal(fit.cdf(ends), [0, 0, 0, 1, np.nan])
    np.testing.assert_array_equal(fit.pdf(ends), [0, 0, 0, 0, np.nan])


class Formula:
    """The fitted model with a normal X, in float64, summed over a fine grid of X by η."""

    def __init__(self, model):
        self.at = at = jax.tree.map(lambda leaf: np.asarray(leaf, float), model.at)
        self.centre, self.unit = float(model.coding.logarithm.centre), float(model.coding.spread)
        self.power, r = np.logaddexp(0, 20 * at.power) / 20, np.tanh(at.correlation)
        xi, zeta = np.linspace(-6, 6, 241)[:, None, None], np.linspace(-6, 6, 241)[:, None]
        self.prior = (stats.norm.pdf(xi) * stats.norm.pdf(zeta, r * xi, (1.06 - r**2) ** 0.5))[
            ..., 0
        ]
        x = at.mean + np.exp(at.log_sd) * xi * (1 + (0.7 * 0.217) ** 2) ** 0.5
        level = x / np.hypot(1, x / 4)
        sd = np.exp(at.log_error + at.error_trend[0] * level + at.error_trend[1] * (level**2 - 0.5))
        wide = special.expit(at.wide_logit)
        self.kinds = [(1 - wide, sd), (wide, sd * (1 + np.exp(at.wide_excess)))]
        self.x = x + at.shifts - at.shifts.mean()
        eta = at.logit + np.exp(at.log_logit_sd) * zeta + at.logit_shifts - at.logit_shifts.mean()
        self.chance = special.expit(eta)
        errors = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
        amount = sum(
            share * special.inv_boxcox(self.unit * (self.x + sd * u), self.power) / len(errors)
            for share, sd in self.kinds
            for u in errors
        )
        self.usual = self.centre * np.mean(self.chance * amount, -1)

    def likelihood(self, row):
        y = np.where(row > 0, row, 1) / self.centre
        t, slope = special.boxcox(y, self.power) / self.unit, y**self.power
        amounts = sum(
            share * np.where(row > 0, slope * stats.norm.pdf(t, self.x, sd), 1).prod(-1)
            for share, sd in self.kinds
        )
        return amounts * np.where(
            row > 0, self.chance, np.where(row == 0, 1 - self.chance, 1)
        ).prod(-1)


def test_likelihood_and_posterior_match_the_formula(fit):
    changes = {"shape": np.zeros(14, "f"), "error_trend": np.array([0.1, -0.02], "f")}
    changes |= {"wide_logit": np.float32(-2), "logit_shifts": np.array([0.3, 0], "f")}
    model = fit.model.replace(at=fit.model.at._replace(**changes))
    rows = np.array([[0, 0], [0, 30], [90, 150], [20, np.nan], [np.nan, np.nan]])
    formula, posterior = Formula(model), fit.replace(model=model).posterior(np.resize(rows, (N, 2)))
    subjects = model.coding.subjects(Table.of(Replicates.of(rows), None, None))[0]
    found = jax.jit(jax.vmap(model.log_likelihood))(subjects)
    means, sds, medians = posterior.mean(), posterior.std(), posterior.quantile(0.5)
    for i, row in enumerate(rows):
        joint = formula.prior * formula.likelihood(row) / formula.prior.sum()
        assert found[i] == near(np.log(joint.sum()), abs=0.02)
        mean = np.average(formula.usual, weights=joint)
        assert means[i] == near(mean, rel=0.01)
        assert sds[i] ** 2 == near(np.average((formula.usual - mean) ** 2, weights=joint), rel=0.05)
        assert np.average(formula.usual < medians[i], weights=joint) == near(0.5, abs=0.01)


def test_posteriors_are_calibrated_and_agree(fit):
    posterior = fit.posterior(RECALLS)
    low, high = posterior.interval(0.8)
    assert np.mean((low < USUAL) & (high > USUAL)) == near(0.8, abs=0.05)
    assert posterior.mean().mean() == near(fit.mean(), rel=0.01)
    np.testing.assert_allclose(posterior.cdf(low), 0.1, atol=2e-4)
    np.testing.assert_allclose(posterior.sf(high), 0.1, atol=2e-4)
    x, weights = posterior.quadrature()
    np.testing.assert_allclose((weights * x).sum(1), posterior.mean(), rtol=1e-4)
    draws = posterior.sample(jax.random.key(0))
    assert stats.kstest(np.asarray(posterior.cdf(draws)), "uniform").pvalue > 0.01
    below = posterior.cdf(np.array([[19.9], [20.1]]))
    assert gap(posterior.pdf(20.0), (below[1] - below[0]) / 0.2) < 0.01
    with pytest.raises(ValueError, match="each of the 1000 rows"):
        posterior.cdf([1.0, 2.0])
    with pytest.raises(ValueError, match="fit's 2 columns"):
        fit.posterior(RECALLS[:, 0])
    with pytest.raises(ValueError, match="values at or below 0"):
        fit.posterior(-RECALLS)
    with pytest.raises(TypeError, match="had none"):
        fit.posterior(RECALLS, covariates=X)


def test_an_occasion_gives_its_own_level(fit):
    first, second = (jd.long_run_mean(RECALLS, occasion=k).mean() for k in (0, 1))
    assert np.log(second / first) == near(EPISODIC.shift, abs=0.07)
    assert (first + second) / 2 == near(fit.mean(), rel=1e-3)


@hypothesis.settings(max_examples=4)
@hypothesis.given(st.floats(-6, 6), st.integers(0, 99))
def test_units_order_weights_and_absent_rows(fit, exponent, seed):
    order, unit = np.random.default_rng(seed).permutation(N + 9), 10.0**exponent
    matrix = np.r_[unit * RECALLS, np.resize([-1, np.inf, np.nan], (9, 2))][order]
    found, x = jd.long_run_mean(matrix, weights=7.0 * (order < N)), np.linspace(1, 150, 50)
    assert gap(unit * found.pdf(unit * x), fit.pdf(x)) < 2e-4


def test_signed_data_may_be_shifted():
    here, far = (jd.long_run_mean(X + U - shift).cdf(LEVELS - shift) for shift in (0, 1e6))
    np.testing.assert_allclose(far, here, atol=1e-4)


def test_weights_undo_a_biased_sample():
    matrix, usual = Design().draw(np.random.default_rng(5), 2 * N)
    chances = np.where(usual > np.median(usual), 0.7, 0.25)
    kept = np.random.default_rng(6).uniform(size=2 * N) < chances
    weighted, plain = (jd.long_run_mean(matrix[kept], weights=v) for v in (1 / chances[kept], None))
    assert weighted.cdf(np.median(usual)) == near(0.5, abs=0.05)
    assert plain.cdf(np.median(usual)) < 0.38


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (RECALLS[:, 0], {}, "two replicates"),
        (RECALLS.T, {}, "rows the subjects"),
        (RECALLS[:0], {}, "no rows"),
        (np.where(RECALLS == 0, -np.inf, RECALLS), {}, "before the logarithm"),
        (np.where(U > 2.5, -999, RECALLS), {}, "codes for a missing value"),
        (RECALLS * [1, np.nan], {}, "Too few replicates"),
        (0 * RECALLS, {}, "Too few replicates"),
        (3 + 0 * RECALLS, {}, "constant"),
        (RECALLS, {"weights": X}, "negative"),
        (RECALLS, {"weights": 0 * X}, "Too few"),
        (RECALLS, {"weights": X[1:]}, "length"),
        (RECALLS, {"occasion": 2}, "occasion"),
        (pd.DataFrame(RECALLS), {"covariates": pd.Series(USUAL).sort_values()}, "indexes"),
    ],
)
def test_refusals(matrix, options, message):
    with pytest.raises(ValueError, match=message):
        jd.long_run_mean(matrix, **options)


@pytest.mark.slow
def test_covariates_move_how_often_and_how_much():
    matrix, table, usual = with_covariates()
    found = jd.long_run_mean(matrix, covariates=table)
    np.testing.assert_allclose(found.cdf(np.quantile(usual, LEVELS)), LEVELS, atol=0.035)
    # With no recalls, the posteriors are the laws given the covariates, which average to the fit.
    given = found.posterior(np.nan * matrix, covariates=table[["sex", "age"]])
    assert gap(given.cdf(found.quantile(LEVELS)[:, None]).mean(1), LEVELS) < 0.005
    informed, blind = found.posterior(matrix, covariates=table), jd.long_run_mean(matrix)
    misses = [np.mean((p.mean() - usual) ** 2) for p in (informed, blind.posterior(matrix))]
    assert misses[0] < 0.6 * misses[1]


@pytest.mark.slow
def test_inside_an_interval_with_replicate_weights(fit):
    groups = np.arange(N)[:, None] % 8 != np.arange(8)
    found = jd.interval(
        lambda table, weights: jd.long_run_mean(table, weights=weights).mean(),
        RECALLS,
        weights=np.ones(N),
        replicate_weights=groups * 8 / 7,
        bias_rate=None,
    )
    assert found.estimate == near(fit.mean(), rel=1e-4) and found.failed == 0
    assert found.low < USUAL.mean() < found.high
    assert 0.5 < found.standard_error / stats.sem(np.nanmean(RECALLS, 1)) < 2


@pytest.mark.slow
def test_under_jit_and_vmap_a_failure_stays_alone(fit):
    def summary(matrix):
        found = jd.long_run_mean(matrix)
        return found.quantile(LEVELS), found.status

    found, status = jax.jit(jax.vmap(summary))(np.stack([RECALLS, np.inf + RECALLS]))
    assert status.tolist() == [0, jd.Status.REPLICATES_NOT_FINITE] and np.isnan(found[1]).all()
    np.testing.assert_allclose(found[0], fit.quantile(LEVELS), rtol=2e-4)


@pytest.mark.slow
def test_the_derivative_and_float32():
    few = slice(250)
    single = jd.long_run_mean(RECALLS, weights=np.arange(N) < 250).quantile(0.5)

    def median(a):
        matrix = RECALLS[few] * (1 + a * U[few])
        return jd.long_run_mean(matrix, weights=1 + a * X[few]).quantile(0.5)

    with jax.enable_x64():
        both = jax.jit(lambda a: jax.jvp(median, (a,), (1.0,)))
        (low, _), (middle, slope), (high, _) = jax.device_get([both(a) for a in (-1e-4, 0.0, 1e-4)])
    assert slope == near((high - low) / 2e-4, rel=1e-3)
    assert middle.dtype == np.float64 and single == near(middle, rel=1e-4)


def test_the_plot_of_a_table():
    axes = figure.Figure().subplots(1, 3)
    table = pd.DataFrame(np.exp(0.5 * X + 0.3 * U) * [1, 0.8], columns=["first", "second"])
    table.iloc[X[:, 0] < -1, 1] = np.nan
    assert jd.plot(table, ax=axes, weights=1 + X**2) is axes
    pooled, means = axes[0].lines[1].get_ydata(), axes[2].lines[0].get_ydata()
    assert pooled[-1] > 3 * pooled[0] and means[1] / means[0] == near(0.8, abs=0.05)
    assert [label.get_text() for label in axes[2].get_xticklabels()] == ["first", "second"]
    with pytest.raises(ValueError, match="three Axes"):
        jd.plot(table, ax=axes[0])
