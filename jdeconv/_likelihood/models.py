"""The models that `density` averages, as masses at the nodes of a mesh.

The constants are free of units. They were set by simulation, on the panels in benchmarks/.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._likelihood.counts import Counts, Law, Predictors
from jdeconv._likelihood.mesh import Mesh
from jdeconv._likelihood.smoothing import (
    Penalty,
    basis,
    bumps,
    derivatives,
    guess,
    mode,
    smooth,
)

_STAGES = 8


class Model(NamedTuple):
    """A fitted model, or several along a first axis."""

    masses: Array
    log_evidence: Array
    #: The effective number of parameters, less the one that the total mass takes.
    freedom: Array
    #: 1 or 0.
    converged: Array


class LogSpline(Pytree):
    """The masses at the nodes, given the log density there."""

    widths: Array

    def __call__(self, predictors: Predictors) -> Array:
        return (self.widths * jnp.exp(predictors[0]))[:, None]


def fit_spline(counts: Callable[[Law], Counts], mesh: Mesh) -> Model:
    """log f is a spline, and its third derivative is noise whose variance changes along x."""
    law, dtype = LogSpline(mesh.widths / mesh.scale), mesh.scale.dtype
    *lower, third = derivatives(mesh)
    # The penalty cannot see a parabola. Its level, slope and curvature have vague priors.
    vague = np.array([1, 2, 3], dtype)
    knots = (jnp.pad(mesh.nodes[::2], 1, mode="edge") - mesh.centre) / mesh.spread
    means = jnp.stack([order.mean((1 + knots**2) ** -2) for order in lower]) / vague[:, None]
    rough = third.roughness() * math.exp(-1)
    rows = jnp.concatenate([means, rough])
    shapes = bumps(len(rough), overall=2.5, local=6.0, length=0.2, dtype=dtype)
    centre, start = np.zeros(len(rows), dtype), np.zeros(shapes.shape[1], dtype)
    # The search starts rough, because a penalty is slow to relax over what it has flattened.
    centre[0], start[0] = -1.5, 0.8
    penalty = Penalty(rows, centre, np.pad(shapes, ((3, 0), (0, 0))), start)

    # Equal masses leave no row so unlikely that it counts as a stray from the start.
    even = -jnp.log(jnp.pad(law.widths[1::2], (1, 2), mode="edge") * len(law.widths))
    design = basis(len(law.widths), 2, dtype)[None]
    found = smooth(counts(law), design, penalty, even, _STAGES)
    # Divided differences are triangular, and taking their means leaves the determinant as it is.
    corners = jnp.stack([order.rows[0, k] for k, order in enumerate(lower)]) / vague
    log_det = jnp.log(jnp.concatenate([corners, jnp.diagonal(rough, 3)])).sum()
    masses = law(matmul(design, found.coefficients))[:, 0]
    return Model(masses, found.evidence + log_det, found.freedom - 1, found.converged)


class Pair(Pytree):
    """The masses at the nodes under two normals, given their joint mass, mean, sd and shape."""

    nodes: Array
    widths: Array

    def __call__(self, predictors: Predictors) -> Array:
        level, mean, log_sd, odds, distance, ratio = predictors
        share, variance = jax.nn.sigmoid(odds), jnp.exp(-ratio)
        total = share * variance + (1 - share) / variance + share * (1 - share) * distance**2
        unit = jnp.exp(log_sd) * jax.lax.rsqrt(total)

        def normal(offset: Array, variance: Array) -> Array:
            # One narrower than this would fall between the nodes.
            root = jax.lax.rsqrt(variance * unit**2 + 0.4 * self.widths**2)
            return root * jnp.exp(level - (root * (self.nodes - mean - offset * unit)) ** 2 / 2)

        left = share * normal((share - 1) * distance, variance)
        right = (1 - share) * normal(share * distance, 1 / variance)
        return (self.widths * (left + right) / math.sqrt(2 * math.pi))[:, None]


def fit_pair(counts: Callable[[Law], Counts], mesh: Mesh, shape_prior: Array) -> Model:
    """f is a `Pair`. The rows of `shape_prior` are the means and sds of its last four numbers."""
    law = Pair((mesh.nodes - mesh.centre) / mesh.spread, mesh.widths / mesh.spread)
    dtype = shape_prior.dtype
    mean, sd = jnp.concatenate([np.array([[0, 0], [1, 1]], dtype), shape_prior], 1)
    design = np.broadcast_to(np.eye(6, dtype=dtype)[:, None], (6, len(law.nodes), 6))
    rows = jnp.diag(1 / sd)
    found, problem = mode(counts(law), design, rows, mean / sd, guess(mean, jnp.diag(sd)))
    masses = law(problem.predictors)[:, 0]
    return Model(masses, found.evidence - jnp.log(sd).sum(), found.freedom - 1, found.converged)
