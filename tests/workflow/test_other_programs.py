"""Fits inside models, checkpoints and samplers."""

import io
import pickle
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import jdeconv as jd
from tests.formulas import bimodal, gap

W, X, NOISE = bimodal(200), np.linspace(-3, 3, 13), jd.noise.Normal(sd=0.5)


def fitted(shift=0.0):
    return jd.kde(W + shift, NOISE, bandwidth=0.3)


def test_a_checkpoint_is_restored_only_beside_its_own_frozen_fit():
    def model(shift, slope):
        return {"fit": jd.frozen(fitted(shift)), "slope": jnp.float32(slope)}

    eqx.tree_serialise_leaves(file := io.BytesIO(), stored := model(4, 2))
    restored = eqx.tree_deserialise_leaves(io.BytesIO(file.getvalue()), model(4, 0))
    assert restored["slope"] == 2 and restored["fit"].mean() == stored["fit"].mean()
    with pytest.raises(RuntimeError, match="changed shape"):
        eqx.tree_deserialise_leaves(io.BytesIO(file.getvalue()), model(14, 0))
    unchecked = jax.tree.unflatten(jax.tree.structure(model(14, 0)), jax.tree.leaves(stored))
    with pytest.raises(ValueError, match="another frozen fit"):
        unchecked["fit"].mean()
    assert pickle.loads(pickle.dumps(stored))["fit"].mean() == stored["fit"].mean()


@pytest.mark.parametrize(
    ("optimizer", "share"), [(optax.adamw(1e-3), 0), (optax.adam(1e-3), 1), (optax.sgd(1e-9), 1)]
)
def test_a_fit_that_an_optimiser_has_changed_is_not_ok(optimizer, share):
    @jax.jit
    def step(fit):
        slope = eqx.filter_grad(lambda fit: -share * jnp.log(fit.pdf(1.0)))(fit)
        reals = eqx.filter(fit, eqx.is_inexact_array)
        return eqx.apply_updates(fit, optimizer.update(slope, optimizer.init(reals), reals)[0])

    changed = step(fitted())
    assert not changed.ok and changed.status == jd.Status.ALTERED and np.isnan(changed.mean())
    assert "jd.frozen" in changed.message and "ALTERED" in repr(changed)
    assert step(jd.frozen(fitted())).mean() == fitted().mean()


@pytest.mark.filterwarnings("error")
def test_a_float64_fit_without_x64_is_right_or_refused():
    with jax.enable_x64():
        near, far = fitted(1000), fitted(2.45e6)
        expected = np.asarray(far.pdf(X + 2.45e6))
    for fit in (near, jax.device_get(near)):
        assert gap(fit.pdf(X + 1000), expected) < 2e-4
    assert near.sample(jax.random.key(0), 13).mean() == pytest.approx(1000, abs=2)
    for fit in (far, jd.frozen(far), pickle.loads(pickle.dumps(far))):
        with pytest.raises(ValueError, match=r"offset, 2.45e\+06.*x64"):
            fit.pdf(X + 2.45e6)
    ok, values = jax.jit(lambda fit: (fit.ok, fit.pdf(X + 2.45e6)))(jax.device_get(far))
    assert not ok and np.isnan(values).all()


def test_a_kernel_estimate_is_a_prior_under_a_plate():
    import numpyro
    from numpyro import distributions, infer

    fit, x = jd.kde(W, NOISE, bandwidth=0.2), np.linspace(-9, 9, 1801)
    prior, density = jd.to_numpyro(fit), np.asarray(fit.pdf(x))
    inside = np.asarray(prior.support(x))
    assert (density[inside] == 0).any()
    assert np.isfinite(prior.log_prob(x))[inside].all()
    assert gap(np.exp(prior.log_prob(x)), density) < 1e-3

    def model():
        with numpyro.plate("rows", 200):
            numpyro.sample("w", distributions.Normal(numpyro.sample("x", prior), 0.5), obs=W)

    mcmc = infer.MCMC(
        infer.NUTS(model, max_tree_depth=4), num_warmup=100, num_samples=100, progress_bar=False
    )
    mcmc.run(jax.random.key(0))
    joint = density * stats.norm.pdf(W[:, None], x, 0.5)
    assert np.abs(mcmc.get_samples()["x"].mean(0) - joint @ x / joint.sum(1)).mean() < 0.1


def test_the_first_import_may_be_inside_jit():
    program = """
import jax
def lowest(a):
    import jdeconv as jd
    return jd.tune(lambda h: (h - a) ** 2, bounds=(1, 9)).bandwidth
assert abs(jax.jit(lowest)(3.0) - 3) < 1e-3
from jdeconv._base.tracing import untransformed
assert untransformed()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=200)
