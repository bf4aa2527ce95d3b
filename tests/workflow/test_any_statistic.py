"""`interval` hands a statistic the user's own containers, and keeps the labels of its result."""

import threading

import astropy.units as u
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from astropy.table import Table
from scipy import stats

import jdeconv as jd
from jdeconv._workflow import stand_in
from jdeconv._workflow.chance import below, seed_of

RNG = np.random.default_rng(0)
W, SITE = RNG.gamma(2, size=240), RNG.choice(["north", "south", "west"], 240)
TABLE = pd.DataFrame({"w": W, "site": pd.Categorical(SITE), "name": SITE}, RNG.permutation(240))


def interval(*arguments, **options):
    return jd.interval(*arguments, refits=19, **options)


def same(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(np.array([*found], float), np.array([*expected], float), tolerance)


MEAN = interval(np.mean, W)
CONTAINERS = {
    "list": (list(W), lambda w: sum(w) / len(w)),
    "tuple": (tuple(W), lambda w: sum(w) / len(w)),
    "Series": (TABLE.w, lambda w: w.describe()["mean"]),
    "DataFrame": (TABLE, lambda t: t.w[t.site.cat.codes >= 0][t.name.str.len() > 0].mean()),
    "polars Series": (pl.Series(W), lambda w: w.drop_nulls().mean()),
    "polars table": (pl.DataFrame({"w": W, "site": SITE}), lambda t: t["w"].mean()),
    "Arrow array": (pa.chunked_array([W[:9], W[9:]]), lambda w: np.mean(w.to_pylist())),
    "Arrow table": (pa.table({"w": W, "site": SITE}), lambda t: t["w"].to_numpy().mean()),
    "astropy": (W * u.km, lambda w: w.to(u.m).mean().value / 1000),
    "astropy table": (Table({"w": W, "site": SITE}), lambda t: t["w"].mean()),
    "pint": (pint.Quantity(W, "km"), lambda w: w.mean()),
    "xarray": (xr.DataArray(W, {"row": np.arange(240)}), lambda w: w.mean("row")),
    "masked": (np.ma.masked_less(np.c_[W, -W], 0), lambda w: w.mean()),
    "dict": ({"w": W, "site": list(SITE)}, lambda d: d["w"].mean() + 0 * d["site"].count("")),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_the_statistic_gets_the_container_it_was_given(kind):
    (column, statistic), kinds = CONTAINERS[kind], set()
    same(interval(lambda x: kinds.add(type(x)) or statistic(x), column), MEAN)
    assert kinds == {type(column)}


@pytest.mark.parametrize("kind", ["list", "Series", "polars Series", "Arrow array", "pint"])
def test_one_written_for_arrays_gets_arrays(kind):
    same(interval(lambda w: w[:, None].mean(), CONTAINERS[kind][0]), MEAN)
    same(interval(lambda w: w.at[:].add(0).mean(), CONTAINERS[kind][0]), MEAN, 1e-5)


def test_a_statistic_that_writes_to_its_columns_changes_nothing():
    def careless(w, table):
        w -= 1
        table["w"] += 1
        return np.mean(w + table.w) / 2

    w, table = W.copy(), TABLE.copy()
    same(interval(careless, w, table), MEAN)
    assert np.array_equal(w, W) and table.equals(TABLE)


def test_repeated_rows_do_not_multiply_in_a_join_and_labels_that_matter_are_kept():
    def joined(table):
        return table.join(table.w.rename("copy"))["copy"].mean()

    same(interval(joined, TABLE), MEAN)
    same(interval(lambda table: TABLE.w.loc[table.index].mean(), TABLE), MEAN)
    by_level = interval(lambda w: w.groupby(level=0).mean(), pd.Series(W, SITE))
    same(by_level, interval(lambda table: table.groupby("name").w.mean(), TABLE))


def test_weights_pair_up_with_a_table_by_its_index():
    def west(table, weights):
        return np.average((w := table.w[table.name == "west"]), weights=weights[w.index])

    expected = interval(
        lambda w, x, weights: np.average(w, weights=weights * x), W, SITE == "west", weights=W
    )
    same(interval(west, TABLE, weights=TABLE.w), expected)


def test_entries_are_matched_by_label():
    found = interval(lambda table: table.name.value_counts(normalize=True), TABLE)
    assert (
        found.low.index.equals(TABLE.name.value_counts().index) and found.low.name == "proportion"
    )
    west = interval(np.mean, SITE == "west")
    same([found.low["west"], found.high["west"]], west)
    assert found.to_frame().index.name == "name"
    assert found.to_frame().loc["west", "standard_error"] == pytest.approx(west.standard_error)
    assert jax.jit(lambda x: x)(found).high["west"] == pytest.approx(west.high)


def test_a_table_keeps_both_axes_inside_a_dict():
    def summary(table):
        return {"sites": table.groupby("site").w.agg(["mean", "std"]), "all": table.w.mean()}

    found = interval(summary, TABLE)
    pd.testing.assert_frame_equal(
        found.estimate["sites"],
        summary(TABLE)["sites"],
        check_index_type=False,
        check_categorical=False,
    )
    frame = found.to_frame()
    assert list(frame) == ["estimate", "low", "high", "standard_error", "bias"]
    assert frame.loc[("sites", "south", "std"), "low"] == found.low["sites"].loc["south", "std"]
    same(frame.loc[("all", "", ""), ["low", "high"]], MEAN)
    assert repr(found).splitlines()[-1].split()[:4] == [
        "sites",
        "west",
        "std",
        f"{W[SITE == 'west'].std(ddof=1):.4g}",
    ]


def test_long_arrays_are_shown_by_their_ends():
    found = interval(lambda w: w.mean() + np.arange(100), W)
    lines = repr(found).splitlines()
    assert len(lines) == 13 and "90 more" in lines[7] and lines[-1].startswith("99 ")
    np.testing.assert_array_equal(found.to_frame().high, found.high)
    assert MEAN.to_frame().shape == (1, 5)


def test_float64_results_keep_their_digits():
    found = interval(np.mean, W + 2.45e6)
    same(np.array([*found]) - 2.45e6, MEAN, 1e-7)
    assert f"from {found.low:.2f} to" in repr(found)
    same(interval(np.mean, W + 2.45e6, batch_size=8), found, 1e-12)


def test_any_error_of_a_refit_is_counted_and_named():
    rare = pd.Series(np.where(np.arange(240) < 3, "rare", "usual"))
    for statistic, words in (
        (lambda x: x.value_counts()["rare"], "KeyError"),
        (pd.Series.value_counts, "lacks a label"),
    ):
        with pytest.warns(UserWarning, match=f"refits failed.*{words}"):
            assert 0 < jd.interval(statistic, rare, refits=99, bias_rate=None).failed < 15
    with pytest.raises(ValueError, match="NaN or infinite on the data"):
        interval(lambda w: np.nan, W)
    with pytest.raises(KeyError, match="typo"):
        interval(lambda table: table["typo"].mean(), TABLE)
    with pytest.raises(ValueError, match="same number of values"):
        interval(lambda w: w - w.mean(), TABLE.w)


def test_a_batch_is_used_only_where_it_means_the_same():
    calls = []
    same(interval(lambda w: calls.append(0) or w.mean(), W, batch_size=20), MEAN, 1e-5)
    assert len(calls) < 10
    for statistic in (lambda w: w.median(), lambda w: w.std() if hasattr(w, "iloc") else w.var()):
        same(interval(statistic, TABLE.w, batch_size=20), interval(statistic, TABLE.w))


def test_a_plain_call_compiles_nothing_beyond_its_statistic(compilations, monkeypatch):
    # As in a process that has not yet traced a classical estimator.
    monkeypatch.setattr(stand_in, "_traced", threading.Event())

    def share(w):
        return jd.kde(w, jd.noise.Normal(0.3), bandwidth=0.5).sf(3.0)

    share(w := np.tile(W, 4))
    with compilations() as seen:
        interval(share, w, simultaneous=True)
    assert len(seen) <= 1


def test_a_dict_of_columns_under_jit():
    traced = jax.jit(lambda d: interval(lambda d: jnp.mean(d["w"]), d))({"w": W})
    same(traced, MEAN, 1e-5)
    with pytest.raises(TypeError, match="call interval outside"):
        jax.jit(lambda a: interval(lambda table: a * table.w.mean(), TABLE))(1.0)


def test_draws_are_uniform_and_independent():
    draws = np.array([below(seed_of(None), (0, k), 10, 500) for k in range(400)])
    for first, second in ((draws[::2], draws[1::2]), (draws[:, ::2], draws[:, 1::2])):
        assert 0.001 < stats.chisquare(np.bincount((10 * first + second).ravel())).pvalue < 0.999
    assert draws.mean(1).var() == pytest.approx(8.25 / 500, rel=0.2)
