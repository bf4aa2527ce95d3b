"""The likelihood of y given `Beliefs` about the predictors, which y itself does not change.

    η = the linear predictor at w + b'(X − w)

Predictors after the first are columns of z, so the naive fit is the usual one. In each part of a
row's mixture b'(X − w) is normal, which leaves one integral however many predictors there are.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.roots import with_slope
from jdeconv._likelihood.coefficients.beliefs import Beliefs
from jdeconv._likelihood.coefficients.dispersion import NegativeBinomial
from jdeconv._likelihood.coefficients.families import Family, Normal
from jdeconv._likelihood.coefficients.search import Quadratic, solved
from jdeconv._likelihood.coefficients.table import Table
from jdeconv._likelihood.coefficients.uncertainty import Estimate, Fit, covariance_of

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
        b = self.slopes(theta, beliefs)
        x, log = jnp.sum(beliefs.means * b[:, None], 2).T, jnp.log(beliefs.shares.T + 1e-30)
        if beliefs.covariances is not None:
            # Gauss and Hermite's rule, drawn to where a narrow response puts η.
            u, weights = (
                a.astype(x.dtype)[:, None, None]
                for a in np.polynomial.hermite_e.hermegauss(_POINTS)
            )
            sd = jnp.sqrt(jnp.abs(along(beliefs.covariances, b[:, None])).T + 1e-12)
            pull, precision = self.family.hint(rows.outcome, *indices)
            kept = 1 / (1 + sd**2 * precision)
            z = sd * kept * (pull - precision * x) + jnp.sqrt(kept) * u
            log += jnp.log(weights / weights.sum()) + (u**2 - z**2 + jnp.log(kept)) / 2
            x, log = (values.reshape(-1, len(w)) for values in (x + sd * z, log))
        averaged = self.family.averaged(rows.outcome, x, log, *indices)
        return averaged + self.family.outside(theta, rows)

    def gradient(self, theta: Array) -> Array:
        return self._total(jax.grad, theta)

    def quadratic(self, theta: Array, searching: bool = False) -> Quadratic:
        def derivatives(function: Any) -> Any:
            both = jax.value_and_grad(function)
            return jax.jacfwd(lambda theta: ((found := both(theta))[1], found), has_aux=True)

        hessian, (value, gradient) = self._total(derivatives, theta)
        metric = jnp.diag(jnp.abs(jnp.diag(hessian)) + 1)
        return Quadratic(value, gradient, hessian, metric)

    def maximum(self, start: Array) -> tuple[Fit, Array]:
        """The fit, with NaN errors if it failed, and its coefficients' derivatives in each w."""
        (w, beliefs), count, given = self.table.places, self.to_slopes.shape[1], self
        if self.family.by_means:
            blur = self.table.mean(along(beliefs.moments()[1][:, None], self.to_slopes.T).sum(1))
            family, start = NegativeBinomial.after(self.table, start, w, blur)
            given = self.replace(family=family)
        found = solved(given, start)
        columns = jnp.where(found.converged > 0, covariance_of(found)[:, :count], jnp.nan)

        def visit(rows: Table) -> tuple[Array, Array]:
            def influence(w: Array) -> Array:
                moved = rows.replace(places=(w, rows.places[1]))
                scores = jax.jacfwd(given.logs)(found.theta, moved)
                return rows.weights[:, None] * matmul(scores, columns)

            return with_slope(influence, rows.places[0])

        influence, sways = self.table.map(visit)
        estimate = Estimate(found.theta[:count], columns[:count], influence, influence[:0])
        scatter = jnp.exp(found.theta[-1]) if isinstance(self.family, Normal) else self.size**0
        return Fit(estimate, scatter), sways

    def slopes(self, theta: Array, beliefs: Beliefs) -> Array:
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


def along(covariances: Array, b: Array) -> Array:
    return jnp.sum(covariances * b[..., None] * b[..., None, :], (-2, -1))
