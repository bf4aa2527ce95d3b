"""Coefficients from another fit's `Beliefs` about the predictors.

    η = the linear predictor at w + b'(X − w)

Predictors after the first are columns of z, so the naive fit is the usual one. In each part of a
row's mixture b'(X − w) is normal, which leaves one integral however many predictors there are.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.compilation import compiled, overlapped
from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.status import Check, Result, Status
from jdeconv._likelihood.coefficients.beliefs import Beliefs, about_fit, measured, padded
from jdeconv._likelihood.coefficients.calibration import LeastSquares
from jdeconv._likelihood.coefficients.estimate import Fit, Prepared, prepared, reported
from jdeconv._likelihood.coefficients.families import Family, Normal
from jdeconv._likelihood.coefficients.result import Coefficients
from jdeconv._likelihood.coefficients.search import Quadratic, solved
from jdeconv._likelihood.coefficients.table import Table
from jdeconv._likelihood.coefficients.uncertainty import Estimate, covariance_of
from jdeconv._rows.rows import Rows

_POINTS = 16


class Given(Pytree):
    """The likelihood of y given w. The table's places are the first predictor, and the beliefs."""

    table: Table
    family: Family
    #: b is this times the coefficients in standard units.
    to_slopes: Array

    @property
    def size(self) -> Array:
        return self.table.size

    def logs(self, theta: Array, rows: Table) -> Array:
        (w, beliefs), (slope, level, *others) = rows.places, self.family.indices(theta, rows)
        indices = jnp.ones_like(slope), level + slope * w, *others
        b = self._slopes(theta, beliefs)
        x, log = jnp.sum(beliefs.means * b[:, None], 2).T, jnp.log(beliefs.shares.T + 1e-30)
        if beliefs.covariances is not None:
            # Gauss and Hermite's rule, drawn to where a narrow response puts η.
            u, weights = (
                a.astype(x.dtype)[:, None, None]
                for a in np.polynomial.hermite_e.hermegauss(_POINTS)
            )
            sd = jnp.sqrt(jnp.abs(_along(beliefs.covariances, b[:, None])).T + 1e-12)
            pull, precision = self.family.hint(rows.outcome, *indices)
            kept = 1 / (1 + sd**2 * precision)
            z = sd * kept * (pull - precision * x) + jnp.sqrt(kept) * u
            log += jnp.log(weights / weights.sum()) + (u**2 - z**2 + jnp.log(kept)) / 2
            x, log = (values.reshape(-1, len(w)) for values in (x + sd * z, log))
        log += self.family.log_prob(rows.outcome, x, *indices)
        return jax.nn.logsumexp(log, 0) + self.family.outside(theta, rows)

    def gradient(self, theta: Array) -> Array:
        return self._total(jax.grad, theta)

    def quadratic(self, theta: Array, searching: bool = False) -> Quadratic:
        def derivatives(function: Any) -> Any:
            both = jax.value_and_grad(function)
            return jax.jacfwd(lambda theta: ((found := both(theta))[1], found), has_aux=True)

        hessian, (value, gradient) = self._total(derivatives, theta)
        metric = jnp.diag(jnp.abs(jnp.diag(hessian)) + 1)
        return Quadratic(value, gradient, hessian, metric)

    def by_likelihood(self, start: Array) -> tuple[Fit, Array]:
        found, count = solved(self, start), self.to_slopes.shape[1]
        columns = covariance_of(found)[:, :count]
        pulls = self.table.map(
            lambda rows: matmul(jax.jacfwd(self.logs)(found.theta, rows), columns)
        )
        estimate = Estimate(
            found.theta[:count], columns[:count], self.table.weights[:, None] * pulls, pulls[:0]
        )
        scatter = jnp.exp(found.theta[-1]) if isinstance(self.family, Normal) else self.size**0
        return Fit(estimate, scatter), found.converged > 0

    def by_means(self) -> tuple[Fit, Array]:
        """As in `calibration`. A second round knows what the unknown X adds to y's variance."""
        table, (w, beliefs), outcome = self.table, self.table.places, self.table.outcome
        mean, covariance = beliefs.moments()
        design = jnp.column_stack([w, table.z]) + matmul(mean, self.to_slopes)
        y = outcome["y"] - jnp.sum(mean * self._slopes(0 * design[0], beliefs), 1)

        def fitted(hidden: Any) -> LeastSquares:
            columns = outcome | {"y": y, "variance": outcome["variance"] + hidden}
            return LeastSquares.of(table.replace(outcome=columns), design)

        fit = fitted(_along(covariance, self._slopes(fitted(0).coefficients, beliefs)))
        # The sandwich allows for uneven noise in y.
        covariance = fit.estimate.squares(table) * table.size / (table.size - design.shape[1])
        return Fit(fit.estimate._replace(covariance=covariance), fit.scatter), jnp.asarray(True)

    def _slopes(self, theta: Array, beliefs: Beliefs) -> Array:
        """Each row's b, less the share of w's errors that is also in y."""
        b = matmul(self.to_slopes, theta[: self.to_slopes.shape[1]])
        return b[None] if beliefs.leak is None else b - beliefs.leak / self.family.units[1]

    def _total(self, derivative: Any, theta: Array) -> Any:
        def visit(rows: Table) -> Any:
            def misfit(theta: Array) -> Array:
                penalty = self.family.penalty(theta, 0 * self.size + 1e-3) / self.size
                return matmul(rows.weights, penalty - self.logs(theta, rows))

            return derivative(misfit)(theta)

        return self.table.fold(visit)


def _along(covariances: Array, b: Array) -> Array:
    return jnp.sum(covariances * b[..., None] * b[..., None, :], (-2, -1))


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

    def coefficients(tilt: Array) -> tuple[Array, tuple[Fit, Array]]:
        tilted = beliefs._replace(means=beliefs.means + matmul(shifts, tilt)[:, None])
        given = Given(table.replace(places=(table.places, tilted)), family, to_slopes)
        fit = given.by_means() if ready.start is None else given.by_likelihood(ready.start)
        return fit[0].estimate.coefficients, fit

    slopes, (fit, converged) = jax.jacfwd(coefficients, has_aux=True)(0 * shares[0])
    # The coefficients move with the first stage, and it moves with each row's w.
    moves, estimate = matmul(shares, slopes.T), fit.estimate
    covariance = estimate.covariance + matmul(moves.T, moves)
    fit = fit._replace(
        estimate=estimate._replace(covariance=covariance, influence=estimate.influence + moves)
    )
    check = ready.check.then(check).require(
        converged & jnp.isfinite(covariance.sum()), Status.NOT_CONVERGED
    )
    return reported(ready, fit, check, rows.terms, rows.weights is not None)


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
