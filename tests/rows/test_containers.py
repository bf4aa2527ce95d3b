"""What a container knows (a unit, an index, a mask, an order) is honoured or refused."""

import astropy.units as u
import jax
import numpy as np
import pandas as pd
import pint
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from astropy.table import MaskedColumn
from astropy.utils.masked import Masked
from matplotlib.figure import Figure

import jdeconv as jd
from benchmarks.estimators import CURVES, NAMES, fitted
from jdeconv._base.containers import numbers
from jdeconv._rows.labels import sorted_labels
from jdeconv._rows.rows import observed_rows

Z = np.random.default_rng(0).normal(size=(3, 240))
W, Y, NOISE = Z[0] + 0.3 * Z[1], 2 * Z[0] + 0.2 * Z[2], jd.noise.Normal(sd=0.3)
PINT, GAPS = pint.UnitRegistry(), np.array([False, True, False, True])
QUANTITIES = {
    "astropy": lambda x, unit: x * u.Unit(unit),
    "pint": lambda x, unit: PINT.Quantity(x, unit),
    "xarray": lambda x, unit: xr.DataArray(x, attrs={"units": unit}),
    "pint in xarray": lambda x, unit: xr.DataArray(PINT.Quantity(np.asarray(x), unit)),
}
BOTH = r"deg.*arcsec|arcsec.*deg"


class Scaled(jd.noise.Observation):
    gain: object


@pytest.mark.parametrize("name", NAMES)
def test_every_estimator_refuses_mixed_units_and_indexes(name):
    w, shuffled = pd.Series(W), pd.Series(np.ones(240)).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match=BOTH):
        fitted(name, W * u.arcsec, Y, jd.noise.Normal(sd=(0.3 * u.arcsec).to(u.deg)))
    with pytest.raises(ValueError, match="in deg, but a plain number"):
        fitted(name, W, Y, jd.noise.Normal(sd=0.3 * u.deg))
    with pytest.raises(ValueError, match="w and weights have different indexes"):
        fitted(name, w, Y, NOISE, weights=shuffled)
    with pytest.raises(ValueError, match="w and sd have different indexes"):
        fitted(name, w, Y, jd.noise.Normal(sd=shuffled))
    if name in CURVES:
        with pytest.raises(ValueError, match="w and y have different indexes"):
            fitted(name, w.sort_values(), pd.Series(Y), NOISE)


@pytest.mark.parametrize("quantity", QUANTITIES.values(), ids=QUANTITIES)
def test_one_unit_works_and_another_is_refused(quantity):
    def arcsec(x):
        return quantity(x, "arcsecond")

    w, noise, wrong = arcsec(W), jd.noise.Normal(sd=arcsec(0.3)), quantity(0.3, "degree")
    fit, plain = jd.kde(w, noise, bandwidth=arcsec(0.3)), jd.kde(W, NOISE, bandwidth=0.3)
    found = fit.pdf(arcsec(0.5)), fit.pdf([arcsec(0.5)])[0], fit.pdf(0.5)
    np.testing.assert_allclose(found, plain.pdf(0.5), rtol=1e-5)
    for call in (
        lambda: fit.pdf(wrong),
        lambda: fit.raw_cdf([arcsec(0.5), wrong]),
        lambda: jd.frozen(fit).sf(wrong),
        lambda: jax.jit(lambda fit: fit.cdf(wrong))(fit),
        lambda: jd.kde(w, noise, bandwidth=wrong),
        lambda: jd.kde(w, noise.replace(sd=wrong)),
        lambda: jax.jit(lambda law: jd.kde(w, law))(jd.noise.Laplace(sd=wrong)),
        lambda: jd.summarize(w, noise, bounds=(0, wrong)),
        lambda: jd.by_group(jd.kde, w, noise, groups=W > 0, bandwidth=wrong),
        lambda: jd.by_group(jd.kde, w, jd.noise.Normal(sd=wrong), groups=W > 0),
        lambda: jd.plot(fit, w=quantity(W, "degree"), ax=Figure().subplots()),
        lambda: jd.interval(
            lambda w, sd: jd.kde(w, jd.noise.Normal(sd)).mean(), w, quantity(W**2, "degree")
        ),
        lambda: noise.pdf(wrong),
    ):
        with pytest.raises(ValueError, match=BOTH):
            call()
    for call in (plain.pdf, fit.quantile, Scaled, lambda x: jd.density(W, NOISE, support=(x, 9))):
        with pytest.raises(ValueError, match=r"in deg.*, but a plain number"):
            call(wrong)


def test_a_unit_reaches_summaries_criteria_and_intervals():
    w, noise = W * u.arcsec, jd.noise.Normal(sd=0.3 * u.arcsec)
    total = jd.summarize(w, noise, bounds=[-6, 6] * u.arcsec, cells=256)
    assert (total + total).rows == 480
    with pytest.raises(ValueError, match=BOTH):
        total + jd.summarize(W * u.deg, NOISE, bounds=(-6, 6), cells=256)
    criterion = jd.criteria.normal_reference(w, noise)
    assert criterion(0.3 * u.arcsec) == criterion(0.3)
    with pytest.raises(ValueError, match=BOTH):
        jd.tune(criterion, bounds=[0.1, 1] * u.deg)
    found, plain = (
        jd.interval(lambda w, law: jd.kde(w, law, bandwidth=0.3).sf(0.0), *rows, refits=9)
        for rows in ((w, noise), (W, NOISE))
    )
    np.testing.assert_allclose(tuple(found), tuple(plain), rtol=1e-5)


def test_estimated_laws_keep_the_unit_and_index_of_their_data():
    table = pd.DataFrame({"first": W, "second": Z[0] + 0.3 * Z[2]})
    w, noise = jd.noise.from_replicates(table, family="normal")
    with pytest.raises(ValueError, match="w and y have different indexes"):
        observed_rows(w, noise, y=pd.Series(Y).sort_values())
    with pytest.raises(ValueError, match="different indexes"):
        jd.noise.from_replicates(table, weights=table["first"].abs().sort_values())
    w, noise = jd.noise.from_replicates(table.to_numpy() * u.deg, family="normal")
    assert observed_rows(w[:100], noise).unit == "deg"
    for law in (noise, jd.noise.from_sample(W * u.deg)):
        with pytest.raises(ValueError, match=BOTH):
            observed_rows(W * u.arcsec, law)


@pytest.mark.parametrize(
    "indexed",
    [pd.Series, pd.DataFrame, lambda x, index: xr.DataArray(x, {"row": index}, ["row"])],
)
def test_any_two_indexes_must_agree(indexed):
    rows = np.arange(240)
    w, other = indexed(W, rows), indexed(np.ones(240), rows[::-1])
    for call in (
        lambda: observed_rows(w, NOISE, counts=other),
        lambda: observed_rows(W, Scaled(gain=other), y=w),
        lambda: jd.weighted_kde(pd.DataFrame(Z.T), NOISE, weights=other),
        lambda: jd.by_group(jd.kde, w, NOISE, groups=other),
        lambda: jd.by_group(jd.kde, W, jd.noise.Normal(sd=other), groups=w),
        lambda: jd.interval(np.dot, w, other),
        lambda: jd.interval(np.mean, w, jd.noise.Normal(sd=other)),
        lambda: jd.interval(np.mean, w, clusters=other),
        lambda: jd.interval(np.average, W, weights=w, replicate_weights=other),
    ):
        with pytest.raises(ValueError, match="different indexes"):
            call()
    same = observed_rows(w, jd.noise.Normal(sd=indexed(W**2, rows)), y=pl.Series(Y))
    np.testing.assert_allclose(same.noise.sd[:240], W**2, 1e-6)


def test_a_column_called_unit_is_not_a_unit():
    table = pd.DataFrame({"unit": [1, 2], "units": [3, 4]})
    np.testing.assert_array_equal(numbers(table, "w"), [[1, 3], [2, 4]])


def chunked_dictionary(values):
    parts = [pa.array(values[i : i + 2]).dictionary_encode() for i in (0, 2)]
    return pa.chunked_array(parts)


WITH_GAPS = [
    np.ma.array([1, -999, 3, -999], mask=GAPS),
    Masked(np.array([1, -999, 3, -999]), mask=GAPS),
    MaskedColumn([1, -999, 3, -999], mask=GAPS),
    [1, np.ma.masked, 3, None],
    pd.array([1, None, 3, None], dtype="Int64"),
    pd.array([1, None, 3, None], dtype="Float64"),
    pd.Series([1, None, 3, None], dtype="int64[pyarrow]"),
    pd.Categorical([1, None, 3, None]),
    pl.Series([1, None, 3, None]),
    chunked_dictionary([1, None, 3, None]),
]


@pytest.mark.parametrize("values", WITH_GAPS)
def test_a_missing_number_is_nan(values):
    np.testing.assert_array_equal(numbers(values, "w"), [1, np.nan, 3, np.nan])


def test_masked_rows_of_replicates_have_gaps():
    table = np.where(Z.T > 1.5, np.nan, Z.T)
    rows = [np.ma.masked_equal(np.nan_to_num(row, nan=-999), -999) for row in table]
    w, _ = jd.noise.from_replicates([list(Z[:, 0]), *rows[1:]], family="normal")
    np.testing.assert_allclose(w[1:], np.nanmean(table[1:], 1), 1e-6)


@pytest.mark.parametrize(
    "labels",
    [
        *WITH_GAPS,
        chunked_dictionary(["a", None, "b", None]),
        np.ma.array(list("abab"), mask=GAPS),
        ["a", np.nan, "b", pd.NA],
        ["a", np.nan, "b", np.nan],
        pd.Series(["a", None, "b", None], dtype="string"),
        pl.Series(["a", None, "b", None], dtype=pl.Categorical),
        pd.to_datetime(["2020", None, "2021", None]),
    ],
)
def test_missing_labels_are_counted(labels):
    with pytest.raises(ValueError, match="groups has 2 missing"):
        jd.by_group(jd.kde, W[:4], NOISE, groups=labels)
    with pytest.raises(ValueError, match="clusters has 2 missing"):
        jd.interval(np.mean, W[:4], clusters=labels)


LEVELS = pd.Categorical(["mid", "high", "low", "mid"], ["low", "none", "mid", "high"], True)


@pytest.mark.parametrize(
    "labels",
    [
        LEVELS,
        pd.Series(LEVELS),
        pl.Series(list(LEVELS), dtype=pl.Enum(list(LEVELS.categories))),
        pa.array(LEVELS),
        pa.chunked_array([pa.array(LEVELS)[:2], pa.array(LEVELS)[2:]]),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(LEVELS))),
    ],
)
def test_ordered_categories_keep_their_order(labels):
    found, order, starts = sorted_labels(labels, "groups", 4)
    assert list(found) == ["low", "mid", "high"]
    assert (list(order), list(starts)) == ([2, 0, 3, 1], [0, 1, 3])


def test_a_shape_may_be_any_integer():
    key, joint = jax.random.key(0), jd.noise.MultivariateNormal(np.eye(2))
    for law in (jd.kde(W, NOISE, bandwidth=0.3), NOISE, joint):
        np.testing.assert_array_equal(law.sample(key, np.int64(3)), law.sample(key, (3,)))
