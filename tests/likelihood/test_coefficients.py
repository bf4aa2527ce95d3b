"""`glm` and `cox`. Each family, law and set of columns compiles anew, so the tests share a few."""

import shutil
import subprocess

import hypothesis
import jax
import jax.numpy as jnp
import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from numpy.polynomial import chebyshev
from scipy import optimize, special, stats

import jdeconv as jd
from jdeconv._likelihood.coefficients import estimate, families
from jdeconv._likelihood.coefficients.dispersion import NegativeBinomial
from jdeconv._likelihood.coefficients.table import Table
from jdeconv._rows.rows import observed_rows
from jdeconv.noise import Censored, Normal, Poisson, Truncated
from tests.formulas import assert_derivatives, gap

N, RNG = 1000, np.random.default_rng(0)
U, E, Z = RNG.normal(size=(3, N))
X = RNG.gamma(4, 0.5, N) - 2 + 0.5 * Z
W, Y, SICK = X + 0.7 * U, 1 + 2 * X - Z + 0.5 * E, RNG.random(N) < special.expit(X - Z)
TABLE = {"age": 50 + 10 * Z, "site": np.array(["a", "b"])[RNG.integers(2, size=N)]}
DESIGN = np.c_[np.ones(N), W, TABLE["age"], TABLE["site"] == "b"]


def glm(w=W, y=Y, sd=0.7, covariates=TABLE, **options):
    return jd.glm(w, y, Normal(sd), covariates=covariates, **options)


def logistic(w=W, y=SICK, **options):
    return glm(w, y, family="binomial", **options)


def plain_fit(y, family, weights=1.0, offset=0.0):
    """The coefficients, their covariance and each row's influence, by reweighted least squares."""
    beta = np.zeros(4)
    for _ in range(30):
        link = DESIGN @ beta + offset
        mean = {"normal": link, "binomial": special.expit(link), "poisson": np.exp(link)}[family]
        variance = {"normal": link**0, "binomial": mean * (1 - mean), "poisson": mean}[family]
        covariance = np.linalg.inv((DESIGN.T * weights * variance) @ DESIGN)
        influence = (DESIGN.T * weights * (y - mean)).T @ covariance
        beta = beta + influence.sum(0)
    scale = np.sum((y - mean) ** 2) / (N - 4) if family == "normal" else 1
    return beta, scale * covariance, influence


def assert_near(fit, truth):
    assert np.all(np.abs(fit.params - np.array(truth)) < 3 * fit.bse), (fit, fit.bse)


@pytest.mark.parametrize(
    ("family", "y", "truth"), [("normal", Y, [6, 2, -0.1, 0]), ("binomial", SICK, [5, 1, -0.1, 0])]
)
def test_the_error_is_undone_and_no_error_gives_the_usual_fit(family, y, truth):
    fit, (beta, covariance, _) = glm(y=y, family=family), plain_fit(y, family)
    assert_near(fit, truth)
    assert fit.naive.params[1] < 0.75 * truth[1]
    for usual in (fit.naive, glm(y=y, family=family, sd=0.0), glm(y=y, family=family, sd=1e-4)):
        np.testing.assert_allclose(usual.params, beta, rtol=2e-4)
        np.testing.assert_allclose(usual.cov_params(), covariance, rtol=1e-3, atol=1e-7)
    assert fit.density.mean() == pytest.approx(X.mean(), abs=0.07)
    assert fit.density.var() == pytest.approx(X.var(), rel=0.15)


def test_the_likelihood_and_its_derivatives_follow_the_formula():
    rows = observed_rows(W, Normal(0.7), None, SICK, covariates=TABLE)
    ready = estimate.prepared(rows, families.Binomial())
    joint = ready.predictor.joint.replace(family=ready.family)
    joint = joint.replace(table=ready.table.replace(places=ready.predictor.joint.table.places))
    theta = np.r_[ready.start, ready.predictor.start] + 0.05 * np.sin(np.arange(24, dtype="f"))
    z, units = np.array(joint.table.z[:N], float), joint.source.units
    x, e = np.linspace(-9, 9, 721)[:, None], np.sinh(np.linspace(-8, 8, 4001))
    error = stats.norm.pdf(W, x * float(units.unit) + float(units.offset + units.home), 0.7)

    def misfit(theta):
        slope, own, gamma, kappa, phi = np.split(theta, [1, 4, 7, 10])

        def f(e):
            return stats.t.pdf(e, 4) * np.exp(chebyshev.chebval(e / np.hypot(2, e), np.r_[0, phi]))

        prior = f((x - z @ gamma) / np.exp(z @ kappa)) / np.exp(z @ kappa) / np.trapezoid(f(e), e)
        response = special.expit((2 * SICK - 1) * (slope * x + z @ own))
        return -np.log(np.sum(prior * error * response, 0)).sum()

    def without_penalty(theta):
        at, penalty = joint.quadratic(theta), lambda theta: joint.penalty(theta)[0]
        return at.gradient - jax.grad(penalty)(theta), at.hessian - jax.hessian(penalty)(theta)

    gradient, hessian = jax.jit(without_penalty)(theta)
    for move in 1e-3 * np.random.default_rng(1).normal(size=(3, 24)):
        below, middle, above = (misfit(theta + k * move) for k in (-1, 0, 1))
        assert gradient @ move == pytest.approx((above - below) / 2, rel=1e-3, abs=1e-4)
        assert move @ hessian @ move == pytest.approx(above - 2 * middle + below, rel=1e-3)


@hypothesis.settings(max_examples=6)
@hypothesis.given(st.floats(-6, 6), st.floats(-6, 6), st.floats(-1e3, 1e3), st.integers(0))
def test_follows_units_and_ignores_order(power, y_power, shift, seed):
    a, b, order = -(10**power), 10**y_power, np.random.default_rng(seed).permutation(N)
    table = {"age": (TABLE["age"][order] + shift) / a, "site": TABLE["site"][order]}
    for call, y, moved_y, unit in ((glm, Y, (Y + shift) * b, b), (logistic, SICK, SICK, 1)):
        fit = call(W, y)
        moved = call((W[order] + shift) * a, moved_y[order], sd=-0.7 * a, covariates=table)
        factors = unit * np.array([1 / a, a, 1])
        np.testing.assert_allclose(moved.params[1:] / factors, fit.params[1:], 1e-4, 1e-5)
        np.testing.assert_allclose(moved.bse[1:] / abs(factors), fit.bse[1:], rtol=1e-3)


@pytest.mark.parametrize("kind", ["skewed", "uneven", "narrow"])
def test_other_noise_in_y_leaves_no_bias_and_honest_intervals(kind):
    errors = []
    for seed in range(30):
        rng = np.random.default_rng([1, seed])
        x, (u, e) = rng.gamma(2, 0.7, N) - 1.4, rng.normal(size=(2, N))
        noises = {
            "skewed": rng.exponential(size=N),
            "uneven": e * np.exp(np.tanh(x)),
            "narrow": e / 1e3,
        }
        fit = glm(x + 0.7 * u, x + 0.6 * noises[kind])
        errors.append([fit.params[1] - 1, fit.bse[1]])
    errors, bse = np.array(errors).T
    assert abs(errors.mean()) < 0.025
    assert 0.7 < errors.std() / bse.mean() < 1.3


def test_ties_and_outliers_among_precise_rows():
    for w in (1.0 * (X > 1.5), np.r_[1e6, X[1:]]):
        design = np.c_[DESIGN[:, :1], w, DESIGN[:, 2:]]
        np.testing.assert_allclose(glm(w, sd=0.0).params, np.linalg.lstsq(design, Y)[0], rtol=2e-3)
    far = logistic(np.r_[1e6, W[1:]], np.r_[True, SICK[1:]])
    assert far.params[1] == pytest.approx(float(logistic().params[1]), rel=0.05)


def test_the_table_the_predictions_and_the_plot():
    fit = logistic(pd.Series(W, name="pressure"))
    assert fit.names == ["Intercept", "pressure", "age", "site[T.b]"]
    frame, half = fit.to_frame(), 1.959964 * fit.bse
    np.testing.assert_allclose(fit.conf_int(), np.c_[fit.params - half, fit.params + half], 1e-5)
    np.testing.assert_allclose(fit.pvalues, 2 * stats.norm.sf(abs(fit.params / fit.bse)), 1e-3)
    np.testing.assert_allclose(frame["odds ratio"], np.exp(fit.params), rtol=1e-5)
    assert all(f"{value:.4g}" in fit.summary() for value in frame.loc["pressure"])
    assert gap(fit.predict(W, covariates=TABLE), special.expit(DESIGN @ fit.params)) < 1e-5
    typical = special.expit(np.r_[1, 0.5, DESIGN[:, 2:].mean(0)] @ fit.params)
    assert fit.predict(0.5) == pytest.approx(typical, rel=1e-5)

    axes = matplotlib.figure.Figure().subplots()
    jd.plot(glm(), w=W, y=Y, noise=Normal(0.7), y_noise=Censored(Normal(0.2), lower=0), ax=axes)
    line = next(line for line in axes.lines if line.get_label() == "corrected")
    assert np.polyfit(*line.get_data(), 1)[0] == pytest.approx(float(glm().params[1]), rel=1e-4)
    assert np.ptp(axes.containers[0][2][0].get_segments()[0][:, 0]) == pytest.approx(1.4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": W > 0}, "Separation"),
        ({"y": SICK | (TABLE["site"] == "b")}, "Separation"),
        ({"y": 2 * SICK}, "outside its family"),
        ({"y": 0 * SICK}, "no events"),
        ({"y": np.r_[np.nan, SICK[1:]]}, "y has 1 missing"),
        ({"covariates": TABLE | {"age": 3.0 * (TABLE["site"] == "b") + 7}}, "column 2 of"),
        ({"covariates": TABLE | {"age": np.full(N, 0.1)}}, "column 1 of"),
        ({"covariates": TABLE | {"age": W}}, "column 0 of"),
        ({"sd": 1.5}, "not identified"),
        ({"w": X + 10 * U, "sd": 10.0}, "not identified"),
        ({"y_noise": Normal(1.0)}, "for the normal family"),
        ({"offset": np.zeros(5)}, "offset has length 5"),
        ({"clusters": [None] + [1] * (N - 1)}, "1 missing labels"),
    ],
)
def test_bad_input_is_refused_by_name(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        logistic(**options)


def test_calls_that_make_no_model_are_refused():
    with pytest.raises(ValueError, match="family must be"):
        glm(family="gaussian")
    with pytest.raises(TypeError, match="Give noise"):
        jd.glm(W, Y)
    with pytest.raises(TypeError, match="y_noise must be"):
        glm(y_noise=Poisson())


@pytest.mark.slow
def test_counts_with_an_offset_weights_clusters_and_one_sd_a_row():
    rng = np.random.default_rng(2)
    offset, weights, clusters = rng.normal(2, 2, N), rng.uniform(1, 3, N), np.arange(N) % 50
    y, sd = rng.poisson(np.exp(0.4 * X + offset)), np.where(E > 1, 0, rng.uniform(0.2, 1, N))
    options = {"family": "poisson", "offset": offset, "weights": weights, "clusters": clusters}
    assert_near(glm(X + sd * U, y, sd, **options), [0, 0.4, 0, 0])
    # Neither overdispersion nor an exposure that goes with X is an effect of X.
    for excess in (1, rng.gamma(2, 0.5, N), 2 * (rng.random(N) < 0.5)):
        for exposure in (4 + X + 0.2 * E, np.full(N, 12.0), Z):
            more = rng.poisson(np.exp(0.4 * X + exposure) * excess)
            fit = glm(W, more, np.full(N, 0.7), **options | {"offset": exposure})
            assert_near(fit, [0, 0.4, 0, 0])
            assert fit.bse[1] < 0.08
    # One far row has nearly all of the counts.
    x, options["offset"] = np.r_[25, X[1:]], 0 * offset
    fit = glm(x + sd * U, rng.poisson(np.exp(0.5 * x)), sd, **options)
    assert fit.params[1] == pytest.approx(0.5, abs=0.05)

    beta, _, influence = plain_fit(y, "poisson", weights, offset + 3)
    sums = pd.DataFrame(influence).groupby(clusters).sum().to_numpy()
    bse = np.sqrt((sums**2).sum(0) * 50 / 49 * (N - 1) / (N - 4))
    options["offset"] = np.r_[offset, np.nan]
    options |= {"weights": np.r_[1e3 * weights, 0], "clusters": np.r_[clusters, 99]}
    table = {name: np.r_[column, column[:1]] for name, column in TABLE.items()}
    exact = glm(np.r_[W, np.nan], np.r_[y, -1], np.zeros(N + 1), table, **options)
    np.testing.assert_allclose(exact.params, beta + np.array([3, 0, 0, 0]), rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(exact.bse, bse, rtol=1e-3)


@pytest.mark.parametrize("a", [1e-9, 1e-3, 0.5, 20])
def test_the_counts_likelihood_is_negative_binomial_at_the_mean(a):
    y, x = np.array([0, 1, 7, 300, 10**6], "f"), np.array([[-1], [2]], "f")
    rows = Table(np.ones(5, "f"), np.ones((5, 1), "f"), {"y": y, "offset": np.log(y + 1)})
    family, shares = NegativeBinomial(np.log(a), 0.0), np.array([[0.7], [0.3]], "f")

    def both(level, change):
        theta, r = jnp.array([0.5, level, change]), np.exp(-change) / a
        indices = family.indices(theta, rows)
        mean = np.exp(level) * (y + 1) * np.sum(shares * np.exp(0.5 * x), dtype=float)
        found = family.averaged(rows.outcome, x, np.log(shares), *indices)
        return found + family.outside(theta, rows), stats.nbinom.logpmf(y, r, r / (r + mean))

    np.testing.assert_allclose(*np.subtract(both(0.2, 1.0), both(-0.5, 0.0)), 1e-4, 3e-4)


def efron(beta, time, event):
    risks, total = np.exp((DESIGN[:, 1:] - DESIGN[:, 1:].mean(0)) @ beta), 0
    for t in np.unique(time[event]):
        dying = risks[event & (time == t)]
        gone = np.arange(len(dying)) / len(dying) * dying.sum()
        total += np.sum(np.log(risks[time >= t].sum() - gone) - np.log(dying))
    return total


@pytest.mark.slow
def test_cox_with_ties(tmp_path):
    time = np.random.default_rng(3).exponential(2**-X * np.exp(0.3 * Z)).round(1)
    time, event = np.minimum(time, 2), (time < 2) & (E < 1)
    fit, exact = (jd.cox(W, time, event, Normal(sd), covariates=TABLE) for sd in (0.7, 0.0))
    assert fit.names == ["x", "age", "site[T.b]"]
    assert fit.params[0] > 1.5 * fit.naive.params[0]
    best = optimize.minimize(efron, np.zeros(3), (time, event), jac="3-point").x
    np.testing.assert_allclose(exact.params, best, rtol=1e-3)
    np.testing.assert_allclose(fit.naive.bse, exact.bse, rtol=1e-3)
    assert_near(jd.cox(W, time, time < 2, Normal(0.7), covariates=TABLE), [np.log(2), -0.03, 0])
    with pytest.raises(ValueError, match="no events"):
        jd.cox(W, time, 0 * event, Normal(0.7), covariates=TABLE)
    if shutil.which("Rscript"):
        pd.DataFrame(TABLE | {"w": W, "t": time, "d": 1 * event}).to_csv(file := tmp_path / "rows")
        call = f"coxph(Surv(t, d) ~ w + age + site, read.csv('{file}'))"
        code = f"library(survival); cat(sqrt(diag({call}$var)))"
        if printed := subprocess.run(["Rscript", "-e", code], capture_output=True).stdout:
            np.testing.assert_allclose(exact.bse, np.array(printed.split(), float), rtol=1e-3)


@pytest.mark.slow
def test_replicates_widen_the_interval_by_what_their_sd_costs():
    matrix = X[:, None] + np.random.default_rng(4).normal(0, 0.7, (N, 2))
    matrix[100:, 1] = np.nan
    fit = jd.glm(matrix, Y, covariates=TABLE)
    assert_near(fit, [6, 2, -0.1, 0])
    # The slope is the naive one over 1 − var U / var W, and var U rests on 100 differences.
    ratio = fit.params[1] / fit.naive.params[1] - 1
    from_sd = fit.params[1] * ratio * np.sqrt(2 / 100)
    assert from_sd < fit.bse[1] < 1.6 * from_sd


@pytest.mark.slow
def test_upper_limits_in_y_and_a_selected_sample():
    sd = np.linspace(0.1, 1, N)
    w, y = X + 0.3 * U, Y + sd * np.random.default_rng(5).normal(size=N)
    noise, y_noise = Truncated(Normal(0.3), lower=-1.0), Censored(Normal(sd), lower=0.0)
    fit = jd.glm(w, np.maximum(y, 0), noise, covariates=Z, y_noise=y_noise, weights=w > -1)
    assert_near(fit, [1, 2, -1])
    assert fit.scale == pytest.approx(0.25, abs=0.15)


@pytest.mark.slow
def test_a_rate_seen_through_counts_and_a_y_with_known_errors():
    rng = np.random.default_rng(6)
    rate, sd = rng.gamma(3, 1, N), rng.uniform(0.1, 2, N)
    fit = jd.glm(rng.poisson(rate), rate + E + sd * U, Poisson(), y_noise=Normal(sd))
    assert_near(fit, [0, 1])
    assert fit.scale == pytest.approx(1, abs=0.4)
    assert fit.density.mean() == pytest.approx(3, rel=0.05)


@pytest.mark.slow
def test_a_batch_gives_the_plain_fits_and_fails_alone():
    def fit(w, y):
        found = logistic(w, y)
        return found.params, found.bse, found.status

    params, bse, status = jax.jit(jax.vmap(fit))(np.stack([W, W]), np.stack([SICK, W > 0]))
    np.testing.assert_allclose([params[0], bse[0]], fit(W, SICK)[:2], rtol=2e-4)
    assert status[1] == jd.Status.SEPARATED
    assert np.isnan(params[1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_derivatives(x64, family):
    y = SICK[:256] * (1 if family == "binomial" else 1 + np.arange(256) % 7)

    def slope(t):
        noise, weights = Normal(0.7 + 0.1 * t), jnp.exp(0.3 * t * E[:256])
        w = W[:256] + 0.3 * t * E[256:512]
        return jd.glm(w, y, noise, family=family, weights=weights).params[1]

    assert_derivatives(slope, 0.1)
