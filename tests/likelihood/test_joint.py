"""The joint density of several variables. Most tests share one shape, which compiles once."""

import subprocess
import sys

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import optimize

import jdeconv as jd
from jdeconv._likelihood.joint import evidence
from jdeconv._likelihood.joint.blocks import Blocks
from jdeconv._likelihood.joint.components import Components
from jdeconv._rows.vectors import read_vectors
from jdeconv.noise import MultivariateNormal
from tests.formulas import gap
from tests.likelihood import joint_formulas as formulas

N = 250
W, COV = formulas.catalogue(N, seed=1)
NOISE, X = MultivariateNormal(COV), np.random.default_rng(1).normal([0.5, 0.5], 1.5, (200, 2))
SMALL = MultivariateNormal(np.tile(0.09 * np.eye(2), (N, 1, 1)))
Z = np.random.default_rng(2).normal(size=(N, 2))


@pytest.fixture(scope="module")
def fit():
    return jd.density(W, NOISE)


def test_it_is_near_the_maximum_of_the_likelihood(fit):
    parts = formulas.parts(fit)
    assert fit.components == 2 and "components=2" in repr(fit)
    climbed = formulas.extreme_deconvolution(*parts, W, COV, steps=8)
    ours, theirs = (
        sum(formulas.posterior(*mixture, *row)[0] for row in zip(W, COV, strict=True))
        for mixture in (parts, climbed)
    )
    assert 0 < theirs - ours < 3
    np.testing.assert_allclose(fit.means, [[-1, 0], [2.5, 1.5]], atol=0.25)
    assert [jd.density(W, NOISE, components=k).components for k in (1, 5)] == [1, 5]
    assert gap(jd.density(W, NOISE, components=2).pdf(X), fit.pdf(X)) < 1e-4


def test_the_gradient_and_hessian_match_finite_differences():
    rng, w, cov = np.random.default_rng(0), W[:40], COV[:40]
    roots = np.tril(rng.normal(0, 0.3, (3, 2, 2))) + np.eye(2)
    masses, means = np.log([1, 0.6, 0.4]), rng.normal(size=(3, 2))
    mixture = Components(*map(jnp.asarray, (masses, means, roots @ roots.mT, 2)))
    rows = Blocks.of(read_vectors(w.astype(np.float32), MultivariateNormal(cov)))
    found = jax.jit(evidence.sums, static_argnums=3)(rows, mixture, jnp.asarray(roots), True)

    def exact(move):
        bend = move[:, [[3, 4], [4, 5]]] * np.where(np.eye(2), 2**0.5, 1)
        moved = (
            np.exp(masses[1:] + move[:, 0]),
            means[1:] + (roots[1:] @ move[:, 1:3, None])[..., 0],
            roots[1:] @ (np.eye(2) + bend) @ roots[1:].mT,
        )
        return sum(formulas.posterior(*moved, *row)[0] for row in zip(w, cov, strict=True))

    for move in rng.normal(size=(3, 2, 6)):
        low, middle, high = (exact(step * move) for step in (-1e-4, 0, 1e-4))
        bend = np.einsum("kp,kpq,kq", move, found.bends, move)
        bend -= move.ravel() @ found.information @ move.ravel()
        assert found.log_likelihood == pytest.approx(middle, rel=1e-5)
        assert np.sum(found.score * move) == pytest.approx((high - low) / 2e-4, rel=1e-4)
        assert bend == pytest.approx((high - 2 * middle + low) / 1e-8, rel=1e-4)


def test_posteriors_follow_the_formulas(fit):
    posterior, parts = fit.posterior(W, NOISE), formulas.parts(fit)
    rows = [formulas.posterior(*parts, *row) for row in zip(W, COV, strict=True)]
    found = posterior.log_likelihood(), *posterior.mixtures()
    for ours, expected in zip(found, zip(*rows, strict=True), strict=True):
        assert gap(ours, np.array(expected)) < 1e-5
    means, covs = map(np.array, zip(*(formulas.moments(*row[1:]) for row in rows), strict=True))
    assert gap(posterior.mean(), means) < 1e-5 and gap(posterior.cov(), covs) < 1e-5
    assert not posterior.var()[1::10, 0].any()

    draws = np.asarray(posterior.sample(jax.random.key(0), 1000))
    assert np.abs(draws.mean(0) - means).max() < 0.1 and gap(draws.std(0), posterior.std()) < 0.1
    unseen = np.full((N, 2), np.nan), MultivariateNormal(np.tile(np.diag([np.inf] * 2), (N, 1, 1)))
    assert gap(fit.posterior(*unseen).cov()[0], fit.cov()) < 1e-5
    assert not fit.log_likelihood(*unseen).any()


def test_marginals_conditionals_and_modes(fit):
    shares, means, covs = parts = formulas.parts(fit)
    assert gap(fit.logpdf(X), formulas.logpdf(*parts, X)) < 1e-5
    assert gap(fit.cov(), formulas.moments(*parts)[1]) < 1e-5
    assert gap(np.cov(fit.sample(jax.random.key(0), 4096).T), fit.cov()) < 0.05

    first, x, p = fit.marginal(0), X[:, 0], np.array([1e-6, 0.3, 0.99])
    expected = formulas.logpdf(shares, means[:, 0], covs[:, 0, 0], x)
    assert gap(first.logpdf(x), expected) < 1e-5
    np.testing.assert_allclose(first.cdf(first.quantile(p)), p, rtol=1e-4)
    given = fit.conditional([0.9, np.nan])
    along = formulas.logpdf(*parts, np.c_[0.9 + 0 * x, x])
    assert gap(given.logpdf(x), along - first.logpdf(0.9)) < 1e-5

    def depth(x):
        return -formulas.logpdf(*parts, x)

    assert gap(fit.modes(), np.array([optimize.minimize(depth, m).x for m in means])) < 1e-4
    top = optimize.minimize(lambda y: depth([0.9, y[0]]), given.modes()[:1].tolist()).x
    assert given.modes()[0] == pytest.approx(top[0], abs=1e-4)
    for bad, message in ([1.0], "2 entries"), ([1, 2], "NaN for each"), ([np.inf, np.nan], "infin"):
        with pytest.raises(ValueError, match=message):
            fit.conditional(bad)


@hypothesis.given(st.integers(0, 2**32), st.floats(-6, 6), st.floats(-6, 6))
def test_it_follows_a_linear_map_and_ignores_row_order(seed, first, second):
    rng = np.random.default_rng(seed)
    w = np.c_[Z[:, 0], np.abs(Z[:, 0]) + 0.3 * Z[:, 1]] + rng.normal(0, 0.3, (N, 2))
    turn = np.linalg.qr(rng.normal(size=(2, 2)))[0] * [1, 2] * 10 ** np.array([[first], [second]])
    moved = jd.density(
        (w[rng.permutation(N)] + 1000) @ turn.T, MultivariateNormal(turn @ SMALL.cov @ turn.T)
    )
    found = moved.pdf((X + 1000) @ turn.T) * abs(np.linalg.det(turn))
    assert gap(found, jd.density(w, SMALL).pdf(X)) < 1e-4


def test_weights_and_absent_rows():
    w, cov, v = W.copy(), COV.copy(), np.where(np.arange(N) < 200, 1000.0, 0)
    w[200:], cov[200:] = np.nan, np.nan
    expected = jd.density(W[:200], MultivariateNormal(COV[:200])).pdf(X)
    assert (
        gap(jd.density(pd.DataFrame(w), MultivariateNormal(cov), weights=v).pdf(X), expected) < 1e-4
    )
    tilted = jd.density(W, NOISE, weights=np.where(W[:, 0] > 0.8, 4, 1))
    share = np.mean(W[:, 0] > 0.8)
    assert tilted.marginal(0).sf(0.8) == pytest.approx(4 * share / (1 + 3 * share), abs=0.03)

    twice = jd.density(np.tile(W[:100], (2, 1)), MultivariateNormal(np.tile(COV[:100], (2, 1, 1))))
    counted = jd.density(
        W[:100], MultivariateNormal(COV[:100]), counts=np.full(100, 2), components=len(twice.shares)
    )
    assert gap(counted.pdf(X), twice.pdf(X)) < 1e-4


def test_awkward_clouds():
    w = Z.copy()
    w[0] = 1e6, -1e6
    assert gap(jd.density(w, SMALL).pdf(X), jd.density(Z, SMALL).pdf(X)) < 0.1
    apart = jd.density(Z + 1000 * (np.arange(N)[:, None] < N // 2), SMALL)
    np.testing.assert_allclose(apart.covariances, [0.91 * np.eye(2)] * 2, atol=0.3)
    wild = Z * np.where(np.arange(N) < 3, 10.0 ** (2 + 2 * (np.arange(N) % 3)), 1)[:, None]
    assert gap(jd.density(wild, SMALL).pdf(X), jd.density(Z, SMALL).pdf(X)) < 0.15
    # The error explains all the spread, or more.
    assert 0 < jd.density(0.25 * Z, SMALL).var().max() < 0.01
    exact = MultivariateNormal(SMALL.cov * [[1, 0], [0, 0]])
    binary = jd.density(np.c_[Z[:, 0] + 2 * (Z[:, 1] > 0), Z[:, 1] > 0], exact)
    assert binary.conditional([np.nan, 1]).mean() == pytest.approx(2, abs=0.2)
    rare = jd.density(np.c_[Z[:, 0], np.arange(N) < 4], exact)
    assert 0.01 < rare.marginal(1).sf(0.5) < 0.03


@pytest.mark.parametrize(
    "bad",
    [
        [[1, 2], [2, 1]],
        [[1, 0.5], [0, 1]],
        [[-1e-9, 0], [0, 1]],
        [[np.nan, 0], [0, 1]],
        [[0, 1e-9], [1e-9, 1]],
    ],
)
def test_the_first_bad_covariance_is_named(bad):
    cov = COV.copy()
    cov[[17, 43]] = bad
    with pytest.raises(ValueError, match="row 17, the first of 2"):
        jd.density(W, MultivariateNormal(cov))


@pytest.mark.parametrize(
    ("w", "noise", "options", "message"),
    [
        (np.ones((N, 11)), MultivariateNormal(np.eye(11)), {}, "limit is 10 variables"),
        (W[:, 0], NOISE, {}, r"shape \(n, d\)"),
        (W[:2], MultivariateNormal(np.eye(2)), {}, "Too few rows"),
        (W[1:], NOISE, {}, "249 rows and 2 columns"),
        (W, SMALL, {}, "25 missing"),
        (Z * [1, 0], SMALL, {}, "constant"),
        (Z[:, [0, 0]], SMALL, {}, "collinear"),
        ((Z + 3e6).astype(np.float32), SMALL, {}, "offset"),
        (W, NOISE, {"components": 0}, "components must be 1 or more"),
        (W, NOISE, {"support": (0, 1)}, "does not take support"),
        (Z[:, 0], jd.noise.Normal(sd=1), {"components": 2}, "several variables"),
    ],
)
def test_refusals(w, noise, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jd.density(w, noise, **options)


def test_other_estimators_refuse_the_law():
    with pytest.raises(TypeError, match="several variables"):
        jd.regression(Z[:, 0], Z[:, 1], MultivariateNormal(np.eye(2)))


def test_plots_and_numpyro(fit):
    pyplot.switch_backend("agg")
    ax = jd.plot(fit, w=W, noise=NOISE, ax=pyplot.figure().gca())
    assert len(ax.collections[0].levels) == 5 and len(ax.lines[0].get_xdata()) == N
    pyplot.close("all")
    prior = jd.to_numpyro(jd.frozen(fit))
    assert prior.expand((4,)).sample(jax.random.key(0), (3,)).shape == (3, 4, 2)
    np.testing.assert_array_equal(prior.log_prob(X), fit.logpdf(X))
    assert jd.to_numpyro(fit.marginal(0)).log_prob(40.0) == fit.marginal(0).logpdf(40.0)


@pytest.mark.slow
def test_a_failure_under_vmap_stays_in_its_own_fit(fit):
    def value(stretch, w):
        found = jd.density(
            w,
            MultivariateNormal(
                jnp.where(np.isfinite(COV), stretch * np.nan_to_num(COV, posinf=0), COV)
            ),
        )
        return found.pdf(X[0]), found.status

    def total(stretch, batch):
        values, status = jax.vmap(value, (None, 0))(stretch, batch)
        return values[0], (values, status)

    batch = np.stack([W, np.where(np.arange(N)[:, None] == 3, np.nan, W)])
    slope, (values, status) = jax.jit(jax.grad(total, has_aux=True))(1.0, batch)
    assert status.tolist() == [0, jd.Status.W_NOT_FINITE] and np.isnan(values[1])
    assert values[0] == pytest.approx(float(fit.pdf(X[0])), rel=1e-4)
    low, high = (jd.density(W, MultivariateNormal(s * COV)).pdf(X[0]) for s in (0.99, 1.01))
    assert slope == pytest.approx(float(high - low) / 0.02, rel=0.01)


@pytest.mark.slow
def test_two_derivatives_in_the_data_covariances_and_weights(x64):
    rng = np.random.default_rng(0)
    push, lift, tilt = (
        rng.normal(size=(N, 2)),
        rng.random((N, 1, 1)) * np.eye(2),
        rng.normal(size=N),
    )

    # JAX remembers the precision at which it first met an array.
    w, cov, x = W.copy(), COV.copy(), X[0].copy()

    def value(s):
        fit = jd.density(
            w + s * push, MultivariateNormal(cov + (s + 0.01) * lift), weights=1 + s * tilt
        )
        return fit.logpdf(x)

    def slope(s):
        return jax.jvp(value, (s,), (1.0,))

    both = jax.jit(lambda s: jax.jvp(slope, (s,), (1.0,)))
    (_, first), (_, second) = both(0.0)
    low, high = both(-1e-5)[0], both(1e-5)[0]
    assert first == pytest.approx(float(high[0] - low[0]) / 2e-5, rel=1e-6)
    assert second == pytest.approx(float(high[1] - low[1]) / 2e-5, rel=1e-5)


ON_TWO_DEVICES = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)
import jdeconv as jd
from tests.likelihood.joint_formulas import catalogue

w, cov = catalogue(20_000)
fit = jd.density(w, jd.noise.MultivariateNormal(cov), components=2)
assert len(fit.centres.sharding.device_set) == 2
np.testing.assert_allclose(fit.means, [[-1, 0], [2.5, 1.5]], atol=0.03)
np.testing.assert_allclose(fit.covariances, [np.diag([0.49, 0.25])] * 2, atol=0.03)
"""


@pytest.mark.slow
def test_many_rows_are_split_over_devices():
    subprocess.run([sys.executable, "-c", ON_TWO_DEVICES], check=True)
