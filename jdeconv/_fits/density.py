"""A fitted univariate distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import numbers, points
from jdeconv._base.implicit import implicit_root
from jdeconv._base.isolation import evaluated
from jdeconv._base.numerics import is_double, lookup, without_rounding
from jdeconv._base.roots import bisect
from jdeconv._base.stacks import is_plain
from jdeconv._base.status import Result
from jdeconv._base.tracing import is_traced
from jdeconv._fits.positive_part import Cells, above
from jdeconv._fits.spline import Spline
from jdeconv._summary.axis import Axis

Points = tuple[Any, Any]


class Density(Result):
    """One proper distribution: non-negative, of mass 1, and with methods that agree.

    The methods take a number or an array of any shape. A subclass defines `dtype` and the
    compiled methods whose names start with an underscore.
    """

    @property
    def dtype(self) -> np.dtype:
        """The precision of the fit."""
        raise NotImplementedError

    def pdf(self, x: Any) -> Array:
        """The density at x."""
        return self._pdf(points(x, self.dtype, self.check.unit))

    def logpdf(self, x: Any) -> Array:
        """The log density at x: −∞ where the density is 0."""
        return self._logpdf(points(x, self.dtype, self.check.unit))

    def cdf(self, x: Any) -> Array:
        """P(X ≤ x)."""
        return self._cdf(points(x, self.dtype, self.check.unit))

    def sf(self, x: Any) -> Array:
        """P(X > x), accurate in the upper tail."""
        return self._sf(points(x, self.dtype, self.check.unit))

    def quantile(self, p: Any) -> Array:
        """The x at which `cdf` is p."""
        dtype = jax.dtypes.canonicalize_dtype(self.dtype)
        return self._quantile(probabilities(p, self).astype(dtype))

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random draws, which are differentiable with respect to the fit."""
        return self._quantile(uniform(key, np.broadcast_shapes(shape), self.dtype))

    def mean(self) -> Array:
        """E X."""
        return self._moments()[0]

    def var(self) -> Array:
        """The variance of X."""
        return self._moments()[1]

    def _pdf(self, x: Points) -> Array:
        raise NotImplementedError

    @evaluated
    def _logpdf(self, x: Points) -> Array:
        density = self._pdf(x)
        return jnp.where(density == 0, -jnp.inf, jnp.log(jnp.where(density == 0, 1, density)))

    def _cdf(self, x: Points) -> Array:
        raise NotImplementedError

    def _sf(self, x: Points) -> Array:
        raise NotImplementedError

    def _quantile(self, p: Array) -> Array:
        raise NotImplementedError

    def _moments(self) -> tuple[Array, Array]:
        raise NotImplementedError


class SplineDensity(Density):
    """The density max(0, spline(z) − level) on an axis. It must have mass 1 in z."""

    axis: Axis
    spline: Spline
    level: Array

    @property
    def dtype(self) -> np.dtype:
        return self.level.dtype

    @evaluated
    def _pdf(self, x: Points) -> Array:
        z, skipped = self.axis.locate(x)
        height = jnp.maximum(self.spline(z) - self.level, 0)
        return jnp.where(self.spline.covers(z) & ~skipped, height / self.axis.step, 0)

    @evaluated
    def _cdf(self, x: Points) -> Array:
        cells, (index, u) = self._cells(), self.spline.cell_of(self.axis.locate(x)[0])
        return share_below(cells.mass(), index, cells.take(index).mass(high=u))

    @evaluated
    def _sf(self, x: Points) -> Array:
        cells, (index, u) = self._cells(), self.spline.cell_of(self.axis.locate(x)[0])
        mirrored = self.spline.cells - 1 - index
        return share_below(cells.mass()[::-1], mirrored, cells.take(index).mass(low=u))

    @evaluated
    def _quantile(self, p: Array) -> Array:
        cells = self._cells()
        masses = cells.mass()
        below = running_total(masses)
        target = p.ravel() * below[-1]
        # Never land in an empty cell, even at p = 0.
        index = jnp.searchsorted(below[1:], jnp.maximum(target, jnp.finfo(p.dtype).tiny))
        index = jnp.minimum(index, len(masses) - 1)
        u = jax.vmap(_offset_with_mass)(cells.take(index), target - below[index], masses[index])
        x = self.axis.value(self.spline.start + (index + u) * self.spline.width)
        return jnp.where((p >= 0) & (p <= 1), x.reshape(p.shape), jnp.nan)

    @evaluated
    def _moments(self) -> tuple[Array, Array]:
        cells, spline = self._cells(), self.spline
        lefts = spline.start + spline.width * jnp.arange(spline.cells, dtype=self.dtype)
        mass = cells.moment(jnp.ones_like)
        mean = cells.moment(lambda u: self.axis.unfold(lefts + u * spline.width)) / mass
        squares = cells.moment(lambda u: (self.axis.unfold(lefts + u * spline.width) - mean) ** 2)
        return self.axis.from_unfolded(mean), squares / mass * self.axis.step**2

    def _cells(self) -> Cells:
        return above(self.spline.polynomials(), self.level)


def probabilities(p: Any, result: Result, name: str = "p") -> Any:
    """`p` as numbers, which a plain call refuses unless they lie from 0 to 1."""
    p = numbers(p, name)
    known = is_plain(result) and not is_traced(p)
    if known and not np.all((np.asarray(p) >= 0) & (np.asarray(p) <= 1)):
        raise ValueError(f"{name} must be a probability between 0 and 1, but got {p}.")
    return p


def uniform(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Random probabilities, none of which is 0."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    return jax.random.uniform(key, shape, dtype, jnp.finfo(dtype).eps / 4)


def running_total(masses: Array) -> Array:
    totals = jnp.cumsum(jnp.pad(masses, (1, 0)))
    # A parallel sum can step down by a rounding error, and a distribution function must not.
    highest = jax.lax.cummax(jax.lax.stop_gradient(totals))
    return without_rounding(totals, jnp.where(highest > totals, highest, totals))


def share_below(masses: Array, index: Array, within: Array) -> Array:
    """The share of the total in the cells before `index`, plus the mass `within` that one."""
    totals = running_total(masses)
    total = lookup(totals, index) + within
    # Rounding must not let the share pass the next cell's, nor keep it from reaching 1.
    capped = jnp.minimum(total, lookup(totals, index + 1))
    value = jnp.where(capped >= totals[-1], 1, jnp.minimum(capped / totals[-1], 1))
    return without_rounding(total / totals[-1], jnp.where(jnp.isnan(within), jnp.nan, value))


def _offset_with_mass(cell: Cells, wanted: Array, mass: Array) -> Array:
    """Where in a cell the mass to the left is `wanted`."""

    def residual(u: Array) -> Array:
        return cell.mass(high=u) - wanted

    def below(u: Array) -> Array:
        reached = cell.mass(high=u)
        return (reached < jnp.minimum(wanted, mass)) | (reached == 0)

    def search() -> tuple[Array, None]:
        return bisect(below, 0, jnp.ones_like(mass), 44 if is_double(mass.dtype) else 20), None

    return implicit_root(residual, search)[0]
