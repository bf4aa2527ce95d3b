"""The weighted KDE of one variable. Most samples have under 256 rows, and so share programs."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import jdeconv as jd
from benchmarks.random_problems import problem
from jdeconv._fourier.weighted.ridge import assign_folds
from tests.formulas import Exponential, assert_derivatives, bimodal, gap
from tests.fourier import weighted_formulas as formulas

W, X, NOISE = bimodal(200), np.linspace(-6, 7, 131), jd.noise.Normal(sd=0.5)


def assert_matches(fit, p, centres, tolerance=1e-4):
    expected = formulas.normal_kernels(X, centres, float(fit.bandwidth) ** 2) @ p
    assert gap(fit.pdf(X), expected) < tolerance
    assert gap(fit.weights, len(p) * p) < 20 * tolerance


def test_reference_cases(cases):
    for case in cases("weighted_kde_[0-9f]*").values():
        given, expected = case["inputs"], case["expected"]
        noise = jd.noise.Normal(sd=given["error"]["sd"])
        fit = jd.weighted_kde(given["w"], noise, bandwidth=given["bandwidth"], ridge=given["ridge"])
        assert gap(fit.pdf(given["x"]), expected["pdf"]) < 1e-4
        assert gap(fit.weights, expected["weights"]) < 1e-3


def test_sheather_jones_reference_cases(cases):
    for name, case in cases("sheather_jones_dpi_*").items():
        noise = jd.noise.Normal(sd=9.148 if "framingham" in name else 0.0)
        found = jd.weighted_kde(case["inputs"]["w"], noise, ridge=10.0).bandwidth
        assert found == pytest.approx(case["formula"]["bandwidth_unbinned"], rel=1e-4)


@hypothesis.given(
    st.integers(0, 999), st.integers(8, 250), st.floats(0, 1), st.floats(0.3, 1.5), st.floats(-2, 4)
)
def test_solves_the_program(seed, n, sd, h, log_ridge):
    w, ridge = bimodal(n, seed, sd), 10**log_ridge
    fit = jd.weighted_kde(w, jd.noise.Normal(sd=sd), bandwidth=h, ridge=ridge)
    assert_matches(fit, formulas.normal_program(w, sd**2, h**2, ridge), w)


def test_a_biased_law_with_sizes_and_weights_for_each_row():
    rng = np.random.default_rng(1)
    sd, v = rng.uniform(0, 1, 200), rng.uniform(0.2, 2, 200)
    w = bimodal(200, sd=0) + rng.exponential(sd)
    p = formulas.fourier_program(w, sd, "exponential", 0.4, 5.0, v, mean=1)
    fit = jd.weighted_kde(w, Exponential(sd=sd), bandwidth=0.4, ridge=5.0, weights=1000 * v)
    assert_matches(fit, p, w - sd)

    # One more row has no weight, and another no information.
    w, sd, v = np.r_[np.nan, w, 3.0], np.r_[np.nan, sd, np.inf], np.r_[0, v, 1]
    padded = jd.weighted_kde(w, Exponential(sd=sd), bandwidth=0.4, ridge=5.0, weights=v)
    assert gap(padded.pdf(X), fit.pdf(X)) < 1e-4
    assert padded.weights[0] == padded.weights[-1] == 0


def test_absolute_difference():
    fit = jd.weighted_kde(W[:60], NOISE, bandwidth=0.5, ridge=3.0, discrepancy="absolute")
    assert_matches(fit, formulas.absolute_program(W[:60], 0.5, 0.5, 3.0), W[:60])


def test_a_users_optimizer_is_used_and_certified():
    optimizer = optax.adam(0.1)
    fit = jd.weighted_kde(W, NOISE, bandwidth=0.5, ridge=1.0, optimizer=optimizer)
    assert_matches(fit, formulas.normal_program(W, 0.25, 0.25, 1.0), W)
    with pytest.raises(ValueError, match="did not converge"):
        jd.weighted_kde(W, NOISE, bandwidth=0.5, ridge=1.0, optimizer=optax.set_to_zero())


def test_defaults_follow_their_formulas():
    fit, criterion = jd.weighted_kde(W, NOISE), jd.criteria.ridge_cv(W, NOISE)
    h, ridge = float(fit.bandwidth), float(fit.ridge)
    assert h == pytest.approx(formulas.sheather_jones(W), rel=1e-4)
    assert_matches(fit, formulas.normal_program(W, 0.25, h**2, ridge), W)
    assert jd.tune(criterion).bandwidth == pytest.approx(ridge, rel=1e-3)

    folds = np.asarray(assign_folds(jax.random.key(0), jnp.ones(len(W), bool)))
    ridges = ridge * np.array([0.2, 1, 5, 50])
    plain = [-formulas.held_out_likelihood(W, 0.25, h**2, each, folds) for each in ridges]
    guard = 0.0035 * len(W) ** 0.75 * stats.norm.pdf(0, scale=h) / ridges
    # In total log-likelihood, of which a difference of 1 is about the least that matters.
    np.testing.assert_allclose(len(W) * criterion(ridges), len(W) * (plain + guard), atol=0.1)


def test_is_one_distribution():
    fit, x = jd.weighted_kde(W, NOISE), np.linspace(-500, 500, 100_001)
    p, levels = np.asarray(fit.weights, float) / len(W), np.array([0.01, 0.5, 0.99])
    assert np.trapezoid(np.asarray(fit.pdf(x), float), x) == pytest.approx(1, abs=1e-5)
    assert gap(fit.cdf(X), stats.norm.cdf(X[:, None], W, fit.bandwidth) @ p) < 1e-5
    np.testing.assert_allclose(fit.cdf(fit.quantile(levels)), levels, atol=1e-5)
    assert fit.var() == pytest.approx(p @ (W - p @ W) ** 2 + float(fit.bandwidth) ** 2, rel=1e-4)


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (-1, 2000)])
def test_free_of_units(scale, shift):
    fit = jd.weighted_kde(W, NOISE)
    moved = jd.weighted_kde(scale * W + shift, jd.noise.Normal(sd=0.5 * abs(scale)))
    assert moved.ridge * abs(scale) == pytest.approx(float(fit.ridge), rel=2e-3)
    assert gap(moved.pdf(scale * X + shift) * abs(scale), fit.pdf(X)) < 1e-4


def test_the_key_draws_the_folds():
    assert jd.weighted_kde(W, NOISE, key=jax.random.key(1)).ridge != jd.weighted_kde(W, NOISE).ridge
    present = np.arange(300) % 3 > 0
    folds = assign_folds(jax.random.key(0), jnp.asarray(present))[present]
    np.testing.assert_array_equal(folds, assign_folds(jax.random.key(0), jnp.ones(200, bool)))


def test_rounding_is_not_taken_for_detail():
    w = np.random.default_rng(0).normal(size=250) * 1.1
    rounded, exact = (jd.weighted_kde(each, NOISE).bandwidth for each in (np.round(w), w))
    assert rounded == pytest.approx(float(exact), rel=0.25)


def test_distant_clusters_and_an_outlier_are_resolved():
    w = np.r_[W[:100], W[100:] + 3000, 1e6]
    fit = jd.weighted_kde(w, NOISE, ridge=20.0)
    assert fit.bandwidth < 2 * formulas.sheather_jones(W[:100])
    assert_matches(fit, formulas.normal_program(w, 0.25, float(fit.bandwidth) ** 2, 20.0), w)


def test_binned_rows_meet_the_optimality_conditions():
    n = 100_000
    w = bimodal(n)
    fit = jd.weighted_kde(w, NOISE)
    r, h = np.asarray(fit.weights, float), float(fit.bandwidth)
    assert gap(fit.pdf(X[::4]), formulas.normal_kernels(X[::4], w, h**2) @ r / n) < 1e-4
    q, b = (formulas.normal_kernels(w[:40], w, 2 * h**2 + k * 0.25) for k in (2, 1))
    implied = (b.mean(1) - q @ r / n) * n**2 / float(fit.ridge)
    assert np.ptp((implied - r[:40])[r[:40] > 0.1]) < 0.02
    truth, blurred = (stats.norm.pdf(X[:, None], [-1.5, 2], sd).mean(1) for sd in (0.8, 0.89**0.5))
    assert gap(fit.pdf(X), truth) < gap(blurred, truth) / 2


def test_other_sizes_compile_nothing(compilations):
    jd.weighted_kde(W, NOISE).pdf(X)
    with compilations() as seen:
        fit = jd.weighted_kde(list(W[:150]), NOISE)
        fit.pdf(X)
    assert not seen
    assert fit.weights.shape == (150,)


@pytest.mark.parametrize(
    ("w", "options", "message"),
    [
        (np.r_[W, np.nan], {}, "1 missing"),
        (np.ones(20), {}, "constant"),
        ([], {}, "empty"),
        (W / 10, {}, "error variance"),
        (W, {"bandwidth": -1.0}, "positive"),
        (W, {"bandwidth": "plugin"}, "sheather_jones"),
        (W, {"ridge": 0.0}, "positive"),
        (W, {"ridge": np.nan}, "positive"),
        (W, {"ridge": 1e-12}, "smallest usable ridge"),
        (W, {"discrepancy": "l1"}, "absolute"),
    ],
)
def test_bad_input_is_named(w, options, message):
    with pytest.raises(ValueError, match=message):
        jd.weighted_kde(w, NOISE, **options)


@pytest.mark.slow
def test_a_failure_in_a_batch_spares_the_rest():
    def mass(sd, ridge):
        fit = jd.weighted_kde(W, jd.noise.Normal(sd=sd), bandwidth=0.5, ridge=ridge)
        return fit.cdf(1.0), fit.status

    def total(sd):
        values, statuses = jax.vmap(mass, (None, 0))(sd, jnp.array([1.0, -1.0]))
        return jnp.nansum(values), (values, statuses)

    slope, (values, statuses) = jax.jit(jax.grad(total, has_aux=True))(0.5)
    assert statuses.tolist() == [jd.Status.OK, jd.Status.BAD_SMOOTHING]
    assert np.isnan(values[1])
    low, high = (formulas.normal_program(W, sd**2, 0.25, 1.0) for sd in (0.49999, 0.50001))
    assert slope == pytest.approx(stats.norm.cdf(1, W, 0.5) @ (high - low) / 2e-5, rel=1e-2)


@pytest.mark.slow
def test_derivative_through_both_selectors():
    def mass(sd):
        return jd.weighted_kde(W, jd.noise.Normal(sd=sd)).cdf(1.0)

    expected = float(mass(0.505) - mass(0.495)) / 0.01
    assert jax.jit(jax.grad(mass))(0.5) == pytest.approx(expected, rel=1e-2)


@pytest.mark.slow
def test_derivatives_where_some_weights_are_zero(x64):
    w, (a, b) = W[:60], np.random.default_rng(2).normal(size=(2, 60)) / 10

    def fitted(s):
        noise = jd.noise.Normal(sd=0.9 + s)
        return jd.weighted_kde(
            w + s * a, noise, bandwidth=0.5 - s, ridge=0.5 + s, weights=1 + s * b
        )

    fit = jax.jit(fitted)(0.0)
    assert np.sum(fit.weights == 0) > 5
    assert_matches(fit, formulas.normal_program(w, 0.81, 0.25, 0.5), w, tolerance=1e-7)
    assert_derivatives(lambda s: fitted(s).weights @ np.sin(w), 0.0, step=1e-4)


@pytest.mark.slow
def test_many_ties_do_not_stall_the_solver():
    case = problem(2099)
    assert jd.weighted_kde(case.w, case.noise).cdf(np.median(case.x)) == pytest.approx(
        0.5, abs=0.05
    )
