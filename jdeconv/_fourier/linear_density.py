"""A linear Fourier estimate, which may be negative, and the distribution nearest to it."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jdeconv._base.containers import points
from jdeconv._base.isolation import evaluated
from jdeconv._base.numerics import horner, lookup
from jdeconv._base.status import Check, Status
from jdeconv._fits.density import Points, SplineDensity
from jdeconv._fourier.inversion import Inverse
from jdeconv._fourier.water_level import water_level
from jdeconv._summary.axis import Axis


class LinearDensity(SplineDensity):
    """max(0, f̂ − ξ), where ξ gives mass 1. It is never farther from the truth than f̂."""

    #: The rest of f̂: its `spline` is the density's own.
    tails: Inverse

    @classmethod
    def nearest_to(cls, raw: Inverse, axis: Axis, check: Check, **fields: Any) -> Self:
        """Project `raw` onto densities. The subclass's own `fields` become NaN after a failure."""
        level, error = water_level(raw.spline)
        check = check.require(error < 1e-3, Status.NOT_CONVERGED)
        fields = {name: check.mask(value) for name, value in fields.items()}
        return cls(check, axis, raw.spline, level, raw.replace(spline=None), **fields)

    def raw_pdf(self, x: Any) -> Array:
        """The textbook estimator f̂ at x, which may be negative."""
        return self._raw_pdf(points(x, self.dtype, self.check.unit))

    def raw_cdf(self, x: Any) -> Array:
        """The integral of f̂ up to x, which need not be monotone."""
        return self._raw_cdf(points(x, self.dtype, self.check.unit))

    @evaluated
    def _raw_pdf(self, x: Points) -> Array:
        z, skipped = self.axis.locate(x)
        return jnp.where(skipped, 0, self.tails.replace(spline=self.spline)(z) / self.axis.step)

    @evaluated
    def _raw_cdf(self, x: Points) -> Array:
        spline, raw = self.spline, self.tails.replace(spline=self.spline)
        z, _ = self.axis.locate(x)
        index, u = spline.cell_of(z)
        primitive = [c * (spline.width / (p + 1)) for p, c in enumerate(spline.polynomials())]
        before = raw.tail_integral(spline.start) + jnp.cumsum(jnp.pad(sum(primitive), (1, 0)))
        inside = lookup(before, index) + u * horner([lookup(c, index) for c in primitive], u)
        return jnp.where(raw.is_tabulated(z), inside, (z > 0) + raw.tail_integral(z))
