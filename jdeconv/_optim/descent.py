"""Descent to a minimum that is known to lie in an interval, with any optax optimiser."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jdeconv._optim.roots import Scalar, tolerance, with_slope


def _secant() -> optax.GradientTransformation:
    """Newton's method, with the curvature taken from the last two gradients."""

    def init(u: Any) -> Any:
        return u, jnp.zeros_like(u)

    def update(gradient: Any, state: Any, u: Any = None) -> Any:
        curvature = (gradient - state[1]) / (u - state[0])
        known = (curvature > 0) & jnp.isfinite(curvature)
        return -gradient / jnp.where(known, curvature, 1), (u, gradient)

    return optax.GradientTransformation(init, update)


SECANT = _secant()


class _State(NamedTuple):
    u: Array
    low: Array
    high: Array
    last_u: Array
    last_gradient: Array
    converged: Array
    steps: Array
    path: Array
    optimizer: Any


def descend(
    objective: Scalar,
    start: Array,
    low: Array,
    high: Array,
    optimizer: optax.GradientTransformation,
    max_steps: int,
) -> tuple[Array, Array, Array, Array]:
    """The minimiser, whether it was reached, the number of steps, and each point visited.

    The objective should have a curvature near 1. Each gradient narrows the interval, and a step
    that would leave it goes to its middle, so that no optimiser can jump to another basin.
    """
    update = optax.with_extra_args_support(optimizer).update
    tol = tolerance(start.dtype)

    def step(state: _State) -> _State:
        u = state.u
        value, gradient = with_slope(objective, u)
        low, high = jnp.where(gradient > 0, state.low, u), jnp.where(gradient > 0, u, state.high)
        remaining = gradient * (u - state.last_u) / (gradient - state.last_gradient)
        close = (jnp.abs(remaining) < tol) & (u != state.last_u)
        converged = close | (jnp.abs(gradient) < tol / 20) | (high - low < tol)
        move, memory = update(
            gradient, state.optimizer, u, value=value, grad=gradient, value_fn=objective
        )
        new = u + jnp.asarray(move, u.dtype)
        new = jnp.where((new >= low) & (new <= high), new, (low + high) / 2)
        path = state.path.at[state.steps].set(u)
        new = jnp.where(converged, u, new)
        return _State(new, low, high, u, gradient, converged, state.steps + 1, path, memory)

    path, unknown = jnp.zeros(max_steps, start.dtype), jnp.full_like(start, jnp.nan)
    state = _State(
        start,
        low,
        high,
        unknown,
        unknown,
        jnp.array(False),
        jnp.int32(0),
        path,
        optimizer.init(start),
    )
    state = jax.lax.while_loop(
        lambda state: ~state.converged & (state.steps < max_steps) & ~jnp.isnan(state.u),
        step,
        state,
    )
    path = jnp.where(jnp.arange(max_steps) < state.steps, state.path, state.u)
    return state.u, state.converged, state.steps, path
