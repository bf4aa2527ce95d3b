"""Mixtures of normal densities in several dimensions."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import map_points
from jdeconv._base.containers import less, points
from jdeconv._base.isolation import evaluated
from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.status import Result
from jdeconv._laws.multivariate import coloured

# Pairs of points held at once. This many stay in cache.
_PAIRS = 2**18


class NormalKernels(Pytree):
    """Normal densities with one covariance, which are summed a block of points at a time."""

    #: The inverse of the covariance's Cholesky factor.
    whitening: Array
    #: The whitened centres, of shape (d, n).
    centres: Array

    @classmethod
    def at(cls, centres: Array, covariance: Array) -> Self:
        """Kernels at `centres`, of shape (n, d)."""
        root = whitening(covariance)
        return cls(root, matmul(root, centres.T))

    @property
    def log_peak(self) -> Array:
        """The log density of a kernel at its centre."""
        return jnp.sum(jnp.log(jnp.diag(self.whitening) / math.sqrt(2 * math.pi)))

    def exponents(self, z: Array) -> Array:
        """The log of each kernel, less `log_peak`, at one whitened point."""
        # Expanding the square would be a matrix product, but would cancel.
        return -0.5 * sum(((a - b) ** 2 for a, b in zip(z, self.centres, strict=True)), 0 * z[0])

    def density(self, p: Array, x: Array | None = None) -> Array:
        """Σ p K at points of shape (m, d), or at the centres."""
        total = self._each(lambda z: matmul(jnp.exp(self.exponents(z)), p), x)
        return jnp.exp(self.log_peak) * total

    def log_density(self, p: Array, x: Array) -> Array:
        """The log of `density`, which stays finite far from every centre."""

        def one(z: Array) -> Array:
            exponents = jnp.where(p > 0, self.exponents(z), -jnp.inf)
            top = jax.lax.stop_gradient(jnp.maximum(exponents.max(), jnp.finfo(p.dtype).min))
            return top + jnp.log(matmul(jnp.exp(exponents - top), p))

        return self.log_peak + self._each(one, x)

    def _each(self, function: Callable[[Array], Array], x: Array | None) -> Array:
        z = self.centres.T if x is None else matmul(x, self.whitening.T)
        return map_points(function, z, max(8, _PAIRS // self.centres.shape[1]))


class Mixture(Result):
    """The distribution Σ p N(offset + centre, covariance). Coordinates run along the last axis.

    A subclass holds the covariances, one for all components or one each, and defines the density.
    """

    offset: Array
    centres: Array
    probabilities: Array

    _covariance_field: ClassVar[str]

    def pdf(self, x: Any) -> Array:
        """The density at points of shape (..., d)."""
        return self._pdf(self._points(x))

    def logpdf(self, x: Any) -> Array:
        """The log density at points of shape (..., d)."""
        return self._logpdf(self._points(x))

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random draws, of shape (*shape, d)."""
        shape = np.broadcast_shapes(shape)
        which, jitter = jax.random.split(key)
        p, cov = self.probabilities, self._covariance
        chosen = jax.random.choice(which, len(p), shape, p=p)
        z = jax.random.normal(jitter, (*shape, len(self.offset)), self.centres.dtype)
        draws = self.centres[chosen] + coloured(cov if cov.ndim == 2 else cov[chosen], z)
        return self.check.mask(self.offset + draws)

    @evaluated
    def mean(self) -> Array:
        """E X."""
        return self.offset + matmul(self.probabilities, self.centres)

    @evaluated
    def cov(self) -> Array:
        """The covariance matrix of X."""
        p, within = self.probabilities, self._covariance
        deviations = self.centres - matmul(p, self.centres)
        within = within if within.ndim == 2 else jnp.sum(p[:, None, None] * within, 0)
        return within + matmul(deviations.T * p, deviations)

    def var(self) -> Array:
        """The variance of each variable."""
        return jnp.diag(self.cov())

    def select(self, variables: Sequence[int]) -> Self:
        """The joint distribution of some of the variables, in the order given."""
        d, asked = self.offset.shape[-1], [operator.index(j) for j in variables]
        if not asked or len({j % d for j in asked if -d <= j < d}) < len(asked):
            raise ValueError(f"Give distinct variables from 0 to {d - 1}, not {asked}.")
        kept = np.array(asked)
        return self.replace(
            offset=self.offset[..., kept],
            centres=self.centres[..., kept],
            **{self._covariance_field: self._covariance[..., kept[:, None], kept]},
        )

    @property
    def _covariance(self) -> Array:
        return getattr(self, self._covariance_field)

    def _density(self, rows: Array) -> Array:
        """The density at points of shape (m, d), which are relative to the offset."""
        return jnp.exp(self._log_density(rows))

    def _log_density(self, rows: Array) -> Array:
        raise NotImplementedError

    def _points(self, x: Any) -> tuple[Any, Any]:
        rounded, lost = points(x, self.offset.dtype, self.check.unit)
        if rounded.shape[-1:] != self.offset.shape[-1:]:
            raise ValueError(
                f"x must have shape (..., {self.offset.shape[-1]}), but has shape {rounded.shape}."
            )
        return rounded, lost

    @evaluated
    def _pdf(self, x: tuple[Any, Any]) -> Array:
        return self._evaluate(self._density, x, 0.0)

    @evaluated
    def _logpdf(self, x: tuple[Any, Any]) -> Array:
        return self._evaluate(self._log_density, x, -jnp.inf)

    def _evaluate(self, method: Callable[..., Array], x: tuple[Any, Any], far: float) -> Array:
        endless = jnp.isinf(x[0])
        rows = jnp.where(endless, 0, less(x, self.offset)).reshape(-1, len(self.offset))
        return jnp.where(endless.any(-1), far, method(rows).reshape(endless.shape[:-1]))


class KernelMixture(Mixture):
    """A mixture whose many components share one covariance, the `bandwidth`."""

    bandwidth: Array

    _covariance_field = "bandwidth"

    def _density(self, rows: Array) -> Array:
        return NormalKernels.at(self.centres, self.bandwidth).density(self.probabilities, rows)

    def _log_density(self, rows: Array) -> Array:
        return NormalKernels.at(self.centres, self.bandwidth).log_density(self.probabilities, rows)
