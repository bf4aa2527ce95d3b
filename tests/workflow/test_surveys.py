"""Replicate weights give the variances of R's survey package, whose formulas these are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

import jdeconv as jd

RNG = np.random.default_rng(0)
CLUSTER = np.arange(240) % 30
W, V = RNG.gamma(2, size=240) + RNG.normal(size=30)[CLUSTER], RNG.uniform(5, 30, 240)
UNEQUAL, PAIRS = [2, 3, 4, 8, 13], [2] * 15


def jackknife(sizes, certain=0):
    """The first `certain` clusters are always in the sample, and have no replicates."""
    blocks = [(1 - np.eye(n)) * n / (n - 1) - 1 for n in sizes]
    scales = np.repeat([1 - 1 / n for n in sizes], sizes)
    return 1 + linalg.block_diag(*blocks)[:, certain:], scales[certain:], False


def half_samples(rho):
    signs = np.kron(linalg.hadamard(16)[1:], [[1], [-1]])
    return 1 + (1 - rho) * signs, 1 / (16 * (1 - rho) ** 2), False


def bootstrap(sizes, fewer, count=50):
    draws = [RNG.multinomial(n - fewer, [1 / n] * n, count).T * n / (n - fewer) for n in sizes]
    inflation = 1 if fewer else 1 / (1 - np.mean(1 / np.array(sizes)))
    return np.vstack(draws), inflation / (count - 1), True


#: The clusters' factors, the scales, whether to centre, and the degrees of freedom.
DESIGNS = {
    "JK1": (*jackknife([30]), 29),
    "JKn": (*jackknife(UNEQUAL), 25),
    "JKn of pairs": (*jackknife(PAIRS), 15),
    "JKn with a certainty stratum": (*jackknife(UNEQUAL, certain=2), 24),
    "BRR": (*half_samples(0), 15),
    "Fay": (*half_samples(0.3), 15),
    "bootstrap": (*bootstrap([30], 0), 29),
    "bootstrap with few replicates": (*bootstrap([30], 0, 20), 19),
    "stratified bootstrap": (*bootstrap(UNEQUAL, 0), 25),
    "Rao and Wu": (*bootstrap(UNEQUAL, 1), 25),
    "Rao and Wu of pairs": (*bootstrap(PAIRS, 1), 15),
}


def mean(w, weights):
    return w @ weights / weights.sum()


def found(replicates, weights=V, **options):
    return jd.interval(
        mean, W, weights=weights, replicate_weights=replicates, bias_rate=None, **options
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_each_design_is_read_from_its_weights(design):
    factors, scales, centred, freedom = DESIGNS[design]
    replicates, estimate = V[:, None] * factors[CLUSTER], mean(W, V)
    values = W @ replicates / replicates.sum(0)
    error = np.sqrt(np.sum(scales * (values - (values.mean() if centred else estimate)) ** 2))
    reach = stats.t.ppf(0.975, freedom) * error
    for each in (
        found(replicates),
        found(factors[CLUSTER]),
        found(replicates, replicate_scale=scales),
    ):
        np.testing.assert_allclose(tuple(each), [estimate - reach, estimate + reach], 1e-5)
    assert found(replicates.round(2)).standard_error == pytest.approx(error, rel=1e-3)


def test_what_cannot_be_read_is_asked_for_and_fails_under_jit():
    replicates = V[:, None] * DESIGNS["JKn"][0][CLUSTER]
    calibrated = replicates * RNG.uniform(0.9, 1.1, (3, 30))[np.arange(240) % 3]
    many_strata = V[:, None] * bootstrap([3] * 80, 0)[0]
    for matrix in (calibrated, many_strata):
        with pytest.raises(ValueError, match="Give replicate_scale"):
            found(matrix)
    both = jax.jit(jax.vmap(found))(jnp.array([replicates, calibrated]))
    assert both.ok.tolist() == [True, False] and np.isnan(both.low[1])
    assert both.low[0] == pytest.approx(float(found(replicates).low), rel=1e-5)


def test_known_replicates_need_no_callback_under_jit():
    options = {"weights": V, "replicate_weights": DESIGNS["Fay"][0][CLUSTER], "bias_rate": None}
    low = jax.jit(lambda w: jd.interval(mean, w, **options).low)
    assert "callback" not in str(low.trace(W).jaxpr)
    assert low(W) == pytest.approx(jd.interval(mean, W, **options).low, rel=1e-5)


def test_absent_rows_and_a_closure_do_no_harm():
    replicates, weights = V[:, None] * DESIGNS["Fay"][0][CLUSTER], np.where(W < 5, V, 0)
    gappy = np.where(W[:, None] < 5, replicates, np.nan)
    closed = jd.interval(
        lambda _, weights: mean(W, weights),
        W,
        weights=weights,
        replicate_weights=gappy,
        bias_rate=None,
    )
    assert tuple(closed) == tuple(found(replicates, weights))


@pytest.mark.parametrize(
    ("factor", "scale", "words"),
    [(100, 1, "on the scale of weights"), (1, [1, 2], "each of the 16"), (1, -1, "positive")],
)
def test_refusals(factor, scale, words):
    with pytest.raises(ValueError, match=words):
        found(factor * V[:, None] * DESIGNS["BRR"][0][CLUSTER], replicate_scale=scale)
