"""Coefficients as linear functions of the rows, from which every kind of standard error follows."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul
from jdeconv._likelihood.coefficients.joint import Joint
from jdeconv._likelihood.coefficients.search import Solution
from jdeconv._likelihood.coefficients.table import Table


class Estimate(NamedTuple):
    """The slope, the intercept and the covariates' coefficients, in standard units."""

    coefficients: Array
    #: Their covariance if the model is true and rows are drawn alike.
    covariance: Array
    #: Each row's share of their error.
    influence: Array
    #: The same for the penalty, as if each of its terms were a row.
    penalised: Array

    @classmethod
    def of(cls, joint: Joint, found: Solution) -> Self:
        count = 1 + joint.table.z.shape[1]
        columns = covariance_of(found)[:, :count]
        influence = joint.table.map(lambda rows: matmul(joint.scores(found.theta, rows), columns))
        return cls(
            found.theta[:count],
            columns[:count],
            joint.table.weights[:, None] * influence,
            penalty_rows(joint, found.theta, columns),
        )

    def squares(self, table: Table) -> Array:
        """The sandwich: the sum of squares of the influence of rows, or of clusters."""
        influence = self.influence
        if "clusters" in table.outcome:
            influence = by_cluster(table, influence)
        return matmul(influence.T, influence) + matmul(self.penalised.T, self.penalised)

    def reported(self, table: Table, weighted: bool, corrected: bool) -> Array:
        """The covariance for this design. Clusters may have statsmodels' small-sample factor."""
        present = table.weights > 0
        if "clusters" in table.outcome:
            rows, clusters = present.sum(dtype=table.z.dtype), cluster_count(table)
            factor = clusters / (clusters - 1) * (rows - 1) / (rows - len(self.coefficients))
            return self.squares(table) * (factor if corrected else 1)
        if not weighted:
            return self.covariance
        # Weights that only mark absent rows, as in a ragged batch, are no survey.
        equal = jnp.all(~present | (table.weights == table.weights.max()))
        return jnp.where(equal, self.covariance, self.squares(table))


class Fit(NamedTuple):
    """An estimate, and the variance of a normal y about its mean."""

    estimate: Estimate
    scatter: Array


def widened(covariance: Array, weakness: Array) -> Array:
    """The slope is a ratio, whose denominator is unsure. This gives it Fieller's width at 95%."""
    along = covariance[0] * jax.lax.rsqrt(covariance[0, 0] + 1e-30)
    return covariance + ((1 - 1.96**2 * weakness) ** -2 - 1) * jnp.outer(along, along)


def covariance_of(found: Solution) -> Array:
    """The inverse of the Hessian."""
    root = whitening(found.hessian)
    return matmul(root.T, root)


def penalty_rows(joint: Joint, theta: Array, sensitivity: Array) -> Array:
    """`Estimate.penalised`, from the coefficients' derivatives in the score."""
    return matmul(joint.penalty(theta)[1], sensitivity)


def by_cluster(table: Table, values: Array) -> Array:
    """Sums along the first axis."""
    return jax.ops.segment_sum(values, table.outcome["clusters"].astype(jnp.int32), len(values))


def cluster_count(table: Table) -> Array:
    return jnp.sum(by_cluster(table, table.weights) > 0, dtype=table.z.dtype)
