"""Counts of mean μ = E(exp η | w, z), weighted as if their variance were μ + aμ².

That is the negative binomial likelihood, whose maximum is consistent whatever the counts' true law.
The unseen part of X and any overdispersion both add to a.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import horner
from jdeconv._likelihood.coefficients.families import Poisson
from jdeconv._likelihood.coefficients.table import Table

# Where X given w has less than this share of X's variance, the fit passes into the Poisson one.
_SHARP = 1e-4
# It keeps an a that may be 0 about a fifth of a standard error above that.
_FLOOR = 0.01
# The far tail of a row's X is a guess, and counts as if η were at most this far above its mean.
_FARTHEST = 6


class NegativeBinomial(Poisson):
    """a is exp(θ[-1]) times a unit, which is about its standard error among Poisson counts."""

    log_unit: Array
    #: 1 for exact rows, whose a is held at 0, and 0 for others.
    exact: Array

    @classmethod
    def after(cls, table: Table, theta: Array, x: Array, blur: Array) -> tuple[Self, Array]:
        """The family and its start, from the θ of a Poisson fit to x."""
        slope, level = Poisson().indices(theta, table)
        y, mean = table.outcome["y"], jnp.exp(jnp.minimum(level + slope * x, 25))
        unit = jnp.sqrt(2 / table.size) / Poisson().events(table)
        moments = table.mean(((y - mean) ** 2 - y) / (1 + mean) ** 2)
        a = jnp.minimum(moments / table.mean((mean / (1 + mean)) ** 2), 10)
        free = -jnp.expm1(-((blur / _SHARP) ** 2))
        start = jax.lax.stop_gradient(jnp.log(jnp.fmax(free * a / unit, 0.5)))
        return cls(jnp.log(unit * (free + 1e-8)), 1 - free), jnp.append(theta, start)

    def indices(self, theta: Array, rows: Table) -> list[Array]:
        log_a = jnp.broadcast_to(self.log_unit + theta[-1], rows.weights.shape)
        return [*super().indices(theta, rows), log_a]

    def averaged(self, outcome: Any, x: Array, log: Array, *indices: Array) -> Array:
        """Less its value at μ = y. In this form nothing large cancels, for any a and y."""
        (slope, level, log_a), y = indices, outcome["y"]
        count, a, middle = jnp.maximum(y, 1), jnp.exp(log_a), jnp.sum(jnp.exp(log) * x, 0)
        tilt = jnp.log(jnp.exp(log + jnp.minimum(slope * (x - middle), _FARTHEST)).sum(0))
        excess, kept = level - jnp.log(count) + slope * middle + tilt, 1 / (1 + a * y)
        below = jnp.expm1(-jnp.clip(excess, -25, 12))
        above = count * jnp.expm1(jnp.clip(excess, -12, 25)) + (count - y)
        return -y * jnp.log1p(kept * below) - jnp.exp(-log_a) * jnp.log1p(a * kept * above)

    def outside(self, theta: Array, rows: Table) -> Array:
        y, log_a = rows.outcome["y"], self.log_unit + theta[-1]
        a, r = jnp.exp(log_a), jnp.exp(-log_a)
        return _stirling_error(y + r) - _stirling_error(r) - jnp.log1p(a * y) / 2

    def penalty(self, theta: Array, blur: Array) -> Array:
        return _FLOOR * jnp.exp(-theta[-1]) + self.exact * jnp.exp(theta[-1])


def tilted_by(slope: Array, shares: Array, apart: Array) -> Array:
    """The derivatives of log E exp(slope X) / slope in the logs of the points' `shares`."""
    slope = jnp.where(jnp.abs(slope) < 1e-2, 1e-2, slope)
    heights = shares * jnp.exp(jnp.minimum(slope * apart, _FARTHEST))
    return (heights / heights.sum(0) - shares) / slope


def _stirling_error(x: Array) -> Array:
    """log Γ(x) less Stirling's formula, to 3e-4. The derivatives of `gammaln` would cancel."""
    low, t = jnp.minimum(x, 5), 1 / jnp.where(x < 4, x + 1, x)
    step = jnp.where(x < 4, (low + 0.5) * jnp.log1p(1 / low) - 1, 0)
    return step + t * horner([1 / 12, -1 / 360, 1 / 1260], t**2)
