"""The distributions of X that `density` averages, as masses at the nodes of a mesh."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._likelihood.laplace import Penalty, Prior
from jdeconv._likelihood.mesh import Mesh
from jdeconv._likelihood.splines import basis, bumps, derivatives


class LogSpline(Prior):
    """log f is a spline, and its third derivative is noise whose variance changes along x."""

    widths: Array

    @classmethod
    def on(cls, mesh: Mesh) -> Self:
        widths, dtype = mesh.widths / mesh.scale, mesh.scale.dtype
        *lower, third = derivatives(mesh)
        # The penalty cannot see a parabola. Its level, slope and curvature have vague priors.
        vague = np.array([1, 2, 3], dtype)
        knots = (jnp.pad(mesh.nodes[::2], 1, mode="edge") - mesh.centre) / mesh.spread
        means = jnp.stack([order.mean((1 + knots**2) ** -2) for order in lower]) / vague[:, None]
        rough = third.roughness() * math.exp(-1)
        rows = jnp.concatenate([means, rough])
        # Divided differences are triangular, and taking their means leaves the determinant alone.
        corners = jnp.stack([order.rows[0, k] for k, order in enumerate(lower)]) / vague
        log_det = jnp.log(jnp.concatenate([corners, jnp.diagonal(rough, 3)])).sum()

        shapes = np.pad(6 * bumps(len(rough), 0.2, dtype), ((0, 0), (1, 0)), constant_values=2.5)
        centre, u = np.zeros(len(rows), dtype), np.zeros(shapes.shape[1], dtype)
        # The search starts rough, because a penalty is slow to relax over what it has flattened.
        centre[0], u[0] = -1.5, 0.8
        penalty = Penalty(rows, centre, log_det, np.pad(shapes, ((3, 0), (0, 0))), u, stages=8)
        # Equal masses leave no row so unlikely that it counts as a stray from the start.
        even = -jnp.log(widths * len(widths)) - 10 * mesh.hidden
        even = jnp.pad(even[1::2], (1, 2), mode="edge")
        return cls(penalty, even, widths)

    def values(self, theta: Array) -> Array:
        return self.widths * jnp.exp(matmul(basis(len(self.widths), 2, theta.dtype), theta))


class NormalPair(Prior):
    """Two normals, given their joint log mass, mean and log sd, and three numbers for their shape.

    Those are the log odds of the first, the distance between the two in their sds, and the log
    ratio of those sds. Lengths are in units of the spread of W.
    """

    nodes: Array
    widths: Array

    @classmethod
    def on(cls, mesh: Mesh, shape: Array) -> Self:
        """The rows of `shape` are the prior means and sds of the last four numbers."""
        mean, sd = jnp.concatenate([np.array([[0, 0], [1, 1]], shape.dtype), shape], 1)
        penalty = Penalty(jnp.diag(1 / sd), mean / sd, -jnp.log(sd).sum())
        return cls(
            penalty, mean, (mesh.nodes - mesh.centre) / mesh.spread, mesh.widths / mesh.spread
        )

    def values(self, theta: Array) -> Array:
        level, mean, log_sd, odds, distance, ratio = theta
        share, variance = jax.nn.sigmoid(odds), jnp.exp(-ratio)
        total = share * variance + (1 - share) / variance + share * (1 - share) * distance**2
        unit = jnp.exp(log_sd) * jax.lax.rsqrt(total)

        def normal(offset: Array, variance: Array) -> Array:
            # One narrower than this would fall between the nodes.
            root = jax.lax.rsqrt(variance * unit**2 + 0.4 * self.widths**2)
            return root * jnp.exp(level - (root * (self.nodes - mean - offset * unit)) ** 2 / 2)

        left = share * normal((share - 1) * distance, variance)
        right = (1 - share) * normal(share * distance, 1 / variance)
        return self.widths * (left + right) / math.sqrt(2 * math.pi)
