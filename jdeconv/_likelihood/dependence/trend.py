"""The location, scale and null share of X as smooth functions of covariates."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree, static
from jdeconv._likelihood.evidence import log_size
from jdeconv._likelihood.mesh import Mesh
from jdeconv._rows.covariates import Terms

#: A numeric covariate has a line, and bumps at these many standard deviations from its mean.
KNOTS = np.linspace(-2, 2, 5)
# With more numeric covariates than this, each has only its line.
_MOST_CURVES = 10


class Move(NamedTuple):
    """What one row's covariates do to X."""

    shift: Any
    log_scale: Any
    log_odds: Any


class Link(Pytree):
    """A scale on which X is unbounded, and has about mean 0 and sd 1.

    It is a logit between the `limits`, a logarithm if one is infinitely far, and else a line.
    """

    centre: Array
    spread: Array
    limits: Array | None
    #: The place, on this scale, about which X is stretched.
    pivot: Any = 0.0

    @classmethod
    def of(cls, mesh: Mesh, masses: Array, limits: Array | None, point: Array | None) -> Self:
        def typical(values: Array) -> Array:
            """A mean that no far outlier decides."""
            return mesh.spread * jnp.sinh(matmul(masses, jnp.arcsinh(values / mesh.spread)))

        x = mesh.inner_nodes
        link = cls(mesh.centre + typical(x - mesh.centre), jnp.ones_like(x[0]), limits, 0 * x[0])
        link = link.replace(spread=1.25 * typical(jnp.hypot(link(x), mesh.widths)))
        if point is None or limits is not None:
            return link
        return link.replace(pivot=jnp.clip(link(point), -3, 3))

    def __call__(self, x: Array) -> Array:
        t = x - self.centre
        if self.limits is not None:
            low, high = 1 / (self.limits - self.centre)
            below, above = (jnp.log1p(jnp.maximum(-t * end, -0.999999)) for end in (low, high))
            t = (below - above) / (high - low)
        return t / self.spread

    def inverse(self, t: Array) -> Array:
        t = t * self.spread
        if self.limits is not None:
            low, high = 1 / (self.limits - self.centre)
            odds = jnp.clip(t * (high - low), -25, 25)
            t = jnp.expm1(odds) / (high * jnp.exp(odds) - low)
        return t + self.centre

    def stretched(self, move: Move, t: Array) -> Array:
        """Where a move takes t, on this scale."""
        return self.pivot + move.shift + jnp.exp(move.log_scale) * (t - self.pivot)

    def moved(self, move: Move, x: Array) -> Array:
        """Where it takes x. The bounds, and all beyond them, stay."""
        found = self.inverse(self.stretched(move, self(x)))
        if self.limits is None:
            return found
        return jnp.where((x > self.limits[0]) & (x < self.limits[1]), found, x)


def undone(move: Move) -> Move:
    """The move that takes X back to E."""
    return Move(-move.shift * jnp.exp(-move.log_scale), -move.log_scale, -move.log_odds)


class Size(Pytree):
    """The size of a row's error, or its exposure or trials, as one more covariate."""

    name: str = static()
    floor: Array
    #: The lowest log size and the highest. Beyond them X no longer changes.
    ends: Array
    #: Its regression on the other covariates in standard units, and the sd about that.
    slopes: Array
    spread: Array

    def logged(self, size: Array) -> Array:
        return jnp.clip(log_size(size, self.floor), *self.ends)


class Trend(Pytree):
    """Each part of a `Move` is `design(columns) @ coefficients`. The `size` is the last column."""

    link: Link
    terms: Terms | None
    size: Size | None
    #: The mean and sd of each column, and the mean of each column of the design.
    centres: Array
    scales: Array
    means: Array
    coefficients: Array

    @classmethod
    def flat(cls, link: Link, terms: Any, size: Any, columns: Array, shares: Array) -> Self:
        """No dependence yet, on columns that are rows' covariates."""
        centres = matmul(shares, columns)
        scales = jnp.sqrt(matmul(shares, (columns - centres) ** 2) + (1e-5 * centres) ** 2 + 1e-30)
        trend = cls(link, terms, size, centres, scales, jnp.zeros_like(shares[0]), shares)
        means = matmul(shares, trend.design(columns))
        return trend.replace(means=means, coefficients=jnp.zeros((len(means), 3), means.dtype))

    @property
    def owners(self) -> np.ndarray:
        """The term that each column belongs to."""
        widths = [len(term.labels) for term in self._terms] + [1] * (self.size is not None)
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def curved(self) -> np.ndarray:
        """The columns that have bumps beside their line."""
        numeric = np.array([term.levels is None for term in self._terms], bool)
        numeric = np.append(numeric & (numeric.sum() <= _MOST_CURVES), True)
        return np.flatnonzero(numeric[self.owners])

    def design(self, columns: Array) -> Array:
        z = (columns - self.centres) / self.scales
        bumps = jnp.exp(-((z[..., self.curved, None] - KNOTS.astype(z.dtype)) ** 2) / 2)
        return jnp.concatenate([z, bumps.reshape(*z.shape[:-1], -1)], -1) - self.means

    def at(self, columns: Array) -> Move:
        """The move for each row of columns."""
        return move_of(matmul(self.design(columns), self.coefficients))

    @property
    def _terms(self) -> tuple[Any, ...]:
        return self.terms.terms if self.terms else ()


def move_of(sums: Array) -> Move:
    """The move for three linear predictors. No far covariate can make its scale overflow."""
    return Move(sums[..., 0], 8 * jnp.tanh(sums[..., 1] / 8), sums[..., 2])
