"""The model of Y given X in `regression`, and its prior. Y is in standard units.

The constants are free of units. They were set by simulation, on designs like those in benchmarks/.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._likelihood.counts import Predictors
from jdeconv._likelihood.mesh import Mesh
from jdeconv._likelihood.smoothing import Penalty, basis, bumps, derivatives

_SCALE_PIECES = 4


class Outcome(Pytree):
    """The probabilities of the levels of Y at each node, given g, log s, the skew and the tails.

    The noise is three normals side by side, with mean 0. It is close to one normal where the skew
    and the tails are 0.
    """

    levels: Array
    #: 1 if Y takes two values, and then how each of them is shared between the levels.
    binary: Array
    poles: Array

    def __call__(self, predictors: Predictors) -> Array:
        g, log_scale, skew, tails = predictors
        step = self.levels[1] - self.levels[0]
        scales = [jnp.exp(log_scale + 0.7 * k * skew + (k**2 - 0.5) * tails) for k in (-1, 0, 1)]
        middle = g - 0.15 * (scales[2] - scales[0])
        means = middle - 0.6 * scales[0], middle, middle + 0.6 * scales[2]
        # Sharing Y between levels has added to its variance.
        roots = [jax.lax.rsqrt((0.9 * scale) ** 2 + 0.4 * step**2) for scale in scales]

        def normal(k: int) -> Array:
            root = roots[k][:, None]
            return root * jnp.exp(-((root * (self.levels - means[k][:, None])) ** 2) / 2)

        continuous = (normal(0) + 2 * normal(1) + normal(2)) * step / math.sqrt(32 * math.pi)
        either = self.poles[0] + chance(g)[:, None] * (self.poles[1] - self.poles[0])
        return jnp.where(self.binary > 0, either, continuous)


def chance(g: Array) -> Array:
    """The probability of the higher of two values. Near a half, g is then Y in standard units."""
    return jax.nn.sigmoid(2 * g)


def design_of(mesh: Mesh) -> Array:
    """The predictors: a fine spline for g, a coarse one for log s, and two constants."""
    nodes, dtype = len(mesh.nodes), mesh.scale.dtype
    one = np.ones((nodes, 1), dtype)
    splines = basis(nodes, 2, dtype), basis(nodes, (nodes - 1) // _SCALE_PIECES, dtype)
    return block_diag(*splines, one, one).reshape(4, nodes, -1)


def penalty_on(mesh: Mesh, masses: Array, binary: Array) -> Penalty:
    """The prior of the coefficients.

    g's third derivative has a variance that changes along x. Its first and second have one each,
    which flatten the curve where rows are few, and let it be a line.
    """
    dtype, size = masses.dtype, _SCALE_PIECES + 3
    _, first, second, third = (order.roughness() for order in derivatives(mesh))
    of_g = [
        # A logit is usually smoother than a mean.
        third * jnp.exp(1.2 * binary - 0.75),
        second * 0.2,
        first * 0.7,
        matmul(masses, basis(len(masses), 2, dtype))[None],
    ]
    of_scale = np.vstack([np.diff(np.eye(size), axis=0) / 0.25, np.full(size, 1 / size)])
    rows = block_diag(jnp.concatenate(of_g), of_scale.astype(dtype), 2.5 * np.eye(2, dtype=dtype))
    centre = np.zeros(len(rows), dtype)
    centre[-3] = -0.7

    # The log variances that are learnt, block by block, with their prior sds.
    learnt = [(len(second), 2.0), (len(first), 1.8), (1, 0.0), (size - 1, 2.0), (3, 0.0)]
    common = (np.full((count, 1), sd, dtype) for count, sd in learnt)
    shapes = block_diag(bumps(len(third), 3.0, 2.2, 0.15, dtype), *common)
    return Penalty(rows, centre, shapes, np.zeros(shapes.shape[1], dtype))
