"""What all posteriors of one variable share."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import numbers, points, scalar
from jdeconv._base.pytree import static
from jdeconv._base.status import Result
from jdeconv._fits.density import Points, probabilities, uniform
from jdeconv._likelihood.posteriors import ranks


class RowDistributions(Result):
    """One distribution a row. Every method gives one value a row, along the last axis.

    Arguments broadcast against the rows: a number, one a row, or a column of several. A subclass
    defines the compiled methods, on rows padded to `_size`. Their arguments are matrices with one
    column, or with one for each of those rows.
    """

    shape: tuple[int, ...] = static()

    #: The index that the rows came with. It is no part of the tree, so a transformation drops it.
    index = None

    def mean(self) -> Array:
        """E(X | W): the shrunken estimates."""
        return self._trimmed(self._moments()[0])

    def var(self) -> Array:
        """The variance of X given W."""
        return self._trimmed(self._moments()[1])

    def std(self) -> Array:
        """Its standard deviation."""
        variance = self.var()
        return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))

    def pdf(self, x: Any) -> Array:
        """The density at x, which leaves out a point mass."""
        at, shape = self._points(x)
        return self._trimmed(self._pdf(at), shape)

    def cdf(self, x: Any) -> Array:
        """P(X ≤ x | W)."""
        at, shape = self._points(x)
        return self._trimmed(self._tails(at)[0], shape)

    def sf(self, x: Any) -> Array:
        """P(X > x | W), accurate in the upper tail."""
        at, shape = self._points(x)
        return self._trimmed(self._tails(at)[1], shape)

    def quantile(self, p: Any) -> Array:
        """The least x at which `cdf` reaches p."""
        p = probabilities(p, self)
        return self._trimmed(self._quantile(self._padded(p, "p").astype(self.dtype)), p.shape)

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The ends of the central interval that holds X with probability `level`."""
        level = probabilities(level, self, "level")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Array:
        """Independent draws, with the rows along a further, last axis."""
        return self.quantile(uniform(key, (*np.broadcast_shapes(shape), *self.shape), self.dtype))

    def rank_interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The ends of an interval for each row's rank among these rows. 1 is the smallest X."""
        level, rows = scalar(level, "level", self.dtype), self.replace(shape=(len(self),))
        quantiles = rows.quantile(ranks.levels_for(len(rows)))
        low, high = ranks.rank_interval(quantiles, rows.interval(level), level)
        return low.reshape(self.shape), high.reshape(self.shape)

    def to_frame(self, level: Any = 0.95) -> Any:
        """A pandas table of each row's summaries and `interval`, with the index that w had."""
        import pandas

        low, high = self.interval(level)
        columns = {"mean": self.mean(), "std": self.std(), "low": low, "high": high}
        columns |= self._further_columns()
        return pandas.DataFrame({k: np.atleast_1d(x) for k, x in columns.items()}, self.index)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def _points(self, x: Any) -> tuple[Points, tuple[int, ...]]:
        x = numbers(x, "x", self.check.unit)
        return points(self._padded(x, "x"), self.dtype), x.shape

    def _padded(self, values: Any, name: str) -> Any:
        """The argument as a matrix, with one column or one for each row of the table."""
        if not self.shape or values.shape[-1:] in ((), (1,)):
            return values.reshape(-1, 1)
        if values.shape[-1:] != self.shape:
            raise ValueError(
                f"{name} must be one number, one for each of the {self.shape[0]} rows, or a "
                f"column of shape (k, 1), but has shape {values.shape}."
            )
        padding = (0, 0), (0, self._size - self.shape[0])
        pad: Any = jnp.pad if isinstance(values, jax.Array) else np.pad
        return pad(values.reshape(-1, *self.shape), padding, constant_values=0.5)

    def _trimmed(self, values: Array, argument: tuple[int, ...] = ()) -> Array:
        return values[..., : len(self)].reshape(np.broadcast_shapes(argument, self.shape))

    @property
    def dtype(self) -> np.dtype:
        raise NotImplementedError

    @property
    def _size(self) -> int:
        raise NotImplementedError

    def _moments(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def _pdf(self, x: Points) -> Array:
        raise NotImplementedError

    def _tails(self, x: Points) -> tuple[Array, Array]:
        raise NotImplementedError

    def _quantile(self, p: Array) -> Array:
        raise NotImplementedError

    def _further_columns(self) -> dict[str, Array]:
        return {}
