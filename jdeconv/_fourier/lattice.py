"""Points tied to a periodic lattice in one or two dimensions, where convolution is an FFT."""

import functools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import cell_of, is_double
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.splines import add_stencils, bspline_pieces, stencil


class Stencils(Pytree):
    """The B-spline weights of some points on the nodes around them."""

    corners: Array
    #: Of shape (points, dimensions, order).
    taps: Array
    shape: tuple[int, ...] = static()

    @classmethod
    def at(cls, positions: Array, side: int, order: int | None = None) -> Self:
        """For `positions` of shape (points, dimensions), in nodes from the lattice's middle."""
        order = order or (8 if is_double(positions.dtype) else 6)
        shift = side // 2 - order // 2 + 1
        # Shifting the whole part alone keeps every digit of the fraction.
        whole = jnp.floor(positions)
        corners, _ = cell_of(whole + shift, side - order + 1)
        taps = stencil(bspline_pieces(order, positions.dtype), positions - whole)
        return cls(corners, taps, (side,) * positions.shape[1])

    @property
    def order(self) -> int:
        return self.taps.shape[-1]

    def scatter(self, values: Array) -> Array:
        """Add each point's value to the nodes around it."""
        blocks = values[:, None] * self.taps[:, 0]
        if len(self.shape) == 2:
            blocks = blocks[:, :, None] * self.taps[:, 1, None, :]
        return add_stencils(self.shape, self.corners, blocks)

    def gather(self, field: Array) -> Array:
        """The spline with these coefficients at each point: the transpose of `scatter`."""
        like = jax.ShapeDtypeStruct(self.taps.shape[:1], field.dtype)
        return jax.linear_transpose(self.scatter, like)(field)[0]

    def transform(self, field: Array) -> Array:
        """The FFT over the last axes, which are the lattice's."""
        return jnp.fft.rfftn(field, axes=range(-len(self.shape), 0))

    def invert(self, spectrum: Array) -> Array:
        """The inverse of `transform`."""
        return jnp.fft.irfftn(spectrum, self.shape, axes=range(-len(self.shape), 0))

    @property
    def angles(self) -> np.ndarray:
        """The frequencies of `transform` in radians a node, with their components last."""
        return _angles(self.shape, self.taps.dtype)

    @property
    def blur(self) -> np.ndarray:
        """The factor by which spreading, or gathering, multiplies a transform."""
        return (np.sinc(self.angles / (2 * math.pi)) ** self.order).prod(-1)


def nodes(side: int, dimensions: int, dtype: Any) -> np.ndarray:
    """The position of each node, in the order of a flattened lattice."""
    return (np.indices((side,) * dimensions).reshape(dimensions, -1).T - side // 2).astype(dtype)


@functools.cache
def _angles(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    cycles = [*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1])]
    return 2 * math.pi * np.stack(np.meshgrid(*cycles, indexing="ij"), -1).astype(dtype)
