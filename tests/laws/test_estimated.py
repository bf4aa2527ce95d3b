"""Laws that are estimated from errors or replicates, against the true ones."""

import jax
import numpy as np
import pytest
from scipy import stats

import jdeconv as jd
from benchmarks.laws.estimated import ERRORS, true_law
from tests.formulas import assert_derivatives, gap

N, Z = 10_000, np.linspace(-5, 5, 201)


def errors(name, shape, seed=0):
    """Of mean 0 and sd 1."""
    law = ERRORS[name][0]
    return (law.sample(shape, rng=seed) - law.mean()) / law.standard_deviation()


@pytest.mark.parametrize("name", ERRORS)
def test_a_sample_gives_the_errors_distribution(name):
    noise, truth = jd.noise.from_sample(7 + 3 * errors(name, N)), true_law(*ERRORS[name], 1)
    assert gap(noise.cdf(7 + 3 * Z), truth.cdf(Z)) < 0.015
    assert np.trapezoid(np.abs(3 * noise.pdf(7 + 3 * Z) - truth.pdf(Z)), Z) < 0.1
    assert stats.kstest(np.asarray(noise.sample(jax.random.key(0), 3000)), noise.cdf).pvalue > 0.01
    np.testing.assert_allclose(noise.cdf(np.array([-np.inf, np.inf])), [0, 1], atol=1e-6)


@pytest.mark.parametrize("name", [name for name in ERRORS if ERRORS[name][1]])
def test_pairs_give_the_distribution_of_one_two_and_three(name):
    _, noise = jd.noise.from_replicates(errors(name, (N, 2)))
    means = noise.replace(sd=noise.single_sd / np.sqrt([1, 2, 3])).cdf(Z[:, None])
    fresh = errors(name, (100_000, 3), seed=1)
    for count, tolerance in [(1, 0.03), (2, 0.01), (3, 0.01)]:
        truth = stats.ecdf(fresh[:, :count].mean(1)).cdf.evaluate(Z)
        assert gap(means[:, count - 1], truth) < tolerance
    assert gap(noise.cdf(Z), means[:, 1]) < 1e-5


def test_a_heavy_tail_goes_on_beyond_the_largest_error():
    u = errors("t(3)", N)
    far, noise = 2 * np.abs(u).max(), jd.noise.from_sample(u)
    ratios = noise.pdf(np.array([-far, far])) / stats.t.pdf(far, 3, scale=3**-0.5)
    assert np.all((ratios > 0.2) & (ratios < 5))


def test_one_wild_error_leaves_the_bulk_alone():
    noise = jd.noise.from_sample(np.r_[1e6, errors("normal", N - 1)])
    assert gap(noise.cdf(Z), stats.norm.cdf(Z)) < 0.015


def test_rounded_replicates_are_not_taken_for_exact_ones():
    matrix = np.round(5 * errors("normal", (N, 1), 1) + errors("normal", (N, 2)))
    _, noise = jd.noise.from_replicates(matrix)
    assert gap(noise.pdf(Z), stats.norm.pdf(Z, scale=(13 / 24) ** 0.5)) < 0.03


def test_wide_uniform_errors_leave_the_variance_of_x():
    x, u = errors("normal", (N, 1)), np.random.default_rng(1).uniform(0, 5, (N, 3))
    sampled = jd.density(x[:, 0] + u[:, 0], jd.noise.from_sample(u[:, 2]))
    assert sampled.var() == pytest.approx(1, abs=0.15)
    assert sampled.mean() == pytest.approx(0, abs=0.08)
    assert jd.density(*jd.noise.from_replicates(x + u[:, :2])).var() == pytest.approx(1, abs=0.1)


def test_heavy_tailed_errors_do_not_inflate_the_variance_of_x():
    found = []
    for seed in range(9):
        rng = np.random.default_rng(seed)
        w, u = rng.normal(size=N) + rng.standard_t(3, N), rng.standard_t(3, N)
        fit = jd.density(w, jd.noise.from_sample(u))
        known = jd.density(w, jd.noise.StudentT(sd=3**0.5, df=3))
        found.append([np.diff(fit.quantile([0.25, 0.75]))[0] / 1.349, fit.var(), known.var()])
    np.testing.assert_allclose(np.array(found)[:, 0], 1, atol=0.1)
    _, estimated, known = np.median(found, 0)
    assert known == pytest.approx(1, abs=0.1) and estimated == pytest.approx(known, abs=0.08)


@pytest.mark.slow
def test_few_second_replicates_are_as_good_as_in_an_analysis_of_variance():
    misses = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        matrix = 0.35 * rng.normal(size=(N, 1)) + 0.7 * rng.normal(size=(N, 2))
        matrix[N // 10 :, 1] = np.nan
        w, noise = jd.noise.from_replicates(matrix)
        variances = [jd.density(w, noise).var(), w.var() - np.mean(noise.sd**2)]
        misses.append(np.array(variances) - 0.35**2)
    ours, anova = np.sqrt(np.mean(np.square(misses), 0))
    assert ours < 1.25 * anova


def test_a_wide_table_with_gaps_and_its_transpose():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(200, 1)) + rng.uniform(-1, 1, (200, 5000))
    matrix[rng.uniform(size=matrix.shape) < np.linspace(0, 0.999, 200)[:, None]] = np.nan
    _, noise = jd.noise.from_replicates(matrix)
    assert gap(noise.single().cdf(Z), stats.uniform.cdf(Z, -1, 2)) < 0.03
    with pytest.raises(ValueError, match="rows the subjects"):
        jd.noise.from_replicates(matrix[:2])


LAWS = {
    "sample": lambda u, weights: jd.noise.from_sample(u[:, 0], weights=weights),
    "replicates": lambda u, weights: jd.noise.from_replicates(u, weights=weights)[1].single(),
}


@pytest.mark.parametrize("source", LAWS)
def test_units_order_and_weights_under_jit_and_vmap(source):
    u, absent = errors("two-peaked", (900, 2)), np.full((100, 2), np.nan)
    expected = LAWS[source](u, None).cdf(Z)

    def curve(u, unit):
        noise = LAWS[source](u * unit, 5.0 * (np.arange(1000) < 900))
        return noise.cdf(Z * unit), noise.check.ok

    tables = np.stack([np.r_[u, absent], np.r_[u[::-1], absent], np.r_[np.inf * u, absent]])
    found, ok = jax.jit(jax.vmap(curve))(tables, np.array([1e-6, 1e6, 1]))
    assert ok.tolist() == [True, True, False] and gap(found[:2], expected) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("source", LAWS)
@pytest.mark.parametrize("name", ["uniform", "t(3)"])
def test_derivatives_and_float32(source, name, x64):
    u, push = errors(name, (500, 2)), errors("normal", (500, 2), 1)

    def value(a):
        noise = LAWS[source](u + 0.1 * a * push, 1 + 0.1 * a * push[:, 0])
        return noise.cdf(0.7) + noise.logpdf(-0.4) + noise.cf(1.0).real

    assert_derivatives(value, 0.1, rtol=1e-3)
    single, double = (LAWS[source](u.astype(dtype), None).pdf(Z.astype(dtype)) for dtype in "fd")
    assert single.dtype == np.float32 and gap(single, double) < 1e-4


def test_one_wild_error_does_not_decide_the_law():
    u, x = errors("normal", N), np.random.default_rng(1).normal(size=1000)
    w, wild = x + 0.5 * u[:1000], jd.noise.from_sample(np.append(0.5 * u[1:], 1e6))
    assert abs(wild.mean) < 0.05 and wild.sd < 1.5
    expected = jd.density(w, jd.noise.from_sample(0.5 * u)).quantile([0.1, 0.5, 0.9])
    np.testing.assert_allclose(jd.density(w, wild).quantile([0.1, 0.5, 0.9]), expected, atol=0.03)


@pytest.mark.parametrize("repeated", [1.0, 0.3])
def test_a_shift_between_occasions_is_not_error(repeated):
    x = 0.35 * errors("normal", (N, 1), 1)
    matrix = x + 0.5 * errors("normal", (N, 2))
    # Those who come back are not like the others, which is no shift.
    matrix[x[:, 0] < np.quantile(x, 1 - repeated), 1] = np.nan
    (w, noise), (moved, same) = (jd.noise.from_replicates(matrix + d) for d in (0, [0.1, -0.1]))
    np.testing.assert_allclose(w, np.nanmean(matrix, 1))
    np.testing.assert_allclose(moved, w, atol=0.015)
    np.testing.assert_allclose(same.sd, noise.sd, rtol=1e-3)


def test_shifts_are_those_of_least_squares():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(200, 1)) + rng.normal(size=(200, 3)) + [0, 2, 5]
    matrix[np.arange(150), np.arange(150) % 3] = np.nan
    row, column = np.nonzero(~np.isnan(matrix))
    design = np.c_[np.eye(200)[row], (np.eye(3) - 1 / 3)[column, :2]]
    expected, squares = np.linalg.lstsq(design, matrix[row, column])[:2]
    w, noise = jd.noise.from_replicates(matrix, family="normal")
    np.testing.assert_allclose(w, expected[:200], atol=1e-3)
    assert noise.single_sd**2 == pytest.approx(squares[0] / (len(row) - 202), rel=1e-4)


def test_tables_that_no_additive_error_explains_are_refused():
    x, u = errors("normal", (N, 1), 1), errors("normal", (N, 2))
    for matrix, cause in [
        ((50 + 5 * x + 5 * u) * (errors("normal", (N, 2), 2) < 1), "16% of the replicates"),
        (np.exp(0.4 * x + 0.5 * u), "changes with the level"),
        (-np.exp(0.4 * x + 0.5 * u), "changes with the level"),
        (np.where(u > 2, -np.inf, x + u), "logarithms of zeros"),
    ]:
        with pytest.raises(ValueError, match=f"{cause}.*long_run_mean") as refusal:
            jd.noise.from_replicates(matrix)
        assert "drop" not in str(refusal.value).lower()
    for matrix in [np.round(x + u), np.exp(x) + errors("t(3)", (N, 2)), (10 + x) * (10 + u)]:
        assert jd.noise.from_replicates(matrix)[1].check.ok
