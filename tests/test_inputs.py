"""Every kind of awkward but ordinary input, against every estimator.

Two kinds belong to one estimator each: cross-validation on two clusters is in `test_tune.py`, and
derivatives where fitted weights are 0 are in `test_weighted.py`.
"""

import re

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import jdeconv as jd
from benchmarks.estimators import CURVES, DENSITIES, NAMES, fitted, values
from tests.formulas import gap

N, SD, X = 240, 0.3, np.linspace(-1.5, 1.5, 31)
Z = np.random.default_rng(0).normal(size=(3, N))
W, Y, NOISE = Z[0] + SD * Z[1], np.sin(Z[0]) + 0.2 * Z[2], jd.noise.Normal(sd=SD)
#: Those that draw folds or errors, which follow the order of the rows.
RANDOM = ("weighted_kde", "kernel_regression")
LIKELIHOOD = ("density", "regression")
FOURIER = ("kde", "minimum_contrast", "kernel_regression", "minimum_contrast_regression")
SMOOTHING = {name: "cutoff" if "contrast" in name else "bandwidth" for name in NAMES}
del SMOOTHING["density"], SMOOTHING["regression"]
KINDS = {}


def kind(names=NAMES):
    return lambda check: KINDS.setdefault(check.__name__, (check, names))


def fit(name, w=W, y=Y, noise=NOISE, weights=None, **options):
    """With weights in every call, the kinds share more of their compiled programs."""
    weights = np.ones(len(w)) if weights is None else weights
    return fitted(name, w, y, noise, weights=weights, **options)


def at(name, x=X, **arguments):
    return np.asarray(values(fit(name, **arguments), x))


def refuses(name, words, **arguments):
    with pytest.raises((ValueError, TypeError), match=words):
        fit(name, **arguments)


def spoiled(column, value):
    return np.r_[value, value, column[2:]]


def truth(name, x):
    """What W and Y estimate. In the Berkson model, X is W plus more error."""
    if name in CURVES:
        return np.sin(x)
    return stats.norm.pdf(x, scale=np.sqrt(1 + 2 * SD**2) if "berkson" in name else 1)


@kind()
def other_units_and_order(name):
    for unit, shift in ((1e-6, 0), (1e6, 0), (1, 1000)):
        moved = at(
            name, (X + shift) * unit, w=(W + shift) * unit, noise=NOISE.replace(sd=SD * unit)
        )
        assert gap(moved * (unit if name in DENSITIES else 1), at(name)) < 2e-4
    assert gap(at(name, w=W[::-1], y=Y[::-1]), at(name)) < (0.1 if name in RANDOM else 2e-4)


@kind()
def dates_without_x64(name):
    try:
        assert gap(at(name, X + 2.45e6, w=W + 2.45e6), at(name)) < 2e-4
    except ValueError as error:
        assert re.search(r"offset.*2.45e.06.*x64", str(error))


@kind(DENSITIES)
def one_proper_distribution(name):
    found, p = fit(name), np.array([0.01, 0.5, 0.99])
    # The sinc kernel rings like 1 / x, and leaves a little mass beyond ±5.
    tolerance = 6e-3 if name == "minimum_contrast" else 1e-3
    for x in (np.linspace(-5, 5, 20_001), np.linspace(-500, 500, 20_001)):
        assert np.trapezoid(found.pdf(x), x) == pytest.approx(1, abs=tolerance)
        assert np.diff(found.cdf(x)).min() >= 0
    np.testing.assert_allclose(found.cdf(found.quantile(p)), p, atol=1e-5)


@kind()
def a_far_outlier(name):
    errors = [np.abs(at(name, **rows) - truth(name, X)).mean() for rows in ({}, FAR)]
    assert errors[1] < 1.25 * errors[0] + 0.003


FAR = {"w": np.r_[W, 1e6], "y": np.r_[Y, 0]}


@kind()
def distant_clusters(name):
    both = fit(name, np.r_[W[:120], W[:120] + 1000], np.r_[Y[:120], Y[:120]])
    near, far = ((2 if name in DENSITIES else 1) * values(both, X + shift) for shift in (0, 1000))
    # Twice the rows change the smoothing a little. A likelihood fit also divides up its mesh.
    tolerance = 0.15 if name in LIKELIHOOD else 0.02
    alone = at(name, w=W[:120], y=Y[:120])
    assert gap(near, alone) < tolerance and gap(far, alone) < tolerance


@kind()
def heavy_tails(name):
    z = np.random.default_rng(1).normal(size=(2, 100_000))
    for law, x in ((stats.lognorm(1), X / 4 + 0.6), (stats.t(2), X)):
        first = law.rvs(100_000, random_state=0)
        w, true = (first, first + 0.05 * z[0])[:: 1 if "berkson" in name else -1]
        found = at(name, x, w=w, y=np.tanh(true) + 0.2 * z[1], noise=jd.noise.Normal(sd=0.05))
        assert gap(found, np.tanh(x) if name in CURVES else law.pdf(x)) < 0.05


@kind()
def ties(name):
    rounded = at(name, 3 * X, w=np.round(3 * W), noise=jd.noise.Normal(sd=3 * SD))
    assert gap(rounded * (3 if name in DENSITIES else 1), truth(name, X)) < 0.3
    try:
        found = fit(name, [4] * 9 + [6], Y[:10])
        assert getattr(found, SMOOTHING.get(name, "ok")) > 0 or name == "berkson.density"
        assert np.isfinite(values(found, X + 4)).all()
    except ValueError as error:
        assert "ties" in str(error)


@kind([name for name in NAMES if "berkson" not in name])
def rounding_far_coarser_than_the_error(name):
    rounded = at(name, w=np.round(W), noise=jd.noise.Normal(sd=0.2))
    assert gap(rounded, truth(name, X)) < 0.3
    if name == "kde":
        assert gap(at(name, w=np.r_[1e6, np.round(W[1:])]), truth(name, X)) < 0.3


@kind()
def nothing_to_estimate(name):
    refuses(name, "empty", w=[], y=[])
    refuses(name, "Too few rows", w=[1.0], y=[1.0])
    refuses(name, "equal to 4", w=np.full(N, 4.0))
    refuses(name, "Too few rows", weights=np.zeros(N))


@kind()
def missing_values(name):
    for key, good in ({"w": W, "y": Y} if name in CURVES else {"w": W}).items():
        for bad in (
            spoiled(good, np.nan),
            spoiled(good, -np.inf),
            np.ma.array(good, mask=np.arange(N) < 2),
            pd.Series([pd.NA, pd.NA, *good[2:]], dtype="Float64"),
            pd.Series([pd.NA, pd.NA, *good[2:]]),
            pl.Series([None, None, *good[2:]]),
        ):
            refuses(name, f"{key} has 2 missing.*weight 0", **{key: bad})
    absent = {"w": np.r_[W, np.nan, 1e30], "y": np.r_[Y, 1e30, np.nan]}
    assert gap(at(name, **absent, weights=np.arange(N + 2) < N), at(name)) < 2e-4


@kind()
def wrong_types_and_lengths(name):
    dates = pd.Series(pd.date_range("2020", periods=N))
    for key in ("w", "y") if name in CURVES else ("w",):
        for bad, words in (
            (["1"] * N, "text"),
            (pd.Series(["1"] * N), "text"),
            (dates, "dates"),
            (W + 1j, "complex"),
        ):
            refuses(name, f"{key} must.*{words}", **{key: bad})
    refuses(name, "weights has length 7", weights=np.ones(7))
    refuses(name, "sd has length 7", noise=jd.noise.Normal(sd=np.ones(7)))
    if name in CURVES:
        refuses(name, "y has length 7", y=Y[:7])


@kind()
def containers_and_the_scale_of_weights(name):
    whole, noise = np.round(100 * W).astype(int), jd.noise.Normal(sd=100 * SD)
    locked = whole.astype(float)
    locked.flags.writeable = False
    expected = at(name, 100 * X, w=locked, noise=noise)
    for w in (
        list(whole),
        whole[:, None],
        pd.Series(whole),
        pl.Series(whole),
        jax.device_put(whole),
    ):
        found = at(name, 100 * X, w=w, y=Y[:, None], noise=noise, weights=np.full(N, 1000))
        assert gap(found, expected) < 2e-4
    np.testing.assert_array_equal(locked, whole)


@kind()
def negative_or_nan_options(name):
    for bad in (-1, np.nan):
        refuses(name, "weights has 2", weights=spoiled(np.ones(N), bad))
        refuses(name, "sd.* 2 rows", noise=jd.noise.Normal(sd=spoiled(np.full(N, SD), bad)))
        if name in SMOOTHING:
            refuses(name, "positive", **{SMOOTHING[name]: bad})
            refuses(name, "one of", **{SMOOTHING[name]: "best"})


@kind()
def exact_and_uninformative_rows(name):
    sd = np.resize([0, SD, SD, np.inf], N)
    w = np.select([sd == 0, sd == SD], [Z[0], W], 1e9)
    noise = jd.noise.Normal(sd=sd)
    found = fit(name, w, noise=noise)
    assert gap(
        values(found, X), at(name, w=w, noise=noise.replace(sd=sd.clip(0, 1)), weights=sd < 1)
    ) < (0.1 if name in RANDOM else 2e-4)
    exact = at(name, w=Z[0], noise=jd.noise.Normal(sd=np.zeros(N)))
    assert gap(exact, at(name, w=Z[0], noise=NOISE.replace(sd=0.0))) < 2e-4
    # Exact rows are the limit of precise ones. They are neither dropped, nor given the others' sd.
    precise, *others = (
        gap(values(found, X), at(name, w=w, noise=noise.replace(sd=np.where(sd == 0, size, sd))))
        for size in (1e-4, SD, np.inf)
    )
    assert precise < 5e-4 and min(others) > 3e-3
    if name == "density":
        means = found.posterior(w, noise).mean()
        np.testing.assert_allclose(means[::4], w[::4], atol=1e-6)
        np.testing.assert_allclose(means[3::4], found.mean(), atol=1e-4)


@kind()
def more_error_than_variance(name):
    if name in (*FOURIER, "weighted_kde"):
        refuses(name, r"0\.09.*0\.011", w=W / 10)
    elif name == "density":
        assert fit(name, W / 10).var() < 0.1 * SD**2
    else:
        assert np.isfinite(at(name, w=W / 10)).all()


@kind(FOURIER)
def too_small_a_bandwidth(name):
    def given(h):
        return {SMOOTHING[name]: 1 / h if "contrast" in name else h}

    cases = [{}, {"noise": jd.noise.Uniform(sd=SD)}]
    for case in cases + ([] if "contrast" in name else [{"kernel": jd.kernels.Gaussian()}]):
        with pytest.raises(ValueError, match="smallest usable") as failure:
            fit(name, **case, **given(0.01))
        smallest = float(re.search(r"bandwidth is ([\d.]+) ", str(failure.value))[1])
        assert fit(name, **case, **given(smallest)).ok
        refuses(name, "smallest usable", **case, **given(0.98 * smallest))


# `kde` sums as `minimum_contrast` does, and the two Fourier curves sum alike.
@kind([name for name in NAMES if name not in ("minimum_contrast", "kernel_regression")])
def thirty_million_rows(name):
    w = np.zeros(30_000_000, np.float32)
    w[::10] = 10
    options = {SMOOTHING[name]: 4.0 if "contrast" in name else 0.5} if name in SMOOTHING else {}
    options |= {"ridge": 1e15} if name == "weighted_kde" else {}
    # Beyond 2²⁴ rows, a float32 total would stop growing, and the later ones would not count.
    y = (np.arange(len(w)) >= 24_000_000).astype(np.float32)
    found = fitted(name, w, y, jd.noise.Normal(sd=0.05), **options)
    if name in CURVES:
        assert found.predict(0.0) == pytest.approx(0.2, abs=1e-3)
    else:
        assert getattr(found, "raw_cdf", found.cdf)(5.0) == pytest.approx(0.9, abs=0.01)


@kind()
def two_laws_through_one_jitted_function(name):
    options = {SMOOTHING[name]: 3.0 if "contrast" in name else 0.3} if name in SMOOTHING else {}
    options |= {"ridge": 1.0} if name == "weighted_kde" else {}
    jitted = jax.jit(lambda noise: values(fit(name, noise=noise, **options), X))
    laws = [NOISE, jd.noise.Laplace(sd=SD)]
    found = [jitted(law) for law in laws]
    assert gap(*found) > 5e-4
    for law, curve in zip(laws, found, strict=True):
        assert gap(curve, at(name, noise=law, **options)) < 2e-4


@kind(CURVES)
def shifted_and_binary_responses(name):
    assert gap(at(name, y=Y + 1000) - 1000, at(name)) < 5e-4
    far, risk = np.r_[-np.geomspace(1e6, 2, 15), np.geomspace(2, 1e6, 16)], fit(name, y=Y > 0)
    assert 0 <= risk.predict(-1.0) < 0.25 and 0.75 < risk.predict(1.0) <= 1
    assert np.all((at(name, far) >= Y.min() - 1e-5) & (at(name, far) <= Y.max() + 1e-5))


@kind()
def beyond_a_limit(name):
    refuses(name, "limit", cells=10**9)
    refuses(name, "limit" if name == "weighted_kde" else "one column", w=np.ones((N, 7)))


#: The kinds that are costly, and the estimators that run them without being asked.
COSTLY = {
    "heavy_tails": (),
    "thirty_million_rows": ("kde",),
    "two_laws_through_one_jitted_function": ("kde",),
}


def marked(name, case):
    marks = () if name in COSTLY.get(case, ("kde", "density")) else pytest.mark.slow
    return pytest.param(name, case, marks=marks)


@pytest.mark.parametrize(
    ("name", "case"),
    [marked(name, case) for name in NAMES for case in KINDS if name in KINDS[case][1]],
)
def test_input(name, case, optimise):
    if case in COSTLY:
        optimise()
    KINDS[case][0](name)


@pytest.fixture(autouse=True)
def _release_each_estimators_programs(request):
    yield
    if request.node.callspec.params["case"] == "beyond_a_limit":
        jax.clear_caches()
