"""Regression on the mean of y alone, which holds whatever the shape and spread of its noise.

    E(y | w, z) = α + β E(X | w, z) + δ'z

E(X | w, z) comes from the flexible model of X, fitted to w alone. This guards the normal family's
likelihood, which is more precise, but which skewed or uneven noise would bias.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul, smoothstep
from jdeconv._likelihood.coefficients.joint import Joint
from jdeconv._likelihood.coefficients.search import Solution
from jdeconv._likelihood.coefficients.table import Table
from jdeconv._likelihood.coefficients.uncertainty import Estimate, covariance_of, penalty_rows

import os
# The χ² at which the likelihood starts to give way, and at which it has no weight left.
_DOUBT = float(os.environ.get("D0", 2.0)), float(os.environ.get("D1", 10.0))


def calibrated(
    joint: Joint, found: Solution, slope: Array, scatter: Array
) -> tuple[Estimate, Array]:
    """The estimate and its scatter, given the fit to w. A first slope and scatter weigh the rows."""
    table, theta = joint.table, found.theta

    def visit(rows: Table) -> tuple[Array, ...]:
        integral = joint.integrals(theta, rows)[0][1]
        mean = jnp.sum(integral.shares * integral.x, 0)
        tilted = integral.shares * (integral.x - mean)
        variance = jnp.sum(tilted * (integral.x - mean), 0)
        slopes = integral.scores(joint.slopes(theta, rows), tilted)
        return mean, variance, slopes, joint.scores(theta, rows)

    mean, variance, slopes, scores = table.map(visit)
    y, known = table.outcome["y"], table.outcome["variance"]
    precision, design = 1 / (scatter + known + slope**2 * variance), jnp.column_stack([mean, table.z])
    root = whitening(table.gram(design, precision) * table.size)
    pulls = matmul(matmul(design * (precision * table.weights)[:, None], root.T), root)
    coefficients = matmul(y, pulls)
    # A second round takes out the rounding of the first.
    coefficients += matmul(y - matmul(design, coefficients), pulls)
    residuals = y - matmul(design, coefficients)

    sensitivity = -coefficients[0] * matmul(covariance_of(found), matmul(slopes.T, pulls))
    influence = pulls * residuals[:, None] + table.weights[:, None] * matmul(scores, sensitivity)
    estimate = Estimate(coefficients, 0 * root, influence, penalty_rows(joint, theta, sensitivity))
    left = residuals**2 - known - coefficients[0] ** 2 * variance
    trust = (precision / precision.max()) ** 2
    scatter = jax.nn.relu(table.mean(trust * left) / table.mean(trust))
    return estimate._replace(covariance=estimate.squares(table)), scatter


def doubt(likelihood: Estimate, means: Estimate, table: Table) -> Array:
    """The weight of the fit to the means, which rises with Hausman's χ² between the two slopes."""
    gap = jax.tree.map(jnp.subtract, means, likelihood)
    # A gap that is small beside the standard error is not worth closing, however sure it is.
    variance = gap.squares(table)[0, 0] + 0.02 * means.covariance[0, 0]
    variance += (1e3 * jnp.finfo(variance.dtype).eps) ** 2
    low, high = _DOUBT
    if os.environ.get("DBG"):
        jax.debug.print("chi {} ml {} means {}", gap.coefficients[0] ** 2 / variance, likelihood.coefficients[0], means.coefficients[0])
    return smoothstep((gap.coefficients[0] ** 2 / variance - low) / (high - low))
