"""Searches for the roots of scalar equations."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.implicit import implicit_root
from jdeconv._base.numerics import is_double

Scalar = Callable[[Array], Array]


def with_slope(function: Scalar, x: Array) -> tuple[Array, Array]:
    """A scalar function's value and derivative."""
    return jax.jvp(function, (x,), (jnp.ones_like(x),))


def tolerance(dtype: Any) -> float:
    """The error in a logarithm at which searches stop."""
    return 1e-10 if is_double(dtype) else 2e-5


def bisect(below: Callable[[Array], Array], low: Any, high: Array, halvings: int) -> Array:
    """Where `below` turns from true to false between `low` and `high`, entry by entry."""

    def halve(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        middle, move = state
        return middle + jnp.where(below(middle), move, -move), move / 2

    return jax.lax.fori_loop(0, halvings, halve, ((low + high) / 2, (high - low) / 4))[0]


def rising_root(residual: Scalar, start: Array, low: Array, high: Array, width: Array) -> Array:
    """Where a rising function crosses 0, to a small share of the `width` over which it can bend.

    It is a `search` for `implicit_root`, and has no derivative.
    """
    small = tolerance(start.dtype) ** 0.75 * width
    return _newton(residual, jnp.clip(start, low, high), low, high, small, lambda _, new: new)


def falling_root(residual: Scalar, start: Array, floor: Array) -> tuple[Array, Array]:
    """Where a decreasing function of a logarithm crosses 0, and whether it does above `floor`.

    If there is no crossing, the result is `floor`.
    """

    def held(x: Array, new: Array) -> Array:
        return jnp.minimum(jnp.clip(new, x - 0.7, x + 0.7), -floor)

    def search() -> tuple[Array, Array]:
        # The error after a Newton step is about the square of the step.
        far, small = jnp.full_like(start, jnp.inf), tolerance(start.dtype) ** 0.6
        root = -_newton(lambda x: residual(-x), -jnp.maximum(start, floor), -far, far, small, held)
        return root, root

    root, found = implicit_root(residual, search)
    return jnp.where(found > floor, root, floor), found > floor


def _newton(
    rising: Scalar,
    start: Array,
    low: Array,
    high: Array,
    small: Any,
    held: Callable[[Array, Array], Array],
) -> Array:
    """Newton's method, with bisection wherever that would leave the bracket or crawl.

    `held(x, new)` limits a step, and must make it finite while the bracket is open.
    """

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, low, high, last, count = state
        value, slope = with_slope(rising, x)
        low, high = jnp.where(value < 0, x, low), jnp.where(value < 0, high, x)
        new = x - value / slope
        fast = (jnp.abs(new - x) <= 0.7 * last) | jnp.isinf(high - low)
        new = held(x, jnp.where((new >= low) & (new <= high) & fast, new, (low + high) / 2))
        return new, low, high, jnp.abs(new - x), count + 1

    state: tuple[Array, ...] = start, low, high, high - low, jnp.int32(0)
    return jax.lax.while_loop(lambda s: (s[3] > small) & (s[4] < 200), step, state)[0]
