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
from jdeconv._base.pytree import static
from jdeconv._base.status import Check, Result
from jdeconv._fits.density import Points, probabilities
from jdeconv._laws.noise import Noise
from jdeconv._likelihood.log_density import Pieces
from jdeconv._likelihood.row_posterior import EXACT, Row
from jdeconv._rows.layout import check_rows
from jdeconv._rows.rows import Chunk, Rows, make_rows
from jdeconv._summary.axis import Axis

_CHUNK = 256


class Table(Result):
    """The rows, padded to one of a few lengths, with the compiled methods of a `Posterior`."""

    axis: Axis
    prior: Pieces
    sample: Rows

    @evaluated
    def mean(self) -> Array:
        return self._each(lambda row, w, _: self._value(row, w, row.moments()[0]))

    @evaluated
    def var(self) -> Array:
        exact = self.sample.noise.sd == 0
        return jnp.where(exact, 0, self._each(lambda row, *_: row.moments()[1]) * self.axis.step**2)

    @evaluated
    def log_likelihood(self) -> Array:
        log = self._each(lambda row, *_: row.log_likelihood()) - jnp.log(self.axis.step)
        return jnp.where(self.sample.noise.sd == jnp.inf, 0, log)

    @evaluated
    def cdf(self, x: Points) -> Array:
        def one(row: Row, _: Array, z: Array) -> Array:
            return jnp.where(row.sd > EXACT, row.cdf(z), z >= row.origin + row.w)

        return jax.lax.map(lambda z: self._each(one, z), self.axis.locate(x)[0])

    @evaluated
    def quantile(self, p: Array) -> Array:
        def one(row: Row, w: Array, p: Array) -> Array:
            return jnp.where((p >= 0) & (p <= 1), self._value(row, w, row.quantile(p)), jnp.nan)

        return jax.lax.map(lambda p: self._each(one, p), p)

    def _value(self, row: Row, w: Array, x: Array) -> Array:
        """x in the data's units, with no rounding for a row that is hardly shrunk."""
        near = jnp.abs(row.w) < 1e-3 * jnp.abs(row.origin)
        from_w = w + (x - row.w) * self.axis.step + self.sample.offset
        return jnp.where(near, from_w, self.axis.value(row.origin + x))

    def _each(self, measure: Callable[..., Array], argument: Array | None = None) -> Array:
        """`measure(row, its w, its argument)` for every row."""
        axis, sample = self.axis, gate(self.ok, self.sample)
        prior = gate(self.ok, self.prior)

        def one(w: Array, sd: Array, argument: Array | None) -> Array:
            w = jnp.where(sd == jnp.inf, 0, w)
            z = axis.place(w + (sample.offset - axis.offset))
            return measure(Row.of(prior, z, sample.noise.replace(sd=sd), axis.step), w, argument)

        def visit(rows: Chunk) -> Array:
            return jax.vmap(one)(rows.w, jnp.broadcast_to(rows.noise.sd, rows.w.shape), rows.y)

        if argument is not None:
            sample = sample.replace(y=jnp.broadcast_to(argument, sample.w.shape))
        return sample.map(visit, _CHUNK)


class Posterior(Result):
    """The distribution of X in each row, given its W. Every method gives one value a row.

    Arguments broadcast against the rows: a number, one a row, or a column of several.
    Each call takes one pass over the rows, in memory that does not grow with their number.
    """

    table: Table
    shape: tuple[int, ...] = static()

    @classmethod
    def of(cls, check: Check, axis: Axis, prior: Pieces, w: Any, noise: Noise) -> Self:
        if check.ok.ndim:
            raise ValueError("These are stacked fits. Evaluate them under jax.vmap.")
        w, dtype = numbers(w, "w"), axis.step.dtype
        sample = make_rows(w if w.ndim else w[None], noise)
        sample = jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, sample)
        check = _first_failure(check, sample)
        check.raise_if_failed(check, sample)
        return cls(check, Table(check, axis, prior, sample), w.shape[:1])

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
        x = numbers(x, "x")
        return self._trimmed(self.table.cdf(points(self._padded(x, "x"), self._dtype)), x.shape)

    def quantile(self, p: Any) -> Array:
        """The x at which `cdf` is p."""
        p = probabilities(p, self)
        padded = self._padded(p, "p").astype(self._dtype)
        return self._trimmed(self.table.quantile(padded), p.shape)

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The ends of the central interval that holds X with probability `level`."""
        level = probabilities(level, self)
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
