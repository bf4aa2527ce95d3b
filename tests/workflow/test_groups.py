"""Groups give what plain calls do."""

import jax
import numpy as np
import pandas as pd
import pytest

import jdeconv as jd
from jdeconv._base.status import Check, Result
from jdeconv._rows.covariates import Terms
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import observed_rows
from jdeconv._workflow import group_stacking, group_table
from jdeconv._workflow import groups as grouping
from tests.formulas import bimodal, gap
from tests.workflow import samples

RNG = np.random.default_rng(0)
W, X, NOISE = bimodal(900), np.linspace(-5, 5, 41), jd.noise.Normal(sd=0.5)
SD, WEIGHTS = RNG.uniform(0.3, 0.7, 900), RNG.uniform(size=900) * np.repeat([1, 3, 0.5], 300)


@pytest.fixture(params=["in turn", "in batches"])
def way(request, monkeypatch):
    if request.param == "in batches":
        monkeypatch.setattr(grouping, "_FEW", 0)


def test_groups_match_plain_calls_and_fail_alone(way):
    sizes = {"b": 500, "a": 100, "flat": 9, "one": 1, "tail": 250, "void": 40}
    table = pd.DataFrame(
        {"site": np.repeat(list(sizes), list(sizes.values())), "w": W, "v": WEIGHTS}
    )
    table.loc[table.site == "flat", "w"] = 1.0
    table.loc[table.site == "void", "v"] = 0.0
    table.loc[table.site == "tail", "w"] += RNG.lognormal(0, 2, 250)
    table = table.sample(frac=1, random_state=0)
    with pytest.warns(UserWarning, match="3 of 6 groups failed"):
        labels, fits = jd.by_group(jd.kde, table.w, NOISE, groups=table.site, weights=table.v)
    assert list(labels) == sorted(sizes)
    names = [jd.Status(code).name for code in fits.status.tolist()]
    assert names == ["OK", "OK", "CONSTANT", "TOO_FEW_ROWS", "OK", "TOO_FEW_ROWS"]
    curves = fits.pdf(X)
    for i in (0, 1, 4):
        rows = table[table.site == labels[i]]
        assert gap(curves[i], jd.kde(rows.w, NOISE, weights=rows.v).pdf(X)) < 1e-3


def test_grouped_regression_with_an_sd_a_row():
    groups, y = np.arange(900) % 4 * 1000 - 7, np.sin(W)
    noise = jd.noise.Normal(sd=SD)
    labels, fits = jd.by_group(jd.kernel_regression, W, y, noise, groups=groups, bandwidth=0.3)
    rows = groups == labels[2]
    plain = jd.kernel_regression(W[rows], y[rows], jd.noise.Normal(sd=SD[rows]), bandwidth=0.3)
    assert gap(fits[2].predict(X), plain.predict(X)) < 1e-3


@pytest.mark.parametrize("groups", [np.arange(5), np.full(900, np.nan), ["a", None] * 450])
def test_bad_groups(groups):
    with pytest.raises(ValueError, match="groups has"):
        jd.by_group(jd.kde, W, NOISE, groups=groups)


def test_groups_of_one_row_are_marked_without_being_fitted(way):
    fitted = []

    def estimator(w, noise, weights):
        jax.debug.callback(fitted.append, w[0])
        return Result(check_rows(observed_rows(w, noise, weights)).check)

    groups, weights = np.maximum(np.arange(900), 99), np.arange(900) < 800
    with pytest.warns(UserWarning, match="800 of 801 groups failed .800 TOO_FEW_ROWS"):
        fits = jd.by_group(estimator, W, NOISE, groups=groups, weights=weights)[1]
    assert len(fitted) <= 4 and fits.ok[0]
    assert "only 1 " in fits.message[700] and "only 0 " in fits.message[701]


def test_counts_and_every_field_of_a_law_follow_their_groups(way):
    class Gained(jd.noise.Observation):
        noise: jd.noise.Noise
        gain: object

    class Totals(Result):
        totals: object

    def estimator(w, law, weights, counts):
        return Totals(Check.passed(), [weights @ x for x in (law.gain, law.noise.sd, counts)])

    groups, counts, law = np.arange(900) % 3, np.arange(900), Gained(jd.noise.Normal(SD), WEIGHTS)
    fits = jd.by_group(estimator, W, law, groups=groups, counts=counts)[1]
    expected = [np.bincount(groups, x) for x in (WEIGHTS, SD, counts)]
    np.testing.assert_allclose(fits.totals, expected, 1e-5)


def test_groups_share_a_finer_mesh_if_enough_need_it(way):
    class Meshed(Result):
        mesh: int

    def estimator(w, noise, weights, mesh=128):
        fine = (w[0] == 0) | (mesh == 512)
        return Meshed(Check.passed().require(fine, jd.Status.MESH_TOO_COARSE), mesh)

    def fits(count):
        w, noise = np.arange(count) == 0, jd.noise.Exact()
        return jd.by_group(estimator, 1.0 * w, noise, groups=np.arange(count))[1]

    assert fits(50).ok.all() and fits(50).mesh.min() == 512
    with pytest.warns(UserWarning, match="1 of 200 groups failed .1 MESH_TOO_COARSE"):
        assert fits(200).mesh.max() == 128


def test_tables_categories_and_covariances_follow_their_groups(way, monkeypatch):
    class Totals(Result):
        totals: object
        terms: Terms

    def estimator(w, noise, covariates, clusters, y_noise, weights):
        terms = Terms.of(covariates)
        own = w[:, 1], noise.cov[:, 0, 0], *terms.columns(covariates).values(), y_noise.sd, clusters
        return Totals(Check.passed(), [weights @ x for x in own], terms)

    # The groups then have two lengths. The first lacks the reference category.
    monkeypatch.setattr(group_table, "_SPARE_ROWS", 0)
    groups, table = np.arange(900) >= 100, pd.DataFrame({"z": W, "a": ["v"] * 500 + ["u"] * 400})
    law = jd.noise.MultivariateNormal(SD[:, None, None] * np.eye(2))
    options = {"covariates": table, "clusters": table.a, "y_noise": jd.noise.Normal(2 * SD)}
    fits = jd.by_group(estimator, np.c_[W, WEIGHTS], law, groups=groups, **options)[1]
    expected = [
        np.bincount(groups, x) for x in (WEIGHTS, SD, W, table.a == "v", 2 * SD, table.a == "v")
    ]
    np.testing.assert_allclose(fits.totals, expected, 1e-4)
    assert fits.terms.labels == ["z", "a[T.v]"]


@pytest.mark.slow
def test_a_few_groups_follow_the_finest_plain_fit_and_compile_no_batch(compilations):
    w, groups = W[:400].copy(), np.arange(400) % 2
    w[1] = 1e5
    with compilations() as seen, jax.set_mesh(jax.make_mesh((1,), ("rows",))):
        fits = jd.by_group(jd.kde, w, NOISE, groups=groups)[1]
    assert "jit(_fit_batch)" not in seen and fits.axis.cuts.size
    for k, curve in enumerate(fits.pdf(X)):
        assert gap(curve, jd.kde(w[k::2], NOISE).pdf(X)) < 1e-3


def test_if_all_groups_fail_there_is_still_a_stack():
    with pytest.warns(UserWarning, match="2 of 2 groups failed .2 CONSTANT"):
        fits = jd.by_group(jd.kde, 0 * W[:400], NOISE, groups=np.arange(400) % 2, bandwidth=0.3)[1]
    assert np.isnan(fits.bandwidth).all() and "constant" in fits.message[1]


@pytest.mark.slow
def test_joint_fits_with_different_numbers_of_components_are_stacked():
    fit = jd.load(samples.FOLDER / "joint_density.npz")
    fields = "probabilities", "centres", "component_covs"
    short = fit.replace(**{name: getattr(fit, name)[: fit.components] for name in fields})
    assert group_stacking.form(short) == group_stacking.form(fit)
    parts = [
        ([k], jax.tree.map(lambda x: np.asarray(x)[None], one))
        for k, one in enumerate([short, fit])
    ]
    fits = group_stacking.stack(parts, 2)
    np.testing.assert_allclose(fits[0].pdf(samples.X[:2]), fit.pdf(samples.X[:2]), 1e-5)


def test_coefficients_keep_their_names_and_make_one_table():
    fit = jd.load(samples.FOLDER / "glm_of_two.npz")

    def estimator(w, noise, weights):
        fit.check.require(w[0, 0] > 0, jd.Status.SEPARATED).raise_if_failed()
        return fit

    w = pd.DataFrame({"dose": [1, 1, -1, -1], "size": 0})
    with pytest.warns(UserWarning, match="1 SEPARATED"):
        fits = jd.by_group(estimator, w, samples.COV, groups=[0, 0, 1, 1])[1]
    frame = fits.to_frame()
    assert list(frame.loc[0].index) == fits.naive.names == ["Intercept", "dose", "size"]
    np.testing.assert_array_equal(frame.loc[0].coef, fit.params)
    assert frame.loc[1].isna().all(axis=None) and not fits.naive.ok[1]


def test_many_groups_keep_the_digits_of_a_large_offset():
    w = np.random.default_rng(0).normal(size=260 * 20)
    groups, noise = np.arange(len(w)) // 20, jd.noise.Normal(sd=0.3)
    _, fits = jd.by_group(jd.kde, 5e4 + w, noise, groups=groups, bandwidth=0.3)
    alone = jd.kde(w[-20:], noise, bandwidth=0.3)
    assert fits[-1].cdf(5e4 + 0.1) == pytest.approx(float(alone.cdf(0.1)), abs=1e-4)
