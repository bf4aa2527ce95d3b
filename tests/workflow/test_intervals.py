import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats

import jdeconv as jd
from jdeconv._workflow.chance import seed_of
from jdeconv._workflow.resampling import Clusters
from tests.formulas import assert_derivatives

RNG = np.random.default_rng(0)
W, V, KEY = RNG.gamma(2, size=240), RNG.uniform(0.5, 2, 240), jax.random.key(1)


def mean(w, weights=None):
    return jnp.average(w, 0, weights)


def test_the_ends_are_percentiles_of_the_resamples():
    found = jd.interval(mean, W, key=KEY, level=0.9)
    draw = Clusters.of(None, 240).samples(seed_of(KEY), 200).draw
    means = np.array([W[draw(k)[0]].mean() for k in range(1, 201)])
    p = stats.norm.cdf(stats.t.ppf(0.05, 239) * np.sqrt(240 / 239))
    np.testing.assert_allclose(tuple(found), np.quantile(means, [p, 1 - p], method="weibull"), 1e-5)
    np.testing.assert_allclose(
        [found.estimate, found.standard_error], [W.mean(), means.std(ddof=1)], 1e-4
    )
    assert found.standard_error == pytest.approx(stats.sem(W), rel=0.15)
    assert "90% from" in repr(found) and "0 of 216 refits failed" in repr(found)


@hypothesis.given(st.floats(-6, 6), st.floats(-10, 10))
def test_it_follows_units(power, shift):
    moved = np.array(tuple(jd.interval(mean, (W + shift) * 10**power))) / 10**power - shift
    np.testing.assert_allclose(moved, tuple(jd.interval(mean, W)), atol=1e-4)


def test_a_bias_that_falls_with_n_is_found_and_allowed_for():
    def smoothed(w):
        return w.mean() + len(w) ** -0.5

    plain, found = jd.interval(smoothed, W, bias_rate=None), jd.interval(smoothed, W)
    bias = 240**-0.5
    assert found.bias == pytest.approx(bias, rel=1e-3)
    assert found.low == pytest.approx(float(plain.low - bias), rel=1e-4)
    assert found.high == pytest.approx(float(plain.high + bias), rel=1e-4)


def test_clusters_are_drawn_whole():
    labels = RNG.choice(list("abcdefghijklmnopqrstuvwxyz"), 240)
    draw = Clusters.of(labels, 240).samples(seed_of(KEY), 1).draw
    times = pd.Series(np.bincount(draw(1)[0], minlength=240)).groupby(labels)
    assert (times.max() > times.min()).sum() <= 1 and times.max().max() > 1

    effects = dict(zip(np.unique(labels), RNG.normal(size=26), strict=True))
    w = np.array([effects[label] for label in labels])
    expected = np.sqrt(np.sum(pd.Series(w - w.mean()).groupby(labels).sum() ** 2)) / 240
    assert jd.interval(mean, w, clusters=labels).standard_error == pytest.approx(expected, rel=0.15)


def test_a_band_covers_independent_points_at_once():
    table = RNG.normal(size=(240, 20))
    band, each = (jd.interval(mean, table, simultaneous=s, refits=1000) for s in (True, False))
    sidak = stats.norm.ppf((1 + 0.95 ** (1 / 20)) / 2) / 1.96
    assert np.mean(band.high - band.low) / np.mean(each.high - each.low) == pytest.approx(
        sidak, 0.06
    )
    ax = jd.plot(band, x=np.arange(20), ax=Figure().subplots())
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == band.high.max()


def test_failed_refits_are_counted_and_explained():
    def risky(w, limit):
        return jnp.where(jnp.abs(w.mean() - W.mean()) > limit, jnp.nan, w.mean())

    with pytest.warns(UserWarning, match="of 200 refits failed.*NaN"):
        assert 5 < jd.interval(lambda w: risky(w, 0.15), W, bias_rate=None).failed < 40
    with pytest.raises(ValueError, match="most resamples"):
        jd.interval(lambda w: risky(w, 0.01), W)
    both = jax.vmap(lambda limit: jd.interval(lambda w: risky(w, limit), W))(jnp.array([9, 0.01]))
    assert both.status.tolist() == [0, jd.Status.REFITS_FAILED] and np.isnan(both.low[1])
    assert both.low[0] == pytest.approx(float(jd.interval(mean, W).low))


def test_a_fit_names_its_failures_and_a_new_statistic_compiles_nothing(compilations):
    def median(sd):
        return jd.interval(
            lambda w: {"median": jd.kde(w, jd.noise.Normal(sd)).quantile(0.5)}, W, bias_rate=None
        )

    low, high = median(0.3)
    assert low["median"] < stats.gamma.median(2) < high["median"]
    with compilations() as seen:
        median(0.4)
    assert seen == []
    with pytest.warns(UserWarning, match="refits failed.*error variance"):
        median(0.92 * W.std())
    with pytest.raises(ValueError, match=r"^The error variance"):
        median(2.0)


@pytest.mark.slow
def test_a_classical_fit_is_widened_to_cover_the_truth():
    w = np.add.outer([0, 5], stats.norm(0, 0.8 * 2**0.5).ppf(np.arange(0.5, 120) / 120)).ravel()
    noise, truth = jd.noise.Normal(sd=0.8), stats.norm(0, 0.8).pdf(0) / 2

    @jax.jit
    def peak(w):
        fit = jd.kde(w, noise)
        return fit.pdf(0.0), fit.raw_pdf(0.0), fit.bandwidth

    def found(statistic, **options):
        return np.array(tuple(jd.interval(statistic, w, refits=31, **options)))

    bare, wide = found(peak, bias_rate=None), found(peak)
    best = found(lambda w: jd.density(w, noise).pdf(0.0))
    assert np.all((bare[1, :2] < truth) & (truth < wide[1, :2]))
    np.testing.assert_allclose(wide[:, 0], [min(bare[0, 0], best[0]), best[1]], 1e-4)
    assert wide[0, 2] <= bare[0, 2] < bare[1, 2] <= wide[1, 2]
    # The statistic's own cache neither hides the kernel estimate nor keeps its stand-in.
    np.testing.assert_allclose(found(peak), wide, 1e-3)
    np.testing.assert_allclose(found(peak, bias_rate=None), bare, 1e-3)
    assert found(lambda w: jd.kde(w, noise, bandwidth=bare[1, 2]).pdf(0.0))[1] < truth


def test_complete_replicates_share_one_sd_and_a_gap_is_never_overlooked():
    table = W[:, None] + RNG.normal(size=(240, 3))

    def statistic(table, limit=np.inf):
        gaps = jnp.where(table > limit, jnp.nan, table)
        w, noise = jd.noise.from_replicates(gaps, family="normal")
        return jnp.nanmean(w), jnp.min(noise.sd), noise.sd.ndim

    shared = jd.interval(statistic, table, refits=15)
    assert shared.high[2] == 0 and shared.estimate[1] == pytest.approx(3**-0.5, rel=0.1)
    made = jd.interval(lambda table: statistic(table, 6), table, refits=15)
    given = jd.interval(statistic, np.where(table > 6, np.nan, table), refits=15)
    np.testing.assert_allclose(np.array([*made])[:, :2], np.array([*given])[:, :2], 1e-5)


def test_each_row_keeps_its_weight_and_error_size():
    def mismatch(w, noise, weights):
        return jnp.ptp(w / noise.sd) + jnp.ptp(w / weights)

    found = jd.interval(mismatch, pd.Series(W), jd.noise.Normal(sd=W), weights=W, bias_rate=None)
    assert found.high < 1e-6


def test_any_field_of_a_law_follows_its_row():
    class Gained(jd.noise.Observation):
        noise: jd.noise.Noise
        gain: object

    def mismatch(w, law):
        return jnp.ptp(w - law.gain) + jnp.ptp(w - law.noise.sd)

    for batch_size in (None, 10**9):
        found = jd.interval(mismatch, W, Gained(jd.noise.Normal(W), W), batch_size=batch_size)
        assert found.high == 0


def test_one_batch_of_all_refits_gives_the_plain_answer():
    batched = jd.interval(mean, W, batch_size=10**9)
    np.testing.assert_allclose(tuple(batched), tuple(jd.interval(mean, W)), 1e-6)


@pytest.mark.parametrize("options", [{}, {"bias_rate": None}, {"clusters": np.arange(240) // 4}])
def test_a_column_in_the_closure_is_refused(options):
    noise = jd.noise.Normal(sd=V / 4)
    for statistic in (
        lambda w: jd.kde(w, noise, bandwidth=0.5).mean(),
        lambda w: w @ V,
        lambda w: w[V > 1],
    ):
        with pytest.raises(ValueError, match=r"one row fewer.*as a column"):
            jd.interval(statistic, W, **options)
    with pytest.raises(ValueError, match="one row fewer"):
        jax.jit(lambda w: jd.interval(lambda w: w @ V, w, **options))(W)


def test_a_statistic_may_need_jax_arrays():
    found = jd.interval(lambda w: w.at[:].add(1).mean(), W)
    np.testing.assert_allclose(np.array([*found]) - 1, tuple(jd.interval(mean, W)), 1e-5)


def test_ends_stop_only_at_bounds_that_the_statistic_has():
    rare = np.arange(240) < 2
    table = np.c_[rare, ~rare, 100 * ~rare, W - W.mean() + stats.sem(W)]
    jackknife = V[:, None] * (np.arange(240)[:, None] % 30 != np.arange(30)) * 30 / 29
    for options in ({"simultaneous": True}, {"weights": V, "replicate_weights": jackknife}):
        low, high = jd.interval(mean, table, **options)
        assert (low[0], high[1], high[2]) == (0, 1, 100) and low[3] < -0.02
    traced = jax.jit(lambda table: jd.interval(mean, table, **options))(table)
    np.testing.assert_allclose(tuple(traced), (low, high), atol=1e-4)


def test_derivatives(x64):
    assert_derivatives(lambda a: jd.interval(lambda w: jnp.sin(a * w).mean(), W).high, 0.5, 1e-4)


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        ((), {}, "one length"),
        ((W, W[:9]), {}, "one length"),
        (([1.0],), {}, "Too few"),
        ((["a", "b"],), {}, "text"),
        ((W,), {"level": 95}, "level"),
        ((W,), {"level": 1 - 1e-9}, "level.*limit is 0.9999"),
        ((W,), {"refits": 10**8}, "refits.*limit of 100,000"),
        ((W,), {"refits": 1e3}, "refits must be a whole number"),
        ((W,), {"batch_size": 0}, "batch_size must be 1 or more"),
        ((W,), {"replicate_scale": 1}, "needs replicate_weights"),
        ((W,), {"clusters": np.zeros(240)}, "Too few"),
        ((W,), {"clusters": [1, 2]}, "clusters has shape"),
        ((W,), {"replicate_weights": np.ones((240, 4))}, "needs weights"),
        ((W,), {"weights": V, "replicate_weights": np.ones((4, 240))}, "240 rows"),
        ((W,), {"weights": V, "replicate_weights": -np.ones((240, 4))}, "negative"),
    ],
)
def test_refusals(columns, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        jd.interval(mean, *columns, **options)


def test_under_jit_failures_stay_out_of_a_shared_gradient():
    def high(a, limit):
        def risky(w):
            return jnp.where(jnp.abs(w.mean() - W.mean()) > limit, jnp.nan, a * w.mean())

        return jd.interval(risky, W).high

    def total(a):
        """No refit fails, some do, and all do. Each end is proportional to a."""
        ends = jax.vmap(high, (None, 0))(a, jnp.array([9, 0.15, -1]))
        return jnp.nansum(ends), ends

    slope, ends = jax.jit(jax.grad(total, has_aux=True))(1.0)
    assert ends[0] == pytest.approx(float(jd.interval(mean, W).high)) and np.isnan(ends[2])
    assert slope == pytest.approx(float(ends[0] + ends[1]), rel=1e-5)


def test_a_domain_needs_a_statistic_that_uses_its_weights():
    w, ones = np.random.default_rng(0).normal(size=200), np.ones(200)
    with pytest.raises(ValueError, match="not with their weights"):
        jd.interval(lambda w, weights: np.median(w), w, weights=ones, by=w > 0, refits=19)


def test_rows_of_weight_0_add_no_degrees_of_freedom():
    w, stratum = np.random.default_rng(0).normal(size=300), np.arange(300) // 10
    design = {"strata": stratum, "clusters": np.arange(300) % 2, "weights": 1.0 * (stratum < 2)}
    found = jd.interval(lambda w, weights: w @ weights, w, bias_rate=None, **design)
    assert (found.high - found.estimate) / found.standard_error == pytest.approx(4.30, abs=0.01)


def test_shares_with_a_rare_label_stop_at_0_and_1():
    labels = pd.Series(["a"] * 298 + ["b"] * 2)
    with pytest.warns(UserWarning, match="refits failed"):
        low, high = jd.interval(lambda y: y.value_counts(normalize=True), labels, refits=40)
    assert low.min() >= 0 and high.max() <= 1
