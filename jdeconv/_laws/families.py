"""Error laws of a known family."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import stats

from jdeconv._base.status import Check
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
