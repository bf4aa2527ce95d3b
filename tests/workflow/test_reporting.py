import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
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


def test_plots_draw_the_fit():
    axes = Figure().subplots(3)
    fit = jd.kde(W, NOISE)
    estimate, _, blurred = jd.plot(fit, w=W, noise=NOISE, ax=axes[0]).lines
    assert gap(estimate.get_ydata(), fit.pdf(estimate.get_xdata())) < 1e-6
    x = np.linspace(-9, 9, 901)
    expected = stats.norm.pdf(blurred.get_xdata()[:, None], x, 0.5) @ fit.pdf(x) * 0.02
    assert gap(blurred.get_ydata(), expected) < 5e-3

    curve = jd.kernel_regression(W, np.sin(W), NOISE, bandwidth=0.3, degree=0)
    (line,) = jd.plot(curve, ax=axes[1]).lines
    assert gap(line.get_xdata()[[0, -1]], [W.min(), W.max()]) < 1e-4

    tuned = jd.tune(lambda h: h**4 + 1 / h, bounds=(0.1, 10))
    assert jd.plot(tuned, ax=axes[2]).lines[1].get_xdata()[-1] == tuned.bandwidth


def drawn(fit, **options):
    ax = jd.plot(fit, ax=Figure().subplots(), **options)
    return {line.get_label(): line.get_ydata() for line in ax.lines}, ax.patches


def test_a_plot_follows_the_weights():
    fit, x, times = jd.kde(W, NOISE), np.linspace(-4, 4, 300), 2 * (W > 0) + (W < -1)
    sd = np.where(W > 0, 0.8, 0.1)
    lines, (bars,) = drawn(fit, w=W, noise=jd.noise.Normal(sd), weights=times, x=x)
    masses, edges = np.histogram(W, bars.get_data().edges, weights=times / times.sum())
    np.testing.assert_allclose(bars.get_data().values, masses / np.diff(edges))
    assert (
        gap(lines["ignoring the error"], jd.kde(W, jd.noise.Exact(), weights=times).pdf(x)) < 1e-3
    )
    z = np.linspace(-9, 9, 901)
    parts = [stats.norm.pdf(x[:, None], z, s) @ fit.pdf(z) * 0.02 for s in (0.8, 0.1)]
    assert (
        gap(
            lines["estimate plus error"],
            np.average(parts, 0, [times[W > 0].sum(), times[W <= 0].sum()]),
        )
        < 0.03
    )


def test_a_plot_leaves_out_what_is_on_another_scale():
    fit = jd.kde(W, NOISE)
    lines, _ = drawn(jd.back_transform(fit), w=np.exp(W), noise=NOISE)
    assert list(lines) == ["estimate of X", "ignoring the error"]
    lines, bars = drawn(jd.frozen(fit), w=W, noise=jd.noise.Observation())
    assert list(lines) == ["estimate of X"] and not bars


def test_a_plot_of_data_that_are_half_zeros():
    x = np.linspace(-6, 6, 300)
    naive = drawn(jd.kde(W, NOISE), w=np.r_[W, np.zeros(200)], x=x)[0]["ignoring the error"]
    assert abs(x[naive.argmax()]) < 0.1 and np.trapezoid(naive, x) == pytest.approx(1, abs=0.01)
