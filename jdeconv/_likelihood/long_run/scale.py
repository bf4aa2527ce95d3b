"""The scale on which amounts are modelled: Box-Cox's, about the bulk of the data."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.containers import less
from jdeconv._base.numerics import horner
from jdeconv._base.pytree import Pytree
from jdeconv._fits.density import Points

# Below this, 1 + power × t falls exponentially and not in a line, so it never reaches 0.
_KNEE = 0.05


class Logarithm(Pytree):
    """s = log(1 + (y − centre) / reach), which is log(y / centre) on a positive scale.

    Signed data have no natural origin. Theirs lies twice as far below the centre as their least
    value, so it moves with them.
    """

    centre: Array
    reach: Array
    signed: Array

    @classmethod
    def of(cls, y: Points, weights: Array, signed: Array) -> Self:
        """For the amounts y, of which those with weight 0 do not count."""
        centre = bulk(y[0], weights)[0]
        least = jnp.min(jnp.where(weights > 0, less(y, centre), 0))
        return cls(centre, jnp.where(signed, -2 * least, centre), signed)

    @property
    def origin(self) -> Array:
        return self.centre - self.reach

    def __call__(self, y: Points) -> tuple[Array, Array]:
        """s where it is finite and 0 elsewhere, and which of the two it is."""
        distance = less(y, self.centre)
        # Each form keeps the digits that the other would lose.
        near = self.signed | (jnp.abs(distance) < self.reach / 2)
        exists = jnp.where(near, distance > -self.reach, y[0] > 0) & (y[0] < jnp.inf)
        close = jnp.log1p(jnp.where(exists & near, distance, 0) / self.reach)
        far = jnp.where(exists & ~near, y[0].astype(close.dtype), self.reach)
        return jnp.where(near, close, jnp.log(far / self.reach)), exists

    def inverse(self, s: Array) -> Array:
        near = self.signed | (jnp.abs(s) < 0.5)
        return jnp.where(near, self.centre + self.reach * jnp.expm1(s), self.reach * jnp.exp(s))


def box_cox(s: Any, power: Array) -> Array:
    """(y^power − 1) / power for y = exp(s), with derivatives that are right at power 0."""
    v = jnp.minimum(power * s, 20)
    small = jnp.abs(v) < 0.1
    series = horner([1 / math.factorial(k) for k in range(1, 8)], jnp.where(small, v, 0))
    return s * jnp.where(small, series, jnp.expm1(v) / jnp.where(small, 1, v))


def log_amount(t: Array, power: Array) -> Array:
    """The s whose `box_cox` is t."""
    v = power * t
    small, low = jnp.abs(v) < 0.1, v < _KNEE - 1
    series = horner([(-1) ** k / (k + 1) for k in range(9)], jnp.where(small, v, 0))
    log = jnp.where(low, math.log(_KNEE) + (1 + v) / _KNEE - 1, jnp.log1p(jnp.where(low, 0, v)))
    return t * jnp.where(small, series, log / jnp.where(small, 1, v))


def log_mean_exp(s: Array, shares: Any) -> Array:
    """log Σ shares × exp(s) along the last axis. It keeps the digits of an s near 0."""
    top = jax.lax.stop_gradient(s.max(-1, keepdims=True))
    return top[..., 0] + jnp.log1p(jnp.sum(shares * jnp.expm1(s - top), -1))


def bulk(values: Array, weights: Array) -> tuple[Array, Array]:
    """The centre and scale of the Student t(6) that fits best, which a wild value hardly moves."""
    weights = weights.ravel() / weights.sum()
    values = jnp.where(weights > 0, values.ravel(), 0)
    unit = jax.lax.stop_gradient(jnp.abs(values).max())
    values /= unit

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        centre, scale = state
        shares = weights / (6 + ((values - centre) / scale) ** 2)
        shares /= shares.sum()
        centre += jnp.sum(shares * (values - centre))
        return centre, jnp.sqrt(jnp.sum(shares * (values - centre) ** 2) + 1e-30)

    centre, scale = jax.lax.fori_loop(0, 24, step, (jnp.sum(weights * values), 1 + 0 * unit))
    return unit * centre, unit * scale
