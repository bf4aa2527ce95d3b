"""The posteriors of subjects' long-run means."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.chunks import map_points
from jdeconv._base.isolation import evaluated
from jdeconv._base.status import Result
from jdeconv._fits.density import Points
from jdeconv._likelihood.long_run.scale import Logarithm
from jdeconv._likelihood.long_run.tabulated import Tabulated
from jdeconv._likelihood.posteriors.distributions import RowDistributions

_CHUNK = 256


class Subjects(Result):
    """A table for each row, with compiled methods."""

    logarithm: Logarithm
    tables: Tabulated

    @evaluated
    def quadrature(self) -> tuple[Array, Array]:
        s, weights = self.tables.quadrature()
        return self.logarithm.inverse(s), weights

    @evaluated
    def moments(self) -> tuple[Array, Array]:
        return self.tables.moments(self.logarithm)

    @evaluated
    def pdf(self, x: Points) -> Array:
        return jnp.exp(self._each(Tabulated.logpdf, x))

    @evaluated
    def tails(self, x: Points) -> tuple[Array, Array]:
        return self._each(Tabulated.cdf, x), self._each(Tabulated.sf, x)

    @evaluated
    def quantile(self, p: Array) -> Array:
        return self._each(Tabulated.quantile, p)

    def _each(self, method: Callable[..., Array], argument: Any) -> Array:
        size = len(self.tables.mean)
        rows = self.tables, jax.tree.map(lambda x: jnp.broadcast_to(x, (len(x), size)).T, argument)
        return map_points(lambda row: method(row[0], self.logarithm, row[1]), rows, _CHUNK).T


class LongRunPosterior(RowDistributions):
    """The distribution of each subject's long-run mean."""

    padded: Subjects

    def quadrature(self) -> tuple[Array, Array]:
        """Points on the data's scale and their weights, both of shape (subjects, 64).

        The posterior mean of any smooth g is `(weights * g(points)).sum(1)`.
        """
        x, weights = self.padded.quadrature()
        return x[: len(self)], weights[: len(self)]

    @property
    def dtype(self) -> Any:
        return jax.dtypes.canonicalize_dtype(self.padded.tables.logs.dtype)

    @property
    def _size(self) -> int:
        return len(self.padded.tables.mean)

    def _moments(self) -> tuple[Array, Array]:
        return self.padded.moments()

    def _pdf(self, x: Points) -> Array:
        return self.padded.pdf(x)

    def _tails(self, x: Points) -> tuple[Array, Array]:
        return self.padded.tails(x)

    def _quantile(self, p: Array) -> Array:
        return self.padded.quantile(p)

    def _summary(self) -> list[str]:
        return [f"subjects={len(self):,}"]
