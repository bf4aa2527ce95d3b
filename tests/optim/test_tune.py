import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jdeconv as jd
from tests.formulas import KERNELS, Formula, bimodal, gap, noise_of

W, NOISE = bimodal(200), jd.noise.Normal(sd=0.5)
RNG = np.random.default_rng(2)
WEIGHTS, SIZES = RNG.uniform(0.2, 2, 200), RNG.uniform(0.3, 0.7, 200)


def test_reference_bandwidths(cases):
    for name, case in (cases("plugin_*") | cases("cv_*")).items():
        given = case["inputs"]
        options = {"bandwidth": case["method"], "kernel": KERNELS[given["kernel"]]}
        found = jd.kde(given["w"], noise_of(case), **options).bandwidth
        assert found == pytest.approx(case["formula"]["bandwidth_continuous"], rel=0.02), name


@pytest.mark.parametrize(
    ("name", "sd"),
    [("plugin", 0.5), ("normal_reference", 0.5), ("cv", SIZES), ("bootstrap", SIZES)],
)
def test_criteria_match_their_formulas(name, sd):
    criterion = getattr(jd.criteria, name)(W, jd.noise.Normal(sd=sd), weights=WEIGHTS)
    formula, h = Formula(W, sd, weights=WEIGHTS, nodes=100), np.array([0.15, 0.25, 0.5, 3.0])
    np.testing.assert_allclose(criterion(h), list(map(formula.criterion(name), h)), rtol=3e-3)
    assert jd.tune(criterion).bandwidth == pytest.approx(formula.bandwidth(name, 0.1, 1), rel=1e-3)


@pytest.mark.parametrize(
    "optimizer", [optax.adam(0.05), optax.sgd(0.3), optax.sm3(0.1), optax.lbfgs()]
)
def test_any_optimizer_reaches_the_same_minimiser(optimizer):
    criterion = jd.criteria.plugin(W, NOISE, weights=WEIGHTS)
    tuned = jd.tune(criterion, optimizer=optimizer)
    assert tuned.bandwidth == pytest.approx(float(jd.tune(criterion).bandwidth), rel=1e-3)
    assert tuned.value == pytest.approx(float(criterion(tuned.bandwidth)), rel=1e-5)
    assert tuned.steps > 1 and tuned.path[-1] == pytest.approx(float(tuned.bandwidth))
    assert gap(tuned.scan_values, criterion(tuned.scan)) < 1e-5


@pytest.mark.parametrize("nudge", [0, 1e-3])
def test_cross_validation_of_two_clusters_agrees_with_a_dense_scan(nudge):
    w = np.random.default_rng(3).normal(size=200) + np.repeat([0, 15], 100)
    w[0] += nudge
    expected = Formula(w, 0.3, "laplace", nodes=200).bandwidth("cv", 0.05, 10)
    found = jd.kde(w, jd.noise.Laplace(sd=0.3), bandwidth="cv").bandwidth
    assert found == pytest.approx(expected, rel=1e-3)


def test_a_users_criterion_gives_its_lowest_basin():
    def two_basins(h):
        return (jnp.log(h / 0.01) * jnp.log(h / 5)) ** 2 + 0.01 * jnp.log(h)

    assert jd.tune(two_basins).bandwidth == pytest.approx(0.01, rel=1e-2)
    assert jd.tune(two_basins, bounds=(1, 100)).bandwidth == pytest.approx(5, rel=1e-2)


def test_a_minimum_at_the_edge_is_reported():
    with pytest.raises(ValueError, match="edge"):
        jd.tune(lambda h: h, bounds=(1, 2))
    tuned = jax.vmap(lambda a: jd.tune(lambda h: (h - a) ** 2, bounds=(1, 2)))(jnp.array([1.5, 3]))
    np.testing.assert_array_equal(tuned.status, [jd.Status.OK, jd.Status.AT_EDGE])
    np.testing.assert_allclose(tuned.bandwidth, [1.5, np.nan], rtol=1e-4)


def test_a_descent_that_does_not_converge_is_a_failure():
    with pytest.raises(ValueError, match="converge"):
        jd.tune(lambda h: h**4 + 1 / h, optimizer=optax.sgd(1e-5))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_backtracking_line_search_under_x64(x64, dtype):
    search = optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(10))
    criterion = jd.criteria.normal_reference(W.astype(dtype), NOISE)
    found = jd.tune(criterion, optimizer=search).bandwidth
    assert found.dtype == dtype and found == pytest.approx(
        float(jd.tune(criterion).bandwidth), 1e-3
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_steps": 0}, "max_steps must be 1 or more"),
        ({"max_steps": 10**10}, "max_steps.*limit of 1,000,000"),
        ({"optimizer": "adam"}, "such as optax.adam"),
        ({"optimizer": optax.lookahead(optax.sgd(0.3), 3, 0.5)}, "lookahead"),
    ],
)
def test_refusals(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        jd.tune(lambda h: h + 1 / h, **options)


def test_the_sinc_kernel_has_no_plug_in():
    with pytest.raises(ValueError, match="second moment"):
        jd.kde(W, NOISE, kernel=KERNELS["sinc"], bandwidth="plugin")


def test_the_secant_method_does_not_crawl_down_a_concave_shoulder():
    def criterion(h):
        """A steep wall just after one point of the scan, and then a slight rise to the next."""
        u = jnp.log(h) / (np.log(1e16) / 255) + 0.5
        return 0.01 * jax.nn.softplus(5 - 100 * u) + 1e-4 * (u + jnp.arctan(u))

    tuned = jd.tune(criterion, max_steps=30)
    assert abs(jax.grad(criterion)(tuned.bandwidth)) < 1e-4
