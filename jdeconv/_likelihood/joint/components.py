"""The parameters of a normal mixture, and moves in each component's own frame.

A move of a component with mass e^α, mean m and covariance LL' is a symmetric matrix of side d + 1:

    [[a, b'], [b, B]]    gives    α + a,    m + L b,    L exp(B) L'.

It is stored as its upper triangle, scaled so that one exact row has unit information about each
entry. Lengths and angles of moves are then the same after any linear map of the data.
"""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul


class Components(NamedTuple):
    """Slot 0 holds the covariance Ψ on which the prior centres. The next `size` are in use."""

    log_masses: Array
    means: Array
    covariances: Array
    size: Array

    @property
    def used(self) -> Array:
        """Which slots are in use, Ψ's among them."""
        return jnp.arange(len(self.means)) <= self.size

    def frames(self) -> tuple[Array, Array]:
        """L and L⁻¹ for each slot."""
        inverses = jax.vmap(whitening)(self.covariances)
        return jnp.tril(matmul(self.covariances, inverses.mT)), inverses

    def blur(self, inverses: Array) -> Array:
        """The rounding error of the means and covariances in their own frames, at its worst."""
        precisions = jnp.sum(inverses**2, 1)
        condition = jnp.sum(precisions * jnp.diagonal(self.covariances, 0, 1, 2), 1)
        distance = jnp.sqrt(jnp.sum(precisions * self.means**2, 1))
        return jnp.finfo(distance.dtype).eps * jnp.max(
            condition + distance, where=self.used, initial=0
        )

    def moved(self, roots: Array, moves: Array) -> Self:
        """The components after one move each, in the frames `roots`."""
        a, b, bend = unpacked(moves)
        # As a sum, a small move keeps its digits.
        half = exponential(bend / 2) - np.eye(b.shape[-1], dtype=b.dtype)
        change = matmul(matmul(roots, 2 * half + matmul(half, half)), roots.mT)
        return self._replace(
            log_masses=self.log_masses + a,
            means=self.means + matmul(roots, b[..., None])[..., 0],
            covariances=self.covariances + (change + change.mT) / 2,
        )

    def widened(self, capacity: int) -> Self:
        """The same mixture, with room for so many components."""
        return self.taken(jnp.minimum(jnp.arange(capacity + 1), len(self.means) - 1))

    def taken(self, slots: Array) -> Self:
        """These slots, in this order."""
        masses, means, covariances = (values[slots] for values in self[:3])
        return self._replace(log_masses=masses, means=means, covariances=covariances)


def exponential(matrix: Array) -> Array:
    """exp(matrix) to second order, which is always positive definite for a symmetric matrix."""
    return np.eye(matrix.shape[-1], dtype=matrix.dtype) + matrix + matmul(matrix, matrix) / 2


@functools.cache
def triangle(d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row and column of each entry of a move, and the entry at each row and column."""
    first, second = np.array(np.triu_indices(d + 1), np.int32)
    place = np.zeros((d + 1, d + 1), np.int32)
    place[first, second] = place[second, first] = np.arange(len(first))
    return first, second, place


def scales(d: int, dtype: np.dtype) -> np.ndarray:
    """The stored entries of a move, over those of its matrix."""
    first, second, _ = triangle(d)
    return np.where((first == second) & (first > 0), 0.5**0.5, 1).astype(dtype)


def unpacked(moves: Array) -> tuple[Array, Array, Array]:
    """a, b and B."""
    d = int((2 * moves.shape[-1]) ** 0.5) - 1
    matrix = (moves / scales(d, moves.dtype))[..., triangle(d)[2]]
    return matrix[..., 0, 0], matrix[..., 0, 1:], matrix[..., 1:, 1:]
