"""The level at which a linear estimate is cut to make it a density."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.implicit import implicit_root
from jdeconv._base.numerics import is_double, matmul
from jdeconv._fits.positive_part import above
from jdeconv._fits.spline import Spline


def water_level(spline: Spline) -> tuple[Array, Array]:
    """The ξ ≥ 0 for which max(0, f − ξ) has mass 1, and a bound on the error of that mass.

    This is the L² projection of f onto densities (Glad, Hjort and Ushakov 2003). The mass is
    convex in ξ, so Newton's method needs no safeguard.
    """
    dtype = spline.width.dtype
    knots = spline.polynomials()[0]

    def integral(values: Array) -> Array:
        # On a CPU, XLA hands a batch's sums, and all that feeds them, to a far slower library.
        return matmul(values, np.ones(len(values), dtype)) * spline.width

    def at_knots(level: Array) -> tuple[Array, Array]:
        return integral(jnp.maximum(knots - level, 0)), integral((knots > level).astype(dtype))

    def exactly(level: Array) -> tuple[Array, Array]:
        # Lowering the spline itself keeps XLA from storing a dozen arrays ahead of the loop.
        lowered = spline.replace(coefficients=spline.coefficients - level)
        cells = above(lowered.polynomials(), 0 * level)
        parts = zip(cells.parts(), cells.integrals(), strict=True)
        lengths = sum(jnp.where(area > 0, b - a, 0) for (a, b), area in parts)
        return integral(cells.mass()), integral(jnp.asarray(lengths))

    def search() -> tuple[Array, Array]:
        rough, _ = _newton(at_knots, jnp.zeros((), dtype), 1e-3)
        return _newton(exactly, rough, 1e-10 if is_double(dtype) else 5e-4)

    level, error = implicit_root(lambda level: exactly(level)[0], search)
    return jax.nn.relu(level), error


def _newton(
    measure: Callable[[Array], tuple[Array, Array]], level: Array, tolerance: float
) -> tuple[Array, Array]:
    """`measure` gives the mass above a level, and the length over which it lies."""

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        level, _, count = state
        mass, length = measure(level)
        new = jnp.where(length > 0, level + (mass - 1) / length, level * 0.99)
        error = jnp.where((level <= 0) & (mass < 1), 0, jnp.abs(mass - 1))
        return jnp.maximum(new, 0), error, count + 1

    state: tuple[Array, ...] = level, jnp.full_like(level, jnp.inf), jnp.int32(0)
    level, error, _ = jax.lax.while_loop(lambda s: (s[1] > tolerance) & (s[2] < 60), step, state)
    return level, error
