"""The shortcuts that only long columns take, against sums and sorts over all the rows."""

import jax
import numpy as np
import pytest

import jdeconv as jd
from jdeconv._fourier.condensed import condensed
from jdeconv._fourier.regression.leave_one_out import HeldOut
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import make_rows
from jdeconv._summary.islands import find_islands
from tests.formulas import Formula

RNG = np.random.default_rng(0)
Z, Y, V = RNG.uniform(-50, 50, 40_000), RNG.normal(size=40_000), RNG.uniform(size=40_000)


def squared_error(z, y, weights, share=0):
    curve = np.sin(np.asarray(z, float) / 5)
    return np.sum(weights * (y - curve) ** 2 * (1 + np.asarray(share, float)))


def test_condensed_rows_have_the_same_squared_error():
    y = Y + np.sin(Z / 5)
    found = jax.jit(condensed, static_argnums=4)(Z, y, V, 50.0, 128)
    assert squared_error(*found) == pytest.approx(squared_error(Z, y, V), rel=1e-5)


def test_thinned_rows_keep_the_cost_of_being_held_out():
    present = np.arange(40_000) % 2
    rows = HeldOut(*np.array([Z, Z, Y, 0.01 * present, V * present], "f")[:, None], None, None)
    few = jax.jit(HeldOut.thinned, static_argnums=1)(rows, 128)
    whole, part = (squared_error(r.target, r.y, r.weight, r.share) for r in (rows, few))
    cost = whole - squared_error(Z, Y, V * present)
    assert few.y.shape[1] < 5000 and part == pytest.approx(whole, abs=0.1 * cost)


def test_buckets_find_the_gaps_that_a_sort_does():
    w = np.r_[RNG.normal(size=100_000), RNG.normal(size=50_000) + 300, -1e5, 70, np.nan].astype("f")
    sample = make_rows(w, jd.noise.Exact(), weights=~np.isnan(w))
    layout, scales = find_islands(sample, check_rows(sample), 4, 12.0, 0.0)
    ordered = np.sort(w)[:-1]
    cuts = np.sort(np.argsort(np.diff(ordered))[-3:])
    np.testing.assert_array_equal(layout.lows, ordered[np.r_[0, cuts + 1]])
    np.testing.assert_array_equal(layout.highs, ordered[np.r_[cuts, -1]])
    assert layout.home == pytest.approx(np.median(ordered), abs=0.01)
    assert layout.length / scales == pytest.approx(0.5 * 1.5 * np.sqrt(2 * np.pi), rel=0.05)


@pytest.mark.slow
def test_a_fine_grid_gives_the_same_fit_whether_or_not_its_batch_needs_the_detail():
    w, noise, x = Y[:200], jd.noise.Laplace(sd=0.01), np.linspace(-60, 60, 601)

    def curves(h):
        fit = jd.kde(w, noise, bandwidth=h, cells=8192)
        return fit.pdf(x), fit.raw_pdf(x), fit.cdf(x), fit.raw_cdf(x), fit.var()

    both = jax.jit(jax.vmap(curves))
    short, whole = both(np.array([0.2, 0.3])), both(np.array([0.2, 0.002]))
    for a, b in zip(short, whole, strict=True):
        np.testing.assert_allclose(a[0], b[0], atol=2e-5, rtol=1e-4)
        assert np.isfinite(b[1]).all()
    np.testing.assert_allclose(short[1][0], Formula(w, 0.01, "laplace").pdf(0.2, x), atol=2e-5)
