"""Integrals of max(0, f − level) for a spline f."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import gauss_legendre, horner, lookup, without_rounding
from jdeconv._base.pytree import Pytree


class Cells(Pytree):
    """Polynomials on 0 ≤ u ≤ 1, each cut at `roots` into three parts of one sign."""

    polynomial: list[Array]
    roots: tuple[Array, Array]

    def take(self, index: Array) -> "Cells":
        """The cells at these indices."""
        return jax.tree.map(lambda values: lookup(values, index), self)

    def parts(self, low: Any = None, high: Any = None) -> list[tuple[Any, Any]]:
        """The ends of the three parts, within [low, high]."""
        ends: list[Any] = [0.0, *self.roots, 1.0]
        # Unlike `clip`, these keep the whole derivative where a limit falls on an end.
        if low is not None:
            ends = [jnp.where(end > low, end, low) for end in ends]
        if high is not None:
            ends = [jnp.where(end <= high, end, high) for end in ends]
        return list(itertools.pairwise(ends))

    def integrals(self, low: Any = None, high: Any = None) -> list[Array]:
        """The signed integral over each part."""
        primitive = [0.0] + [c / (power + 1) for power, c in enumerate(self.polynomial)]
        return [horner(primitive, b) - horner(primitive, a) for a, b in self.parts(low, high)]

    def mass(self, low: Any = None, high: Any = None) -> Array:
        """The integral of the positive part."""
        wholes = [jax.nn.relu(area) for area in self.integrals()]
        if low is None and high is None:
            return sum(wholes[1:], wholes[0])
        # A cut is not exactly a root, and beside it the integral must still not fall.
        parts = zip(self.parts(low, high), self.integrals(low, high), wholes, strict=True)
        first, second, third = (
            without_rounding(
                jnp.where(whole > 0, area, 0), jnp.where(b > a, jnp.clip(area, 0, whole), 0)
            )
            for (a, b), area, whole in parts
        )
        return jnp.where(jnp.isnan(high if low is None else low), jnp.nan, first + second + third)

    def moment(self, function: Callable[[Array], Array]) -> Array:
        """The integral of `function(u)` times the positive part, summed over cells."""
        nodes, weights = gauss_legendre(len(self.polynomial) // 2 + 1, self.roots[0].dtype)
        total = jnp.zeros((), nodes.dtype)
        for (a, b), area in zip(self.parts(), self.integrals(), strict=True):
            u = a + (b - a) * nodes[:, None]
            terms = (b - a) * weights[:, None] * horner(self.polynomial, u) * function(u)
            total += jnp.where(area > 0, terms, 0).sum()
        return total


def above(polynomial: list[Array], level: Array) -> Cells:
    """The polynomials less `level`, cut where they change sign.

    The cuts are the roots of the quadratic with the same end values and mean. An error in a cut
    changes an integral only by its square.
    """
    polynomial = [polynomial[0] - level, *polynomial[1:]]
    rise = sum(polynomial[1:])
    bulge = sum(c / (power + 1) for power, c in enumerate(polynomial[1:], 1)) - rise / 2
    a, b, c = -6 * bulge, rise + 6 * bulge, polynomial[0]
    # Scaling keeps the discriminant of a far tail from underflowing.
    scale = jax.lax.stop_gradient(1 / (jnp.abs(a) + jnp.abs(b) + jnp.abs(c) + 1e-18))
    a, b, c = a * scale, b * scale, c * scale
    discriminant = b**2 - 4 * a * c
    real = discriminant > 1e-12
    q = -(b + jnp.copysign(jnp.sqrt(jnp.where(real, discriminant, 1)), b)) / 2

    def root(top: Array, bottom: Array) -> Array:
        inside = real & (top * bottom > 0) & (jnp.abs(top) < jnp.abs(bottom))
        return jnp.where(inside, top / jnp.where(inside, bottom, 1), 1)

    first, second = root(c, q), root(q, a)
    return Cells(polynomial, (jnp.minimum(first, second), jnp.maximum(first, second)))
