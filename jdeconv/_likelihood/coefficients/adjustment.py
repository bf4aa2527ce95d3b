"""Taking the covariates out of y, so that `regression` can fit a curve to what is left.

    E(y | w, z) = Σ_j b_j E(B_j(X) | w, z) + δ'z

The series B_j stands in for the curve. It is left rough, so that δ has little bias.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul
from jdeconv._base.status import Result, Status
from jdeconv._likelihood.coefficients.calibration import LeastSquares
from jdeconv._likelihood.coefficients.families import Normal
from jdeconv._likelihood.coefficients.linear import Linear
from jdeconv._likelihood.coefficients.predictor import Predictor
from jdeconv._likelihood.coefficients.shape import polynomials
from jdeconv._likelihood.coefficients.table import Table
from jdeconv._rows.rows import Rows, column_y

_DEGREE = 20


class Adjustment(Result):
    """The covariates' terms, y without them, and weights that allow for its known errors."""

    linear: Linear
    y: Array
    weights: Array
    #: A root of the covariance of the terms' slopes.
    frame: Array


@compiled()
def adjusted(rows: Rows) -> Adjustment:
    predictor, length = Predictor.of(rows), len(rows.w)
    joint, found = predictor.joint, predictor.joint.maximum(predictor.start)
    family, table, check = Normal().prepared(joint.table, rows.y_offset, predictor.check)

    def means(chunk: Table) -> Array:
        integral = joint.integrals(found.theta, chunk)[0][1]
        series = jnp.concatenate([integral.x[None], polynomials(integral.x, _DEGREE)[1:]])
        return jnp.sum(integral.shares * series, 1).T

    design = jnp.column_stack([table.map(means), table.z])
    ridge = np.pad(np.arange(_DEGREE + 1, dtype=rows.dtype) ** 2 / 25, (0, table.z.shape[1]))
    fit = LeastSquares.of(table, design, ridge=ridge)
    slopes = family.unit * fit.coefficients[_DEGREE + 2 :]
    linear = Linear(rows.terms, matmul(slopes, predictor.frame.matrix), predictor.frame.means)
    covariance = fit.estimate.covariance[_DEGREE + 2 :, _DEGREE + 2 :]
    root = matmul(whitening(covariance), covariance)
    frame = family.unit * matmul(root, predictor.frame.matrix).T
    y = column_y(rows) - matmul(table.z[:length, 1:], slopes)
    sound = (found.converged > 0) & jnp.isfinite(fit.coefficients).all()
    weights = (table.weights * fit.precisions / table.mean(fit.precisions))[:length]
    return Adjustment(check.require(sound, Status.NOT_CONVERGED), linear, y, weights, frame)
