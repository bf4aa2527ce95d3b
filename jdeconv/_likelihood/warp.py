"""A smooth map of the line that is steep where the rows are."""

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.pytree import Pytree
from jdeconv._base.roots import bisect, with_slope


class Warp(Pytree):
    """An increasing map that gives an equal share of its range to the reach of each anchor."""

    anchors: Array
    reaches: Array

    def __call__(self, x: Array) -> Array:
        along = (-1,) + (1,) * x.ndim
        u = (x - self.anchors.reshape(along)) / self.reaches.reshape(along)
        root, sign = jnp.sqrt(1 + u**2), jnp.where(u < 0, -1, 1)
        # The first term levels off. The second, asinh u, keeps a few cells for each far decade.
        return jnp.mean(u / root + 0.1 * sign * jnp.log(sign * u + root), 0)

    def inverse(self, z: Array) -> Array:
        fixed, wanted = jax.lax.stop_gradient((self, z))
        unit, far = fixed.reaches.min(), jnp.full_like(z, 40)
        x = unit * jnp.sinh(bisect(lambda t: fixed(unit * jnp.sinh(t)) < wanted, -far, far, 24))

        def polish(_: Array, x: Array) -> Array:
            value, slope = with_slope(self, x)
            return x - (value - z) / slope

        # Two Newton steps from a root have its derivatives up to the third.
        return jax.lax.fori_loop(0, 2, polish, x)
