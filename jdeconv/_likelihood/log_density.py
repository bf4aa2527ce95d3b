"""A distribution given by its log density, which is finite over the whole support."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.implicit import implicit_root
from jdeconv._base.numerics import gauss_legendre, horner, is_double, lookup, matmul, smoothstep
from jdeconv._base.pytree import Pytree
from jdeconv._base.roots import bisect
from jdeconv._fits.density import running_total, share_below
from jdeconv._likelihood.cubics import Cubics, between

_TAIL_PIECES, _TAIL_GROWTH, _TAIL_POWER = 10, 2.5, 4


class Pieces(Pytree):
    """The density exp(log(x)) from `low` to `high`. Parts of the table beyond them have no mass."""

    log: Cubics
    low: Array
    high: Array

    @classmethod
    def through(cls, nodes: Array, logs: Array, low: Array, high: Array) -> Self:
        """Interpolate a log density, add tails, and scale it to mass 1.

        The tails fall like the fourth power of the distance. That is slower than most errors'
        tails, so a new row far from the old ones is believed, and not pulled back among them.
        """
        logs = _with_spikes_kept(nodes, logs)
        inner = Cubics.through(nodes, logs)
        steps = np.arange(1, _TAIL_PIECES + 1, dtype=nodes.dtype)
        distances, fall = 4 * (_TAIL_GROWTH**steps - 1), _TAIL_POWER * float(np.log(_TAIL_GROWTH))

        def lines(starts: Array, rise: float) -> Array:
            return jnp.pad(jnp.stack([starts, jnp.full_like(starts, rise)], 1), ((0, 0), (0, 2)))

        below = nodes[0] - (nodes[1] - nodes[0]) * distances[::-1]
        above = nodes[-1] + (nodes[-1] - nodes[-2]) * distances
        left, right = logs[0] - fall * steps[::-1], logs[-1] - fall * (steps - 1)
        edges = jnp.concatenate([below, nodes, above])
        terms = jnp.concatenate([lines(left, fall), inner.coefficients, lines(right, -fall)])
        total = cls(Cubics(edges, terms), low, high).masses().sum()
        return cls(Cubics(edges, terms.at[:, 0].add(-jnp.log(total))), low, high)

    @property
    def edges(self) -> Array:
        """The pieces' edges, moved into the support."""
        return self.inside(self.log.edges)

    @property
    def nodes(self) -> Array:
        """Those between which the density was interpolated."""
        return self.log.edges[_TAIL_PIECES:-_TAIL_PIECES]

    def inside(self, x: Array) -> Array:
        """The nearest point of the support. Unlike `clip`, it has a full derivative on a bound."""
        return between(x, self.low, self.high)

    def quadrature(self, piece: Array, start: Array, end: Array) -> tuple[Array, Array]:
        """Points from `start` to `end` in a piece, along a new last axis, and their masses."""
        u, weights = _rule(start.dtype)
        width = (end - start)[..., None]
        x = start[..., None] + width * u
        return x, width * weights * jnp.exp(jnp.minimum(self.log.on(piece[..., None], x), 30))

    def masses(self) -> Array:
        return self._all()[1].sum(0)

    def below(self, x: Array) -> Array:
        """P(X ≤ x)."""
        x = between(x, self.edges[0], self.edges[-1])
        piece = self.log.piece_of(x)
        part = self.quadrature(piece, lookup(self.edges, piece), x)[1].sum(-1)
        return share_below(self.masses(), piece, part)

    def mirrored(self) -> Self:
        """The distribution of −X."""
        flip = np.array(
            [[1, 0, 0, 0], [1, -1, 0, 0], [1, -2, 1, 0], [1, -3, 3, -1]], self.low.dtype
        )
        log = Cubics(-self.log.edges[::-1], matmul(self.log.coefficients[::-1], flip))
        return type(self)(log, -self.high, -self.low)

    def quantile(self, p: Array) -> Array:
        """The x at which `below` is p, for one p."""

        def part(piece: Array, x: Array) -> Array:
            return self.quadrature(piece, self.edges[piece], x)[1].sum()

        return invert_pieces(self.edges, self.masses(), part, p)

    def moments(self) -> tuple[Array, Array]:
        x, masses = self._all()
        mean = jnp.sum(x * masses)
        return mean, jnp.sum((x - mean) * masses * (x - mean))

    def _all(self) -> tuple[Array, Array]:
        """The same for every piece, with the points along the first axis, where XLA is fastest."""
        edges, whole = self.edges, self.log.edges
        u, weights = (part[:, None] for part in _rule(edges.dtype))
        x = edges[:-1] + jnp.diff(edges) * u
        logs = horner(list(self.log.coefficients.T), (x - whole[:-1]) / jnp.diff(whole))
        return x, jnp.diff(edges) * weights * jnp.exp(jnp.minimum(logs, 30))


def _rule(dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    return gauss_legendre(10 if is_double(dtype) else 6, dtype)


def _with_spikes_kept(nodes: Array, logs: Array) -> Array:
    """The logs, raised around any peak that is so narrow that a cubic would lose its mass."""
    heights, size = jnp.exp(logs), len(nodes)
    meant = jnp.diff(nodes) * (heights[1:] + heights[:-1]) / 2
    kept = Pieces(Cubics.through(nodes, logs), nodes[0], nodes[-1]).masses()
    distance = np.arange(size)[:, None] - np.arange(0.5, size - 1)
    window = np.maximum(1 - (distance / 8) ** 2, 0).astype(nodes.dtype) ** 3
    loss = jnp.log(matmul(window, meant) / matmul(window, kept))
    return logs + loss * smoothstep(jnp.abs(loss) / 0.04 - 0.5)


def invert_pieces(edges: Array, masses: Array, part: Any, p: Array) -> Array:
    """The p-quantile of pieces with these `masses`. `part(piece, x)` is one's mass below x."""
    totals = running_total(masses)
    target = p * totals[-1]
    # Never land in an empty piece, even at p = 0.
    piece = jnp.sum(totals[1:-1] < jnp.maximum(target, jnp.finfo(p.dtype).tiny))
    start, width = edges[piece], edges[piece + 1] - edges[piece]

    def residual(u: Array) -> Array:
        return part(piece, start + u * width) - (target - totals[piece])

    def search() -> tuple[Array, None]:
        bits = 44 if is_double(p.dtype) else 20
        return bisect(lambda u: residual(u) < 0, 0, jnp.ones_like(start), bits), None

    return start + implicit_root(residual, search)[0] * width
