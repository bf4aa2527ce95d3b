"""A few weighted rows that stand in for many in a least squares problem."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import fold_chunks
from jdeconv._base.containers import CHUNK
from jdeconv._base.numerics import cell_of, computed_once, is_double, matmul
from jdeconv._base.splines import add_stencils, lagrange_pieces, stencil


def condensed(
    z: Array, y: Array, weights: Array, reach: Array | float, nodes: int
) -> tuple[Array, Array, Array]:
    """z, y and weights of two rows at each of some equally spaced nodes within about ±reach.

    For any g that is smooth between the nodes, they have the same sums of v g(z), v y g(z) and
    v y², and so the same squared error. Their y are ± the root mean square, and a weight may be
    negative.
    """
    taps = 8 if is_double(z.dtype) else 6
    pitch = 2 * reach / (nodes - taps)

    def visit(rows: tuple[Array, ...], _: int) -> list[Array]:
        z, y, v = rows
        first, u = cell_of((z + reach) / pitch, nodes - taps + 1)
        shares = computed_once(stencil(lagrange_pieces(taps, z.dtype), u - 0.5))
        combs = [add_stencils((nodes,), first[:, None], shares * x[:, None]) for x in (v, v * y)]
        return [*combs, matmul(v * y, y)]

    totals, sums, squares = fold_chunks(visit, (z, y, weights), CHUNK)
    square = squares / totals.sum()
    size, signs = jnp.sqrt(jnp.where(square > 0, square, 1)), np.array([[1], [-1]], z.dtype)
    places = pitch * (np.arange(nodes, dtype=z.dtype) - (taps // 2 - 1)) - reach
    levels = jnp.broadcast_to(jnp.where(square > 0, size, 0) * signs, (2, nodes))
    return jnp.tile(places, 2), levels.ravel(), (totals + signs * sums / size).ravel() / 2
