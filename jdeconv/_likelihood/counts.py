"""Penalised maximum likelihood for counts that see X only through its error.

    counts ~ Poisson(μ),    μ = kernel @ law(design @ θ) + strays,    rows @ θ ~ N(centre, I)

`law` turns a few predictors at each node into that node's probabilities. The mode is found by
Newton's method, and differentiated implicitly.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.linalg import inverse, newton_step
from jdeconv._base.numerics import computed_once, is_double, matmul
from jdeconv._base.pytree import Pytree

Predictors = Sequence[Array] | Array
#: A pytree that maps (predictors, nodes) to (nodes, outcomes), each node on its own.
Law = Callable[[Predictors], Array]

_MOST_STEPS = 200
# A larger shift would make the search crawl where the objective is only slightly concave.
_LEAST_SHIFT = 1e-3


class Counts(Pytree):
    """A table of counts, of shape (bins, outcomes), and how each node contributes to it."""

    observed: Array
    kernel: Array
    strays: Array
    law: Law

    def expected(self, predictors: Array) -> Array:
        return matmul(self.kernel, self.law(predictors)) + self.strays

    def misfit(self, predictors: Array) -> Array:
        """Minus the log-likelihood, less a constant that keeps it small enough for float32."""
        mean, level = self.expected(predictors), jax.lax.stop_gradient(self.observed + self.strays)
        excess = (mean - level) / level
        logarithm = jnp.where(
            excess > -0.5, jnp.log1p(jnp.maximum(excess, -0.6)), jnp.log(mean / level)
        )
        return jnp.sum(mean - level - self.observed * logarithm)


class Problem(Pytree):
    """Minimise misfit(predictors + design @ a) + ½ |residuals + rows @ a|² over a."""

    counts: Counts
    predictors: Array
    design: Array
    residuals: Array
    rows: Array

    def moved(self, a: Array) -> Self:
        """The same problem, measured from a."""
        return self.replace(
            predictors=self.predictors + matmul(self.design, a),
            residuals=self.residuals + matmul(self.rows, a),
        )

    def value(self) -> Array:
        return self.counts.misfit(self.predictors) + jnp.sum(self.residuals**2) / 2

    def expansion(self) -> tuple[Array, Array]:
        """The gradient and the Hessian."""
        counts, (mean, jacobian) = self.counts, self._linearised()
        ratio = counts.observed / mean
        pull = matmul(counts.kernel.T, 1 - ratio)
        bends = _at_nodes(jax.grad(lambda p: jnp.sum(pull * counts.law(p))), self.predictors)
        bent = jnp.stack([self._through_design(bend) for bend in bends])
        hessian = _squared(jacobian, self._padded(ratio / mean))
        hessian += matmul(_stacked(self.design).T, _stacked(bent))
        return matmul(jnp.concatenate([1 - ratio.ravel(), self.residuals]), jacobian), hessian

    def information(self) -> Array:
        """The expected Hessian, which is positive definite."""
        mean, jacobian = self._linearised()
        return _squared(jacobian, self._padded(1 / mean))

    def _linearised(self) -> tuple[Array, Array]:
        """The expected counts, and their derivatives with those of the residuals below them."""
        slopes = _at_nodes(self.counts.law, self.predictors)
        at_nodes = jnp.einsum("pgy,pgk->gyk", slopes, self.design, precision="highest")
        jacobian = jnp.tensordot(self.counts.kernel, at_nodes, 1, precision="highest")
        mean = self.counts.expected(self.predictors)
        return mean, jnp.concatenate([_stacked(jacobian), self.rows])

    def _through_design(self, slopes: Array) -> Array:
        """Derivatives in the coefficients, from those in the predictors."""
        return jnp.sum(computed_once(slopes)[:, :, None] * self.design, 0)

    def _padded(self, weights: Array) -> Array:
        return jnp.concatenate([weights.ravel(), jnp.ones_like(self.residuals)])


@jax.custom_jvp
def solve(problem: Problem) -> tuple[Array, Array]:
    """The minimiser, and 1 if the search converged or 0 if not."""
    dtype = problem.rows.dtype
    eps, size = jnp.finfo(dtype).eps, problem.counts.observed.sum()
    tolerance = (1e-9 if is_double(dtype) else 3e-4) + 1e4 * eps**2 * size

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        a, value, _, count = state
        here = problem.moved(a)
        gradient, hessian = here.expansion()
        move, convex = _shifted_step(hessian, gradient)
        # Near the minimum, a true gain can be smaller than the rounding of the value.
        ceiling = value + 100 * eps * (jnp.abs(value) + jnp.sqrt(size))

        def shorten(trial: tuple[Array, Array]) -> tuple[Array, Array]:
            # A wild step can overflow to −∞, which is no gain.
            reached = here.moved(trial[0] / 3 * move).value()
            return trial[0] / 3, jnp.where(jnp.isfinite(reached), reached, jnp.nan)

        length, reached = jax.lax.while_loop(
            lambda trial: ~(trial[1] <= ceiling) & (trial[0] > 1e-6),
            shorten,
            (jnp.asarray(3, dtype), jnp.asarray(jnp.nan, dtype)),
        )
        gained = reached <= ceiling
        # Only the true Hessian makes a small predicted gain a sign of convergence.
        left = jnp.abs(matmul(gradient, move)) * jnp.where(convex, 1, 1e3)
        a, value = jnp.where(gained, a + length * move, a), jnp.where(gained, reached, value)
        return a, value, left, jnp.where(gained, count + 1, _MOST_STEPS)

    far = jnp.asarray(jnp.inf, dtype)
    start: tuple[Array, ...] = jnp.zeros_like(problem.rows[0]), problem.value(), far, jnp.int32(0)
    a, _, left, _ = jax.lax.while_loop(
        lambda state: (state[2] > tolerance) & (state[3] < _MOST_STEPS), step, start
    )
    return a, (left <= 100 * tolerance).astype(dtype)


@solve.defjvp
def _solve_jvp(primals: tuple[Problem], tangents: tuple[Problem]) -> tuple[Any, Any]:
    a, converged = solve(*primals)
    _, change = jax.jvp(lambda problem: problem.moved(a).expansion()[0], primals, tangents)
    hessian = primals[0].moved(a).expansion()[1]
    # A search that failed is discarded, and must not bring NaN into its neighbours' derivatives.
    hessian = jnp.where(converged > 0, hessian, jnp.eye(len(a), dtype=a.dtype))
    return (a, converged), (-matmul(inverse(hessian), change), jnp.zeros_like(converged))


def _shifted_step(hessian: Array, gradient: Array) -> tuple[Array, Array]:
    """Newton's step with the Hessian shifted until it is positive, and whether it already was."""
    identity = jnp.eye(len(hessian), dtype=hessian.dtype)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        return newton_step(hessian + state[1] * identity, gradient), 4 * state[1] + _LEAST_SHIFT

    start = jnp.full_like(gradient, jnp.nan), jnp.zeros((), hessian.dtype)
    move, shift = jax.lax.while_loop(
        lambda state: ~jnp.isfinite(state[0][0]) & (state[1] < 1e12), attempt, start
    )
    return move, shift < 2 * _LEAST_SHIFT


def _at_nodes(function: Callable[[Predictors], Any], predictors: Array) -> Any:
    """The derivatives in each predictor, along a new first axis, at all nodes at once."""

    def along(direction: Array) -> Any:
        tangent = jnp.broadcast_to(direction[:, None], predictors.shape)
        return jax.jvp(function, (tuple(predictors),), (tuple(tangent),))[1]

    directions = jnp.eye(len(predictors), dtype=predictors.dtype)
    return jax.vmap(along)(directions)


def _squared(rows: Array, weights: Array) -> Array:
    return matmul(rows.T * weights, rows)


def _stacked(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])
