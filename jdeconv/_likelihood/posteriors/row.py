"""The distribution of one row's X given its W.

    p(x | w) = f(x) p(w | x) / ∫ f(x) p(w | x) dx

The line is cut at the edges of the prior's pieces and at multiples of the likelihood's width.
Both factors are smooth between the cuts, whichever is the narrower, so Gauss's rule is accurate.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import computed_once, gauss_legendre, is_double, lookup
from jdeconv._base.pytree import Pytree
from jdeconv._laws.noise import Noise
from jdeconv._laws.observation import Location
from jdeconv._likelihood.cubics import between
from jdeconv._likelihood.histogram import Units
from jdeconv._likelihood.log_density import Pieces, invert_pieces

# 0 is the Laplace law's kink, 1 the exponential's jump and √3 the uniform's.
_CUTS = np.array([0.5, 1, math.sqrt(3), 2.6, 3.7, 5.2, 8, 14, 40, 200])
_CUTS = np.concatenate([-_CUTS[::-1], [0], _CUTS])
#: The sd that stands for 0, in units of the fit.
EXACT = 1e-9


class Stretches(NamedTuple):
    """Parts of the line, each within one `piece` of the prior."""

    piece: Array
    start: Array
    end: Array


class Row(Pytree):
    """One row's posterior, in the fit's units, measured from an `origin`.

    A precise row has its origin at w, where rounding cannot blur an error far narrower than w.
    """

    prior: Pieces
    units: Units
    #: The row's law and its w, and the centre and width of its likelihood in the fit's units.
    law: Any
    observed: Array
    centre: Array
    width: Array
    #: Whether the likelihood is so narrow that rounding x would blur it.
    sharp: Array
    origin: Array
    vague: Array
    #: Those that start at the prior's edges, whose pieces all rows share, and at the row's cuts.
    stretches: tuple[Stretches, Stretches]
    #: The place of each of them along the line.
    ranks: Array

    @classmethod
    def of(
        cls, prior: Pieces, units: Units, law: Any, w: Array, at: Location, vague: Array
    ) -> Self:
        """`units` are relative to the offset of w."""
        centre, width = units.place(at.centre), jnp.maximum(at.width / units.unit, EXACT)
        middle = prior.inside(centre)
        origin = jax.lax.stop_gradient(jnp.where(jnp.abs(middle) > 8 * width, middle, 0))
        own = (middle - origin) + width * _CUTS.astype(w.dtype)
        support = prior.low - origin, prior.high - origin
        cuts = _cut(prior.log.edges - origin, computed_once(own), support)
        grain = jnp.finfo(w.dtype).eps * (jnp.abs(at.centre) + jnp.abs(units.home))
        sharp = (at.width <= 100 * grain) & (at.side == 0)
        return cls(prior, units, law, w, centre - origin, width, sharp, origin, vague, *cuts)

    def logs(self, piece: Array, start: Array, end: Array) -> tuple[Array, Array, Array]:
        """Gauss's points and weights from `start` to `end`, and the log of f p(w | x) at them."""
        u, weights = gauss_legendre(5 if is_double(start.dtype) else 3, start.dtype)
        x = start + (end - start) * u[:, None]
        return x, (end - start) * weights[:, None], self._log(piece, x, end > start)

    def _log(self, piece: Array, x: Array, wanted: Any) -> Array:
        error = between(self.centre - x, -1e8 * self.width, 1e8 * self.width) / self.width
        log_width, law = jnp.log(self.width * self.units.unit), self.law
        if isinstance(law, Noise):
            bias = law.replace(sd=jnp.ones_like(log_width)).mean
            log = law.standard_logpdf(error + bias) - log_width
        else:
            log = law.log_prob(self.observed, self._value(x, wanted))
            peak = law.log_prob(self.observed, self._value(self.centre, self.sharp))
            peak = -log_width - math.log(2 * math.pi) / 2 if law.additive else peak
            log = jnp.where(self.sharp, peak - error**2 / 2, log)
        # If no x can give this w, the least impossible one takes all the mass.
        log = jnp.where(log > -jnp.inf, log, -1e6 * (1 + jnp.abs(error)))
        return self.prior.log.on(piece, self.origin + x) + jnp.where(self.vague, 0, log)

    @property
    def exact(self) -> Array:
        return self.sharp & (self.width <= EXACT)

    def _value(self, x: Array, wanted: Array) -> Array:
        """x as the law takes it, or where it is not `wanted`, a point that is safe for any law."""
        value = (self.origin + x) * self.units.unit + self.units.home
        return jnp.where(wanted, value, self.safe_value)

    @property
    def safe_value(self) -> Array:
        middle = self.prior.edges[len(self.prior.edges) // 2]
        return jax.lax.stop_gradient(middle * self.units.unit + self.units.home)

    def held(self, x: Array) -> Array:
        """x, moved out of those tails of the prior that are a convention and far from this row."""
        low, high = self.prior.nodes[np.array([0, -1])] - self.origin
        reach = jnp.where(self.vague, 0, 6 * self.width)
        return between(
            x, jnp.minimum(low, self.centre - reach), jnp.maximum(high, self.centre + reach)
        )

    def masses(self) -> tuple[list[Array], list[Array], Array]:
        """Points and masses, in units of exp(peak), for both kinds of stretch, and that peak."""
        parts = [self.logs(*stretches) for stretches in self.stretches]
        tops = (jnp.max(jnp.where(weights > 0, log, -jnp.inf)) for _, weights, log in parts)
        peak = jax.lax.stop_gradient(jnp.maximum(*tops))
        return [x for x, *_ in parts], [_scaled(v, log, peak) for _, v, log in parts], peak

    def log_marginal(self) -> Array:
        """log ∫ f(x) p(w | x) dx, which is 0 for a row that says nothing."""
        _, masses, peak = self.masses()
        return jnp.where(self.vague, 0, peak + jnp.log(masses[0].sum() + masses[1].sum()))

    def log_recorded(self) -> Array:
        """The log of the chance that such a row is recorded."""
        if not any(self.law.hides):
            return jnp.zeros_like(self.width)
        x, masses, peak = self.replace(vague=True).masses()
        at, mass = (jnp.concatenate(parts, 1) for parts in (x, masses))
        log = peak + jnp.log(jnp.sum(self.law.selection(self._value(at, mass > 0)) * mass))
        return jnp.where(self.vague, 0, log)

    def pdf(self, x: Array) -> Array:
        inside = (x >= self.prior.low) & (x <= self.prior.high) & jnp.isfinite(x)
        x = jnp.where(inside, x, self.prior.inside(self.origin))
        log = self._log(self.prior.log.piece_of(x), x - self.origin, inside)
        return jnp.where(inside, jnp.exp(log - self.log_marginal()), 0)

    def moments(self, function: Any = None) -> tuple[Array, Array]:
        """The mean and variance of x, or of a function of it."""
        x, masses, _ = self.masses()
        x = list(map(function, x)) if function else x
        total = masses[0].sum() + masses[1].sum()
        mean = sum(jnp.sum(m * at) for m, at in zip(masses, x, strict=True)) / total
        square = sum(
            jnp.sum((at - mean) * m * (at - mean)) for m, at in zip(masses, x, strict=True)
        )
        return mean, square / total

    def tails(self, x: Array) -> tuple[Array, Array]:
        """P(X ≤ x) and P(X > x), each to its own precision."""
        reached = x >= self.origin + self.centre
        (piece, start, end), masses, peak = self._joined()
        x = between(x - self.origin, start.min(), end.max())
        k = jnp.argmax(jnp.where(start <= x, self.ranks, -1))
        below = jnp.sum(jnp.where(self.ranks < self.ranks[k], masses, 0))
        above = jnp.sum(jnp.where(self.ranks > self.ranks[k], masses, 0))
        below += self._part(piece[k], start[k], x, peak)
        above += self._part(piece[k], x, jnp.maximum(end[k], x), peak)
        total = below + above
        return jnp.where(self.exact, reached, below / total), jnp.where(
            self.exact, ~reached, above / total
        )

    def quantile(self, p: Array) -> Array:
        stretches, masses, peak = self._joined()
        order = (
            jnp.zeros_like(self.ranks).at[self.ranks].set(np.arange(len(masses), dtype=np.int32))
        )
        piece, start = stretches.piece[order], stretches.start[order]
        return invert_pieces(
            start, masses[order[:-1]], lambda k, x: self._part(piece[k], start[k], x, peak), p
        )

    def _joined(self) -> tuple[Stretches, Array, Array]:
        _, masses, peak = self.masses()
        joined = jax.tree.map(lambda *parts: jnp.concatenate(parts), *self.stretches)
        return joined, jnp.concatenate([sum(part[1:], part[0]) for part in masses]), peak

    def _part(self, piece: Array, start: Array, x: Array, peak: Array) -> Array:
        _, weights, log = self.logs(piece, start, x)
        return _scaled(weights, log, peak).sum()


def _scaled(weights: Array, log: Array, peak: Array) -> Array:
    # A stretch of no width may lie outside the support, far above the peak.
    return weights * jnp.exp(jnp.minimum(log - peak, 30))


def _cut(
    edges: Array, own: Array, support: tuple[Array, Array]
) -> tuple[tuple[Stretches, Stretches], Array]:
    """The stretches between two sorted lists of cuts, and their ranks. The last has no width."""
    places = jnp.searchsorted(edges, own, side="right").astype(jnp.int32)
    shared = np.arange(len(edges), dtype=np.int32)
    following = jnp.append(edges[1:], jnp.inf)
    for cut in own:
        following = jnp.where((cut >= edges) & (cut < following), cut, following)
    next_own, next_edge = jnp.append(own[1:], jnp.inf), lookup(jnp.append(edges, jnp.inf), places)

    def stretches(piece: Array, start: Array, end: Array) -> Stretches:
        start, end = (between(x, *support) for x in (start, jnp.where(end < jnp.inf, end, start)))
        return Stretches(jnp.clip(piece, 0, len(edges) - 2), start, computed_once(end))

    first = stretches(jnp.asarray(shared), edges, following)
    second = stretches(places - 1, own, jnp.where(next_own < next_edge, next_own, next_edge))
    earlier = sum((cut < edges).astype(jnp.int32) for cut in own)
    return (first, second), jnp.concatenate([shared + earlier, places + shared[: len(own)]])
