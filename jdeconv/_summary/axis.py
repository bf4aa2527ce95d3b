"""The map between the data's units and cells of the grid."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jdeconv._base.containers import less
from jdeconv._base.numerics import lookup
from jdeconv._base.pytree import Pytree
from jdeconv._rows.layout import Layout


class Axis(Pytree):
    """z = (x − offset) / step, shifted island by island so that long gaps are shortened.

    z is 0 at the middle of the grid. Everything between the summary and a fit's methods works in
    z, so nothing there depends on the data's units. Island i has its first row at `anchors[i]`,
    which maps to `starts[i]`. Neighbours meet at `cuts` in x, which are `seams` in z.
    """

    offset: Array
    step: Array
    home: Array
    anchors: Array
    starts: Array
    cuts: Array
    seams: Array
    shortened: Array
    #: The length in cells of a shortened gap. Infinite if there is none.
    gap: Array

    @classmethod
    def over(cls, layout: Layout, offset: Array, cells: int) -> Self:
        """The axis on which the layout is `cells` long."""
        step, gaps = layout.length / cells, layout.gaps
        strides = (layout.highs - layout.lows)[:-1] + gaps
        starts = jnp.cumsum(jnp.pad(strides, (1, 0))) / step - cells / 2
        shortened = gaps < layout.lows[1:] - layout.highs[:-1]
        cuts = layout.highs[:-1] / 2 + layout.lows[1:] / 2
        seams = starts[1:] - gaps / (2 * step)
        gap = jnp.where(shortened.any(), layout.gap / step, jnp.inf)
        return cls(offset, step, layout.home, layout.lows, starts, cuts, seams, shortened, gap)

    def place(self, x: Array) -> Array:
        """z for values, relative to the offset, that lie on an island, as rows do."""
        island = _search(self.cuts, x)
        return (x - _pick(self.anchors, island)) / self.step + _pick(self.starts, island)

    def locate(self, points: tuple[Any, Any]) -> tuple[Array, Array]:
        """z for any `columns.points`, and whether each is in a stretch that was left out."""
        x = less(points, self.offset)
        z = self.place(x)
        if not self.cuts.size:
            return z, jnp.zeros(z.shape, bool)
        island = _search(self.cuts, x)
        floors = jnp.pad(jnp.where(self.shortened, self.seams, -jnp.inf), (1, 0))
        ceilings = jnp.pad(jnp.where(self.shortened, self.seams, jnp.inf), (0, 1))
        kept = jnp.clip(
            z,
            _pick(floors.at[0].set(-jnp.inf), island),
            _pick(ceilings.at[-1].set(jnp.inf), island),
        )
        return kept, (kept < z) | (kept > z)

    def unfold(self, z: Array) -> Array:
        """z with the gaps at their true lengths, in cells from home."""
        island = _search(self.seams, z)
        return (
            z - _pick(self.starts, island) + (_pick(self.anchors, island) - self.home) / self.step
        )

    def value(self, z: Array) -> Array:
        """x in the data's units."""
        return self.from_unfolded(self.unfold(z))

    def from_unfolded(self, distance: Array) -> Array:
        """x at this many cells from home."""
        return distance * self.step + self.home + self.offset


def _search(edges: Array, x: Array) -> Array:
    if edges.size > 8:
        return jnp.searchsorted(edges, x, method="scan_unrolled")
    return sum(((x > edge).astype(jnp.int32) for edge in edges), jnp.int32(0))


def _pick(values: Array, island: Array) -> Array:
    if values.size > 9:
        return lookup(values, island)
    # A chain of selections is vectorised, and a gather is not.
    picked = values[0]
    for i in range(1, values.size):
        picked = jnp.where(island >= i, values[i], picked)
    return picked
