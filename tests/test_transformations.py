"""Every estimator, with its default smoothing, under `jit`, `grad` and JAX's strict settings."""

import jax
import numpy as np
import pytest

import jdeconv as jd
from benchmarks.estimators import DENSITIES, NAMES, fitted, values

Z = np.random.default_rng(0).normal(size=(3, 240)).astype(np.float32)
W, Y, SD, X = Z[0] + 0.4 * Z[1], np.sin(Z[0]) + 0.2 * Z[2], 0.4, 0.7


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_it_matches_a_plain_call_and_has_the_right_gradient(name, optimise, strict):
    def value(w, sd, x):
        return values(fitted(name, w, Y, jd.noise.Normal(sd=sd)), x)

    plain = float(value(W, SD, X))
    optimise()
    both = jax.jit(jax.value_and_grad(value, (0, 1, 2)))
    found, (by_w, by_sd, by_x) = both(W, SD, X)
    assert found == pytest.approx(plain, rel=1e-3)
    # Moving everything changes nothing, and stretching everything only thins a density.
    assert by_w.sum() == pytest.approx(-float(by_x), abs=2e-3)
    stretch = by_w @ W + by_sd * SD + by_x * X
    assert stretch == pytest.approx(-plain if name in DENSITIES else 0, abs=5e-3)
    low, high = (float(both(W, SD + step, X)[0]) for step in (-0.005, 0.005))
    assert by_sd == pytest.approx((high - low) / 0.01, rel=0.03, abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kde", "weighted_kde"])
def test_a_gradient_has_a_gradient_inside_a_loop(name):
    def median(sd):
        return fitted(name, W, Y, jd.noise.Normal(sd=sd)).quantile(0.5)

    curvature = jax.grad(jax.grad(lambda sd: jax.lax.map(median, sd * np.ones(2)).sum()))
    assert jax.eval_shape(curvature, SD).shape == ()


def test_a_jitted_batch_has_a_gradient_in_what_its_fits_share(strict):
    def total(sd):
        return jax.vmap(lambda w: jd.kde(w, jd.noise.Normal(sd=sd), bandwidth=0.3).pdf(X))(Z).sum()

    # The rules are then called after the estimator has returned, and must batch as it did.
    assert jax.jit(jax.grad(jax.jit(total))).lower(SD).out_info.shape == ()
