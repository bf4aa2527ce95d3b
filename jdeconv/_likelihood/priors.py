"""The distributions of X that `density` averages, as masses at the nodes of a mesh."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._likelihood.laplace import Penalty, Prior
from jdeconv._likelihood.mesh import Mesh
from jdeconv._likelihood.splines import basis, bumps, derivatives

_STAGES = 6


class LogSpline(Prior):
    """log f is a spline, and its third derivative is noise whose variance changes along x."""

    widths: Array

    @classmethod
    def on(cls, mesh: Mesh, log_size: Array, tuned: Any) -> Self:
        widths, dtype = mesh.widths / mesh.scale, mesh.scale.dtype
        *lower, third = derivatives(mesh, 2, jnp.exp(tuned["log_longest"]))
        # The penalty cannot see a parabola. Its level, slope and curvature have vague priors.
        vague = jnp.exp(jnp.append(0, tuned["log_vague"]))
        knots = (jnp.pad(mesh.nodes[::2], 1, mode="edge") - mesh.centre) / mesh.spread
        means = jnp.stack([order.mean((1 + knots**2) ** -2) for order in lower]) / vague[:, None]
        outward = np.linspace(-1, 1, len(third.rows), dtype=dtype) ** 2
        weights = jnp.exp(jnp.polyval(tuned["log_weight"], outward) + tuned["growth"] * log_size)
        rows = jnp.concatenate([means, weights[:, None] * third.roughness()])
        # Divided differences are triangular, and taking their means leaves the determinant alone.
        corners = jnp.stack([order.rows[0, k] for k, order in enumerate(lower)]) / vague
        log_det = jnp.log(jnp.concatenate([corners, jnp.diagonal(rows[3:], 3)])).sum()

        overall, broad, fine = jnp.exp(tuned["log_spreads"])
        local = bumps(len(outward), 0.2, dtype) * jnp.geomspace(fine, broad, 15, dtype=dtype)
        shapes = jnp.pad(jnp.column_stack([overall + 0 * outward, local]), ((3, 0), (0, 0)))
        centre = (
            jnp.zeros(len(rows), dtype).at[0].set(-1.5).at[2].set(tuned["curvature"] / vague[2])
        )
        # The search starts rough, because a penalty is slow to relax over what it has flattened.
        u = jnp.zeros_like(shapes[0]).at[0].set(1.5 / overall)
        # Equal masses leave no row so unlikely that it counts as a stray from the start.
        even = -jnp.log(widths * len(widths)) - 10 * mesh.hidden
        even = jnp.pad(even[1::2], (1, 2), mode="edge")
        return cls(Penalty(rows, centre, log_det, shapes, u, stages=_STAGES), even, widths)

    @jax.jit
    def values(self, theta: Array) -> Array:
        return self.widths * jnp.exp(matmul(basis(len(self.widths), 2, theta.dtype), theta))


class Pair(Prior):
    """Two sinh-arcsinh laws, which are normal with no skew and tail.

    θ is their joint log mass, centre and log sd, the log odds of the first, the distance between
    the two in their sds, the log ratio of those, and the skew and log weight of tail that they
    share. Lengths are in units of the spread of W.
    """

    nodes: Array
    widths: Array

    @classmethod
    def on(cls, mesh: Mesh, means: Array, log_sds: Array) -> Self:
        """The prior of all but the first two numbers is given."""
        mean, log_sd = (jnp.pad(given, (2, 0)) for given in (means, log_sds))
        penalty = Penalty(jnp.diag(jnp.exp(-log_sd)), mean * jnp.exp(-log_sd), -log_sd.sum())
        return cls(
            penalty, mean, (mesh.nodes - mesh.centre) / mesh.spread, mesh.widths / mesh.spread
        )

    @jax.jit
    def values(self, theta: Array) -> Array:
        level, centre, log_sd, odds, distance, ratio, skew, tail = theta
        sides = np.array([[-1], [1]], theta.dtype)
        shares, variances = jax.nn.sigmoid(-sides * odds), jnp.exp(sides * ratio)
        total = jnp.sum(shares * variances) + shares.prod() * distance**2
        unit = jnp.exp(log_sd) * jax.lax.rsqrt(total)
        # One narrower than this would fall between the nodes.
        roots = jax.lax.rsqrt(variances * unit**2 + 0.4 * self.widths**2)
        z = roots * (self.nodes - centre - sides * (1 - shares) * distance * unit)

        # Its median stays at 0, and the normal's points ±1 stay 2 apart.
        power = jnp.exp(tail)
        lean, rise = jnp.exp(power * skew), jnp.exp(power * math.asinh(1))
        half = (lean + 1 / lean) * (rise - 1 / rise) / 4
        z = half * z + (lean - 1 / lean) / 2
        root, sign = jnp.sqrt(1 + z**2), jnp.where(z < 0, -1, 1)
        grown = jnp.exp(jnp.clip(sign * jnp.log(sign * z + root) / power - skew, -20, 20))
        heights = jnp.exp(level - (grown - 1 / grown) ** 2 / 8) * (grown + 1 / grown) / root
        factor = half / (power * math.sqrt(8 * math.pi))
        return factor * self.widths * jnp.sum(shares * roots * heights, 0)


class Beta(Prior):
    """A beta law between the bounds of X, which is a gamma law where one is infinitely far.

    θ is the level, slope and curvature of log f at the middle node, in units of the spread of W.
    """

    design: Array
    widths: Array

    @classmethod
    def on(cls, mesh: Mesh, limits: Array) -> Self:
        middle = mesh.nodes[mesh.cells // 2]
        x, room = (mesh.inner_nodes - middle) / mesh.spread, (limits - middle) / mesh.spread
        low, high = jnp.abs(room)[:, None] * jnp.log1p(-x / room[:, None])
        slope = (room[0] * low + room[1] * high) / (room[0] - room[1])
        design = jnp.stack([jnp.ones_like(x), slope, (low + high) / jnp.sum(1 / jnp.abs(room))], 1)
        mean, sd = np.array([[-1, 0, 1], [1, 2, 3]], x.dtype)
        penalty = Penalty(jnp.diag(1 / sd), mean / sd, -np.log(sd).sum())
        return cls(penalty, jnp.asarray(mean), design, mesh.widths / mesh.spread)

    def values(self, theta: Array) -> Array:
        return self.widths * jnp.exp(matmul(self.design, theta))
