"""Nodes that follow the data: close together in each cluster, and far apart in tails and gaps.

Everything here is a smooth function of the rows, so that derivatives can pass through the mesh.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul, smoothstep
from jdeconv._base.pytree import Pytree, static
from jdeconv._laws.noise import Noise
from jdeconv._laws.observation import Observation
from jdeconv._likelihood.histogram import Histogram, Units
from jdeconv._likelihood.rounding import Rounding
from jdeconv._likelihood.warp import Warp

#: The cells between the first node and the last: as a rule, and where the data need more.
COARSE, FINE = 128, 512
_CELLS_AN_ANCHOR = 8
_REACH = 5.0


class Mesh(Pytree):
    """Nodes for X, equally spaced under a warp, each the middle of a bin for W.

    Where X is bounded, there are `margin` more bins beyond each end. The outermost bins take all
    that lies beyond them.
    """

    units: Units
    warp: Warp
    first: Array
    spacing: Array
    #: The bins' middles and, between them, their edges.
    points: Array
    rounding: Rounding
    #: Where the rows end, and the signed lengths beyond that limits may hide.
    unseen: tuple[Array, Array] | None
    #: The median of W, about its standard deviation, and the same for a typical cluster of it.
    centre: Array
    spread: Array
    scale: Array
    margin: int = static()

    @classmethod
    def over(
        cls, histogram: Histogram, rounding: Rounding, law: Observation, support: Any, cells: int
    ) -> Self:
        """The mesh from the lowest row to the highest, within a `support` in the same units."""
        x, size, anchors = histogram.x, histogram.size, cells // _CELLS_AN_ANCHOR
        rows = histogram.sharpened
        windows, (lows, highs) = _windows(rows, size, anchors), rounding(x)
        quantiles, middle = matmul(windows, x), anchors // 2
        # No detail finer than this can be seen, through the error or the rounding.
        blur = matmul(_pairs(windows), histogram.widths / 8 + (highs - lows) / 2)
        if not law.additive:
            # The rows' centres no longer span X. And where most are at a bound, as with rare
            # events, X is about as far from it as their mean is.
            lows, highs = x - 3 * histogram.widths, x + 3 * histogram.widths
            room = jnp.abs(support - matmul(rows, x) / size).min() + quantiles.std() / 8
            blur = 1 / (1 / (3 * blur) + 2 / room)
        # Ties and tiny samples have spacings near 0, which say nothing about the detail in X.
        least = (quantiles[-2] - quantiles[1]) * (2e-4 + (5 / size) ** 2) * COARSE / cells
        spacings = jnp.sqrt(jnp.diff(quantiles) ** 2 + blur**2 + least**2)
        spread = spacings[middle // 2 : 3 * middle // 2].sum() / 2
        scale = 3.5 / jnp.mean(1 / spacings)

        centres, ends = _pairs(quantiles), quantiles[np.array([0, -1])]
        beyond = None if isinstance(law, Noise) else _beyond(histogram, law, ends, spread, support)
        if beyond is not None:
            outermost = np.eye(anchors, dtype=x.dtype)[[0, -1]]
            centres += matmul(beyond / 4, outermost)
            spacings += matmul(jnp.abs(beyond) / 8, outermost)
        warp = Warp(centres, _REACH * spacings)

        low, high = warp(jnp.stack([lows, highs]))
        low, high = -_soft_maximum(-low, histogram.counts), _soft_maximum(high, histogram.counts)
        room = (high - low) * (0.02 + 0.5 / jnp.maximum(size, 5))
        low, high = low - room, high + room
        if beyond is not None:
            far = warp(ends + 1.2 * beyond)
            low, high = jnp.minimum(low, far[0]), jnp.maximum(high, far[1])
        margin = cells // 4 if support is not None and law.additive else 0
        if support is not None:
            # Even if every W lies beyond a bound, the mesh reaches some way inside it.
            bounds = warp(jnp.stack([*support, support[0] + scale, support[1] - scale]))
            low = jnp.maximum(jnp.minimum(low, bounds[3]), bounds[0])
            high = jnp.minimum(jnp.maximum(high, bounds[2]), bounds[1])
        spacing = (high - low) / cells
        steps = np.arange(-2 * margin, 2 * (cells + margin) + 1, dtype=x.dtype) / 2
        points = warp.inverse(low + spacing * steps)
        sizes = quantiles[middle], spread, scale
        unseen = None if beyond is None else (ends, beyond)
        return cls(histogram.units, warp, low, spacing, points, rounding, unseen, *sizes, margin)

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
    def inner_nodes(self) -> Array:
        """The nodes, with the two ends moved off any bound to their cells' middles."""
        return self.nodes.at[0].add(self.widths[0] / 2).at[-1].add(-self.widths[-1] / 2)

    @property
    def widths(self) -> Array:
        """The length of the stretch of X that each node stands for."""
        inner = self._inner
        return jnp.diff(jnp.concatenate([inner[:1], inner[1::2], inner[-1:]]))

    @property
    def hidden(self) -> Any:
        """How far each node lies into a stretch that a limit hides, from 0 to about 1."""
        if self.unseen is None:
            return 0
        ends, beyond = self.unseen
        depth = (self.nodes[:, None] - ends) * beyond / (beyond**2 + self.spread**2)
        return jax.nn.relu(depth).sum(1)

    def position(self, x: Array) -> Array:
        """x in bins from the middle of the first."""
        return (self.warp(x) - self.first) / self.spacing + self.margin

    def coarsening(self) -> Array:
        """The share of each bin, along the last axis, that goes to each bin of its rounding."""
        low, high = self.position(self.rounding(self.points[::2]))[:, :, None]
        bins = np.arange(self.bins, dtype=low.dtype)
        overlap = jax.nn.relu(jnp.minimum(high, bins + 0.5) - jnp.maximum(low, bins - 0.5))
        shares = jnp.where(high - low > 1, overlap, np.eye(self.bins, dtype=low.dtype))
        shares /= jnp.maximum(jnp.sum((low == low.T), 1, keepdims=True, dtype=low.dtype), 1)
        return shares / shares.sum(0)

    @property
    def _inner(self) -> Array:
        return self.points[2 * self.margin : len(self.points) - 2 * self.margin]


def _beyond(histogram: Histogram, law: Any, ends: Array, spread: Array, support: Any) -> Array:
    """How far X may go on unseen past each end of the rows: farther as more rows are censored."""
    share = jnp.maximum(histogram.one_sided, 0.3 * np.array(law.hides, ends.dtype))
    beyond = spread * (4 * jnp.tanh(30 * share) + 8 * share) * np.array([-1, 1], ends.dtype)
    if support is None:
        return beyond
    inside = (support - ends) * beyond > 0
    return jnp.where(inside, beyond / (1 + beyond / jnp.where(inside, support - ends, 1e15)), 0)


def _pairs(values: Array) -> Array:
    return (values[1:] + values[:-1]) / 2


def _windows(rows: Array, size: Array, anchors: int) -> Array:
    """The weights of smoothed quantiles, closest in the tails, without the two farthest rows."""
    levels = np.sin(np.linspace(0, np.pi / 2, anchors + 3, dtype=rows.dtype)) ** 2
    trimmed = 2 / (size + 8)
    levels = trimmed + (1 - 2 * trimmed) * levels[:, None]
    below = jnp.cumsum(jnp.pad(rows, (1, 0))) / rows.sum()
    t = (below - levels[:-2]) / (levels[2:] - levels[:-2])
    # Each half is taken from its own end, where rounding cannot leave weight on a far outlier.
    lower, upper = jnp.diff(smoothstep(t)), -jnp.diff(smoothstep(1 - t))
    return jnp.where(t[:, 1:] < 0.5, lower, upper)


def _soft_maximum(z: Array, rows: Array, softness: float = 0.02) -> Array:
    exponents, rows = z / softness, jax.nn.relu(rows)
    fixed = jax.lax.stop_gradient(jnp.max(exponents + jnp.log(rows)))
    total = jnp.sum(rows * jnp.exp(jnp.minimum(exponents - fixed, 30)))
    return softness * (fixed + jnp.log(total))
