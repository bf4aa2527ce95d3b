"""Newton's method for a likelihood whose every evaluation is a pass over the rows.

`newton.minimum` takes many cheap steps. Here a step is dear, so each uses the exact Hessian, which
the standard errors need in any case.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.ambient import shielded
from jdeconv._base.implicit import intact
from jdeconv._base.linalg import inverse, newton_step
from jdeconv._base.numerics import is_double, matmul

_MOST_STEPS = 100


class Quadratic(NamedTuple):
    """Minus a log-likelihood near some θ."""

    value: Array
    gradient: Array
    hessian: Array
    #: A positive definite matrix of about the Hessian's size, which damps a step.
    metric: Array


class Solution(NamedTuple):
    """A minimum, the Hessian there, and 1 if the search converged or 0 if not."""

    theta: Array
    hessian: Array
    converged: Array


class _Search(NamedTuple):
    theta: Array
    at: Quadratic
    #: The step to try next, and Newton's own.
    move: Array
    newton: Array
    damping: Array
    #: The squared distance to the minimum, in standard errors.
    left: Array
    steps: Array


@jax.custom_jvp
def solved(problem: Any, start: Array) -> Solution:
    """The minimum of a problem that has a `size` in rows, a `quadratic(θ)` and a `gradient(θ)`."""
    dtype, size = start.dtype, problem.size
    eps = jnp.finfo(dtype).eps
    # One more step is then taken on trust, which squares the error that is left.
    tolerance = (1e-13 if is_double(dtype) else 1e-5) + eps * size / 2

    def step(state: _Search) -> _Search:
        old, new = state.at, problem.quadratic(state.theta + state.move, searching=True)
        # Near the minimum a gain is lost in rounding and quadrature, but shows in the slopes.
        slack = 30 * eps * (jnp.abs(new.value) + size) + 0.01 * jnp.sqrt(size)
        fell = matmul(state.move, old.gradient + new.gradient) <= 0
        gained = (new.value < old.value + jnp.where(fell, slack, -slack)) & jnp.isfinite(
            new.value + new.hessian.sum() + new.metric.sum()
        )
        at = jax.tree.map(lambda a, b: jnp.where(gained, a, b), new, old)
        eased = jnp.where(state.damping > 5e-3, state.damping / 8, 0)
        damping = jnp.where(gained, eased, 6 * state.damping + 0.1)
        # Where the Hessian is indefinite, the metric alone gives a step downhill.
        blends = jnp.array([[1, 0], [1, damping / 2], [1, damping], [0, 1 + damping]], dtype)
        newton, safe, damped, scoring = jax.lax.map(
            lambda blend: newton_step(blend[0] * at.hessian + blend[1] * at.metric, at.gradient),
            blends,
        )
        left = -matmul(at.gradient, newton)
        left = jnp.where((left >= 0) & (at.value < jnp.inf), left, jnp.inf)
        move = jnp.where(jnp.isfinite(safe.sum()), damped, scoring)
        theta = jnp.where(gained, state.theta + state.move, state.theta)
        return _Search(theta, at, move, newton, damping, left, state.steps + 1)

    def running(state: _Search) -> Array:
        # Rounding, or a jump in the error's density, can keep the tolerance out of reach.
        eased = jnp.minimum(tolerance * 2.0 ** jnp.maximum(state.steps - 12, 0), tolerance + 1e-3)
        return (state.left > eased) & (state.steps < _MOST_STEPS) & (state.damping < 1e8)

    far, unit = jnp.asarray(jnp.inf, dtype), jnp.eye(len(start), dtype=dtype)
    unknown = Quadratic(far, 0 * start, unit, unit)
    first = _Search(
        start, unknown, 0 * start, 0 * start, jnp.asarray(0.08, dtype), far, jnp.int32(0)
    )
    last = jax.lax.while_loop(running, step, first)
    theta = last.theta + jnp.where(converged := last.left < tolerance + 0.02, last.newton, 0)
    return Solution(theta, last.at.hessian, converged.astype(dtype))


@solved.defjvp
@shielded
def _solved_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Solution, Solution]:
    problem, found = primals[0], intact(solved, *primals)
    _, change = jax.jvp(lambda moved: moved.gradient(found.theta), primals[:1], tangents[:1])
    # A search that failed is discarded, and must not bring NaN into its neighbours' derivatives.
    unit = jnp.eye(len(change), dtype=change.dtype)
    move = -matmul(inverse(jnp.where(found.converged > 0, found.hessian, unit)), change)
    _, bend = jax.jvp(
        lambda moved, theta: moved.quadratic(theta).hessian,
        (problem, found.theta),
        (tangents[0], move),
    )
    return found, Solution(move, bend, jnp.zeros_like(found.converged))
