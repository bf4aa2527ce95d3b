"""The distribution of each row's X given its W.

    p(x | w) = f(x) f_U(w − x) / ∫ f(x) f_U(w − x) dx

The line is cut at the edges of the prior's pieces and at multiples of the error's sd around w.
Both factors are smooth between the cuts, whichever is the narrower, so Gauss's rule is accurate.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.columns import numbers, points
from jdeconv._base.isolation import evaluated, gate
from jdeconv._base.numerics import gauss_legendre, is_double
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.status import Check, Result, is_traced
from jdeconv._fits.cubics import between
from jdeconv._fits.density import Points
from jdeconv._fits.log_density import Pieces, invert_pieces
from jdeconv._laws.noise import Noise
from jdeconv._summary.axis import Axis
from jdeconv._summary.sample import Rows, Sample, make_sample
from jdeconv._summary.survey import survey

# 0 is the Laplace law's kink, 1 the exponential's jump and √3 the uniform's.
_CUTS = np.array([0.5, 1, math.sqrt(3), 2.6, 3.7, 5.2, 8, 14, 40, 200])
_CUTS = np.concatenate([-_CUTS[::-1], [0], _CUTS])
# The sd that stands for 0, in units of the axis.
_EXACT = 1e-9
_CHUNK = 256


class Row(Pytree):
    """One row's posterior, on the fit's axis, measured from an `origin`.

    A precise row has its origin at w, where rounding cannot blur an error far narrower than w.
    """

    prior: Pieces
    #: The error's law, which gives only its shape, and its sd on the axis.
    noise: Noise
    sd: Array
    w: Array
    origin: Array
    vague: Array
    #: The cuts, and the piece of the prior that follows each.
    cuts: Array
    piece: Array

    @classmethod
    def of(cls, prior: Pieces, w: Array, noise: Noise, step: Array) -> Self:
        vague = noise.sd == jnp.inf
        noise, w = noise.replace(sd=jnp.where(vague, step, noise.sd)), jnp.where(vague, 0, w)
        sd, middle = jnp.maximum(noise.sd / step, _EXACT), prior.inside(w - noise.mean / step)
        origin = jax.lax.stop_gradient(jnp.where(jnp.abs(middle) > 8 * sd, middle, 0))
        own = (middle - origin) + sd * _CUTS.astype(w.dtype)
        cuts, piece = _merged(prior.log.edges - origin, own)
        cuts = between(cuts, prior.low - origin, prior.high - origin)
        return cls(prior, noise, sd, w - origin, origin, vague, cuts, piece[:-1])

    def logs(self, piece: Array, start: Array, end: Array) -> tuple[Array, Array, Array]:
        """Gauss's points and weights from `start` to `end`, and the log of f f_U at them."""
        u, weights = gauss_legendre(5 if is_double(start.dtype) else 3, start.dtype)
        x = start + (end - start) * u[:, None]
        error = between(self.w - x, -1e8 * self.sd, 1e8 * self.sd) / self.sd
        likelihood = self.noise.standard_logpdf(error) - jnp.log(self.sd)
        # If no x can give this w, the least impossible one takes all the mass.
        likelihood = jnp.where(likelihood == -jnp.inf, -1e6 * (1 + jnp.abs(error)), likelihood)
        log = self.prior.log.on(piece, self.origin + x) + jnp.where(self.vague, 0, likelihood)
        return x, (end - start) * weights[:, None], log

    def masses(self) -> tuple[Array, Array, Array]:
        """Points, and their masses in units of exp(peak), and that peak."""
        x, weights, log = self.logs(self.piece, self.cuts[:-1], self.cuts[1:])
        peak = jax.lax.stop_gradient(jnp.max(jnp.where(weights > 0, log, -jnp.inf)))
        return x, _scaled(weights, log, peak), peak

    def log_likelihood(self) -> Array:
        _, masses, peak = self.masses()
        return peak + jnp.log(masses.sum())

    def moments(self) -> tuple[Array, Array]:
        x, masses, _ = self.masses()
        masses /= masses.sum()
        mean = jnp.sum(masses * x)
        return mean, jnp.sum((x - mean) * masses * (x - mean))

    def cdf(self, x: Array) -> Array:
        _, masses, peak = self.masses()
        masses, x = masses.sum(0), between(x - self.origin, self.cuts[0], self.cuts[-1])
        index = jnp.sum(self.cuts[1:-1] <= x)
        below = jnp.sum(jnp.where(jnp.arange(len(masses)) < index, masses, 0))
        return between((below + self._part(index, x, peak)) / masses.sum(), 0, 1)

    def quantile(self, p: Array) -> Array:
        _, masses, peak = self.masses()
        return invert_pieces(self.cuts, masses.sum(0), lambda i, x: self._part(i, x, peak), p)

    def _part(self, index: Array, x: Array, peak: Array) -> Array:
        return _scaled(*self.logs(self.piece[index], self.cuts[index], x)[1:], peak).sum()


class Table(Result):
    """The rows, padded to one of a few lengths, with the compiled methods of a `Posterior`."""

    axis: Axis
    prior: Pieces
    sample: Sample

    @evaluated
    def mean(self) -> Array:
        return self._each(lambda row, w, _: self._value(row, w, row.moments()[0]))

    @evaluated
    def var(self) -> Array:
        exact = self.sample.noise.sd == 0
        return jnp.where(exact, 0, self._each(lambda row, *_: row.moments()[1]) * self.axis.step**2)

    @evaluated
    def log_likelihood(self) -> Array:
        log = self._each(lambda row, *_: row.log_likelihood()) - jnp.log(self.axis.step)
        return jnp.where(self.sample.noise.sd == jnp.inf, 0, log)

    @evaluated
    def cdf(self, x: Points) -> Array:
        def one(row: Row, _: Array, z: Array) -> Array:
            return jnp.where(row.sd > _EXACT, row.cdf(z), z >= row.origin + row.w)

        return jax.lax.map(lambda z: self._each(one, z), self.axis.locate(x)[0])

    @evaluated
    def quantile(self, p: Array) -> Array:
        def one(row: Row, w: Array, p: Array) -> Array:
            return jnp.where((p >= 0) & (p <= 1), self._value(row, w, row.quantile(p)), jnp.nan)

        return jax.lax.map(lambda p: self._each(one, p), p)

    def _value(self, row: Row, w: Array, x: Array) -> Array:
        """x in the data's units, with no rounding for a row that is hardly shrunk."""
        near = jnp.abs(row.w) < 1e-3 * jnp.abs(row.origin)
        from_w = w + (x - row.w) * self.axis.step + self.sample.offset
        return jnp.where(near, from_w, self.axis.value(row.origin + x))

    def _each(self, measure: Callable[..., Array], argument: Array | None = None) -> Array:
        """`measure(row, its w, its argument)` for every row."""
        axis, sample = self.axis, gate(self.ok, self.sample)
        prior = gate(self.ok, self.prior)

        def one(w: Array, sd: Array, argument: Array | None) -> Array:
            w = jnp.where(sd == jnp.inf, 0, w)
            z = axis.place(w + (sample.offset - axis.offset))
            return measure(Row.of(prior, z, sample.noise.replace(sd=sd), axis.step), w, argument)

        def visit(rows: Rows) -> Array:
            return jax.vmap(one)(rows.w, jnp.broadcast_to(rows.noise.sd, rows.w.shape), rows.y)

        if argument is not None:
            sample = sample.replace(y=jnp.broadcast_to(argument, sample.w.shape))
        return sample.map(visit, _CHUNK)


class Posterior(Result):
    """The distribution of X in each row, given its W. Every method gives one value a row.

    Arguments broadcast against the rows: a number, one a row, or a column of several.
    Each call takes one pass over the rows, in memory that does not grow with their number.
    """

    table: Table
    shape: tuple[int, ...] = static()

    @classmethod
    def of(cls, check: Check, axis: Axis, prior: Pieces, w: Any, noise: Noise) -> Self:
        if check.ok.ndim:
            raise ValueError("These are stacked fits. Evaluate them under jax.vmap.")
        w, dtype = numbers(w, "w"), axis.step.dtype
        sample = make_sample(w if w.ndim else w[None], noise)
        sample = jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, sample)
        check = _first_failure(check, sample)
        if not is_traced(check, sample):
            check.raise_if_failed()
        return cls(check, Table(check, axis, prior, sample), w.shape[:1])

    def mean(self) -> Array:
        """E(X | W): the shrunken estimates."""
        return self._trimmed(self.table.mean())

    def var(self) -> Array:
        """The variance of X given W."""
        return self._trimmed(self.table.var())

    def log_likelihood(self) -> Array:
        """The log density of W. A row of infinite sd gives 0."""
        return self._trimmed(self.table.log_likelihood())

    def cdf(self, x: Any) -> Array:
        """P(X ≤ x | W). At 0, this is the probability that an effect is negative."""
        x = numbers(x, "x")
        return self._trimmed(self.table.cdf(points(self._padded(x, "x"), self._dtype)), x.shape)

    def quantile(self, p: Any) -> Array:
        """The x at which `cdf` is p."""
        p = probabilities(p, self)
        padded = self._padded(p, "p").astype(self._dtype)
        return self._trimmed(self.table.quantile(padded), p.shape)

    def interval(self, level: Any = 0.95) -> tuple[Array, Array]:
        """The ends of the central interval that holds X with probability `level`."""
        level = probabilities(level, self)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    @property
    def _dtype(self) -> np.dtype:
        return self.table.sample.dtype

    def _padded(self, values: Any, name: str) -> Any:
        """The argument as a matrix, with one column or one for each row of the table."""
        if not self.shape or values.shape[-1:] in ((), (1,)):
            return values.reshape(-1, 1)
        if values.shape[-1:] != self.shape:
            raise ValueError(
                f"{name} must be one number, one for each of the {self.shape[0]} rows, or a "
                f"column of shape (k, 1), but has shape {values.shape}."
            )
        padding = (0, 0), (0, len(self.table.sample.w) - self.shape[0])
        pad: Any = jnp.pad if isinstance(values, jax.Array) else np.pad
        return pad(values.reshape(-1, *self.shape), padding)

    def _trimmed(self, values: Array, argument: tuple[int, ...] = ()) -> Array:
        shape = np.broadcast_shapes(argument, self.shape)
        return values[..., : math.prod(self.shape)].reshape(shape)


def probabilities(p: Any, result: Result) -> Any:
    p = numbers(p, "p")
    if not is_traced(result, p) and not np.all((np.asarray(p) >= 0) & (np.asarray(p) <= 1)):
        raise ValueError(f"p must be a probability between 0 and 1, but got {p}.")
    return p


@jax.jit
def _first_failure(check: Check, sample: Sample) -> Check:
    return check.then(survey(sample, partial=True).check)


def _scaled(weights: Array, log: Array, peak: Array) -> Array:
    # A stretch of no width may lie outside the support, far above the peak.
    return weights * jnp.exp(jnp.minimum(log - peak, 30))


def _merged(edges: Array, more: Array) -> tuple[Array, Array]:
    """Two sorted lists as one, without a sort, and the piece of `edges` after each entry."""
    places = jnp.sum(edges < more[:, None], 1, jnp.int32) + np.arange(len(more), dtype=np.int32)
    slots = np.arange(len(edges) + len(more), dtype=np.int32)
    taken = jnp.sum(places[:, None] <= slots, 0, jnp.int32)
    piece = slots - taken
    own = jnp.any(places[:, None] == slots, 0)
    cuts = jnp.where(own, more[jnp.maximum(taken - 1, 0)], edges[jnp.maximum(piece, 0)])
    return cuts, jnp.clip(piece, 0, len(edges) - 2)
