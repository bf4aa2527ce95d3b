"""The grid of W and error size onto which rows are spread."""

import dataclasses
import operator
from typing import Self

import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import cell_of, computed_once, horner, is_double, power_of_two
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.splines import add_stencils, bspline_pieces, lagrange_pieces, stencil
from jdeconv._base.status import Check, Status
from jdeconv._rows.layout import Layout
from jdeconv._rows.rows import Chunk
from jdeconv._summary.axis import Axis

MOST_CELLS = 2**18
MOST_ENTRIES = 2**24


def most_cells(levels: int) -> int:
    """The limit on the cells of a grid with this number of error sizes."""
    return min(MOST_CELLS, MOST_ENTRIES // power_of_two(levels))


def checked_cells(cells: int, levels: int) -> int:
    """A user's number of cells, rounded up to a power of two, or a refusal that names the limit."""
    limit = most_cells(levels)
    if not 64 <= operator.index(cells) <= limit:
        raise ValueError(f"cells must be between 64 and the limit of {limit}, but got {cells}.")
    return power_of_two(cells)


@dataclasses.dataclass(frozen=True)
class Resolution:
    """The static sizes of a grid.

    It resolves a bandwidth as small as the range of W over 1.5 `cells`. Each of those cells is
    split in `refine`, and a row is spread over `order` of the pieces. Narrow stencils on finer
    cells are as accurate as wide ones, and faster when there are many rows. `levels` is the
    number of error sizes.
    """

    cells: int
    levels: int
    order: int
    refine: int
    #: Whether a fit that finds this grid too coarse will be given a finer one.
    refinable: bool = False

    @property
    def size(self) -> int:
        """The length of a comb."""
        return self.cells * self.refine

    @property
    def is_finest(self) -> bool:
        """Whether no grid may have more cells."""
        return self.cells >= most_cells(self.levels)

    @property
    def top(self) -> float:
        """The highest frequency resolved, in radians for each entry of a comb."""
        return 1.5 / self.refine


class Grid(Pytree):
    """Uniform in z, and in asinh(sd / cell) where each row has its own error size.

    Entry m of a comb stands at z = m − size / 2. Rows are spread by B-splines in z, whose effect
    on the spectrum is known exactly, and by Lagrange interpolation between error sizes.
    """

    axis: Axis
    first_level: Array
    level_step: Array
    resolution: Resolution = static()

    @classmethod
    def over(cls, layout: Layout, offset: Array, resolution: Resolution) -> Self:
        """The grid that just covers the layout."""
        axis = Axis.over(layout, offset, resolution.size - resolution.order - 2)
        cell = axis.step * resolution.refine
        # Over the grid, any error much wider than it looks the same: flat, and nearly 0.
        low = jnp.arcsinh(layout.sd_low / cell)
        high = jnp.arcsinh(
            jnp.minimum(layout.sd_high, 300 * (layout.length + layout.sd_low)) / cell
        )
        span = jnp.maximum(high - low, 0.5)
        return cls(axis, low, span / max(resolution.levels - 1, 1), resolution)

    @property
    def z(self) -> Array:
        """Where the entries of a comb stand."""
        size = self.resolution.size
        return jnp.arange(size, dtype=self.axis.step.dtype) - size // 2

    @property
    def sizes(self) -> Array:
        """The error sd of each level, in the data's units."""
        levels = jnp.arange(self.resolution.levels, dtype=self.level_step.dtype)
        return self._cell * jnp.sinh(self.first_level + self.level_step * levels)

    def checked(self, check: Check) -> Check:
        """Fail if the levels are too far apart to interpolate between. No more cells are needed."""
        if self.resolution.levels == 1:
            return check
        widest = 0.06 if is_double(self.level_step.dtype) else 0.11
        return check.require(self.level_step <= widest, Status.GRID_TOO_COARSE)

    def binned(self, rows: Chunk, values: Array) -> Array:
        """Add each row's value to a comb of shape (size, levels)."""
        size, levels, order = self.resolution.size, self.resolution.levels, self.resolution.order
        position = self.axis.place(rows.unbiased) + (size // 2 - order // 2 + 1)
        # Only an absent row, or a failed sample, can lie off the grid.
        position = computed_once(
            jnp.where((position > 0) & (position < size - order + 1), position, 0)
        )
        index, u = position.astype(jnp.int32), position - jnp.floor(position)
        along = horner(bspline_pieces(order, u.dtype), u[:, None])
        if levels == 1:
            return add_stencils((size,), index[:, None], along * computed_once(values)[:, None])[
                :, None
            ]
        level, across = self.between_levels(rows)
        # XLA adds several contiguous stencils much faster than one rectangle.
        comb, along = jnp.zeros(levels * size, u.dtype), computed_once(along)
        for tap, share in enumerate(across.T):
            first = (level + tap) * size + index
            comb = add_stencils(
                comb, first[:, None], along * computed_once(share * values)[:, None]
            )
        return comb.reshape(levels, size).T

    def tally(self, rows: Chunk, values: Array) -> Array:
        """Add each row's value to a total for each level."""
        if self.resolution.levels == 1:
            return values.sum(keepdims=True)
        level, across = self.between_levels(rows)
        return add_stencils((self.resolution.levels,), level[:, None], across * values[:, None])

    def between_levels(self, rows: Chunk) -> tuple[Array, Array]:
        """The first level that each row touches, and its weights on that level and the next few."""
        levels, dtype = self.resolution.levels, self.level_step.dtype
        taps = 8 if is_double(dtype) else 4
        ratio = jnp.minimum(rows.noise.sd / self._cell, 1e12)
        position = (jnp.log(ratio + jnp.sqrt(1 + ratio**2)) - self.first_level) / self.level_step
        position = computed_once(jnp.clip(position, -0.01, levels - 0.99))
        level, u = cell_of(position - (taps // 2 - 1), levels - taps + 1)
        return level, stencil(lagrange_pieces(taps, dtype), u - 0.5)

    @property
    def _cell(self) -> Array:
        return self.axis.step * self.resolution.refine
