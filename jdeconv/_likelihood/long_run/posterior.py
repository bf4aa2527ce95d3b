"""The posteriors of subjects' long-run means."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import map_points
from jdeconv._base.containers import points
from jdeconv._base.isolation import evaluated
from jdeconv._base.pytree import static
from jdeconv._base.status import Result
from jdeconv._fits.density import Points, probabilities
from jdeconv._likelihood.long_run.scale import Logarithm
from jdeconv._likelihood.long_run.tabulated import Tabulated

_CHUNK = 256


class Subjects(Result):
    """A table for each row, with compiled methods. Their arguments have one row a subject."""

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
    def cdf(self, x: Points) -> Array:
        return self._each(Tabulated.cdf, x)

    @evaluated
    def sf(self, x: Points) -> Array:
        return self._each(Tabulated.sf, x)

    @evaluated
    def quantile(self, p: Array) -> Array:
        return self._each(Tabulated.quantile, p)

    def _each(self, method: Callable[..., Array], argument: Any) -> Array:
        rows = self.tables, argument
        return map_points(lambda row: method(row[0], self.logarithm, row[1]), rows, _CHUNK)


class LongRunPosterior(Result):
    """The distribution of each subject's long-run mean. Every method gives one value a subject.

    Arguments broadcast against the subjects: a number, one a subject, or a column of several.
    """

    padded: Subjects
    rows: int = static()

    def quadrature(self) -> tuple[Array, Array]:
        """Points on the data's scale and their weights, both of shape (subjects, 64).

        The posterior mean of any smooth g is `(weights * g(points)).sum(1)`.
        """
        x, weights = self.padded.quadrature()
        return x[: self.rows], weights[: self.rows]

    def mean(self) -> Array:
        """The best prediction of each subject's long-run mean."""
        return self.padded.moments()[0][: self.rows]

    def var(self) -> Array:
        """The variance of the long-run mean, given the measurements."""
        return self.padded.moments()[1][: self.rows]

    def std(self) -> Array:
        """The root of `var`."""
        return jnp.sqrt(self.var())

    def pdf(self, x: Any) -> Array:
        """The density at x."""
        return self._at(self.padded.pdf, points(x, self._dtype, self.check.unit), "x")

    def cdf(self, x: Any) -> Array:
        """The probability that the long-run mean is at most x."""
        return self._at(self.padded.cdf, points(x, self._dtype, self.check.unit), "x")

    def sf(self, x: Any) -> Array:
        """The probability that the long-run mean is above x."""
        return self._at(self.padded.sf, points(x, self._dtype, self.check.unit), "x")

    def quantile(self, p: Any) -> Array:
        """The x at which `cdf` is p."""
        return self._at(self.padded.quantile, probabilities(p, self).astype(self._dtype), "p")

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The ends of the central interval that holds the long-run mean with this probability."""
        tail = (1 - probabilities(level, self, "level")) / 2
        return self.quantile(tail), self.quantile(1 - tail)

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Random draws, with subjects along the last axis. `shape` broadcasts against them."""
        shape = np.broadcast_shapes(shape, self.rows)
        least = jnp.finfo(self._dtype).eps / 4
        return self.quantile(jax.random.uniform(key, shape, self._dtype, least))

    @property
    def _dtype(self) -> Any:
        return jax.dtypes.canonicalize_dtype(self.padded.tables.logs.dtype)

    def _at(self, method: Callable[[Any], Array], argument: Any, name: str) -> Array:
        given = jax.tree.leaves(argument)[0].shape
        if self.rows > 1 and given[-1:] not in ((), (1,), (self.rows,)):
            raise ValueError(
                f"{name} must be one number, one for each of the {self.rows} subjects, or a "
                f"column of shape (k, 1), but has shape {given}."
            )
        shape, size = np.broadcast_shapes(given, self.rows), len(self.padded.tables.mean)

        def by_subject(values: Any) -> Any:
            xp: Any = jnp if isinstance(values, jax.Array) else np
            values = xp.broadcast_to(values, shape).reshape(-1, self.rows).T
            return xp.pad(values, ((0, size - self.rows), (0, 0)), "edge")

        return method(jax.tree.map(by_subject, argument))[: self.rows].T.reshape(shape)

    def _summary(self) -> list[str]:
        return [f"subjects={self.rows:,}"]
