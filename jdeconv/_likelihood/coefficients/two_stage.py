"""Coefficients from another fit's `Beliefs` about the predictors."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled, overlapped
from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul
from jdeconv._base.status import Check, Result, Status
from jdeconv._likelihood.coefficients.beliefs import Beliefs, about_fit, measured, padded
from jdeconv._likelihood.coefficients.calibration import LeastSquares
from jdeconv._likelihood.coefficients.estimate import Prepared, prepared, reported
from jdeconv._likelihood.coefficients.families import Family
from jdeconv._likelihood.coefficients.given import Given, along
from jdeconv._likelihood.coefficients.result import Coefficients
from jdeconv._likelihood.coefficients.table import Table
from jdeconv._likelihood.coefficients.uncertainty import Fit
from jdeconv._rows.rows import Rows


@overlapped()
def believed(rows: Rows, family: Family, beliefs: Beliefs, check: Check) -> Any:
    """The `Coefficients`. `check` is that of the fit behind the beliefs."""
    ready = prepared(rows, family, modelled=False)
    if ready.check.ends_the_call:
        return Result(ready.check)
    return _tabulated(ready, rows, beliefs, check)


@compiled()
def _tabulated(ready: Prepared, rows: Rows, beliefs: Beliefs, check: Check) -> Coefficients:
    table, family, frame, d = (
        ready.table,
        ready.family,
        ready.predictor.frame,
        beliefs.means.shape[2],
    )
    units, present = ready.predictor.joint.source.units, table.weights > 0

    def filled(values: Array) -> Array:
        values = padded(values.astype(rows.dtype), len(present))
        kept = present.reshape(-1, *[1] * (values.ndim - 1))
        return jnp.where(kept, values, jax.lax.stop_gradient(values[jnp.argmax(present)]))

    beliefs = jax.tree.map(filled, beliefs)
    to_slopes = jnp.pad(frame.matrix.T[: d - 1], ((1, 0), (2, 0))).at[0, 0].set(1 / units.unit)
    shifts, scores, precision = beliefs.shifts, beliefs.scores, 1 / table.size
    if scores is None:
        (shifts, scores), precision = _tilts(*measured(rows, d), beliefs), 0 * precision
    # Each row's share in the error of the first stage's parameters.
    gram = table.gram(scores)
    root = whitening(gram + jnp.diag(precision + 1e-6 * (1 + jnp.diag(gram))))
    shares = matmul(matmul(scores, root.T), root) * (table.weights / table.size)[:, None]

    def coefficients(tilt: Array) -> tuple[Array, Fit]:
        tilted = beliefs._replace(means=beliefs.means + matmul(shifts, tilt)[:, None])
        given = Given(table.replace(places=(table.places, tilted)), family, to_slopes)
        fit = _by_means(given) if ready.start is None else given.maximum(ready.start)[0]
        return fit.estimate.coefficients, fit

    slopes, fit = jax.jacfwd(coefficients, has_aux=True)(0 * shares[0])
    # The coefficients move with the first stage, and it moves with each row's w.
    moves, estimate = matmul(shares, slopes.T), fit.estimate
    covariance = estimate.covariance + matmul(moves.T, moves)
    fit = fit._replace(
        estimate=estimate._replace(covariance=covariance, influence=estimate.influence + moves)
    )
    check = ready.check.then(check).require(jnp.isfinite(covariance.sum()), Status.NOT_CONVERGED)
    return reported(ready, fit, check, rows.terms, rows.weights is not None)


def _by_means(given: Given) -> Fit:
    """As in `calibration`. A second round knows what the unknown X adds to y's variance."""
    table, (w, beliefs), outcome = given.table, given.table.places, given.table.outcome
    mean, covariance = beliefs.moments()
    design = jnp.column_stack([w, table.z]) + matmul(mean, given.to_slopes)
    y = outcome["y"] - jnp.sum(mean * given.slopes(0 * design[0], beliefs), 1)

    def fitted(hidden: Any) -> LeastSquares:
        columns = outcome | {"y": y, "variance": outcome["variance"] + hidden}
        return LeastSquares.of(table.replace(outcome=columns), design)

    fit = fitted(along(covariance, given.slopes(fitted(0).coefficients, beliefs)))
    # The sandwich allows for uneven noise in y.
    covariance = fit.estimate.squares(table) * table.size / (table.size - design.shape[1])
    return Fit(fit.estimate._replace(covariance=covariance), fit.scatter)


def _tilts(w: Array, exact: Table, beliefs: Beliefs) -> tuple[Array, Array]:
    """The first stage's error, as tilts of the distribution of X by X z' and by X X'.

    These are the `shifts` and `scores` of beliefs that have none of their own.
    """
    mean, covariance = beliefs.moments()
    x, (j, k), z = about_fit(exact, w + mean), np.triu_indices(w.shape[1]), exact.z
    sd = jnp.sqrt(exact.mean(x**2 + jnp.diagonal(covariance, 0, 1, 2)))
    x, pushes = x / sd, covariance / sd
    squares = x[:, j] * x[:, k] + pushes[:, j, k] / sd[j]
    scores = jnp.hstack(
        [(x[..., None] * z[:, None]).reshape(len(x), -1), squares - exact.mean(squares)]
    )
    by_z = (pushes[..., None] * z[:, None, None]).reshape(*x.shape, -1)
    by_x = pushes[..., j] * x[:, None, k] + pushes[..., k] * x[:, None, j]
    return jnp.concatenate([by_z, by_x], 2), scores
