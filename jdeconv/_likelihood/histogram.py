"""A first pass over the rows, which finds where they lie.

The cells follow a subsample, and are so fine that little depends on where they stand.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import CHUNK, less
from jdeconv._base.numerics import cell_of, computed_once, sort_key, without_rounding
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.splines import add_stencils, bspline_pieces, stencil
from jdeconv._laws.observation import Location
from jdeconv._likelihood.warp import Warp
from jdeconv._rows.layout import Layout
from jdeconv._rows.rows import Chunk, Rows

_PICKS, _CELLS_AN_ANCHOR = 1024, 512


class Units(Pytree):
    """z = (x − offset − home) / unit, in which the bulk lies near 0 and has a width near 1."""

    offset: Array
    home: Array
    unit: Array

    def locate(self, points: tuple[Any, Any]) -> Array:
        """z for any `containers.points`."""
        return self.place(less(points, self.offset))

    def place(self, x: Array) -> Array:
        """z for values that are relative to the offset, as rows are."""
        return (x - self.home) / self.unit

    def value(self, z: Array) -> Array:
        """x in the data's units."""
        return z * self.unit + self.home + self.offset


class Histogram(Pytree):
    """The rows' places as masses at points `x`. Weights are relative to the heaviest row's."""

    units: Units
    x: Array
    #: Σ v, with vague rows discounted, and the typical width of the rows' likelihoods.
    masses: Array
    widths: Array
    #: Σ v over all rows, and their effective number.
    total: Array
    size: Array
    #: Whether many rows have equal values.
    tied: Array
    #: The shares of the rows that say only that X is low, and that it is high.
    one_sided: Array
    #: The order of the B-spline that shares a row between points.
    order: int = static()

    @classmethod
    def of(cls, rows: Rows, layout: Layout, cells: int) -> Self:
        ends = _moving(jnp.concatenate([layout.lows, layout.highs]), _centres(rows.rows()))
        units, warp, tied = _pilot(rows, ends, cells // _CELLS_AN_ANCHOR)
        low, high = warp(units.place(ends))
        # A short stencil is faster, and among many rows its ripples cancel.
        pitch, order = (high - low) / (cells - 16), 4 if len(rows.w) > 2 * CHUNK else 8
        x = warp.inverse(low + pitch * (np.arange(cells, dtype=rows.dtype) - 7.5))
        spread = _spread(rows, layout, units) if rows.per_row else None

        def visit(chunk: Chunk) -> tuple[Array, Array]:
            chunk, v = counted(chunk, layout)
            z, width, side = placed(chunk, units)
            position = jnp.clip((warp(z) - low) / pitch + 8.5 - order // 2, 0, cells - order)
            first, u = cell_of(computed_once(position), cells - order + 1)
            shares = stencil(bspline_pieces(order, u.dtype), u)
            values = [v]
            if spread is not None:
                trusted = v * _trust(width, spread) * jnp.where(side == 0, 1, 1e-9)
                values = [trusted, trusted * jnp.log(width + 1e-4 * spread)]
            sums = [add_stencils((cells,), first[:, None], shares * one[:, None]) for one in values]
            totals = [jnp.sum(v * factor) for factor in (1, chunk.weights, side < 0, side > 0)]
            return jnp.stack(sums), jnp.stack(totals)

        sums, totals = rows.fold(visit)
        total, squares = totals[:2]
        if spread is None:
            widths = jnp.full_like(x, rows.noise.sd / units.unit)
        else:
            # `sharpened` reaches one cell farther than the rows do.
            mass, logs = sums + jnp.diff(jnp.pad(sums, ((0, 0), (1, 1))), 2) / 4
            widths = jnp.exp(logs / (jnp.abs(mass) + 1e-12 * total))
        # Counts tie by nature, and not by rounding.
        tied &= rows.noise.additive
        return cls(
            units, x, sums[0], widths, total, total**2 / squares, tied, totals[2:] / total, order
        )

    @property
    def sharpened(self) -> Array:
        """`counts`, with the variance that sharing the rows has added taken out again."""
        return self.counts - jnp.diff(jnp.pad(self.counts, 1), 2) * (self.order / 24)

    @property
    def counts(self) -> Array:
        """The masses, scaled to the effective number of rows."""
        return self.masses * (self.size / self.masses.sum())


def counted(chunk: Chunk, layout: Layout) -> tuple[Chunk, Array]:
    """The rows with absent ones cleared and the heaviest of weight 1, and the mass of each."""
    chunk = chunk.keep(chunk.present)
    chunk = chunk.replace(weights=chunk.weights / layout.heaviest)
    return chunk, chunk.weights if chunk.counts is None else chunk.weights * chunk.counts


def placed(chunk: Chunk, units: Units) -> Location:
    """Each row's location, in these units."""
    centre, width, side = chunk.noise.locate(chunk.w)
    return Location(units.place(centre), width / units.unit, side)


def _trust(width: Array, spread: Array) -> Array:
    """The inverse variance of a row's squared deviation, over that of an exact row's."""
    return 1 / (1 + jnp.minimum(width / spread, 1e9) ** 2) ** 2


def _spread(rows: Rows, layout: Layout, units: Units) -> Array:
    """The sd of the rows when each has the `_trust` that this sd gives it."""

    def revise(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        mean, spread = state

        def visit(chunk: Chunk) -> Array:
            chunk, v = counted(chunk, layout)
            z, width, _ = placed(chunk, units)
            v, z = v * _trust(width, spread), jnp.clip((z - mean) / spread, -1e15, 1e15)
            return jnp.stack([v.sum(), jnp.sum(v * z), jnp.sum(v * z * z)])

        total, first, second = rows.fold(visit)
        variance = second / total - (first / total) ** 2 + 1e-6
        return mean + spread * first / total, spread * jnp.sqrt(variance)

    start = jnp.zeros_like(units.unit), layout.length / units.unit
    return jax.lax.fori_loop(0, 10, revise, start)[1]


def _centres(chunk: Chunk) -> Array:
    return jnp.where(chunk.present, chunk.noise.locate(chunk.w).centre, jnp.inf)


def _moving(values: Array, centres: Array) -> Array:
    """Values that were picked from these centres, with their derivatives. They cost nothing else.

    The cells leave faint ripples in a fit. If they stood still, its second derivatives would be off
    by a few per cent.
    """
    picked = values[..., None] == centres
    means = jnp.where(picked, centres, 0).sum(-1) / jnp.maximum(picked.sum(-1), 1)
    return without_rounding(means.astype(values.dtype), values)


def _pilot(rows: Rows, ends: Array, anchors: int) -> tuple[Units, Warp, Array]:
    """Units and a warp that suit evenly spaced rows, and whether those have ties."""
    index = (np.arange(_PICKS, dtype=np.float32) * jnp.maximum(rows.count / _PICKS, 1)).astype(int)
    picks = rows.rows().map_columns(lambda column: column.at[index].get(mode="fill", fill_value=0))
    centres = jnp.concatenate([_centres(picks), ends])
    w = sort_key(jax.lax.sort(sort_key(centres), is_stable=False)).view(centres.dtype)
    last = jnp.sum(w < jnp.inf) - 1

    levels = (np.arange(anchors, dtype=np.float32) + 0.5 + np.array([[-1], [0], [1]]) / 4) / anchors
    below, middle, above = _moving(w[jnp.round(levels * last).astype(int)], centres)
    # Among ties, the gaps between distinct values give the scale.
    gaps = jnp.diff(w)
    apart = (gaps > 0) & (gaps < jnp.inf)
    gap = jnp.exp(jnp.mean(jnp.log(jnp.where(apart, gaps, 1)), where=apart))
    reaches = 6 * jnp.maximum(above - below, gap)
    units = Units(jnp.asarray(rows.offset), w[last // 2], jax.lax.stop_gradient(reaches.min()))
    tied = jnp.sum((w[4:] == w[:-4]) & (w[4:] < jnp.inf)) > last / 50
    if picks.counts is not None:
        tied |= jnp.any(picks.counts > 4)
    return units, Warp(units.place(middle), reaches / units.unit), tied
