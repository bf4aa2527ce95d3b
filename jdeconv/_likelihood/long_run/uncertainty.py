"""What the data leave unknown about a long-run mean, from which its `draws` are made.

As for a density, the parameters are drawn from Laplace's approximation, and their effect is taken
to first order. For that effect alone, the covariates count as normal.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._likelihood.laplace import Mode
from jdeconv._likelihood.long_run.tabulated import Tabulated, of_pools
from jdeconv._likelihood.tuned import TUNED
from jdeconv._likelihood.uncertainty import damped


class Uncertainty(Pytree):
    """Roots of the covariances of the parameters and of the covariates, for so many subjects."""

    frame: Array
    covariates: Array
    size: Array

    @classmethod
    def of(cls, mode: Mode, covariates: Array | None, weights: Array) -> Self:
        frame, size = mode.widened(TUNED["draws"]["density"]), weights.sum()
        if covariates is None:
            return cls(frame, frame[:0, :0], size)
        covariance = matmul(covariates.T * weights, covariates) / size
        # They are in standard units, and may be collinear.
        covariance += 1e-4 * jnp.eye(len(covariance), dtype=size.dtype)
        return cls(frame, matmul(whitening(covariance), covariance).T, size)


def drawn(fit: Any, key: Array, count: int) -> Any:
    """A stack of fits."""
    known, (theta, unravel) = fit.uncertainty, ravel_pytree(fit.model.at)

    def model(z: Array) -> Any:
        return fit.model.replace(at=unravel(theta + matmul(known.frame, z[: len(theta)])))

    def table(z: Array) -> Tabulated:
        root = matmul(known.covariates.T, model(z).slopes)
        # The sample's covariates have a mean of their own.
        mean = matmul(z[len(theta) :], root) * jax.lax.rsqrt(known.size)
        pool = jnp.ones_like(known.size), mean, matmul(root.T, root)
        return of_pools(model(z), fit.shares, *(part[None] for part in pool))

    z = jax.random.normal(key, (count, len(theta) + len(known.covariates)), theta.dtype)
    slopes, old = jax.jacfwd(table)(jnp.zeros_like(z[0])), fit.table

    def one(z: Array) -> Any:
        new = Tabulated(
            old.mean + matmul(slopes.mean, z),
            old.sd * damped(matmul(slopes.sd, z) / old.sd),
            old.logs + jnp.log(damped(matmul(slopes.logs, z))),
        )
        return fit.replace(model=model(z), table=new.normalised(), uncertainty=None)

    return jax.vmap(one)(z)
