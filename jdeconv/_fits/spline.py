"""A function tabulated as a spline on a uniform grid."""

from collections.abc import Callable
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import cell_of, cotangent_once, horner, lookup
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.splines import bspline_pieces


class Spline(Pytree):
    """Σ coefficients[k] B_k(z), on equal cells of this `width` from z = `start`.

    Order 2 joins the coefficients by straight lines, and order 4 is cubic.
    """

    coefficients: Array
    start: Array
    width: Array
    order: int = static()

    @property
    def cells(self) -> int:
        return len(self.coefficients) - self.order + 1

    @property
    def end(self) -> Array:
        return self.start + self.cells * self.width

    def covers(self, z: Array) -> Array:
        """Whether the table reaches z. True for NaN, so that NaN comes out."""
        return ~((z < self.start) | (z > self.end))

    def cell_of(self, z: Array) -> tuple[Array, Array]:
        """The cell nearest to z, and the offset in it from 0 to 1."""
        return cell_of(jnp.clip((z - self.start) / self.width, 0, self.cells), self.cells)

    def __call__(self, z: Array) -> Array:
        """The value at z, held constant beyond the ends."""
        index, u = self.cell_of(z)
        pieces = bspline_pieces(self.order, u.dtype)
        terms = (
            lookup(self.coefficients, index + tap) * horner(pieces[:, tap], u)
            for tap in range(self.order)
        )
        return sum(terms, jnp.zeros_like(u))

    def refitted(self, function: Callable[[Array], Array]) -> Self:
        """The spline on these knots that follows a function of at most 1.2 radians a cell."""
        t, taps = np.linspace(0, 1.2 if self.order < 8 else 0.5, 64), np.arange(5)
        blur = np.sinc(t / (2 * np.pi)) ** self.order
        sharpen = np.linalg.lstsq(np.cos(np.outer(t, taps)), 1 / blur)[0] / np.where(taps, 2, 1)
        k = np.arange(-4, len(self.coefficients) + 4, dtype=self.width.dtype) + 1 - self.order // 2
        kernel = np.r_[sharpen[:0:-1], sharpen].astype(k.dtype)
        values = function(self.start + self.width * k)
        return self.replace(coefficients=jnp.convolve(values, kernel, "valid", precision="highest"))

    def polynomials(self) -> list[Array]:
        """For each power of the offset, its coefficient in every cell."""
        shifted = [self.coefficients[tap : tap + self.cells] for tap in range(self.order)]
        pieces = bspline_pieces(self.order, self.width.dtype)
        terms = ([c * x for c, x in zip(row, shifted, strict=True) if c] for row in pieces)
        # A gradient would otherwise redo all later steps for each tap, and take 15 times as long.
        return [cotangent_once(sum(row[1:], row[0])) for row in terms]
