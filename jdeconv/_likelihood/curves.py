"""The prior of a regression: a line, a spline about it, and the shape of the noise in Y."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jdeconv._base.numerics import matmul
from jdeconv._likelihood.laplace import Penalty, Prior
from jdeconv._likelihood.means import MeanFit
from jdeconv._likelihood.mesh import COARSE, Mesh
from jdeconv._likelihood.outcome import Outcomes
from jdeconv._likelihood.splines import basis, bumps, derivatives

_SLOW_PIECES, _STAGES = 4, 4


class Curves(Prior):
    """The values of `Outcomes`, which are linear in θ.

    The spline's third derivative has a variance that changes along x. Its first and second have
    one each, which bring it back to the line where the data say little.
    """

    design: Array
    means: MeanFit

    @classmethod
    def on(cls, mesh: Mesh, masses: Array, outcomes: Outcomes, tuned: Any) -> Self:
        dtype, nodes, binary = masses.dtype, len(masses), outcomes.responses.binary
        stride, one = 2 if mesh.cells <= COARSE else 4, np.ones((nodes, 1), dtype)
        spline, slow = basis(nodes, stride, dtype), basis(nodes, mesh.cells // _SLOW_PIECES, dtype)
        # Far beyond the bulk, as at an outlier, no line is believed.
        line = 100 * jnp.tanh((mesh.nodes - mesh.centre) / mesh.spread / 100)
        # Two values say nothing about the noise, which then stays as it is where θ is 0.
        noise = (jnp.where(binary, 0, part) for part in (slow, slow, one, one))
        g, noise_size = jnp.column_stack([spline, line]), 2 * slow.shape[1] + 2
        design = block_diag(g, *noise).reshape(5, nodes, -1)

        size, weights = slow.shape[1], jnp.exp(tuned["log_weights"])
        orders = derivatives(mesh, stride, jnp.exp(tuned["log_longest"]))
        bends = [weights[3 - k] * orders[k].roughness() for k in (3, 2, 1)]
        steps, mean = np.diff(np.eye(size, dtype=dtype), axis=0), one[:size].T / size
        rows = block_diag(
            jnp.concatenate([*bends, matmul(masses, spline)[None] / 2]),
            weights[3],
            jnp.concatenate([steps * weights[4], mean]),
            np.concatenate([steps, mean / 2]),
            weights[5] * np.eye(2, dtype=dtype),
        )
        centre = np.zeros(len(rows), dtype)
        centre[-3], centre[-3 - size] = -0.5, -0.7

        # The blocks of rows, and the sds of the log variances that are learnt for each.
        lengths = [*map(len, bends), 1, 1, size - 1, 1, size - 1, 3]
        third, second, first, _, slope, scale, _, share, _ = np.repeat(
            np.eye(9, dtype=dtype), lengths, 1
        )
        local = np.pad(bumps(lengths[0], 0.15, dtype), ((0, len(rows) - lengths[0]), (0, 0)))
        learnt = third, local, second, first, slope, scale, third + second + first
        shapes = jnp.column_stack(
            [*map(jnp.multiply, jnp.exp(tuned["log_spreads"]), learnt), 2 * share]
        )

        # The means alone say how rough g is, and so where the search should start.
        of_g = rows[:-noise_size, :-noise_size]
        means = MeanFit.of(outcomes, g, of_g[:-2], of_g[-2:], tuned)
        stiffness = jnp.exp(tuned["lean"] - tuned["follow"] * means.log_variance / 2)
        rows = rows.at[: len(of_g) - 2].multiply(stiffness)
        start = jnp.append(means.theta, np.repeat([-0.7, -1, 0], [size, size, 2]).astype(dtype))
        penalty = Penalty(rows, centre, 0.0, shapes, 0 * shapes[0], stages=_STAGES)
        return cls(penalty, jax.lax.stop_gradient(start), design, means)

    def values(self, theta: Array) -> Array:
        return matmul(self.design, theta)
