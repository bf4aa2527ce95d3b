"""The error laws that `estimation` returns."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import cell_of, lookup
from jdeconv._base.splines import bspline_pieces, stencil
from jdeconv._base.status import Check
from jdeconv._laws.families import Normal
from jdeconv._laws.noise import Noise

#: The frequencies at which a standardised error's transform is kept.
KNOTS = 2 * np.sinh(np.arange(128) / 32)


class Estimated(Noise):
    """φ(t) = exp(residual(t)) (1 + κt²/2)^(−1/κ) for the standardised error.

    The second factor runs from normal (κ → 0) to Laplace (κ = 1). The residual makes φ follow the
    empirical characteristic function while that stands above its noise, and then levels off.
    """

    kappa: Array
    residual: Array
    bias: Array
    check: Check

    def standard_cf(self, t: Array) -> Array:
        return jnp.exp(self._log_cf(t) + 1j * t * self.bias)

    @property
    def mean(self) -> Any:
        return self.sd * self.bias

    def checked(self, check: Check) -> Check:
        return check.then(self.check)

    def standard_zero(self) -> Any:
        return np.inf

    def _inverted(self) -> tuple[Array, Array]:
        # Sampling noise rings about 0 in the tails. Below its height, the second factor takes over.
        grid, mass = super()._inverted()
        _, smooth = Noise._inverted(self.replace(residual=jnp.zeros_like(self.residual)))
        tails = jnp.where(jnp.abs(grid - self.bias) > 3, mass, 0)
        ringing = -1.5 * tails.min(-1, keepdims=True)
        return grid, jax.nn.relu(mass - ringing) + jnp.minimum(smooth, ringing)

    def _log_cf(self, t: Array) -> Array:
        knots = jnp.concatenate([self.residual[1:2].conj(), self.residual])

        def spline(t: Array) -> Array:
            position = jnp.minimum(32 * jnp.arcsinh(t / 2), len(KNOTS) - 3)
            index, u = cell_of(position, len(KNOTS) - 3)
            weights = stencil(bspline_pieces(4, u.dtype), u)
            return (weights * lookup(knots, index[..., None] + np.arange(4))).sum(-1)

        residual = spline(jnp.abs(t)) - spline(jnp.zeros((), t.dtype))
        return jnp.where(t < 0, residual.conj(), residual) + log_tail(t, self.kappa)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(sd={self.sd})"


class Averaged(Estimated):
    """The error of a mean of m = (single_sd / sd)² replicates: φ(t / m)^m."""

    single_sd: Array

    symmetric: ClassVar[bool] = True
    #: The counts whose densities are tabulated. Others are interpolated.
    counts: ClassVar[np.ndarray] = np.array([1, 2, 3, 4, 6, 10, 20, 100])

    def standard_cf(self, t: Array) -> Array:
        return self._cf_of_mean(t, self._count)

    @property
    def mean(self) -> Any:
        return 0.0

    def single(self) -> Noise:
        return self.replace(sd=self.single_sd)

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        grid, mass = self._table()
        rows = jnp.arange(len(mass), dtype=grid.dtype)
        totals = (jnp.cumsum(mass, -1) - mass / 2 + rows[:, None]).ravel()
        chosen = jnp.round(self._row) + jax.random.uniform(key, shape, grid.dtype, 1e-5, 1 - 1e-5)
        return jnp.interp(chosen, totals, jnp.tile(grid, len(mass)))

    @property
    def _count(self) -> Array:
        usable = (self.sd > 0) & (self.sd < jnp.inf)
        return jnp.clip(self.single_sd / jnp.where(usable, self.sd, 1), 0.1, 100) ** 2

    @property
    def _row(self) -> Array:
        rows = np.arange(len(self.counts), dtype=self._dtype)
        return jnp.interp(self._count, self.counts.astype(self._dtype), rows)

    def _cf_of_mean(self, t: Array, count: Array) -> Array:
        return jnp.exp(count * self._log_cf(t / jnp.sqrt(count)))

    def _tabulated_cf(self, t: Array) -> Array:
        return self._cf_of_mean(t, jnp.asarray(self.counts, t.dtype)[:, None])

    def _entry(self, table: Array, index: Array) -> Array:
        row, u = cell_of(self._row, len(table) - 1)
        return table[row, index] * (1 - u) + table[row + 1, index] * u


class EstimatedNormal(Normal):
    """A normal law whose sd came from replicates, and which knows if they were too few."""

    check: Check
    single_sd: Array

    single = Averaged.single  # type: ignore[assignment]

    def checked(self, check: Check) -> Check:
        return check.then(self.check)

    __repr__ = Estimated.__repr__  # type: ignore[assignment]


def log_tail(t: Any, kappa: Array) -> Array:
    """log φ of the law that runs from normal (κ → 0) to Laplace (κ = 1)."""
    return -jnp.log1p(kappa * t**2 / 2) / kappa
