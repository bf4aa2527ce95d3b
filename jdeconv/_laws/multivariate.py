"""Errors in several variables at once."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import multivariate_normal

from jdeconv._base.containers import numbers
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.tracing import is_traced


class MultivariateNormal(Pytree):
    """Normal errors that may be correlated across variables: φ(t) = exp(−t' cov t / 2).

    `cov` is one covariance matrix for all rows. It may be singular, as when a variable is exact.
    Points have their coordinates along the last axis.
    """

    cov: Any

    def __post_init__(self) -> None:
        cov = square_matrix(self.cov, "cov")
        if not is_traced(cov) and not is_covariance(np.asarray(cov), np):
            raise ValueError(
                f"cov must be finite, symmetric and positive semi-definite, but got {cov.tolist()}."
            )
        object.__setattr__(self, "cov", cov)

    def cf(self, t: Any) -> Array:
        """The characteristic function E exp(it'U)."""
        t = jnp.asarray(numbers(t, "t"))
        return jnp.exp(-0.5 * jnp.sum(matmul(t, self.cov) * t, -1))

    def logpdf(self, u: Any) -> Array:
        """The log density of U, where `cov` is not singular."""
        u = jnp.asarray(numbers(u, "u"))
        return jnp.asarray(multivariate_normal.logpdf(u, 0 * self.cov[0], self.cov))

    def pdf(self, u: Any) -> Array:
        """The density of U, where `cov` is not singular."""
        return jnp.exp(self.logpdf(u))

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random errors, of shape (*shape, d)."""
        cov = jnp.asarray(self.cov)
        sd = _sds(cov, jnp)
        # The lift lets a singular matrix through, and adds only rounding error.
        lift = 8 * jnp.finfo(cov.dtype).eps * jnp.eye(len(cov), dtype=cov.dtype)
        root = jnp.linalg.cholesky(cov / sd / sd[:, None] + lift)
        shape = np.broadcast_shapes(shape)
        z = jax.random.normal(key, (*shape, len(cov)), cov.dtype)
        return matmul(z, root.T) * jnp.where(jnp.diag(cov) > 0, sd, 0)


def square_matrix(values: Any, name: str) -> Any:
    """`values` as a square matrix of floats."""
    matrix = numbers(values, name)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"{name} must be one covariance matrix, of shape (d, d), but has shape {matrix.shape}."
        )
    return matrix if matrix.dtype.kind == "f" else matrix.astype(float)


def is_covariance(matrix: Any, xp: Any = jnp, least: float = -1e-6) -> Any:
    """Whether this is symmetric, and its correlations have no eigenvalue below `least`."""
    sd = _sds(matrix, xp)
    finite = xp.isfinite(matrix).all()
    scaled = xp.where(finite, matrix, 0) / sd / sd[:, None]
    symmetric = xp.abs(scaled - scaled.T).max() < 1e-5
    positive = (xp.diag(matrix) >= 0).all() & (xp.linalg.eigvalsh(scaled)[0] > least)
    return finite & symmetric & positive


def _sds(matrix: Any, xp: Any) -> Any:
    variances = xp.diag(matrix)
    return xp.sqrt(xp.where(variances > 0, variances, 1))
