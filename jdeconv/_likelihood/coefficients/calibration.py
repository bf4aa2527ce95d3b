"""The normal and Poisson families, from the mean of y alone.

    E(y | w, z) = α + β E(X | w, z) + δ'z,    or    exp(α + δ'z) E(exp(βX) | w, z)

The expectations come from the flexible model of X, fitted to w. The joint likelihood would be a
little more precise, but it reads skewed, uneven or overdispersed noise in y as the shape of X,
which biases the slope: for large counts, several times over.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import is_double, matmul
from jdeconv._likelihood.coefficients.beliefs import Beliefs
from jdeconv._likelihood.coefficients.dispersion import tilted_by
from jdeconv._likelihood.coefficients.families import Poisson
from jdeconv._likelihood.coefficients.given import Given
from jdeconv._likelihood.coefficients.joint import Joint
from jdeconv._likelihood.coefficients.search import Solution
from jdeconv._likelihood.coefficients.table import Table
from jdeconv._likelihood.coefficients.uncertainty import Estimate, Fit, covariance_of, penalty_rows


class LeastSquares(NamedTuple):
    """A fit in which each row's weight is 1 / (scatter + its known variance + slope² blur)."""

    coefficients: Array
    scatter: Array
    #: The variance of each y about the fit, and the weight that it was given.
    variances: Array
    precisions: Array
    #: The coefficients' derivatives in each y.
    pulls: Array
    residuals: Array

    @classmethod
    def of(cls, table: Table, design: Array, blur: Any = 0.0, ridge: Any = 0.0) -> Self:
        """The slope is that of the first column. `ridge` is a prior precision for each column."""
        y, known = table.outcome["y"], table.outcome["variance"]
        floor = (100 * jnp.finfo(y.dtype).eps) ** 2

        def revise(_: int, last: Self) -> Self:
            gram = table.size * table.gram(design, last.precisions)
            root = whitening(gram + ridge * jnp.eye(len(gram), dtype=y.dtype))
            pulls = design * (last.precisions * table.weights)[:, None]
            pulls = matmul(matmul(pulls, root.T), root)
            # Each round is a correction, and so takes out the rounding of the one before.
            fitted = last.coefficients + matmul(last.residuals, pulls)
            fitted -= matmul(matmul(root, ridge * last.coefficients), root)
            hidden, trust = known + fitted[0] ** 2 * blur, (last.precisions / top(last)) ** 2
            residuals = y - matmul(design, fitted)
            squares = residuals**2 * table.size / jnp.maximum(table.size - len(gram), 1)
            scatter = jax.nn.relu(table.mean(trust * (squares - hidden)) / table.mean(trust))
            # A scatter that may be 0 by chance must not give a few precise rows all the weight.
            error = jnp.sqrt(2 / (table.size * table.mean(trust))) / top(last)
            precisions = 1 / (jnp.hypot(scatter, error / 2) + hidden + floor)
            return cls(fitted, scatter, scatter + hidden + floor, precisions, pulls, residuals)

        def top(fit: Self) -> Array:
            return jax.lax.stop_gradient(fit.precisions.max())

        first = cls(0 * design[0], 0 * y[0], known, 1 / (1 + known), 0 * design, y)
        return jax.lax.fori_loop(0, 12 if is_double(y.dtype) else 8, revise, first)

    @property
    def estimate(self) -> Estimate:
        """The coefficients, with the design taken as known."""
        covariance = matmul(self.pulls.T * self.variances, self.pulls)
        influence = self.pulls * self.residuals[:, None]
        return Estimate(self.coefficients, covariance, influence, self.pulls[:0])


def calibrated(joint: Joint, found: Solution, start: Array | None) -> Fit:
    """The fit of y, given that of w. Counts need a `start`."""
    table, theta = joint.table, found.theta

    def posterior(rows: Table) -> tuple[Array, Beliefs]:
        integral = joint.integrals(theta, rows)[0][1]
        mean = jnp.sum(integral.shares * integral.x, 0)
        return mean, Beliefs(integral.shares.T, (integral.x - mean).T[..., None])

    if start is not None:
        first = jnp.eye(1, len(start), dtype=start.dtype)
        counts = Given(table.replace(places=table.map(posterior)), Poisson(), first)
        fit, sways = counts.maximum(start)

    def visit(rows: Table) -> tuple[Array, ...]:
        integral = (parts := joint.integrals(theta, rows))[0][1]
        mean = jnp.sum(integral.shares * integral.x, 0)
        tilted = integral.shares * (apart := integral.x - mean)
        variance = jnp.sum(tilted * apart, 0)
        if start is not None:
            tilted = tilted_by(fit.estimate.coefficients[0], integral.shares, apart)
        slopes = integral.scores(joint.slopes(theta, rows), tilted)
        return mean, variance, slopes, joint.scores(theta, rows, parts)

    mean, variance, slopes, scores = table.map(visit)
    design = jnp.column_stack([mean, table.z])
    if start is None:
        line = LeastSquares.of(table, design, variance)
        fit, sways = Fit(line.estimate, line.scatter), -line.coefficients[0] * line.pulls

    # The coefficients move with the model of X, and it moves with each row's score.
    moves = matmul(slopes.T, sways)
    sensitivity = matmul(covariance_of(found), moves)
    covariance = fit.estimate.covariance + matmul(moves.T, sensitivity)
    influence = fit.estimate.influence + table.weights[:, None] * matmul(scores, sensitivity)
    penalised = penalty_rows(joint, theta, sensitivity)
    estimate = Estimate(fit.estimate.coefficients, covariance, influence, penalised)
    # The sandwich allows for uneven noise too. Few rows, or exact ones, keep the usual formula.
    blur = table.mean(variance)
    share = blur / (blur + 0.01) * table.size / (table.size + 50 * design.shape[1])
    covariance += share * (estimate.squares(table) - covariance)
    return fit._replace(estimate=estimate._replace(covariance=covariance))
