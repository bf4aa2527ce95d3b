"""A point mass in the prior, and what posteriors say about many effects."""

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import stats

import jdeconv as jd
from benchmarks import effects

matplotlib.use("agg")
CELL = effects.Cell(2000, effects.PRIORS[3], 0.5, 3000)
X, W, SD = effects.draw(CELL, 0)
NOISE = jd.noise.Normal(sd=SD)


@pytest.fixture(scope="module")
def fit():
    return jd.density(W, NOISE, point_mass=0)


@pytest.fixture(scope="module")
def posterior(fit):
    return fit.posterior(pd.Series(W, [f"g{k}" for k in range(len(W))]), NOISE)


def test_the_fit_is_one_distribution_with_a_jump(fit):
    null, x = float(fit.null_share), np.linspace(-500, 500, 1_000_001)
    pdf = np.asarray(fit.pdf(x), float) / 1000
    assert 0.47 < null < 0.65
    assert pdf.sum() == pytest.approx(1 - null, abs=1e-4)
    assert fit.cdf(0.0) - fit.cdf(-1e-6) == pytest.approx(null, abs=1e-4)
    assert fit.cdf(0.0) + fit.sf(0.0) == pytest.approx(1)
    assert fit.mean() == pytest.approx(pdf @ x, abs=1e-3)
    assert fit.var() == pytest.approx(pdf @ x**2 - (pdf @ x) ** 2, rel=1e-3)
    assert fit.quantile(0.6) == 0
    np.testing.assert_allclose(fit.cdf(fit.quantile([0.05, 0.99])), [0.05, 0.99], atol=1e-4)


@pytest.mark.parametrize("rows", [20, len(W)], ids=["row by row", "shared points"])
def test_posteriors_agree_with_a_dense_sum(fit, rows):
    found = fit.posterior(W[:rows], jd.noise.Normal(sd=SD[:rows]))[:20]
    x = np.arange(-25 + 5e-4, 25, 1e-3)[:, None]
    joint = np.asarray(fit.pdf(x), float) * stats.norm.pdf(W[:20], x, SD[:20]) / 1000
    null = float(fit.null_share) * stats.norm.pdf(W[:20], 0, SD[:20])
    total = joint.sum(0) + null
    joint, null = joint / total, null / total
    mean, below, above = (np.sum(joint * values, 0) for values in (x, x < 0, x > 0))
    expected = {
        "log_likelihood": np.log(total),
        "mean": mean,
        "std": np.sqrt(np.sum(joint * x**2, 0) - mean**2),
        "null_probability": null,
        "false_sign_rate": null + np.minimum(below, above),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(found, name)(), values, atol=1e-4, err_msg=name)
    np.testing.assert_allclose(found.cdf(0.0), below + null, atol=1e-4)
    np.testing.assert_allclose(found.sf(6.0), np.sum(joint * (x > 6), 0), rtol=0.02, atol=1e-12)
    np.testing.assert_allclose(found.pdf(x[26_000]), 1000 * joint[26_000], atol=1e-4)
    np.testing.assert_array_equal(found.quantile(below + null / 2), 0)
    np.testing.assert_allclose(found.cdf(found.quantile(below / 2)), below / 2, atol=1e-4)


def test_it_comes_near_the_bayes_rule_and_keeps_its_false_sign_rate(posterior):
    means, rates = np.asarray(posterior.mean()), np.asarray(posterior.false_sign_rate())
    assert effects.regret(CELL, W, SD, means) < 0.01
    found = np.asarray(posterior.discoveries(0.1))
    assert rates[found].mean() <= 0.1 < np.append(rates[found], rates[~found].min()).mean()
    assert rates[found].max() <= rates[~found].min()
    assert np.mean(np.sign(means[found]) != np.sign(X[found])) < 0.12


def test_nulls_alone_give_no_discovery():
    w = W - X
    assert not jd.density(w, NOISE, point_mass=0).posterior(w, NOISE).discoveries(0.1).any()


@given(shift=st.floats(-100, 100), log_scale=st.floats(-10, 10))
def test_units_and_row_order_do_not_matter(fit, shift, log_scale):
    scale = np.exp(log_scale)
    noise = jd.noise.Normal(sd=SD[::-1] * scale)
    moved = jd.density((W[::-1] + shift) * scale, noise, point_mass=shift * scale)
    assert moved.null_share == pytest.approx(float(fit.null_share), abs=1e-3)
    assert moved.cdf((shift - 1) * scale) == pytest.approx(float(fit.cdf(-1.0)), abs=2e-4)


def test_exact_rows_are_null_or_not_and_vague_ones_get_the_prior(fit):
    found = fit.posterior([0, 0.2, np.nan], jd.noise.Normal(sd=[0, 0, np.inf]))
    np.testing.assert_allclose(found.null_probability(), [1, 0, fit.null_share], atol=1e-6)
    np.testing.assert_allclose(found.false_sign_rate()[:2], [1, 0])
    expected = np.log(fit.null_share), fit.logpdf(0.2), 0
    np.testing.assert_allclose(found.log_likelihood(), expected, atol=1e-4)


def test_draws_and_rank_intervals_agree(posterior):
    some = posterior[np.flatnonzero(np.abs(W) > 4 * SD)[:40]]
    draws = np.asarray(some.sample(jax.random.key(0), 1000))
    assert np.all(np.abs(draws.mean(0) - some.mean()) < 4 * some.std() / 1000**0.5)
    simulated = np.quantile(stats.rankdata(draws, axis=1), [0.05, 0.95], axis=0)
    assert np.abs(np.array(some.rank_interval(0.9)) - simulated).mean() < 0.7


def test_exact_rows_have_exact_ranks(fit):
    found = fit.posterior([3.0, -1, 2, 2], jd.noise.Normal(sd=np.zeros(4))).rank_interval(0.9)
    np.testing.assert_array_equal(found, [[4, 1, 2, 2], [4, 1, 3, 3]])


def test_rows_can_be_picked_and_keep_their_labels(posterior):
    frame = posterior[W > 6].to_frame()
    assert list(frame.index) == [f"g{k}" for k in np.flatnonzero(W > 6)]
    np.testing.assert_array_equal(frame["mean"], posterior.mean()[W > 6])
    assert posterior[-1].mean().shape == () and posterior[-1].mean() == posterior.mean()[-1]
    with pytest.raises(IndexError):
        posterior[len(W)]
    with pytest.raises(ValueError, match="different indexes"):
        posterior[pd.Series(W > 6)]


def test_posteriors_work_on_the_original_scale(fit):
    noise, x = jd.noise.Normal(sd=SD[:20]), np.arange(-25 + 5e-4, 25, 1e-3)[:, None]
    logs, ratios = fit.posterior(W[:20], noise), jd.back_transform(fit).posterior(W[:20], noise)
    np.testing.assert_allclose(ratios.quantile(0.9), np.exp(logs.quantile(0.9)), rtol=1e-5)
    np.testing.assert_allclose(ratios.sf(2.0), logs.sf(np.log(2)), atol=1e-5)
    np.testing.assert_array_equal(ratios.false_sign_rate(), logs.false_sign_rate())
    joint = np.asarray(fit.pdf(x), float) * stats.norm.pdf(W[:20], x, SD[:20]) / 1000
    mean = np.sum(joint * np.exp(x), 0) / np.exp(logs.log_likelihood()) + logs.null_probability()
    np.testing.assert_allclose(jd.back_transform(logs).mean(), mean, rtol=2e-3)


def test_plots_show_the_point_mass_and_the_shrinkage(fit, posterior):
    _, (left, right) = pyplot.subplots(1, 2)
    assert (
        f"point mass of {fit.null_share:.0%}"
        in jd.plot(fit, ax=left).get_legend_handles_labels()[1]
    )
    dots = jd.plot(posterior[:20], ax=right).collections[-1].get_offsets()
    np.testing.assert_allclose(dots, np.c_[W[:20], posterior.mean()[:20]], atol=1e-5)


def test_bad_arguments_are_refused(fit, posterior):
    with pytest.raises(TypeError, match="point mass has no density"):
        jd.to_numpyro(fit)
    with pytest.raises(ValueError, match="point_mass must be a finite"):
        jd.density(W, NOISE, point_mass=np.nan)
    with pytest.raises(ValueError, match="point_mass must be one number"):
        jd.density(W, NOISE, point_mass=[0, 1])
    with pytest.raises(ValueError, match="level must be a probability"):
        posterior.discoveries(5)
