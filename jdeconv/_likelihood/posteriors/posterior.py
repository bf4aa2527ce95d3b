"""What `posterior` returns."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import numbers, padded_size, points, scalar
from jdeconv._base.metadata import index_of, labelled, require_one_index
from jdeconv._base.pytree import static
from jdeconv._base.status import Check, Result, Status
from jdeconv._base.tracing import concrete, is_traced
from jdeconv._fits.density import Points, probabilities, uniform
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.posteriors import normal, ranks
from jdeconv._likelihood.posteriors.table import Table
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import Rows, observed_rows


class Posterior(Result):
    """The distribution of X in each row, given its W. Every method gives one value a row.

    Arguments broadcast against the rows: a number, one a row, or a column of several. `[rows]`
    picks some of the rows, by position or by a mask.
    """

    table: Table
    shape: tuple[int, ...] = static()

    #: The index that w came with. It is no part of the tree, so a transformation drops it.
    index = None

    @classmethod
    def of(cls, fit: Any, w: Any, noise: Observation, covariates: Any = None) -> Self:
        check, units = fit.check, fit.units
        if check.ok.ndim:
            raise ValueError("These are stacked fits. Evaluate them under jax.vmap.")
        plain, dtype = numbers(w, "w", check.unit), jax.dtypes.canonicalize_dtype(units.unit.dtype)
        # Plain numbers are in the fit's unit.
        w = labelled(plain if plain.ndim else plain[None], index_of(w), check.unit)
        terms = fit.terms_for(covariates)
        sample = observed_rows(w, noise, covariates=covariates, terms=terms).replace(terms=None)
        sample = jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, sample)
        check = _first_failure(check, sample)
        check.raise_if_failed(check, sample)
        conditional = fit.conditional
        if conditional and not terms:
            known = concrete(conditional.trend.coefficients)
            acts = conditional.knows(noise) and (known is None or np.asarray(known).any())
            conditional = conditional if acts else None
        table = Table(check, units, fit.pieces, fit.support, fit.point, conditional, sample)
        table = table.replace(summaries=normal.summarised(table))
        return cls(check, table, plain.shape[:1]).replace(index=index_of(w))

    def mean(self) -> Array:
        """E(X | W): the shrunken estimates."""
        return self._trimmed(self._moments()[0])

    def unshrunk(self) -> Array:
        """What each row says alone: w less its error's mean, a count's rate, or a share."""
        return self._trimmed(self.table.unshrunk())

    def var(self) -> Array:
        """The variance of X given W."""
        return self._trimmed(self._moments()[1])

    def std(self) -> Array:
        """Its standard deviation."""
        variance = self.var()
        return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))

    def log_likelihood(self) -> Array:
        """The log density of W. A row of infinite sd gives 0."""
        return self._trimmed(self.table.log_likelihood())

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

    def null_probability(self) -> Array:
        """P(X is at the point mass | W), the local false discovery rate."""
        return self._trimmed(self.table.null())

    def false_sign_rate(self) -> Array:
        """The smaller of P(X ≥ 0 | W) and P(X ≤ 0 | W). A point mass takes the place of 0."""
        return self._trimmed(self.table.false_sign())

    def discoveries(self, level: Any = 0.05) -> Array:
        """A mask of the most rows whose mean false sign rate is at most `level`."""
        level = probabilities(scalar(level, "level", self.dtype), self, "level")
        return _discoveries(self.false_sign_rate(), level)

    def rank_interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The ends of an interval for each row's rank among these rows. 1 is the smallest X."""
        level, rows = scalar(level, "level", self.dtype), self if self.shape else self[None]
        quantiles = rows.quantile(ranks.levels_for(len(rows)))
        low, high = ranks.rank_interval(quantiles, rows.interval(level), level)
        return low.reshape(self.shape), high.reshape(self.shape)

    def to_frame(self, level: Any = 0.95) -> Any:
        """A pandas table of each row's summaries and `interval`, with the index that w had."""
        import pandas

        low, high = self.interval(level)
        columns = {"mean": self.mean(), "std": self.std(), "low": low, "high": high}
        columns |= {"null_probability": self.null_probability()} if self.table.point else {}
        columns |= {"false_sign_rate": self.false_sign_rate()}
        return pandas.DataFrame({k: np.atleast_1d(x) for k, x in columns.items()}, self.index)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, rows: Any) -> Self:
        if index_of(rows) is not None and np.asarray(rows).dtype == bool:
            require_one_index({"w": self, "the mask": rows})
        arange: Any = jnp.arange if is_traced(rows) else np.arange
        places = arange(len(self)).reshape(self.shape)[rows]
        if places.ndim > 1:
            raise IndexError(f"rows must pick along one axis, but gives shape {places.shape}.")
        padded = jnp.pad(places.ravel(), (0, padded_size(places.size) - places.size))
        table = self.table.taken(lambda values: jnp.asarray(values)[padded], places.size)
        index = None if self.index is None or is_traced(rows) else self.index[places.ravel()]
        return self.replace(table=table, shape=places.shape, index=index)

    @property
    def dtype(self) -> np.dtype:
        return self.table.sample.dtype

    def _moments(self) -> tuple[Array, Array]:
        return self.table.moments()

    def _pdf(self, x: Points) -> Array:
        return self.table.pdf(x)

    def _tails(self, x: Points) -> tuple[Array, Array]:
        return self.table.tails(x)

    def _quantile(self, p: Array) -> Array:
        return self.table.quantile(p)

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
        padding = (0, 0), (0, len(self.table.sample.w) - self.shape[0])
        pad: Any = jnp.pad if isinstance(values, jax.Array) else np.pad
        return pad(values.reshape(-1, *self.shape), padding, constant_values=0.5)

    def _trimmed(self, values: Array, argument: tuple[int, ...] = ()) -> Array:
        return values[..., : len(self)].reshape(np.broadcast_shapes(argument, self.shape))


@jax.jit
def _first_failure(check: Check, sample: Rows) -> Check:
    check = check.then(check_rows(sample, partial=True).check)
    # A row that says nothing still needs its covariates, for its prior.
    gaps = jnp.sum(~jnp.isfinite(sum(sample.covariates)))
    return check.require(gaps == 0, Status.COVARIATES_NOT_FINITE, gaps)


@jax.jit
def _discoveries(rates: Array, level: Array) -> Array:
    order = jnp.argsort(rates.ravel())
    within = jnp.cumsum(rates.ravel()[order] - level) <= 0
    return jnp.zeros_like(within).at[order].set(within).reshape(rates.shape)
