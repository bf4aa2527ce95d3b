"""The minimum of a penalised likelihood, and its implicit derivative.

Fisher scoring gives a metric, and BFGS steps correct it. A step costs one gradient, so the
information matrix is formed and factored only once in many steps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.ambient import shielded
from jdeconv._base.implicit import intact
from jdeconv._base.linalg import inverse, whitening
from jdeconv._base.numerics import is_double, matmul
from jdeconv._base.pytree import Pytree

_STEPS_A_METRIC, _MOST_METRICS = 24, 40


class Objective(Pytree):
    """misfit(prior(θ + frame @ a)) + ½ |residuals + rows @ a|², as a function of a.

    The frame makes the Hessian near the identity, so that float32 can factor it however stiff the
    penalty is.
    """

    prior: Any
    evidence: Any
    theta: Array
    frame: Array
    residuals: Array
    rows: Array

    def __call__(self, a: Array) -> Array:
        penalty = jnp.sum((self.residuals + matmul(self.rows, a)) ** 2) / 2
        return self.evidence.misfit(self._values(a)) + penalty

    def information(self, a: Array) -> Array:
        """A positive semi-definite stand-in for the Hessian of the misfit."""
        slopes, values = jax.jacfwd(lambda a: (self._values(a),) * 2, has_aux=True)(a)
        return self.evidence.information(values, slopes)

    def whitening(self, information: Array) -> Array:
        """L⁻¹, where LL' is this information plus the penalty's."""
        # A hopeless model's information can be singular to within its rounding error.
        lift = 1 + 16 * jnp.finfo(self.rows.dtype).eps * jnp.eye(len(information), dtype=bool)
        return whitening(lift * (information + matmul(self.rows.T, self.rows)))

    def _values(self, a: Array) -> Array:
        return self.prior(self.theta, matmul(self.frame, a))


class _Search(NamedTuple):
    a: Array
    value: Array
    gradient: Array
    #: The inverse Hessian, as far as it is known, and the share of its step to try next.
    metric: Array
    length: Array
    steps: Array

    @property
    def decrement(self) -> Array:
        """The squared distance to the minimum, in posterior standard deviations."""
        return matmul(self.gradient, matmul(self.metric, self.gradient))


@jax.custom_jvp
def minimum(objective: Objective, information: Array) -> tuple[Array, ...]:
    """The minimiser, the value and information there, and 1 if the search converged or 0 if not.

    The `information` given is a guess, which affects only the speed.
    """
    dtype, size = objective.rows.dtype, objective.evidence.size
    eps = jnp.finfo(dtype).eps
    tolerance = (1e-15 if is_double(dtype) else 2e-7) + 100 * eps**2 * size

    def step(at: _Search) -> _Search:
        move = -at.length * matmul(at.metric, at.gradient)
        value, gradient = jax.value_and_grad(objective)(at.a + move)
        change = gradient - at.gradient
        bend, pushed = matmul(move, change), matmul(at.metric, change)
        # Near the minimum a true gain is lost in the value's rounding, but shows in the slopes.
        rounding = 30 * eps * (jnp.abs(at.value) + size)
        fell = matmul(move, gradient + at.gradient) <= 0
        # A wild step can overflow to −∞, which is no gain.
        gained = (value < at.value + jnp.where(fell, rounding, -rounding)) & jnp.isfinite(
            value + bend
        )
        half = (0.5 + 0.5 * matmul(change, pushed) / bend) * move - pushed
        metric = at.metric + (half[:, None] * move + move[:, None] * half) / bend
        metric = jnp.where(gained & (bend > 0) & (at.value < jnp.inf), metric, at.metric)
        longer = jnp.where(bend > 0, jnp.minimum(4 * at.length, 1), 2 * at.length + (at.steps == 0))
        return _Search(
            jnp.where(gained, at.a + move, at.a),
            jnp.where(gained, value, at.value),
            jnp.where(gained, gradient, at.gradient),
            metric,
            jnp.where(gained, longer, at.length / 4),
            at.steps + 1,
        )

    def running(at: _Search) -> Array:
        return (at.steps == 0) | ((at.decrement > tolerance) & (at.steps < _STEPS_A_METRIC))

    def restart(state: Any) -> Any:
        a, _, information, _, count = state
        root, zero = objective.whitening(information), jnp.zeros((), dtype)
        # The first step has no length, and only finds the value and the gradient.
        at = _Search(a, zero + jnp.inf, 0 * a, matmul(root.T, root), zero, jnp.int32(0))
        at = jax.lax.while_loop(running, step, at)
        left = jnp.where(at.value < jnp.inf, at.decrement, jnp.nan)
        return at.a, at.value, objective.information(at.a), left, count + 1

    def unfinished(state: Any) -> Array:
        # Rounding can keep the tolerance just out of reach, so it is eased as the search goes on.
        *_, left, count = state
        return (left > tolerance * 2.0 ** (count / 4)) & (count < _MOST_METRICS)

    far = jnp.asarray(jnp.inf, dtype)
    start = jnp.zeros_like(objective.theta), far, information, far, jnp.int32(0)
    a, value, information, left, _ = jax.lax.while_loop(unfinished, restart, start)
    return a, value, information, (left <= 1e4 * tolerance).astype(dtype)


@minimum.defjvp
@shielded
def _minimum_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    objective, (a, _, _, converged) = primals[0], intact(minimum, *primals)
    _, change = jax.jvp(lambda moved: jax.grad(moved)(a), primals[:1], tangents[:1])
    # A search that failed is discarded, and must not bring NaN into its neighbours' derivatives.
    hessian = jnp.where(converged > 0, jax.hessian(objective)(a), jnp.eye(len(a), dtype=a.dtype))
    move = -matmul(inverse(hessian), change)
    reached, changes = jax.jvp(
        lambda moved, a: (moved(a), moved.information(a)), (objective, a), (tangents[0], move)
    )
    return (a, *reached, converged), (move, *changes, jnp.zeros_like(converged))
