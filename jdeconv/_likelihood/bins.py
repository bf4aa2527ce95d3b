"""The rows as counts in the bins of a mesh, and the counts that each value of X would give."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import cell_of, matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.splines import add_stencils, bspline_pieces, stencil
from jdeconv._base.status import Check, Status
from jdeconv._laws.noise import Noise
from jdeconv._likelihood.mesh import Mesh, straightened
from jdeconv._summary.summary import Summary

#: The rows that each bin expects whatever the model says, so that one outlier cannot bend it.
STRAYS = 1e-4
_GROUPS = 8


class Bins(Pytree):
    """Counts of shape (groups, bins), which add up to the effective sample size.

    Rows with error sizes of their own fall into a few groups. A group's `kernel` holds the exact
    mixture of its members' errors, so grouping costs a little information and adds no bias.
    """

    counts: Array
    #: The expected counts if X were always at one node, of shape (groups, bins, nodes).
    kernel: Array
    #: `STRAYS`, shared between the groups.
    strays: Array

    @classmethod
    def of(cls, summary: Summary, mesh: Mesh) -> Self:
        comb = summary.comb * (summary.effective_size / summary.comb.sum())
        noise = summary.noise
        member = membership(noise.sd, mesh)
        # The comb has already blurred the rows, by this variance in bins at each edge.
        blur = summary.grid.resolution.order / 12 / jnp.diff(mesh.points[::2]) ** 2
        counts = spread(mesh.position(straightened(summary)[1]), matmul(comb, member), mesh.bins)
        return cls(jnp.maximum(counts, 0), *expectations(mesh, noise, comb.sum(0), blur))


def expectations(mesh: Mesh, noise: Noise, totals: Array, blur: Array) -> tuple[Array, Array]:
    """`kernel` and `strays`, for `totals` rows of each error size."""
    rows = totals[:, None] * membership(noise.sd, mesh)
    chances = _chances((mesh.edges[:, None] - mesh.nodes)[..., None] * mesh.axis.step, noise)
    kernel = jnp.maximum(jnp.moveaxis(matmul(chances, rows), -1, 0), 0)
    # A row is spread by a B-spline of variance 1/3. A bin gives 1/12, and this exchange the rest.
    exchange = (1 / 8 + jnp.minimum(blur, 0.5) / 2)[:, None] * jnp.diff(kernel, axis=1)
    kernel += jnp.diff(jnp.pad(exchange, ((0, 0), (1, 1), (0, 0))), axis=1)
    shares = rows.sum(0) / rows.sum()
    return kernel, jnp.broadcast_to(STRAYS * shares[:, None], kernel.shape[:2])


def membership(sd: Array, mesh: Mesh) -> Array:
    """The share of each error size in each group. Sizes far from the data's scale are all alike."""
    if len(sd) == 1:
        return jnp.ones((1, 1), sd.dtype)
    small, large = 0.12 * mesh.scale * mesh.axis.step, 2 * mesh.scale * mesh.axis.step
    rank = (jnp.arcsinh(sd / small) - jnp.arcsinh(sd / large)) / float(np.log(2 / 0.12))
    distance = rank[:, None] * (_GROUPS - 1) - np.arange(_GROUPS, dtype=sd.dtype)
    # The constant outweighs the negative lobes of the summary's interpolation between sizes.
    return (jax.nn.softmax(-2 * distance**2) + 1e-3) / (1 + 1e-3 * _GROUPS)


def taps(position: Array, bins: int) -> tuple[Array, Array]:
    """The first of the four bins that share each position, and their shares.

    They are counted with two extra bins at each end, which `fold_ends` removes.
    """
    first, u = cell_of(jnp.clip(position, -1, bins) + 1, bins + 1)
    return first, stencil(bspline_pieces(4, u.dtype), u)


def spread(position: Array, values: Array, bins: int) -> Array:
    """Add each row of `values` to the bins around its position. The bins come last."""
    first, shares = taps(position, bins)
    blocks = shares[:, :, None] * values[:, None, :]
    return fold_ends(add_stencils((bins + 4, values.shape[1]), first[:, None], blocks).T)


def fold_ends(values: Array) -> Array:
    """Add two extra bins at each end into the outermost ones."""
    ends = values[..., :3].sum(-1, keepdims=True), values[..., -3:].sum(-1, keepdims=True)
    return jnp.concatenate([ends[0], values[..., 3:-3], ends[1]], -1)


def resolved(summary: Summary, mesh: Mesh, check: Check) -> Check:
    """Fail unless the summary's grid, and the precision, can tell neighbouring nodes apart."""
    resolution, steps = summary.grid.resolution, jnp.diff(mesh.nodes)
    blur = float(np.sqrt(resolution.order / 12)) / steps.min()
    # A coarse grid also blurs the mesh, which hides how fine it has to be. So ask for more.
    check = check.require(blur < 0.5, Status.GRID_TOO_COARSE, 3 * blur * resolution.cells)
    worst = jnp.argmin(steps / jnp.abs(mesh.nodes[1:]))
    far, step = mesh.nodes[1:][worst], steps[worst]
    enough = step > 4 * jnp.finfo(step.dtype).eps * jnp.abs(far)
    return check.require(
        enough, Status.OFFSET_TOO_LARGE, mesh.axis.value(far), step * mesh.axis.step
    )


def unexplained(summary: Summary, limits: Array) -> Array:
    """The number of rows that lie farther outside these limits than any error would take them."""
    summary, limits = jax.lax.stop_gradient((summary, limits))
    (axis, x), noise, size = straightened(summary), summary.noise, summary.effective_size
    # The comb's blur reaches 4 entries.
    below = noise.cdf((x[:, None] + 4 - limits[0]) * axis.step + noise.mean)
    above = 1 - noise.cdf((x[:, None] - 4 - limits[1]) * axis.step + noise.mean)
    far = jnp.minimum(below, above) < 1e-4
    return size * jnp.sum(jnp.where(far, summary.comb, 0)) / summary.comb.sum()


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
