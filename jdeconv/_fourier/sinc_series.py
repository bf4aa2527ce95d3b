"""What `minimum_contrast` returns: a density that is a series of sinc functions."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import sici

from jdeconv._base.containers import less
from jdeconv._base.isolation import evaluated
from jdeconv._base.numerics import matmul
from jdeconv._fits.density import Points
from jdeconv._fourier.linear_density import LinearDensity


class ContrastDensity(LinearDensity):
    """What `minimum_contrast` returns: a distribution, with `cutoff` and `coefficients`."""

    cutoff: Array
    #: The mean of W less its error's mean, at which the term k = 0 stands.
    centre: Array

    @property
    def coefficients(self) -> Array:
        """â_k for k = −k₀, …, k₀. The full series lists enough to span the data."""
        return self._coefficients()

    @evaluated
    def _coefficients(self) -> Array:
        return self.coefficients_up_to(max(255, self.spline.cells // 4))

    def coefficients_up_to(self, k0: int) -> Array:
        """â_k for k = −k0, …, k0."""
        spacing = math.pi / self.cutoff
        x = spacing * jnp.arange(-k0, k0 + 1, dtype=self.dtype)
        return self._raw_pdf((jnp.full_like(x, self.centre), x)) * jnp.sqrt(spacing)


class TruncatedContrastDensity(ContrastDensity):
    """The series with finitely many terms."""

    terms: Array

    def _coefficients(self) -> Array:
        return self.terms

    @evaluated
    def _raw_pdf(self, x: Points) -> Array:
        return sum_of(jnp.sinc, self.terms, self._position(x)) * jnp.sqrt(self.cutoff / math.pi)

    @evaluated
    def _raw_cdf(self, x: Points) -> Array:
        def primitive(u: Array) -> Array:
            return 0.5 + sici(math.pi * u)[0] / math.pi

        return sum_of(primitive, self.terms, self._position(x)) * jnp.sqrt(math.pi / self.cutoff)

    def _position(self, x: Points) -> Array:
        distance = less(x, self.axis.offset) - (self.centre - self.axis.offset)
        return jnp.clip(distance * self.cutoff / math.pi, -1e9, 1e9)


def sum_of(basis: Any, terms: Array, position: Array) -> Array:
    """Σ terms[k] basis(position − k), with k = 0 in the middle."""
    k = jnp.arange(len(terms), dtype=terms.dtype) - len(terms) // 2
    return matmul(basis(position[..., None] - k), terms)
