"""The posteriors of many rows, a chunk at a time."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import numbers, points
from jdeconv._base.isolation import evaluated, gate
from jdeconv._base.metadata import index_of, labelled
from jdeconv._base.pytree import static
from jdeconv._base.status import Check, Result
from jdeconv._fits.density import Points, probabilities
from jdeconv._laws.noise import Noise
from jdeconv._laws.observation import Location, Observation
from jdeconv._likelihood.histogram import Units
from jdeconv._likelihood.locating import filled, first_present, locate
from jdeconv._likelihood.log_density import Pieces
from jdeconv._likelihood.row_posterior import Row
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import Chunk, Rows, observed_rows

_CHUNK = 256


class PaddedPosterior(Result):
    """The rows, padded to one of a few lengths, with the compiled methods of a `Posterior`."""

    units: Units
    prior: Pieces
    support: Array
    sample: Rows

    @evaluated
    def mean(self) -> Array:
        return self._each(lambda row, _: self._value(row, row.moments()[0]))

    @evaluated
    def var(self) -> Array:
        return (
            self._each(lambda row, _: jnp.where(row.exact, 0, row.moments()[1]))
            * self.units.unit**2
        )

    @evaluated
    def log_likelihood(self) -> Array:
        return self._each(lambda row, _: row.log_likelihood())

    @evaluated
    def cdf(self, x: Points) -> Array:
        def one(row: Row, z: Array) -> Array:
            return jnp.where(row.exact, z >= row.origin + row.centre, row.cdf(z))

        return jax.lax.map(lambda z: self._each(one, z), self.units.locate(x))

    @evaluated
    def quantile(self, p: Array) -> Array:
        def one(row: Row, p: Array) -> Array:
            return jnp.where((p >= 0) & (p <= 1), self._value(row, row.quantile(p)), jnp.nan)

        return jax.lax.map(lambda p: self._each(one, p), p)

    def _value(self, row: Row, x: Array) -> Array:
        """x in the data's units, with no rounding for a row that is hardly shrunk."""
        value = self.units.value(row.origin + x)
        if not isinstance(row.law, Noise):
            return value
        from_w = (
            row.observed - row.law.mean + (x - row.centre) * self.units.unit + self.sample.offset
        )
        return jnp.where(jnp.abs(row.centre) < 1e-3 * jnp.abs(row.origin), from_w, value)

    def _each(self, measure: Callable[..., Array], argument: Array | None = None) -> Array:
        """`measure(row, its argument)` for every row."""
        rows, prior = gate(self.ok, (self.sample, self.prior))
        units = self.units.replace(home=self.units.home + (self.units.offset - rows.offset))
        example, support = first_present(rows), self.support - rows.offset

        def visit(chunk: Chunk) -> Array:
            w, law = filled(chunk, example)
            centre, width, side = jnp.broadcast_arrays(*locate(law, w, support))
            vague = ~chunk.present | (width == jnp.inf)
            centre = jnp.where(vague, units.home, centre)
            at = Location(centre, jnp.where(vague, units.unit, width), side)

            def one(columns: Any, argument: Any, *row: Any) -> Array:
                return measure(Row.of(prior, units, law.with_columns(columns), *row), argument)

            return jax.vmap(one)(law.columns(), chunk.y, w, at, vague)

        if argument is not None:
            rows = rows.replace(y=jnp.broadcast_to(argument, rows.w.shape))
        return rows.map(visit, _CHUNK)


class Posterior(Result):
    """The distribution of X in each row, given its W. Every method gives one value a row.

    Arguments broadcast against the rows: a number, one a row, or a column of several.
    Each call takes one pass over the rows, in memory that does not grow with their number.
    """

    table: PaddedPosterior
    shape: tuple[int, ...] = static()

    @classmethod
    def of(cls, fit: Any, w: Any, noise: Observation) -> Self:
        check, units = fit.check, fit.units
        if check.ok.ndim:
            raise ValueError("These are stacked fits. Evaluate them under jax.vmap.")
        plain, dtype = numbers(w, "w", check.unit), jax.dtypes.canonicalize_dtype(units.unit.dtype)
        # Plain numbers are in the fit's unit.
        w = labelled(plain if plain.ndim else plain[None], index_of(w), check.unit)
        sample = observed_rows(w, noise)
        sample = jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, sample)
        check = _first_failure(check, sample)
        check.raise_if_failed(check, sample)
        return cls(
            check, PaddedPosterior(check, units, fit.pieces, fit.support, sample), plain.shape[:1]
        )

    def mean(self) -> Array:
        """E(X | W): the shrunken estimates."""
        return self._trimmed(self.table.mean())

    def var(self) -> Array:
        """The variance of X given W."""
        return self._trimmed(self.table.var())

    def log_likelihood(self) -> Array:
        """The log density of W. A row of infinite sd gives 0."""
        return self._trimmed(self.table.log_likelihood())

    def cdf(self, x: Any) -> Array:
        """P(X ≤ x | W). At 0, this is the probability that an effect is negative."""
        x = numbers(x, "x", self.check.unit)
        return self._trimmed(self.table.cdf(points(self._padded(x, "x"), self._dtype)), x.shape)

    def quantile(self, p: Any) -> Array:
        """The x at which `cdf` is p."""
        p = probabilities(p, self)
        padded = self._padded(p, "p").astype(self._dtype)
        return self._trimmed(self.table.quantile(padded), p.shape)

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The ends of the central interval that holds X with probability `level`."""
        level = probabilities(level, self, "level")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    @property
    def _dtype(self) -> np.dtype:
        return self.table.sample.dtype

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
        return pad(values.reshape(-1, *self.shape), padding)

    def _trimmed(self, values: Array, argument: tuple[int, ...] = ()) -> Array:
        shape = np.broadcast_shapes(argument, self.shape)
        return values[..., : math.prod(self.shape)].reshape(shape)


@jax.jit
def _first_failure(check: Check, sample: Rows) -> Check:
    return check.then(check_rows(sample, partial=True).check)
