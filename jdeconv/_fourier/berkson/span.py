"""The stretch over which a Berkson curve is a Fourier series."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.pytree import Pytree
from jdeconv._summary.summary import Summary


class Span(Pytree):
    """A map from z, in cells, to −1 ≤ u ≤ 1 between the `ends`, beyond which the curve is level.

    It is linear between the `knees`, which hold all but a heavy tail. Beyond them it grows like a
    logarithm, so that a few far rows do not use up the waves.
    """

    ends: Array
    knees: Array
    softness: Array
    middle: Array
    reach: Array

    @classmethod
    def over(cls, summary: Summary, extremes: Array, v: Array, sd: Array, bulk: Array) -> Self:
        """From the lowest row to the highest, and about two errors farther."""
        half, sides = (extremes[1] - extremes[0]) / 2, np.array([-1, 1], v.dtype)
        room = 2 * jnp.sum(v * sd * half / jnp.hypot(sd, half))
        below = jnp.cumsum(summary.comb.sum(1)) / summary.comb.sum()
        inner = summary.grid.z[jnp.stack([jnp.argmax(below > p) for p in (0.005, 0.995)])]
        softness = jax.lax.stop_gradient(jnp.fmax(bulk, 1) + 2 * room)
        plain = cls(
            extremes + room * sides, inner + 2 * softness * sides, softness, 0 * room, 1 + 0 * room
        )
        low, high = plain.squeezed(plain.ends)
        return plain.replace(middle=(high + low) / 2, reach=(high - low) / 2)

    def squeezed(self, z: Array) -> Array:
        """u at z."""
        beyond = z - jnp.clip(z, *self.knees)
        z += self.softness * jnp.arcsinh(beyond / self.softness) - beyond
        return (z - self.middle) / self.reach

    def stretched(self, u: Array) -> tuple[Array, Array]:
        """z at u, and the factor by which lengths there have been squeezed."""
        z = self.middle + self.reach * u
        beyond = (z - jnp.clip(z, *self.knees)) / self.softness
        return z + self.softness * (jnp.sinh(beyond) - beyond), jnp.cosh(beyond)
