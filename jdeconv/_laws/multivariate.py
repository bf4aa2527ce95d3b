"""Errors in several variables at once."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import numbers
from jdeconv._base.elimination import eliminate, entries, joined
from jdeconv._base.status import Check
from jdeconv._base.tracing import is_traced
from jdeconv._laws.observation import Observation


class MultivariateNormal(Observation):
    """Normal errors that may be correlated across variables: φ(t) = exp(−t' cov t / 2).

    `cov` is one covariance matrix for all rows, or one a row, of shape (n, d, d). It may be
    singular, as when a variable is exact. An infinite variance marks a coordinate that was not
    measured: its value and its covariances are ignored, and may be NaN. Points have their
    coordinates along the last axis.
    """

    cov: Any

    def __post_init__(self) -> None:
        cov = square_matrix(self.cov, "cov", stacked=True)
        # One of many matrices may belong to a row of weight 0, so those are checked with the rows.
        known = cov.ndim == 2 and not is_traced(cov)
        if known and not is_covariance(measured_part(np.asarray(cov), np)[0], np):
            raise ValueError(
                f"cov must be symmetric and positive semi-definite, but got {cov.tolist()}."
            )
        object.__setattr__(self, "cov", cov)

    def columns(self) -> dict[str, Any]:
        return {"cov": self.cov} if np.ndim(self.cov) == 3 else {}

    def checked(self, check: Check) -> Check:
        raise TypeError(
            "MultivariateNormal is the error of several variables, which jd.density and "
            "jd.weighted_kde take. For one variable, use jd.noise.Normal(sd=)."
        )

    def log_prob(self, w: Array, x: Array) -> Array:
        return self.logpdf(w - x)

    def cf(self, t: Any) -> Array:
        """The characteristic function E exp(it'U)."""
        t = jnp.asarray(numbers(t, "t"))
        products = t[..., None] * t[..., None, :]
        cov, measured = measured_part(self.cov)
        value = jnp.exp(-0.5 * jnp.sum(products * cov, (-2, -1)))
        return jnp.where((measured | (t == 0)).all(-1), value, 0)

    def logpdf(self, u: Any) -> Array:
        """The log density of the measured coordinates of U, where `cov` is not singular."""
        cov, measured = measured_part(self.cov)
        u = jnp.where(measured, jnp.asarray(numbers(u, "u"), cov.dtype), 0)
        rows, log_peak = eliminate(entries(with_unmeasured(cov, measured)), entries(u[..., None]))
        return log_peak - sum(row[0] ** 2 for row in rows) / 2

    def pdf(self, u: Any) -> Array:
        """The density of the measured coordinates of U, where `cov` is not singular."""
        return jnp.exp(self.logpdf(u))

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random errors, of shape (*shape, d), with NaN where a coordinate is not measured.

        With one covariance a row, `shape` is broadcast against the rows.
        """
        cov, measured = measured_part(self.cov)
        shape = np.broadcast_shapes(shape, cov.shape[:-2])
        z = jax.random.normal(key, (*shape, cov.shape[-1]), cov.dtype)
        return jnp.where(measured, coloured(cov, z), jnp.nan)


@jax.jit
def coloured(cov: Array, z: Array) -> Array:
    """Standard normal vectors turned into ones of these covariances, which may be singular."""
    sd = _sds(cov, jnp)
    scaled = entries(cov / sd[..., None] / sd[..., None, :])
    upper = joined(eliminate(scaled, scaled, least=32 * jnp.finfo(cov.dtype).eps)[0])
    return jnp.sum(upper * z[..., None], -2) * jnp.where(_variances(cov) > 0, sd, 0)


def measured_part(cov: Any, xp: Any = jnp) -> tuple[Any, Any]:
    """The covariances with zeros for all that was not measured, and which coordinates were."""
    measured = _variances(cov) != np.inf
    return xp.where(measured[..., None] & measured[..., None, :], cov, 0), measured


def with_unmeasured(cov: Array, measured: Array) -> Array:
    """The covariances with their infinite variances back in place."""
    return jnp.where(np.eye(cov.shape[-1], dtype=bool) & ~measured[..., None], jnp.inf, cov)


def square_matrix(values: Any, name: str, stacked: bool = False) -> Any:
    """`values` as a square matrix of floats, or perhaps a stack of them."""
    matrix = numbers(values, name)
    if matrix.ndim not in (2, 2 + stacked) or matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(
            f"{name} must be one covariance matrix, of shape (d, d), "
            f"{'or one a row, of shape (n, d, d), ' * stacked}but has shape {matrix.shape}."
        )
    return matrix if matrix.dtype.kind == "f" else matrix.astype(float)


def is_covariance(matrix: Any, xp: Any = jnp, least: float = -1e-5) -> Any:
    """Whether each matrix is symmetric, and its correlations have no eigenvalue below `least`."""
    sd, d, both = _sds(matrix, xp), matrix.shape[-1], (-2, -1)
    # Beside a variance of 0 or less, any other number is too large.
    usable = xp.isfinite(matrix) & ((_variances(matrix) > 0)[..., None] | (matrix == 0))
    scaled = xp.where(usable, matrix, 0) / sd[..., None] / sd[..., None, :]
    symmetric = xp.abs(scaled - scaled.mT).max(both) < 1e-5
    lifted = scaled - least * np.eye(d, dtype=scaled.dtype)
    positive: Any
    if xp is np:
        positive = np.linalg.eigvalsh(lifted)[..., 0] > 0
    else:
        positive = jnp.isfinite(eliminate(entries(lifted), [[]] * d)[1])
    return usable.all(both) & symmetric & positive


def _variances(matrix: Any) -> Any:
    return matrix.diagonal(axis1=-2, axis2=-1)


def _sds(matrix: Any, xp: Any) -> Any:
    variances = _variances(matrix)
    return xp.sqrt(xp.where((variances > 0) & (variances < np.inf), variances, 1))
