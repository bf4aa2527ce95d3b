"""The rows of a regression, as a table of W against Y."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import computed_once, matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.splines import add_stencils
from jdeconv._likelihood.bins import expectations, fold_ends, membership, spread, taps
from jdeconv._likelihood.mesh import Mesh
from jdeconv._rows.rows import Chunk, Rows, column_y
from jdeconv._summary.summary import Summary

_LEVELS = 32
#: The table holds Y within this many standard deviations. `sums` and `squares` hold all of it.
_REACH = 5.0


class Responses(Pytree):
    """Sums over the rows in each group and bin of W, with Y in standard units.

    Weights add up to the effective sample size.
    """

    mean: Array
    sd: Array
    #: The lowest Y and the highest, and 1 if there is no other value.
    ends: Array
    binary: Array
    #: The share of the rows, beyond two, that have one of those values.
    piled: Array
    #: Counts of shape (groups × bins, levels), the Y of each level, and the shares of the ends.
    table: Array
    levels: Array
    poles: Array
    #: Σ v, Σ vY and Σ vY².
    counts: Array
    sums: Array
    squares: Array
    #: As in `Bins`, with groups and bins along one axis.
    kernel: Array
    strays: Array

    @classmethod
    def of(cls, summary: Summary, sample: Rows, mesh: Mesh) -> Self:
        size, dtype = summary.effective_size, sample.dtype
        heaviest, low, high = _extremes(sample)
        # A constant Y has no scale, and any will do.
        span = jnp.where(high > low, high - low, 1)

        def cleared(rows: Chunk) -> Chunk:
            rows = rows.keep(rows.present)
            y = jnp.where(rows.weights > 0, (column_y(rows) - low) / span, 0)
            return rows.replace(weights=rows.weights / heaviest, y=y)

        def total(measure: Any) -> Array:
            return sample.fold(lambda r: matmul(measure(column_y(cleared(r))), cleared(r).weights))

        weight, first, inner = total(lambda y: jnp.stack([jnp.ones_like(y), y, (y > 0) & (y < 1)]))
        mean = first / weight
        sd = jnp.sqrt(jnp.where(high > low, total(lambda y: (y - mean) ** 2) / weight, 1))
        ends = (np.arange(2, dtype=dtype) - mean) / sd
        bottom, top = jnp.clip(ends, -_REACH, _REACH)
        rise = (top - bottom) / (_LEVELS - 5)

        def level_of(y: Array) -> Array:
            return (jnp.clip(y, -_REACH, _REACH) - bottom) / rise + 2

        def visit(rows: Chunk) -> tuple[Array, Array]:
            rows = cleared(rows)
            y, position = (
                (column_y(rows) - mean) / sd,
                mesh.position(mesh.axis.place(rows.unbiased)),
            )
            member = rows.weights[:, None] * membership(jnp.atleast_1d(rows.noise.sd), mesh)
            powers = jnp.concatenate([member * y[:, None] ** k for k in range(3)], 1)
            return _table(position, level_of(y), member, mesh.bins), spread(
                position, powers, mesh.bins
            )

        table, powers = (part * (size / weight) for part in sample.fold(visit))
        counts, sums, squares = powers.reshape(3, -1)
        totals = summary.comb.sum(0) * (size / summary.comb.sum())
        kernel, strays = expectations(mesh, summary.noise, totals, jnp.zeros_like(mesh.edges))
        return cls(
            low + span * mean,
            (high - low) * sd,
            ends,
            (inner == 0).astype(dtype),
            1 - inner / weight - 2 / size,
            table,
            bottom + rise * np.arange(-2, _LEVELS - 2, dtype=dtype),
            spread(level_of(ends), jnp.eye(2, dtype=dtype), _LEVELS),
            counts,
            sums,
            squares,
            kernel.reshape(len(table), -1),
            strays.ravel(),
        )


def _table(position: Array, level: Array, member: Array, bins: int) -> Array:
    """Each row's `member`ship of the groups, spread over bins of W and levels of Y."""
    (first, along), (lowest, across) = taps(position, bins), taps(level, _LEVELS)
    shape, across = (bins + 4, _LEVELS + 4, member.shape[1]), across[:, :, None] * member[:, None]
    # XLA adds several contiguous stencils much faster than one rectangle.
    table, across = jnp.zeros((shape[0] * shape[1], shape[2]), along.dtype), computed_once(across)
    for tap, share in enumerate(computed_once(along).T):
        corner = (first + tap) * shape[1] + lowest
        table = add_stencils(table, corner[:, None], across * share[:, None, None])
    return fold_ends(fold_ends(table.reshape(shape).T).swapaxes(1, 2)).reshape(-1, _LEVELS)


def _extremes(sample: Rows) -> tuple[Array, Array, Array]:
    """The largest weight, and the lowest and highest Y."""

    def visit(rows: Chunk) -> Array:
        columns = jnp.stack([rows.weights, -column_y(rows), column_y(rows)])
        return jnp.max(jnp.where(rows.present, columns, -jnp.inf), 1)

    heaviest, low, high = sample.fold(visit, jnp.maximum, jnp.full(3, -jnp.inf, sample.dtype))
    return jax.lax.stop_gradient(heaviest), -low, high
