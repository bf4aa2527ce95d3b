"""A smooth function tabulated at unequally spaced nodes."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import computed_once, horner, lookup
from jdeconv._base.pytree import Pytree


class Cubics(Pytree):
    """A cubic between each two `edges`, in the share of the way from one to the next."""

    edges: Array
    #: One row for each piece, the constant first.
    coefficients: Array

    @classmethod
    def through(cls, x: Array, y: Array) -> Self:
        """The interpolant with the slopes of the parabolas through each three nodes."""
        steps, rises = jnp.diff(x), jnp.diff(y)
        chords = rises / steps
        inner = (chords[1:] * steps[:-1] + chords[:-1] * steps[1:]) / (steps[1:] + steps[:-1])
        slopes = jnp.concatenate([2 * chords[:1] - inner[:1], inner, 2 * chords[-1:] - inner[-1:]])
        left, right = slopes[:-1] * steps, slopes[1:] * steps
        terms = y[:-1], left, 3 * rises - 2 * left - right, left + right - 2 * rises
        return cls(x, jnp.stack(terms, 1))

    @property
    def pieces(self) -> int:
        return len(self.coefficients)

    def piece_of(self, x: Array) -> Array:
        """The piece that holds x, or the nearest one."""
        # Were x worked out again at each step, its rounding could send the search both ways.
        x = computed_once(between(x, self.edges[0], self.edges[-1]))
        return jnp.searchsorted(self.edges[1:-1], x, side="right", method="scan_unrolled")

    def on(self, piece: Array, x: Array) -> Array:
        """The value at x of the cubic of this `piece`."""
        low, high = lookup(self.edges, piece), lookup(self.edges, piece + 1)
        terms = [lookup(column, piece) for column in self.coefficients.T]
        return horner(terms, (x - low) / (high - low))

    def __call__(self, x: Array) -> Array:
        return self.on(self.piece_of(x), x)


def between(x: Array, low: Array | float, high: Array | float) -> Array:
    """x moved into a range. Unlike `clip`, this keeps the whole derivative on a bound."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))
