"""Quadrature, polynomials and products at the working precision."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def is_double(dtype: Any) -> bool:
    """Whether this is float64."""
    return np.dtype(dtype).itemsize == 8


def matmul(a: Any, b: Any) -> Array:
    """A matrix product in full precision. A GPU would otherwise round float32 to 10 bits."""
    return jnp.matmul(a, b, precision="highest")


def computed_once(x: Array) -> Array:
    """The same finite values, computed once.

    On a CPU, XLA redoes cheap arithmetic for each use of its result, but never a division.
    """
    return x / (1 + 0 * jax.lax.stop_gradient(x))


@jax.custom_jvp
def cotangent_once(x: Array) -> Array:
    """The same finite values, whose cotangent is `computed_once`. A plain call pays nothing."""
    return x


cotangent_once.defjvps(lambda tangent, _, x: tangent / (1 + 0 * jax.lax.stop_gradient(x)))


@jax.custom_jvp
def without_rounding(computed: Array, corrected: Array) -> Array:
    """A value with its rounding error corrected, and its derivatives as they were.

    Second derivatives inside `scan` can follow `corrected`, so it must not stop gradients.
    """
    return corrected


without_rounding.defjvp(lambda primals, tangents: (without_rounding(*primals), tangents[0]))


def squared(z: Array) -> Array:
    """|z|², with a derivative at 0."""
    return z.real**2 + z.imag**2


def horner(coefficients: Sequence[Any] | np.ndarray, x: Any) -> Array:
    """The polynomial with these coefficients, the constant first."""
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * x + coefficient
    return value


def smoothstep(x: Array) -> Array:
    """A step from 0 at x ≤ 0 to 1 at x ≥ 1, with three continuous derivatives."""
    x = jnp.clip(x, 0, 1)
    return x**4 * horner([35, -84, 70, -20], x)


def slopes_of(values: Array) -> Array:
    """Central differences along a column, and one-sided ones at its ends."""
    return jnp.asarray(jnp.gradient(values))


def lookup(table: Array, index: Array) -> Array:
    """Rows of `table`, at indices that the caller has already put in range."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def cell_of(position: Array, cells: int) -> tuple[Array, Array]:
    """The cell that holds each position, kept in range even for NaN, and the offset in it."""
    index = jnp.clip(jnp.floor(position).astype(jnp.int32), 0, cells - 1)
    return index, position - index.astype(position.dtype)


def power_of_two(size: float) -> int:
    """The smallest power of two that is at least `size`."""
    return 1 << max(0, math.ceil(math.log2(max(size, 1))))


@functools.cache
def gauss_legendre(nodes: int, dtype: Any, panels: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1], cut into equal panels of `nodes` nodes each."""
    u, weights = np.polynomial.legendre.leggauss(nodes)
    u = (np.arange(panels)[:, None] + (u + 1) / 2).ravel() / panels
    return u.astype(dtype), (np.tile(weights, panels) / (2 * panels)).astype(dtype)


def oscillatory_rule(phase: float, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """A rule on [0, 1] that integrates exp(iωu), times a smooth factor, for all ω ≤ `phase`."""
    spare = 32 if is_double(dtype) else 16
    panels = math.ceil(phase / (4 * (128 - spare)))
    return gauss_legendre(8 * math.ceil((phase / (4 * panels) + spare) / 8), dtype, panels)


def sort_key(values: Array) -> Array:
    """Integers in the order of these floats, which XLA sorts and compares three times faster.

    Applied to such integers, it gives back the floats' bits.
    """
    bits = values.view(f"int{8 * values.dtype.itemsize}")
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
