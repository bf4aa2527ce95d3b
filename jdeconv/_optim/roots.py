"""Scalar equations, differentiated implicitly."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import is_double

Scalar = Callable[[Array], Array]
T = TypeVar("T")


def implicit_root(
    residual: Scalar, search: Callable[[], tuple[Array, T]], like: Array
) -> tuple[Array, T]:
    """The root that `search` finds, with derivatives of every order taken from `residual`.

    `search` is never differentiated. Its second result, which must hold only floats, comes back
    as it is. `like` gives the root's type.
    """

    def divide(linear: Scalar, value: Array) -> Array:
        slope = linear(jnp.ones_like(value))
        # Where a search fails, the slope can be anything, and callers discard the root.
        return value / jnp.where(jnp.isfinite(slope) & (slope != 0), slope, 1)

    start = jax.lax.stop_gradient(like)
    return jax.lax.custom_root(residual, start, lambda *_: search(), divide, has_aux=True)


def with_slope(function: Scalar, x: Array) -> tuple[Array, Array]:
    """A scalar function's value and derivative."""
    return jax.jvp(function, (x,), (jnp.ones_like(x),))


def tolerance(dtype: Any) -> float:
    """The error in a logarithm at which searches stop."""
    return 1e-10 if is_double(dtype) else 2e-5


def falling_root(residual: Scalar, start: Array, floor: Array) -> tuple[Array, Array]:
    """Where a decreasing function of a logarithm crosses 0, and whether it does above `floor`.

    Newton's method, with steps of at most 0.7 and bisection as a safeguard. If there is no
    crossing, the result is `floor`.
    """

    def search() -> tuple[Array, Array]:
        def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
            u, low, high, _, count = state
            value, slope = with_slope(residual, u)
            past = value < 0
            low, high = jnp.where(past, low, u), jnp.where(past, u, high)
            move = jnp.where(slope < 0, -value / slope, jnp.where(past, -1, 1))
            new = u + jnp.clip(jnp.nan_to_num(move, nan=1), -0.7, 0.7)
            new = jnp.where((new >= low) & (new <= high), new, (low + high) / 2)
            new = jnp.maximum(new, floor)
            return new, low, high, jnp.abs(new - u), count + 1

        def moving(state: tuple[Array, ...]) -> Array:
            # The error after a Newton step is about the square of the step.
            return (state[3] > tolerance(start.dtype) ** 0.6) & (state[4] < 60)

        far = jnp.full_like(start, jnp.inf)
        state: tuple[Array, ...] = (jnp.maximum(start, floor), -far, far, far, jnp.int32(0))
        root = jax.lax.while_loop(moving, step, state)[0]
        return root, root

    root, found = implicit_root(residual, search, start)
    return jnp.where(found > floor, root, floor), found > floor
