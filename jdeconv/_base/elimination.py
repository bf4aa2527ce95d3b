"""Cholesky's method for very many small matrices, written out so that it runs across them.

A matrix is a list of rows, and each entry an array that holds it for all the matrices.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

Entries = list[list[Array]]


def entries(matrices: Any) -> Entries:
    """The entries of an array of shape (..., d, m)."""
    d, m = matrices.shape[-2:]
    return [[matrices[..., i, j] for j in range(m)] for i in range(d)]


def eliminate(matrix: Entries, right: Entries, least: Any = None) -> tuple[Entries, Array]:
    """L⁻¹ right, where matrix = LL', and the log density of N(0, matrix) at 0.

    A coordinate of infinite variance drops out of both, and so does one whose variance given the
    earlier ones is below `least`. Otherwise the density is not finite unless the matrix is positive
    definite. The rows of `right` may grow in length, as a lower triangle's do.
    """
    upper, right = [row[i:] for i, row in enumerate(matrix)], list(right)
    log_peak: Any = 0.0
    for j in range(len(upper)):
        pivot, *rest = upper[j]
        unit = 1 / jnp.sqrt(pivot if least is None else jnp.where(pivot < least, jnp.inf, pivot))
        column, right[j] = [x * unit for x in rest], [x * unit for x in right[j]]
        for i, factor in enumerate(column, j + 1):
            upper[i] = _less(upper[i], factor, column[i - j - 1 :])
            right[i] = _less(right[i], factor, right[j])
        log_peak += jnp.log(jnp.where(unit == 0, 1, unit / math.sqrt(2 * math.pi)))
    return right, log_peak


def _less(row: list[Array], factor: Array, other: list[Array]) -> list[Array]:
    return [x - factor * y for x, y in zip(row, other, strict=False)] + row[len(other) :]


def joined(matrix: Entries) -> Array:
    """The entries as an array of shape (..., d, m)."""
    flat = jnp.stack(jnp.broadcast_arrays(*(x for row in matrix for x in row)), -1)
    return flat.reshape(*flat.shape[:-1], len(matrix), -1)
