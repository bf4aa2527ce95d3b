import jax
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from scipy import stats

import jdeconv as jd
from jdeconv._workflow.plot_densities import ignoring_the_error
from tests.formulas import bimodal, gap
from tests.workflow.samples import FOLDER

W, NOISE, X = bimodal(200), jd.noise.Normal(sd=0.5), np.linspace(-3, 3, 300)


@pytest.fixture
def ax():
    return Figure().subplots()


def saved(name):
    return jd.load(FOLDER / f"{name}.npz")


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
    naive = lines["ignoring the error"]
    assert np.average(x, weights=naive) == pytest.approx(np.average(W, weights=times), abs=0.1)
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


def test_the_estimate_that_ignores_the_error_has_the_best_bandwidth_for_a_normal_law():
    w = stats.norm.ppf((np.arange(5000) + 0.5) / 5000)
    expected = stats.norm.pdf(X, 0, np.hypot(1, 1.06 * 5000**-0.2))
    assert gap(ignoring_the_error(w, np.full(5000, 1 / 5000), X), expected) < 3e-3


def test_a_first_plot_compiles_only_the_density_and_the_error(ax, compilations):
    fit = saved("density")
    with compilations() as seen:
        jd.plot(fit, w=W, noise=NOISE, x=np.linspace(-3, 3, 300), ax=ax)
    assert set(seen) <= {"jit(_pdf)", "jit(_cdf)"} and len(seen) <= 2


def test_groups_are_overlaid_under_their_own_labels(ax):
    fits = saved("stack")
    jd.plot((np.array([r"$5^ to $\x", "_other", "failed"]), fits), x=X, color=list("rgb"), ax=ax)
    assert [line.get_color() for line in ax.lines] == ["r", "g"]
    assert gap(ax.lines[1].get_ydata(), fits[1].pdf(X)) < 1e-6
    jd.plot({7: fits[0]}, x=X, ax=ax).figure.canvas.draw()
    texts = [text.get_text() for text in ax.legend().get_texts()]
    assert texts == [r"\$5^ to \$\x", "\N{ZERO WIDTH SPACE}_other", "7"]
    with pytest.raises(ValueError, match="2 entries, but there are 3"):
        jd.plot(fits, label=["a", "b"], ax=ax)
    with pytest.raises(ValueError, match="succeeded"):
        jd.plot(fits[2], ax=ax)
    with pytest.raises(TypeError, match="interval"):
        jd.plot(fits[0], x=X, band=0.9, ax=ax)


@pytest.mark.slow
def test_draws_make_a_band_in_the_colour_of_their_fit(ax):
    fit = saved("density")
    draws = fit.draws(jax.random.key(0), 400)
    jd.plot(fit, x=X, color="r", ax=ax)
    jd.plot(saved("stack")[1], x=X, color="g", ax=ax)
    (band,) = jd.plot(draws, x=X, ax=ax).collections
    assert len(ax.lines) == 2 and tuple(band.get_facecolor()[0, :3]) == to_rgb("r")
    corners = band.get_paths()[0].vertices
    expected = np.quantile(draws.pdf(X)[:, 150], [0.025, 0.975])
    np.testing.assert_allclose(np.sort(corners[corners[:, 0] == X[150], 1]), expected, 1e-5)
    jd.plot(fit, x=X, band=0.95, label="again", ax=ax)
    np.testing.assert_array_equal(ax.collections[1].get_paths()[0].vertices, corners)


def test_each_row_has_its_own_error_bar():
    w, sd = np.linspace(-1, 1, 30), np.linspace(0.1, 0.4, 30)
    for name in ("kernel_density", "kernel_curve"):
        ax = jd.plot(saved(name), w=w, y=w, noise=jd.noise.Normal(sd), x=X, ax=Figure().subplots())
        ends = np.array(ax.collections[0].get_segments())[..., 0]
        np.testing.assert_allclose(ends, np.c_[w - sd, w + sd], atol=1e-6)
