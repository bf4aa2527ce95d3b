"""The error laws that are estimated from data."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jdeconv._base.numerics import cell_of, lookup, matmul, smoothstep
from jdeconv._base.splines import bspline_pieces, stencil
from jdeconv._base.status import Check
from jdeconv._laws.error_mixture import (
    COUNTS,
    WIDTHS,
    Y,
    Z,
    components,
    densities_of_means,
    position,
)
from jdeconv._laws.families import Normal
from jdeconv._laws.noise import Noise

# The frequencies at which the transform is kept.
_KNOTS = 2 * np.sinh(np.arange(128) / 32)
# Gauss-Hermite's rule of three points.
_POINTS, _SHARES = np.array([-(3**0.5), 0, 3**0.5]), np.array([1, 4, 1]) / 6


class Estimated(Noise):
    """U / sd is `centre` + `unit` × a normal mixture, whose density is tabulated.

    Its φ(t) is exp(residual(t)) (1 + κt²/2)^(−1/κ). The residual makes φ follow the mixture's while
    that stands above its sampling error. The second factor, which runs from normal (κ → 0) to
    Laplace (κ = 1), then continues it with no zero, so that Fourier estimators can divide by it.
    """

    check: Check
    bias: Array
    centre: Array
    unit: Array
    kappa: Array
    residual: Array
    #: The log density and the distribution function at `Z`, with one row for each of `COUNTS`.
    log_densities: Array
    totals: Array

    @classmethod
    def of(cls, p: Array, size: Array, **fields: Any) -> Self:
        """The mixture with weights p, which were estimated from `size` errors or differences."""
        family = components(cls.symmetric)
        single = matmul(family.pdf(Z).astype(p.dtype), p)
        densities = densities_of_means(p) if cls.symmetric else single[None]
        masses = densities * WIDTHS.astype(p.dtype)
        totals = (jnp.cumsum(masses, 1) - masses / 2) / masses.sum(1, keepdims=True)

        z = Z.astype(p.dtype) - matmul(masses[0], Z.astype(p.dtype))
        kappa = matmul(masses[0], z**4) / matmul(masses[0], z**2) ** 2 / 3 - 1
        # The κ with this kurtosis, kept smoothly between nearly normal and Laplace.
        kappa = 0.05 + 0.095 * (jax.nn.softplus(10 * kappa) - jax.nn.softplus(10 * (kappa - 1)))
        cf = matmul(family.cf(_KNOTS).astype(jnp.result_type(p, 1j)), p)
        signal = cf.real * jnp.abs(cf) * 2**0.5 if cls.symmetric else jnp.abs(cf)
        trust = jax.lax.cummin(smoothstep((signal[1:] * jnp.sqrt(size) - 2.5) / 5))
        steps = jnp.log(jnp.where(trust > 0, cf[1:], 1) / jnp.where(trust > 0, cf[:-1], 1))
        steps = steps.real if cls.symmetric else steps
        steps -= jnp.diff(_log_tail(_KNOTS.astype(p.dtype), kappa))
        residual = jnp.cumsum(jnp.pad(trust * steps, (1, 0)))
        tables = {"log_densities": jnp.log(densities + 1e-9), "totals": totals}
        return cls(1.0, kappa=kappa, residual=residual, **tables, **fields)

    def standard_cf(self, t: Array) -> Array:
        return jnp.exp(self._log_cf(t) + 1j * t * self.centre)

    def standard_logpdf(self, z: Array) -> Array:
        z = (z - self.centre) / self.unit
        beyond = jax.nn.relu(jnp.abs(z) - Z[-1].item())
        return self._read(self.log_densities, z) - beyond - jnp.log(self.unit)

    def standard_cdf(self, z: Array) -> Array:
        return self._read(self.totals, (z - self.centre) / self.unit)

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        dtype, count = self.totals.dtype, len(self.totals)
        totals = (self.totals + np.arange(count, dtype=dtype)[:, None]).ravel()
        chosen = jnp.round(self._row) + jax.random.uniform(key, shape, dtype, 1e-6, 1 - 1e-6)
        y = jnp.interp(chosen, totals, np.tile(Y, count).astype(dtype))
        return self.centre + self.unit * 2 * jnp.sinh(y)

    @property
    def mean(self) -> Any:
        return 0.0 if self.symmetric else self.sd * self.bias

    def checked(self, check: Check) -> Check:
        return check.then(self.check)

    def standard_zero(self) -> Any:
        return np.inf

    @property
    def _row(self) -> Any:
        return 0

    def _read(self, tables: Array, z: Array) -> Array:
        (first, weights), tables = position(z, len(Z)), jnp.asarray(tables)

        def spline(table: Array, first: Array) -> Any:
            return sum(weights[..., tap] * lookup(table, first + tap) for tap in range(4))

        if len(tables) == 1:
            return spline(tables[0], first)
        row, u = cell_of(self._row, len(tables) - 1)
        if not row.ndim:
            return spline(tables[row] * (1 - u) + tables[row + 1] * u, first)
        low, high = (spline(tables.ravel(), first + k * len(Z)) for k in (row, row + 1))
        return low * (1 - u) + high * u

    def _log_cf(self, t: Array) -> Array:
        t, knots = t * self.unit, jnp.concatenate([self.residual[1:2].conj(), self.residual])

        def spline(t: Array) -> Array:
            place = jnp.minimum(32 * jnp.arcsinh(t / 2), len(_KNOTS) - 3)
            index, u = cell_of(place, len(_KNOTS) - 3)
            weights = stencil(bspline_pieces(4, u.dtype), u)
            return (weights * lookup(knots, index[..., None] + np.arange(4))).sum(-1)

        residual = spline(jnp.abs(t)) - spline(jnp.zeros((), t.dtype))
        return jnp.where(t < 0, residual.conj(), residual) + _log_tail(t, self.kappa)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(sd={self.sd})"


class Averaged(Estimated):
    """The error of a mean of m = (single_sd / sd)² replicates: φ(t / m)^m."""

    single_sd: Array

    symmetric: ClassVar[bool] = True

    def standard_cf(self, t: Array) -> Array:
        return jnp.exp(self._count * self._log_cf(t / jnp.sqrt(self._count)))

    def single(self) -> Noise:
        return self.replace(sd=self.single_sd)

    @property
    def _count(self) -> Array:
        usable = (self.sd > 0) & (self.sd < jnp.inf)
        return jnp.clip(self.single_sd / jnp.where(usable, self.sd, 1), 0.1, 100) ** 2

    @property
    def _row(self) -> Array:
        counts = COUNTS.astype(self._dtype)
        return jnp.interp(self._count, counts, np.arange(len(counts), dtype=counts.dtype))


class EstimatedNormal(Normal):
    """A normal law whose sd came from replicates, and which knows if they were too few."""

    check: Check
    single_sd: Array

    single = Averaged.single  # type: ignore[assignment]
    checked = Estimated.checked  # type: ignore[assignment]
    __repr__ = Estimated.__repr__  # type: ignore[assignment]


class ScaleMixture(Noise):
    """A mixture of three centred normals, whose log variances have the sd `spread`."""

    check: Check
    spread: Array

    symmetric: ClassVar[bool] = True

    @staticmethod
    def parts(spread: Array) -> tuple[Array, Array]:
        """The normals' sds, for a variance of 1, and their shares."""
        variances = jnp.exp(spread * _POINTS.astype(spread.dtype))
        shares = jnp.asarray(_SHARES, spread.dtype)
        return jnp.sqrt(variances / jnp.sum(shares * variances)), shares

    def standard_cf(self, t: Array) -> Array:
        sds, shares = self.parts(self.spread)
        return jnp.sum(shares * jnp.exp(-((t[..., None] * sds) ** 2) / 2), -1)

    def standard_logpdf(self, z: Array) -> Array:
        sds, shares = self.parts(self.spread)
        return jax.nn.logsumexp(norm.logpdf(z[..., None], scale=sds) + jnp.log(shares), -1)

    def standard_cdf(self, z: Array) -> Array:
        sds, shares = self.parts(self.spread)
        return jnp.sum(shares * norm.cdf(z[..., None] / sds), -1)

    def standard_sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        (sds, shares), (which, size) = self.parts(self.spread), jax.random.split(key)
        chosen = jax.random.choice(which, sds, shape, p=shares)
        return chosen * jax.random.normal(size, shape, sds.dtype)

    checked = Estimated.checked  # type: ignore[assignment]
    standard_zero = Estimated.standard_zero  # type: ignore[assignment]
    __repr__ = Estimated.__repr__  # type: ignore[assignment]


def _log_tail(t: Any, kappa: Array) -> Array:
    return -jnp.log1p(kappa * t**2 / 2) / kappa
