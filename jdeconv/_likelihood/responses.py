"""The rows of a regression, as a table of representative rows against levels of Y."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import cell_of, computed_once, horner, matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.splines import bspline_pieces
from jdeconv._likelihood.histogram import counted
from jdeconv._likelihood.study import Study
from jdeconv._rows.rows import Chunk, Rows, column_y

LEVELS = 28
#: The levels hold Y within this many standard deviations. The moments hold all of it.
_REACH = 6.0


class Responses(Pytree):
    """Sums over the rows, with Y in standard units and weights that add up to the effective size.

    Y between the two `edges` is shared between evenly spaced levels. The table's first and last
    columns count the rows beyond them. Where many rows have the lowest or the highest Y, as with
    zeros, that end is `piled`, and its edge lies halfway to the next value.
    """

    mean: Array
    sd: Array
    #: The lowest Y and the highest.
    ends: Array
    edges: Array
    piled: Array
    #: The distance between neighbouring values of a Y that is discrete.
    gap: Array
    table: Array
    #: Σ v, Σ vY and Σ vY² for each representative row.
    moments: Array
    #: The bin of the mesh nearest to each representative row.
    bin_of: Array

    @classmethod
    def of(cls, study: Study, rows: Rows) -> Self:
        def extremes(low: Array | float, high: Array | float) -> Array:
            def visit(chunk: Chunk) -> Array:
                y = column_y(chunk)
                inside = chunk.present & jnp.stack([y > low, y < high])
                return jnp.max(jnp.where(inside, jnp.stack([-y, y]), -jnp.inf), 1)

            least = jnp.full(2, -jnp.inf, rows.dtype)
            return rows.fold(visit, jnp.maximum, least) * np.array([-1, 1], rows.dtype)

        low, high = ends = extremes(-np.inf, np.inf)
        # A constant Y has no scale, and any will do.
        span = jnp.where(high > low, high - low, 1)

        def total(measure: Callable[[Array], Array]) -> Array:
            def visit(chunk: Chunk) -> Array:
                chunk, v = counted(chunk, study.layout)
                return matmul(measure(jnp.where(v != 0, column_y(chunk), low)), v)

            return rows.fold(visit) * study.rows_a_weight / study.evidence.size

        first, *shares = total(lambda y: jnp.stack([(y - low) / span, y == low, y == high]))
        mean = low + span * first
        sd = span * jnp.sqrt(jnp.where(high > low, total(lambda y: ((y - mean) / span) ** 2), 1))
        nearest = jnp.where(high > low, extremes(low, high), ends)
        binary = (nearest[0] == high) & (high > low)
        piled = ((jnp.stack(shares) > 0.02 + 3 / study.evidence.size) & (high > low)) | binary
        gap = jnp.abs(jnp.append(nearest - ends, jnp.diff(extremes(mean, mean)))).min() / sd
        ends, nearest = (ends - mean) / sd, (nearest - mean) / sd
        room = (0.1 * (ends[1] - ends[0]) + 0.01) * np.array([-1, 1], rows.dtype)
        edges = jnp.where(piled, (ends + nearest) / 2, jnp.clip(ends + room, -_REACH, _REACH))
        step = jnp.where(binary, 1, edges[1] - edges[0]) / LEVELS

        def levels(chunk: Chunk) -> tuple[Array, Array]:
            """A row within the edges adds to four levels, and one beyond adds its powers."""
            y = computed_once(jnp.where(chunk.weights != 0, (column_y(chunk) - mean) / sd, 0))
            first, u = cell_of(jnp.clip((y - edges[0]) / step, 0, LEVELS) + 0.5, LEVELS + 1)
            beyond = (y < edges[0]) | (y > edges[1])
            shares = [
                jnp.where(beyond, y**k * (k < 3), horner(piece, u))
                for k, piece in enumerate(bspline_pieces(4, u.dtype).T)
            ]
            first = jnp.where(beyond, LEVELS + jnp.where(y < edges[0], 4, 8), first)
            return first, jnp.stack(shares, 1)

        sums = study.lattice.tabulate(rows, study.layout, LEVELS + 12, levels)
        within, below, above = jnp.split(
            study.lattice.merged(sums) * study.rows_a_weight, [LEVELS + 4, LEVELS + 8], 1
        )
        # The B-spline keeps a row's mean, and adds a third of a step² to its square.
        y = edges[0] + step * (np.arange(-2, LEVELS + 2, dtype=rows.dtype) + 0.5)
        moments = (
            matmul(within, jnp.stack([y**0, y, y**2 - step**2 / 3], 1)) + (below + above)[:, :3]
        )
        fold = np.eye(LEVELS, dtype=rows.dtype)[np.clip(np.arange(-2, LEVELS + 2), 0, LEVELS - 1)]
        table = jnp.maximum(jnp.hstack([below[:, :1], matmul(within, fold), above[:, :1]]), 0)
        bin_of = jnp.asarray(study.lattice.bin_of)
        return cls(mean, (high > low) * sd, ends, edges, piled, gap, table, moments.T, bin_of)

    def blur(self) -> Array:
        """A matrix that shares each level between its neighbours, enough to hide a discrete Y."""
        step = jnp.where(self.binary, 1, self.edges[1] - self.edges[0]) / LEVELS
        width = jnp.clip(0.6 * self.gap / step, 0.1, LEVELS)
        levels = np.arange(LEVELS, dtype=step.dtype)
        shares = jax.nn.softmax(-(((levels[:, None] - levels) / width) ** 2) / 2)
        return jax.scipy.linalg.block_diag(1, shares, 1)

    @property
    def columns(self) -> Array:
        """The Y that each column of the table stands for."""
        low, high = self.edges
        levels = low + (high - low) / LEVELS * (np.arange(LEVELS, dtype=low.dtype) + 0.5)
        ends = jnp.clip(self.ends, -2 * _REACH, 2 * _REACH)
        return jnp.concatenate([ends[:1], levels, ends[1:]])

    @property
    def binary(self) -> Array:
        return self.edges[1] <= self.edges[0]
