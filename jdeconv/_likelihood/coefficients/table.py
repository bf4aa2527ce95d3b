"""The rows of a regression in standard units, with nothing in them that could give NaN."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.chunks import fold_chunks, map_chunks, unless_empty
from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import is_double, matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.status import Check, Status
from jdeconv._rows.rows import Chunk, Rows

T = TypeVar("T")

# So many rows, times their points for X and the terms of f, stay in cache.
_CHUNK = 256


class Table(Pytree):
    """Columns of one length. An absent row is a copy of a present one, with weight 0."""

    #: They add up to the effective number of rows.
    weights: Array
    #: A column of ones, and then the covariates, centred and made uncorrelated with variance 1.
    z: Array
    #: The response's columns, and those that say where X is.
    outcome: Any = None
    places: Any = None
    #: One more column like those of z, which may predict X but has no coefficient for y.
    aside: Any = None

    @property
    def given(self) -> Array:
        """The columns on which X depends."""
        return self.z if self.aside is None else jnp.column_stack([self.z, self.aside])

    def beside(self, column: Array) -> Self:
        """With what z leaves of this column set `aside`, or zeros if that is only rounding."""
        column -= column[0]
        rest = column - matmul(self.z, self.mean(self.z * column[:, None]))
        variance = self.mean(rest**2)
        own = variance > 1e-6 * self.mean(column**2)
        return self.replace(aside=own * rest * jax.lax.rsqrt(jnp.where(own, variance, 1)))

    @property
    def size(self) -> Array:
        return self.weights.sum()

    def mean(self, values: Array) -> Array:
        """The weighted mean along a first axis."""
        return matmul(self.weights, values) / self.size

    def gram(self, columns: Array, factor: Any = 1) -> Array:
        """The weighted mean of each product of two columns, times a factor for each row."""
        # Short sums keep float32 from drifting.
        total = fold_chunks(
            lambda part, _: matmul(part[0].T * part[1], part[0]),
            (columns, self.weights * factor),
            16 * _CHUNK,
        )
        return total / self.size

    def fold(self, visit: Callable[[Self], T], skipping: bool = False) -> T:
        """Add up the results for chunks of rows, perhaps `skipping` those that are all padding."""
        if skipping:
            return self.fold(lambda chunk: unless_empty(visit, chunk, chunk.weights))
        return fold_chunks(lambda chunk, _: visit(chunk), self, _CHUNK)

    def map(self, visit: Callable[[Self], T]) -> T:
        """Compute something for each row, along a first axis."""
        return map_chunks(lambda chunk, _: visit(chunk), self, _CHUNK)


def completed(rows: Rows) -> Chunk:
    """The rows in whole chunks, with weights that add up to their effective number."""
    whole = rows.rows()
    present, extra = whole.present, -len(whole.w) % _CHUNK
    weights = jnp.where(present, whole.weights, 0)
    weights /= jax.lax.stop_gradient(weights.max())
    weights *= weights.sum() / jnp.sum(weights**2)
    first, present = jnp.argmax(present), jnp.pad(present, (0, extra))

    def filled(column: Array) -> Array:
        return jnp.where(present, jnp.pad(column, (0, extra)), jax.lax.stop_gradient(column[first]))

    return whole.map_columns(filled).replace(weights=jnp.pad(weights, (0, extra)))


class Frame(NamedTuple):
    """A table's z, but for its ones, is matrix @ (covariates − means)."""

    matrix: Array
    means: Array


def standardised(rows: Chunk, x: Array, check: Check) -> tuple[Table, Frame, Check]:
    """The table and its frame, and the check that the covariates and x are not collinear."""
    raw = jnp.stack([jnp.ones_like(x), *rows.covariates, x], 1)
    table = Table(rows.weights, raw)
    # Measuring from one row leaves a constant column exactly 0.
    means = table.mean(raw - raw[0]).at[0].set(0) + raw[0].at[0].set(0)
    sizes = jax.lax.stop_gradient(jnp.abs(raw - means).max(0))
    sizes = jnp.where(sizes > 0, sizes, 1)
    scaled = (raw - means) / sizes
    lift, least = (1e-8, 1e-14) if is_double(x.dtype) else (1e-4, 1e-7)
    squares, root = table.mean(scaled**2), jnp.eye(len(means), dtype=x.dtype)
    # The lift lets the factorisation go on past a dependent column, so that it can be named. A
    # second round takes out the lift, and the rounding of the first.
    for _ in range(2):
        gram = table.gram(matmul(scaled, root.T))
        root = matmul(whitening(gram + jnp.diag(lift * jnp.diag(gram) + 1e-15)), root)
    free = (least * jnp.diag(root) ** 2 * squares < 1) & (squares > 0)
    count = jnp.sum(rows.weights > 0)
    check = check.require(count > len(gram), Status.TOO_FEW_ROWS, count, len(gram) + 1)
    check = check.require(free.all(), Status.COLLINEAR, jnp.argmin(free) % (len(gram) - 1))
    root = root[1:-1, 1:-1]
    z = matmul(scaled[:, 1:-1], root.T)
    frame = Frame(root / sizes[1:-1], means[1:-1])
    return table.replace(z=jnp.column_stack([raw[:, 0], z])), frame, check
