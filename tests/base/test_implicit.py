"""Second derivatives of searches inside `scan`, whose reverse pass drops derivative rules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jdeconv._base.implicit import implicit_root
from jdeconv._base.pytree import Pytree
from jdeconv._base.roots import bisect
from jdeconv._likelihood.coefficients.search import Quadratic, solved
from jdeconv._likelihood.newton import Objective, minimum


class Convex(Pytree):
    """exp(θ) − yθ, which is least at log y."""

    size: float

    def misfit(self, theta):
        return jnp.sum(jnp.exp(theta) - self.size * theta)

    def information(self, theta, slopes):
        return slopes.T @ slopes

    def gradient(self, theta):
        return jnp.exp(theta) - self.size

    def quadratic(self, theta, searching=False):
        return Quadratic(self.misfit(theta), self.gradient(theta), *[jnp.exp(theta)[None]] * 2)


def by_bisection(y):
    def search():
        return bisect(lambda x: jnp.exp(x) < y, 0.0, jnp.asarray(3.0), 50), None

    return implicit_root(lambda x: jnp.exp(x) - y, search)[0]


def by_newton(y):
    return solved(Convex(y), jnp.zeros(1)).theta[0]


def by_bfgs(y):
    zero, one = jnp.zeros(1), jnp.eye(1)
    objective = Objective(jax.tree_util.Partial(jnp.add), Convex(y), zero, one, zero, 0 * one)
    return minimum(objective, one)[0][0]


@pytest.mark.parametrize("log", [by_bisection, by_newton, by_bfgs])
def test_a_logarithm_found_by_search_has_the_logarithms_derivatives(x64, log):
    def total(t):
        return jax.lax.map(log, t * np.array([1.0, 2.0])).sum()

    first, second = jax.jit(jax.value_and_grad(jax.grad(total)))(2.0)
    np.testing.assert_allclose([first, second], [1, -0.5], rtol=1e-6)
