"""What another fit says about each row's predictors: a long-run mean, or several at once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import numbers
from jdeconv._base.elimination import eliminate, entries, joined
from jdeconv._base.metadata import index_of, labelled, unit_of
from jdeconv._base.numerics import matmul
from jdeconv._base.status import Check
from jdeconv._base.tracing import is_resident
from jdeconv._laws.families import Normal
from jdeconv._laws.multivariate import MultivariateNormal
from jdeconv._laws.replicates import Replicates
from jdeconv._likelihood.coefficients.table import Table, completed, standardised
from jdeconv._likelihood.density import density
from jdeconv._likelihood.joint.density import joint_density
from jdeconv._likelihood.long_run import table as long_run_table
from jdeconv._likelihood.long_run.estimator import long_run_mean
from jdeconv._likelihood.long_run.fit import LongRunMean
from jdeconv._likelihood.long_run.sensitivity import sensitivities
from jdeconv._rows.covariates import Terms, columns_of
from jdeconv._rows.rows import Rows


class Beliefs(NamedTuple):
    """X − w given w and the covariates, as a normal mixture in each of n rows.

    The shapes are (n, K), (n, K, d) and (n, K, d, d). Without covariances, the parts are points.
    """

    shares: Array
    means: Array
    covariances: Array | None = None
    #: The regression of y's error on the errors in w, of shape (n, d).
    leak: Any = None
    #: If that fit also estimated the errors' law: the derivatives in its p parameters of each mean,
    #: (n, d, p), and of each log-likelihood, (n, p). Each parameter has a prior sd of 1.
    shifts: Any = None
    scores: Any = None

    def moments(self) -> tuple[Array, Array]:
        mean = jnp.sum(self.shares[..., None] * self.means, 1)
        apart = self.means - mean[:, None]
        each = apart[..., None] * apart[..., None, :]
        each += 0 if self.covariances is None else self.covariances
        return mean, jnp.sum(self.shares[..., None, None] * each, 1)


def of_long_run(
    matrix: Any, fit: LongRunMean | None, covariates: Any, weights: Any
) -> tuple[Any, Beliefs, LongRunMean]:
    """Each row's mean as its w, the beliefs, and a fit that knows the covariates."""
    known = set(fit.terms.labels if fit and fit.terms else ())
    # A model of X that left out a covariate of y would leave the slope confounded.
    if fit is None or (covariates is not None and not known >= set(Terms.of(covariates).labels)):
        refit = long_run_mean(matrix, covariates=covariates, weights=weights)
        fit = refit if fit is None else refit.replace(shares=fit.shares)
    x, shares = fit.posterior(matrix, covariates=covariates).padded.quadrature()
    values = numbers(matrix, "w", unit_of(matrix))
    xp: Any = jnp if is_resident(values) else np
    seen = ~xp.isnan(values)
    w = xp.where(seen, values, 0).sum(1) / xp.where(seen.any(1), seen.sum(1), np.nan)
    table = long_run_table.Table.of(Replicates.of(matrix, weights), covariates, weights, fit.terms)
    shifts, scores = sensitivities(fit, table)
    means = x - padded(xp.nan_to_num(w.astype(x.dtype)), len(x))[:, None]
    beliefs = Beliefs(shares, means[..., None], shifts=shifts[:, None], scores=scores)
    return labelled(w, index_of(matrix), unit_of(matrix)), beliefs, fit


def padded(values: Any, length: int) -> Any:
    """These rows, cut or filled with zeros to a length that the fits of other samples share."""
    xp: Any = jnp if is_resident(values) else np
    values = xp.asarray(values)[:length]
    return xp.pad(values, [(0, length - len(values))] + [(0, 0)] * (values.ndim - 1))


def predictors(w: Any, covariates: Any) -> tuple[dict[str, Any], Any]:
    """The columns of w by name, and one table of all but the first and of the covariates."""
    named, others = columns_of(w, "x"), {} if covariates is None else columns_of(covariates)
    if shared := named.keys() & others.keys():
        raise ValueError(f"w and covariates both have a column {shared.pop()!r}. Rename one.")
    return named, dict(list(named.items())[1:]) | others or None


def split_errors(noise: MultivariateNormal, d: int, rows: int) -> tuple[Any, Any, Any]:
    """The covariance of w's errors. If y's come last, also their `leak` and the sd of the rest."""
    cov = noise.cov
    if cov.shape[-1] not in (d, d + 1) or cov.shape[:-2] not in ((), (rows,)):
        raise ValueError(
            f"cov has shape {cov.shape}, but w has {rows} rows and {d} columns. Give one row and "
            "column of cov for each, and then one for y if it has an error."
        )
    if cov.shape[-1] == 1:
        raise ValueError("For the error of one predictor alone, use jd.noise.Normal(sd=).")
    if cov.shape[-1] == d:
        return cov, None, None
    return cov[..., :d, :d], *_leak(jnp.broadcast_to(cov, (rows, d + 1, d + 1)))


@jax.jit
def _leak(cov: Array) -> tuple[Array, Array]:
    d, variances = cov.shape[-1] - 1, jnp.diagonal(cov, 0, 1, 2)
    # An exact predictor has no error for y's to follow.
    unit, sd = jnp.eye(d, dtype=cov.dtype), jnp.sqrt(jnp.where(variances > 0, variances, 1))
    scaled = cov / sd[..., None] / sd[:, None]
    right = jnp.concatenate([unit + 0 * scaled[:, :d, :d], scaled[:, :d, d:]], 2)
    solved = joined(eliminate(entries(scaled[:, :d, :d] + 1e-6 * unit), entries(right))[0])
    leak = jnp.sum(solved[..., :d] * solved[..., d:], 1) * sd[:, d:] / sd[:, :d]
    return leak, sd[:, d] * jnp.sqrt(
        jnp.maximum(scaled[:, d, d] - jnp.sum(solved[..., d] ** 2, 1), 1e-12)
    )


def of_several(rows: Rows, cov: Any) -> tuple[Beliefs, Any]:
    """The beliefs under a joint density of what the covariates leave of X, and that density."""
    residuals, weights = _adjusted(rows, cov.shape[-1])
    if cov.ndim == 3:
        cov = jnp.where(weights[:, None, None] > 0, padded(cov, len(weights)), 0)
    if cov.shape[-1] == 1:
        # Only the normal family comes here, and it needs just the posteriors' moments.
        w, law = residuals[:, 0], Normal(sd=cov[..., 0, 0] ** 0.5)
        one = density(w, law, weights=weights, independent=True)
        found = one.posterior(w, law)
        parts = jnp.ones_like(w), (found.mean() - w)[:, None], found.var()[:, None, None]
        units = one.units.replace(offset=one.units.offset + rows.offset)
        return Beliefs(*(part[:, None] for part in parts)), one.replace(units=units)
    noise = MultivariateNormal(cov=cov)
    fit = joint_density(residuals, noise, weights)
    shares, means, covariances = fit.posterior(residuals, noise).mixtures()
    origin = jnp.stack([rows.offset, *rows.terms.offsets[: cov.shape[-1] - 1]])  # type: ignore[union-attr]
    beliefs = Beliefs(shares, means - residuals[:, None], covariances)
    return beliefs, fit.replace(offset=fit.offset + origin)


def measured(rows: Rows, d: int) -> tuple[Array, Table]:
    """The d predictors as they were measured, and the table of the true covariates."""
    whole = completed(rows)
    exact = whole.replace(covariates=whole.covariates[d - 1 :])
    table = standardised(exact, whole.w, Check.passed())[0]
    return jnp.stack([whole.w, *whole.covariates[: d - 1]], 1), table


def about_fit(table: Table, x: Array) -> Array:
    """The columns of x less their regression on the table's z."""
    return x - matmul(table.z, matmul(table.z.T * table.weights, x) / table.size)


@jax.jit(static_argnums=1)
def _adjusted(rows: Rows, d: int) -> tuple[Array, Array]:
    w, table = measured(rows, d)
    return (about_fit(table, w) + table.mean(w))[: len(rows.w)], table.weights[: len(rows.w)]
