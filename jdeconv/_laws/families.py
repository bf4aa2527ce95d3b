"""Error laws of a known family."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from jdeconv._base.numerics import is_double
from jdeconv._base.status import Check
from jdeconv._base.tracing import is_traced
from jdeconv._laws.noise import Noise


class Regular(Noise):
    """A symmetric law whose characteristic function is known to be valid and never 0."""

    symmetric: ClassVar[bool] = True

    def checked(self, check: Check) -> Check:
        return check

    def standard_zero(self) -> Any:
        return math.inf


class Normal(Regular):
    """Normal errors: φ(t) = exp(−sd² t² / 2)."""

    def standard_cf(self, t: Array) -> Array:
        return jnp.exp(-0.5 * t**2)

    def standard_logpdf(self, z: Array) -> Array:
        return stats.norm.logpdf(z)

    def standard_cdf(self, z: Array) -> Array:
        return stats.norm.cdf(z)

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, shape, self._dtype)


class Exact(Normal):
    """No error: estimators become their ordinary, error-free versions."""

    sd: Any = 0.0


class Laplace(Regular):
    """Laplace errors: φ(t) = 1 / (1 + sd² t² / 2). The scale parameter is sd / √2."""

    def standard_cf(self, t: Array) -> Array:
        return 1 / (1 + 0.5 * t**2)

    def standard_logpdf(self, z: Array) -> Array:
        return -math.sqrt(2) * jnp.abs(z) - math.log(2) / 2

    def standard_cdf(self, z: Array) -> Array:
        return stats.laplace.cdf(math.sqrt(2) * z)

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.laplace(key, shape, self._dtype) / math.sqrt(2)


class StudentT(Regular):
    """Student t errors with `df` > 2 degrees of freedom. The scale is sd √((df − 2) / df).

    For `density` and `regression`, `df` may have one value a row.
    """

    df: Any

    row_fields: ClassVar[tuple[str, ...]] = ("sd", "df")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.ndim(self.df) and not is_traced(self.df) and not 2 < float(self.df) < np.inf:
            raise ValueError(f"df must be finite and above 2 for sd to exist, but got {self.df}.")

    @property
    def valid(self) -> Any:
        return super().valid & (self.df > 2) & (self.df < np.inf)

    def standard_cf(self, t: Array) -> Array:
        """A gamma mixture of normals, by the trapezoid rule about the integrand's peak."""
        a = jnp.asarray(self.df / 2)
        x = np.arange(-28, 9, 0.25) if is_double(t.dtype) else np.arange(-15, 6, 0.5)

        def integral(c: Array) -> Array:
            root = jnp.sqrt(1 + 4 * c / a)
            width = 1 / jnp.sqrt(a * root)
            s = jnp.log((1 + root) / 2)[..., None] + width[..., None] * x.astype(t.dtype)
            return width * jnp.exp(
                a[..., None] * (s - jnp.expm1(s)) - c[..., None] * jnp.exp(-s)
            ).sum(-1)

        return integral((a - 1) / (2 * a) * t**2) / integral(jnp.zeros(a.shape, t.dtype))

    def standard_logpdf(self, z: Array) -> Array:
        return stats.t.logpdf(z, self.df, scale=jnp.sqrt(1 - 2 / self.df))

    def standard_cdf(self, z: Array) -> Array:
        tail = special.betainc(self.df / 2, 0.5, 1 / (1 + z**2 / (self.df - 2))) / 2
        return jnp.where(z < 0, tail, 1 - tail)

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        # One coordinate of a bivariate t, whose radius needs no rejection step.
        radial, angular = jax.random.split(key)
        square = jnp.expm1(2 / self.df * jax.random.exponential(radial, shape, self._dtype))
        angle = jax.random.uniform(angular, shape, self._dtype, 0, math.pi)
        return jnp.sqrt((self.df - 2) * square) * jnp.cos(angle)


class Uniform(Regular):
    """Errors uniform on ±√3 sd: φ(t) = sin(√3 sd t) / (√3 sd t).

    Rounding to a step d has sd = d / √12. φ is 0 at t = π / (√3 sd), so Fourier estimators need
    a bandwidth above √3 sd / π.
    """

    def standard_cf(self, t: Array) -> Array:
        return jnp.sinc(t / self.standard_zero())

    def standard_logpdf(self, z: Array) -> Array:
        return stats.uniform.logpdf(z, -math.sqrt(3), math.sqrt(12))

    def standard_cdf(self, z: Array) -> Array:
        return jnp.clip(0.5 + z / math.sqrt(12), 0, 1)

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return jax.random.uniform(key, shape, self._dtype, -math.sqrt(3), math.sqrt(3))

    def standard_zero(self) -> Any:
        return math.pi / math.sqrt(3)
