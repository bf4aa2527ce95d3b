"""A first derivative outside `jit` goes through two programs, and must act as JAX's own does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jdeconv._base.compilation import compiled


def step(x, y, power):
    return {"sum": jnp.sum(x**power), "root": jnp.sqrt(y), "fixed": jax.lax.stop_gradient(x)}


def total(step, x):
    """Two slopes are infinite here, but the total depends on neither."""
    found = step(x, jnp.sqrt(x[0] - 1), 3)
    return found["sum"] + jnp.sqrt(found["fixed"][0] - 1)


X, STEP = jnp.array([1.0, 2.0]), compiled("power")(step)


@pytest.mark.parametrize(
    "derivative",
    [
        jax.grad,
        jax.jacfwd,
        jax.jacrev,
        jax.hessian,
        lambda f: lambda x: jax.linearize(f, x)[1](x),
        lambda f: lambda x: jax.vmap(jax.linearize(f, x)[1])(jnp.eye(2)),
        lambda f: lambda x: jax.jit(jax.linearize(f, x)[1])(x),
        lambda f: lambda x: jax.jit(jax.vjp(f, x)[1])(1.0),
        lambda f: lambda x: jax.grad(lambda v: jax.jvp(f, (x,), (v,))[1])(x),
        lambda f: lambda x: jax.jit(lambda: jax.grad(f)(x))(),
    ],
)
def test_every_way_of_taking_it(derivative):
    expected = derivative(lambda x: jnp.sum(x**3))(X)
    np.testing.assert_allclose(derivative(lambda x: total(STEP, x))(X), expected, rtol=1e-6)


def test_the_two_halves_are_compiled_once(compilations):
    slope = jax.grad(lambda x: STEP(x, 1.0, power=2)["sum"])
    with compilations() as seen:
        slope(X), slope(X)
    assert seen.count("jit(_linearised)") == seen.count("jit(_pulled)") == 1
