"""The short polynomial stencils that spread rows onto a grid and read values off one."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Polynomial

from jdeconv._base.numerics import computed_once, horner


@functools.cache
def bspline_pieces(order: int, dtype: Any) -> np.ndarray:
    """Entry [p, j] is the coefficient of u^p in the j-th B-spline that covers a cell, 0 ≤ u ≤ 1."""
    pieces, u, zero = [Polynomial([1.0])], Polynomial([0.0, 1.0]), Polynomial([0.0])
    for degree in range(1, order):
        padded = [zero, *pieces, zero]
        pieces = [
            ((u + degree - j) * padded[j] + (j + 1 - u) * padded[j + 1]) / degree
            for j in range(degree + 1)
        ]
    return np.array([piece.coef for piece in pieces], dtype).T


@functools.cache
def lagrange_pieces(taps: int, dtype: Any) -> np.ndarray:
    """The same for interpolation through `taps` points, with u measured from their middle."""
    return np.linalg.inv(np.vander(np.arange(taps) - (taps - 1) / 2, increasing=True)).astype(dtype)


def stencil(pieces: np.ndarray, u: Array) -> Array:
    """The weights of all taps at offsets `u`, along a new last axis."""
    return horner(pieces, computed_once(u)[..., None])


def bspline_transform(t: Array, order: int) -> Array:
    """The Fourier transform of a centred B-spline, (sin(t/2) / (t/2))^order, for |t| ≤ 2."""
    series = [1, -1 / 6, 1 / 120, -1 / 5040, 1 / 362880, -1 / 39916800, 1 / 6227020800]
    return horner(series, (t / 2) ** 2) ** order


def add_stencils(onto: Array | tuple[int, ...], first: Array, blocks: Array) -> Array:
    """Add `blocks` to an array, or to zeros of a shape, with corners `first` that are in range."""
    dimensions = jax.lax.ScatterDimensionNumbers(
        update_window_dims=tuple(range(1, blocks.ndim)),
        inserted_window_dims=(),
        scatter_dims_to_operand_dims=tuple(range(first.shape[1])),
    )
    onto = jnp.zeros(onto, blocks.dtype) if isinstance(onto, tuple) else onto
    return jax.lax.scatter_add(onto, first, blocks, dimensions, mode="promise_in_bounds")
