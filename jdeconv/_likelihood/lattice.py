"""Sharing the rows between representative ones, on a lattice of places and error sizes."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import CHUNK
from jdeconv._base.numerics import cell_of, computed_once, matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.splines import add_stencils, bspline_pieces, lagrange_pieces, stencil
from jdeconv._laws.noise import Noise
from jdeconv._likelihood.evidence import Evidence
from jdeconv._likelihood.histogram import counted, placed
from jdeconv._likelihood.mesh import Mesh
from jdeconv._rows.layout import Layout
from jdeconv._rows.rows import Chunk, Rows

_LEVELS, _GROUPS = 32, 8

#: A number of columns, and a function from rows to the first column of each and its values there.
Measure = tuple[int, Callable[[Chunk], tuple[Any, Array]]]


class Lattice(Pytree):
    """Cells, and the rule by which each row is shared between a few of them."""

    mesh: Mesh

    @property
    def cells(self) -> int:
        raise NotImplementedError

    @property
    def bin_of(self) -> np.ndarray:
        """The bin of the mesh nearest to each representative row."""
        raise NotImplementedError

    def shares(self, chunk: Chunk) -> tuple[Array, Array]:
        """The cells that each row touches, along a last axis, and its share in each."""
        raise NotImplementedError

    def evidence(self, rows: Rows, layout: Layout, rows_a_weight: Array) -> Evidence:
        """The representative rows, and their likelihood."""
        raise NotImplementedError

    def merged(self, sums: Array) -> Array:
        """Sums for each representative row, from those for each cell, along the first axis."""
        return sums

    def tabulate(
        self, rows: Rows, layout: Layout, *measures: Measure, chunk: int = CHUNK
    ) -> list[Array]:
        """Each measure's weighted sums, in each cell."""

        def visit(chunk: Chunk) -> list[Array]:
            chunk, v = counted(chunk, layout)
            cell, share = self.shares(chunk)
            share, found = computed_once(share * v[:, None]), []
            for columns, measure in measures:
                first, values = measure(chunk)
                corners = (cell * columns + jnp.reshape(first, (-1, 1))).reshape(-1, 1)
                blocks = (share[:, :, None] * values[:, None]).reshape(len(corners), -1)
                sums = add_stencils((self.cells * columns,), corners, blocks)
                found.append(sums.reshape(-1, columns))
            return found

        return rows.fold(visit, chunk=chunk)


class Bins(Lattice):
    """The lattice for an additive error, whose representative rows are bins of W.

    A row goes to a nearby bin at random, in effect, and the chance of each bin given X is exact.
    Rows with error sizes of their own fall into a few groups, each with the exact mixture of its
    members' errors. So binning costs a little information, and adds no bias.
    """

    #: The law with one sd a level. Levels are evenly spaced in asinh(sd / `small`).
    noise: Noise
    small: Array

    @classmethod
    def of(cls, mesh: Mesh, noise: Noise, layout: Layout) -> Self:
        nodes = jax.lax.stop_gradient(mesh.nodes * mesh.units.unit)
        small = jnp.diff(nodes).min()
        if not noise.columns():
            return cls(mesh, noise.replace(sd=noise.sd[None]), small)
        # Over the mesh, any error much wider than it looks the same.
        widest = jnp.minimum(layout.sd_high, 4 * (nodes[-1] - nodes[0] + layout.sd_low))
        low, high = jnp.arcsinh(jnp.stack([layout.sd_low, widest]) / small)
        steps = jnp.maximum(high - low, 0.5) * np.linspace(0, 1, _LEVELS, dtype=small.dtype)
        return cls(mesh, noise.replace(sd=small * jnp.sinh(low + steps)), small)

    @property
    def cells(self) -> int:
        return len(self.noise.sd) * self.mesh.bins

    @property
    def bin_of(self) -> np.ndarray:
        return np.tile(np.arange(self.mesh.bins), min(len(self.noise.sd), _GROUPS))

    def shares(self, chunk: Chunk) -> tuple[Array, Array]:
        bins, offsets = self.mesh.bins, np.arange(4, dtype=np.int32)
        position = self.mesh.position(placed(chunk, self.mesh.units)[0])
        first, u = cell_of(computed_once(jnp.clip(position + 1, 0, bins + 1)), bins + 1)
        cell = jnp.clip(first[:, None] + (offsets - 2), 0, bins - 1)
        share = stencil(bspline_pieces(4, u.dtype), u)
        if len(self.noise.sd) == 1:
            return cell, share
        low, second = jnp.arcsinh(self.noise.sd[:2] / self.small)
        ratio = jnp.minimum(chunk.noise.sd, 1.001 * self.noise.sd[-1]) / self.small
        position = (jnp.log(ratio + jnp.sqrt(1 + ratio**2)) - low) / (second - low)
        level, u = cell_of(jnp.maximum(position, -0.01) - 1, _LEVELS - 3)
        across = stencil(lagrange_pieces(4, u.dtype), u - 0.5)
        cell = (level[:, None] + offsets)[:, :, None] * bins + cell[:, None]
        return cell.reshape(-1, 16), (across[:, :, None] * share[:, None]).reshape(-1, 16)

    def merged(self, sums: Array) -> Array:
        grouped = matmul(self._membership().T, sums.reshape(len(self.noise.sd), -1))
        grouped = grouped.reshape(len(grouped), self.mesh.bins, -1)
        return matmul(self.mesh.coarsening(), grouped).reshape(-1, *sums.shape[1:])

    def evidence(self, rows: Rows, layout: Layout, rows_a_weight: Array) -> Evidence:
        (sums,) = self.tabulate(rows, layout, (1, lambda c: (0, jnp.ones_like(c.w)[:, None])))
        counts = rows_a_weight * sums[:, 0]
        mesh, shares = self.mesh, counts.reshape(-1, self.mesh.bins).sum(1) / counts.sum()
        distance = (mesh.edges[:, None] - mesh.nodes) * mesh.units.unit
        chances = _chances(distance[..., None], self.noise) * shares
        # A row is spread by a B-spline of variance 1/3. A bin gives 1/12, and this the rest.
        chances += jnp.diff(jnp.pad(chances, ((1, 1), (0, 0), (0, 0)), "edge"), 2, 0) / 8
        likelihood = self.merged(jnp.moveaxis(chances, -1, 0).reshape(self.cells, -1))
        return Evidence.of(self.merged(counts), likelihood)

    def _membership(self) -> Array:
        """The share of each level in each group. Sizes far from the data's scale are all alike."""
        sd = self.noise.sd / (self.mesh.scale * self.mesh.units.unit)
        if len(sd) == 1:
            return jnp.ones((1, 1), sd.dtype)
        rank = (jnp.arcsinh(sd / 0.12) - jnp.arcsinh(sd / 2)) / float(np.log(2 / 0.12))
        distance = rank[:, None] * (_GROUPS - 1) - np.arange(_GROUPS, dtype=sd.dtype)
        # The constant outweighs the negative lobes of the interpolation between levels.
        return (jax.nn.softmax(-2 * distance**2) + 1e-3) / (1 + 1e-3 * _GROUPS)


def _chances(distance: Array, noise: Noise) -> Array:
    """The probability of each bin, from the `distance` of the inner edges along the first axis."""

    def between(values: Array, last: float) -> Array:
        return jnp.diff(values, axis=0, prepend=0, append=last)

    if not noise.symmetric:
        return between(noise.cdf(distance + noise.mean), 1)
    # Mirroring keeps the digits of the upper tail.
    above = distance > 0
    tail = noise.cdf(jnp.where(above, -distance, distance))
    return between(above.astype(tail.dtype), 1) + between(jnp.where(above, -tail, tail), 0)
