"""The one pass over the rows. After it, no cost depends on their number."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.status import Result
from jdeconv._laws.noise import Noise
from jdeconv._rows.layout import Layout
from jdeconv._rows.rows import CHUNK, Chunk, Rows
from jdeconv._summary.grid import Grid, Resolution


class Summary(Result):
    """The rows as combs on a grid: all that any estimator needs to know about them.

    Weights are relative to the heaviest row's.
    """

    grid: Grid
    #: The error law, with one sd for each level of the grid.
    noise: Noise
    #: Σ v, of shape (size, levels).
    comb: Array
    #: Σ v² for each level.
    squares: Array
    #: Σ v (y − the sample's y_offset), like `comb`, if there is a response.
    response: Array | None

    @property
    def unit(self) -> str | None:
        return self.check.unit

    @property
    def dtype(self) -> jnp.dtype:
        return self.comb.dtype

    @property
    def effective_size(self) -> Array:
        """(Σ v)² / Σ v²."""
        return self.comb.sum() ** 2 / self.squares.sum()

    def counted(self, sample: Rows) -> Chunk:
        """All the rows at once, with those left out of the combs cleared, and weights up to 1."""
        rows = sample.rows()
        kept = rows.present
        if sample.per_row:
            inside = jnp.abs(self.grid.axis.place(rows.unbiased)) < self.grid.resolution.size / 2
            kept &= inside & (rows.noise.sd <= 1.001 * self.noise.sd[-1])
        rows = rows.keep(kept)
        return rows.replace(weights=rows.weights / jax.lax.stop_gradient(rows.weights.max()))


def counted(rows: Chunk, layout: Layout) -> Chunk:
    """The rows as the summary counts them: absent ones cleared, and the heaviest of weight 1."""
    rows = rows.keep(rows.present & (rows.noise.sd <= layout.sd_high))
    return rows.replace(weights=rows.weights * (1 / layout.heaviest))


@functools.partial(jax.jit, static_argnames=("resolution", "bounded"))
def build_summary(
    sample: Rows, layout: Layout, resolution: Resolution, bounded: bool = False
) -> Summary:
    """Spread the rows onto a grid over their layout. If `bounded`, some may lie outside it."""
    grid = Grid.over(layout, sample.offset, resolution)

    def visit(rows: Chunk) -> tuple[Array, Array | None, Array | None]:
        if bounded:
            rows = rows.keep((rows.unbiased >= layout.lows[0]) & (rows.unbiased <= layout.highs[0]))
        rows = counted(rows, layout)
        v = rows.weights
        response = None if rows.y is None else grid.binned(rows, v * rows.y).T
        squares = None if sample.weights is None else grid.tally(rows, v**2)
        return grid.binned(rows, v).T, squares, response

    # A chunk should outweigh the cost of clearing its comb.
    chunk = min(8 * CHUNK, max(CHUNK, resolution.cells * resolution.levels))
    # Levels lead while chunks are added up, as they do in `binned`, to save a transposition each.
    comb, squares, response = jax.tree.map(jnp.transpose, sample.fold(visit, chunk=chunk))
    squares = comb.sum(0) if squares is None else squares
    noise = sample.noise.replace(sd=grid.sizes if sample.per_row else sample.noise.sd[None])
    return Summary(grid.checked(layout.check), grid, noise, comb, squares, response)
