"""Nodes that follow the data: close together in each cluster, and far apart in tails and gaps.

Everything here is a smooth function of the rows, so that derivatives can pass through the mesh,
and none of it depends on the grid of the summary from which it is read.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul, smoothstep
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.roots import bisect, with_slope
from jdeconv._summary.axis import Axis
from jdeconv._summary.islands import trust_by_size
from jdeconv._summary.summary import Summary

#: The cells between the first node and the last: as a rule, and where the data need more.
COARSE, FINE = 128, 512
_CELLS_AN_ANCHOR = 8
_REACH = 5.0


class Warp(Pytree):
    """An increasing map that gives an equal share of its range to the surroundings of each anchor.

    Anchors lie between quantiles of W, and the reach of each follows their spacing.
    """

    anchors: Array
    reaches: Array

    def __call__(self, x: Array) -> Array:
        u = (x[..., None] - self.anchors) / self.reaches
        root = jnp.sqrt(1 + u**2)
        sign = jnp.where(u < 0, -1, 1)
        # The first term levels off. The second, asinh u, keeps a few cells for each far decade.
        return jnp.mean(u / root + 0.1 * sign * jnp.log(sign * u + root), -1)

    def inverse(self, z: Array) -> Array:
        fixed, wanted = jax.lax.stop_gradient((self, z))
        unit = fixed.reaches.min()
        far = jnp.full_like(z, 40)
        x = unit * jnp.sinh(bisect(lambda t: fixed(unit * jnp.sinh(t)) < wanted, -far, far, 24))

        def polish(_: Array, x: Array) -> Array:
            value, slope = with_slope(self, x)
            return x - (value - z) / slope

        # Two Newton steps from a root have its derivatives up to the third.
        return jax.lax.fori_loop(0, 2, polish, x)


class Mesh(Pytree):
    """Nodes for X, equally spaced under a warp, each the middle of a bin for W.

    Lengths are in units of the `axis`, which has no gaps. Where X is bounded, there are `margin`
    more bins beyond each end. The outermost bins take all that lies beyond them.
    """

    axis: Axis
    warp: Warp
    first: Array
    spacing: Array
    #: The bins' middles and, between them, their edges.
    points: Array
    #: The median of W, about its standard deviation, and the same for a typical cluster of it.
    centre: Array
    spread: Array
    scale: Array
    margin: int = static()

    @classmethod
    def over(cls, summary: Summary, support: Array | None, cells: int) -> Self:
        """The mesh from the lowest row to the highest, within a `support` in the axis' units."""
        axis, x = straightened(summary)
        rows, sd = _trusted_rows(summary, x)
        size, anchors = summary.effective_size, cells // _CELLS_AN_ANCHOR
        quantiles = _quantiles(x, rows, size, anchors)
        # Ties and tiny samples have spacings near 0, which say nothing about the detail in X.
        least = (quantiles[-2] - quantiles[1]) * (2e-4 + (5 / size) ** 2) * COARSE / cells
        spacings = jnp.sqrt(jnp.diff(quantiles) ** 2 + (sd / 8) ** 2 + least**2)
        warp = Warp((quantiles[1:] + quantiles[:-1]) / 2, _REACH * spacings)

        scale = 3.5 / jnp.mean(1 / spacings)

        z = warp(x)
        low, high = -_soft_maximum(-z, rows), _soft_maximum(z, rows)
        room = (high - low) * (0.02 + 0.5 / jnp.maximum(size, 5))
        low, high = low - room, high + room
        margin = 0 if support is None else cells // 4
        if support is not None:
            # Even if every W lies beyond a bound, the mesh reaches some way inside it.
            bounds = warp(jnp.stack([*support, support[0] + scale, support[1] - scale]))
            low = jnp.maximum(jnp.minimum(low, bounds[3]), bounds[0])
            high = jnp.minimum(jnp.maximum(high, bounds[2]), bounds[1])
        spacing = (high - low) / cells
        steps = np.arange(-2 * margin, 2 * (cells + margin) + 1, dtype=x.dtype) / 2
        middle = anchors // 2
        spread = spacings[middle // 2 : 3 * middle // 2].sum() / 2
        points = warp.inverse(low + spacing * steps)
        return cls(axis, warp, low, spacing, points, quantiles[middle], spread, scale, margin)

    @property
    def bins(self) -> int:
        return len(self.points) // 2 + 1

    @property
    def cells(self) -> int:
        return self.bins - 2 * self.margin - 1

    @property
    def edges(self) -> Array:
        """Where neighbouring bins meet."""
        return self.points[1::2]

    @property
    def nodes(self) -> Array:
        return self._inner[::2]

    @property
    def widths(self) -> Array:
        """The length of the stretch of X that each node stands for."""
        inner = self._inner
        return jnp.diff(jnp.concatenate([inner[:1], inner[1::2], inner[-1:]]))

    def position(self, x: Array) -> Array:
        """x in bins from the middle of the first."""
        return (self.warp(x) - self.first) / self.spacing + self.margin

    def halved(self) -> Self:
        """The mesh of every second node."""
        return self.replace(
            spacing=2 * self.spacing, points=self.points[::2], margin=self.margin // 2
        )

    @property
    def _inner(self) -> Array:
        return self.points[2 * self.margin : len(self.points) - 2 * self.margin]


def straightened(summary: Summary) -> tuple[Axis, Array]:
    """An axis with its gaps at full length and 0 near the median, and the comb's places on it."""
    axis, z = summary.grid.axis, summary.grid.z
    below = jnp.cumsum(jax.lax.stop_gradient(summary.comb).sum(1))
    origin = axis.home + axis.unfold(z[jnp.argmax(below >= below[-1] / 2)]) * axis.step
    none = axis.cuts[:0]
    straight = axis.replace(
        home=origin,
        anchors=origin[None],
        starts=jnp.zeros_like(origin)[None],
        cuts=none,
        seams=none,
        shortened=axis.shortened[:0],
    )
    return straight, axis.replace(home=origin).unfold(z)


def _trusted_rows(summary: Summary, x: Array) -> tuple[Array, Array]:
    """The number of rows at each x, vague ones discounted, and their typical error size."""
    comb, sd = summary.comb, summary.noise.sd / summary.grid.axis.step
    trust = jnp.ones_like(sd)
    if len(sd) > 1:
        unit = len(x)
        powers = jnp.stack([jnp.ones_like(x), x / unit, (x / unit) ** 2])
        weight, first, second = matmul(powers, comb)
        trust = trust_by_size(weight, first, second, sd / unit)
    totals = comb.sum(0) * trust
    # A harmonic mean: the precise rows decide how much detail can be seen.
    typical = totals.sum() / jnp.sum(totals / jnp.sqrt(sd**2 + 1)) if len(sd) > 1 else sd[0]
    return matmul(comb, trust) * (summary.effective_size / totals.sum()), typical


def _quantiles(x: Array, rows: Array, size: Array, anchors: int) -> Array:
    """Smoothed quantiles, closer together in the tails, that leave out the two farthest rows."""
    levels = np.sin(np.linspace(0, np.pi / 2, anchors + 3, dtype=x.dtype)) ** 2
    trimmed = 2 / (size + 8)
    levels = trimmed + (1 - 2 * trimmed) * levels[:, None]
    below = jnp.cumsum(jnp.pad(rows, (1, 0))) / rows.sum()
    t = (below - levels[:-2]) / (levels[2:] - levels[:-2])
    # Each half is taken from its own end, where rounding cannot leave weight on a far outlier.
    lower, upper = jnp.diff(smoothstep(t)), -jnp.diff(smoothstep(1 - t))
    return matmul(jnp.where(t[:, 1:] < 0.5, lower, upper), x)


def _soft_maximum(z: Array, rows: Array, softness: float = 0.02) -> Array:
    exponents = z / softness
    fixed = jax.lax.stop_gradient(jnp.max(exponents + jnp.log(jnp.maximum(rows, 0))))
    total = jnp.sum(rows * jnp.exp(jnp.minimum(exponents - fixed, 30)))
    return softness * (fixed + jnp.log(total))
