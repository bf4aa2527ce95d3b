"""Sharing the rows between representative ones, on a lattice of places and error sizes."""

import itertools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import CHUNK
from jdeconv._base.numerics import cell_of, computed_once, horner, matmul
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.splines import add_stencils, bspline_pieces, stencil
from jdeconv._laws.noise import Noise
from jdeconv._likelihood.evidence import Evidence, Sizes, log_size
from jdeconv._likelihood.histogram import counted, placed
from jdeconv._likelihood.mesh import Mesh
from jdeconv._rows.layout import Layout
from jdeconv._rows.rows import Chunk, Rows

_LEVELS, _GROUPS = 32, 8
#: The sizes at which a trend in X is fitted.
KNOTS = 12

#: A function from rows to the first column that each adds to, and the values that it adds.
Measure = Callable[[Chunk], tuple[Any, Array]]


class Lattice(Pytree):
    """Cells, and the rule by which each row is shared between a few of them."""

    mesh: Mesh

    @property
    def bin_of(self) -> np.ndarray:
        """The bin of the mesh nearest to each representative row."""
        raise NotImplementedError

    def added(self, chunk: Chunk, first: Any, values: Array, columns: int) -> Array:
        """Sums of shape (cells, columns), with each row's values from its `first` column on."""
        raise NotImplementedError

    def evidence(self, rows: Rows, layout: Layout, rows_a_weight: Array) -> Evidence:
        """The representative rows and their likelihood, and in a `sized` lattice their `Sizes`."""
        raise NotImplementedError

    def merged(self, sums: Array) -> Array:
        """Sums for each representative row, from those for each cell, along the first axis."""
        return sums

    def tabulate(
        self, rows: Rows, layout: Layout, columns: int, measure: Measure, size: int = CHUNK
    ) -> Array:
        """A measure's weighted sums in each cell, from chunks of this size."""

        def visit(chunk: Chunk) -> Array:
            chunk, v = counted(chunk, layout)
            first, values = measure(chunk)
            return self.added(chunk, first, computed_once(values * v[:, None]), columns)

        return rows.fold(visit, chunk=size)


class Bins(Lattice):
    """The lattice for an additive error, whose representative rows are bins of W.

    A row goes to a nearby bin at random, in effect, and the chance of each bin given X is exact.
    Rows with error sizes of their own fall into a few groups, each with the exact mixture of its
    members' errors. So binning costs a little information, and adds no bias.
    """

    #: The law with one sd a level. They are at even `steps` of asinh(sd / `small`).
    noise: Noise
    small: Array
    steps: Any = None
    sized: bool = static(default=False)

    @classmethod
    def of(cls, mesh: Mesh, noise: Noise, layout: Layout) -> Self:
        nodes = mesh.nodes * mesh.units.unit
        # About the least step, but smooth in the data.
        least = jax.lax.stop_gradient(jnp.diff(nodes).min())
        small = least * jnp.mean((least / jnp.diff(nodes)) ** 8) ** -0.125
        if not noise.columns():
            return cls(mesh, noise.replace(sd=noise.sd[None]), small)
        # Over the mesh, any error much wider than it looks the same.
        widest = jnp.minimum(layout.sd_high, 4 * (nodes[-1] - nodes[0] + layout.sd_low))
        low, high = jnp.arcsinh(jnp.stack([layout.sd_low, widest]) / small)
        step = jnp.maximum(high - low, 0.5) / (_LEVELS - 3)
        steps = low + step * np.arange(-1, _LEVELS - 1, dtype=small.dtype)
        # A row is shared between four levels, whose mean variance is then its own.
        squares = (jnp.cosh(2 * steps) * (step / jnp.sinh(step)) ** 4 - 1) / 2
        sd = small * jnp.sqrt(jnp.hypot(jax.nn.relu(squares), 1e-6))
        return cls(mesh, noise.replace(sd=sd), small, steps)

    @property
    def bin_of(self) -> np.ndarray:
        return np.tile(np.arange(self.mesh.bins), min(len(self.noise.sd), _GROUPS))

    def added(self, chunk: Chunk, first: Any, values: Array, columns: int) -> Array:
        # Two spare bins at each end keep each row's four together.
        bins, levels = self.mesh.bins + 4, len(self.noise.sd)
        position = self.mesh.position(placed(chunk, self.mesh.units).centre)
        start, u = cell_of(computed_once(jnp.clip(position + 1, 0, bins - 3)), bins - 3)
        along, (level, across) = (
            computed_once(stencil(bspline_pieces(4, u.dtype), u)),
            self._levels(chunk),
        )
        # XLA adds several contiguous stencils much faster than one rectangle.
        sums = jnp.zeros(levels * columns * bins, u.dtype)
        for (i, share), (j, value) in itertools.product(enumerate(across), enumerate(values.T)):
            corner = ((level + i) * columns + first + j) * bins + start
            sums = add_stencils(
                sums, corner[:, None], along * computed_once(share * value)[:, None]
            )
        sums = sums.reshape(levels, columns, bins).swapaxes(1, 2)
        ends = sums[:, :3].sum(1, keepdims=True), sums[:, -3:].sum(1, keepdims=True)
        return jnp.concatenate([ends[0], sums[:, 3:-3], ends[1]], 1).reshape(-1, columns)

    def _levels(self, chunk: Chunk) -> tuple[Any, Any]:
        """The first level that each row touches, and its shares of that one and the next few."""
        if len(self.noise.sd) == 1:
            return 0, [1]
        low, high = self.steps[1], self.steps[-2]
        ratio = jnp.minimum(chunk.noise.sd / self.small, jnp.sinh(high))
        position = (jnp.log(ratio + jnp.sqrt(1 + ratio**2)) - low) * ((_LEVELS - 3) / (high - low))
        level, u = cell_of(computed_once(jnp.maximum(position, -0.01)), _LEVELS - 3)
        return level, [horner(piece, u) for piece in bspline_pieces(4, u.dtype).T]

    def merged(self, sums: Array, membership: Array | None = None) -> Array:
        membership = self._by_scale() if membership is None else membership
        grouped = matmul(membership.T, sums.reshape(len(self.noise.sd), -1))
        grouped = grouped.reshape(len(grouped), self.mesh.bins, -1)
        return matmul(self.mesh.coarsening(), grouped).reshape(-1, *sums.shape[1:])

    def evidence(self, rows: Rows, layout: Layout, rows_a_weight: Array) -> Evidence:
        sums = self.tabulate(rows, layout, 1, lambda chunk: (0, jnp.ones_like(chunk.w)[:, None]))
        mesh, counts = self.mesh, rows_a_weight * sums[:, 0]
        table = counts.reshape(-1, mesh.bins)
        shares = table.sum(1) / counts.sum()
        distance = (mesh.edges[:, None] - mesh.nodes) * mesh.units.unit
        chances = _chances(distance[..., None], self.noise) * shares
        # A row is spread by a B-spline of variance 1/3. A bin gives 1/12, and this the rest.
        chances += jnp.diff(jnp.pad(chances, ((1, 1), (0, 0), (0, 0)), "edge"), 2, 0) / 8
        logs = log_size(self.small * jnp.sinh(self.steps), self.small) if self.sized else None
        membership = None if logs is None else _by_spread(logs, shares)
        likelihood = self.merged(jnp.moveaxis(chances, -1, 0).reshape(len(sums), -1), membership)
        evidence = Evidence.of(self.merged(counts, membership), likelihood)
        if logs is None or membership is None:
            return evidence
        held = membership.T * (jax.nn.relu(shares) + 1e-6)
        knots = matmul(held, logs) / held.sum(1)
        own = np.repeat(np.eye(KNOTS, dtype=logs.dtype), mesh.bins, 1)
        ends = log_size(jnp.stack([layout.sd_low, layout.sd_high]), self.small).clip(max=logs[-2])
        sizes = Sizes("sd", self.small, jnp.repeat(knots, mesh.bins), ends, knots, own, table)
        return evidence.replace(sizes=sizes)

    def _by_scale(self) -> Array:
        """The share of each level in each group. Sizes far from the data's scale are all alike."""
        sd = self.noise.sd / (self.mesh.scale * self.mesh.units.unit)
        if len(sd) == 1:
            return jnp.ones((1, 1), sd.dtype)
        rank = (jnp.arcsinh(sd / 0.12) - jnp.arcsinh(sd / 2)) / float(np.log(2 / 0.12))
        return _nearest(rank, _GROUPS)


def _by_spread(logs: Array, shares: Array) -> Array:
    """The same for groups that are closest together about the rows' mean log size."""
    z = logs - matmul(shares, logs)
    z *= jax.lax.rsqrt(jnp.abs(matmul(shares, z**2)) + 0.05**2)
    return _nearest((1 + jnp.tanh(z / 1.8)) / 2, KNOTS)


def _nearest(rank: Array, groups: int) -> Array:
    distance = rank[:, None] * (groups - 1) - np.arange(groups, dtype=rank.dtype)
    return jax.nn.softmax(-2 * distance**2)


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
