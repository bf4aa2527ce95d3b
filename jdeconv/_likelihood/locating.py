"""Where each row's likelihood lies, for an observation that is not a plain additive error."""

from operator import attrgetter
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.containers import CHUNK
from jdeconv._base.roots import bisect, with_slope
from jdeconv._laws.observation import Location, Observation
from jdeconv._rows.rows import Chunk, Rows

# The search for a peak starts from 0, w and these, and then narrows to a third so many times.
_CANDIDATES = np.r_[-np.geomspace(1e13, 1e-13, 53), 0, np.geomspace(1e-13, 1e13, 53)]
_PROBES = np.array([[-1e-6], [1.001], [1e-6], [0.999]])
_ROUNDS, _SEARCH_CHUNK = 13, 1024


class Located(Observation):
    """An observation, with each row's `Location` found once."""

    law: Observation
    centre: Array
    width: Array
    side: Array
    #: One present row, which stands in for the absent ones so that they give no NaN.
    example: Chunk
    #: The bounds of X.
    ends: Array

    row_fields: ClassVar[tuple[str, ...]] = ("law", "centre", "width", "side")

    def locate(self, w: Array) -> Location:
        return Location(self.centre, self.width, self.side)

    def size(self) -> dict[str, Any]:
        return self.law.size()

    @property
    def additive(self) -> bool:
        return self.law.additive

    @property
    def hides(self) -> tuple[bool, bool]:
        return self.law.hides


def located(rows: Rows) -> Rows:
    """The same rows under a `Located` law. Those that say nothing get weight 0."""
    example = first_present(rows)
    ends, searched = (
        jnp.asarray(rows.noise.support, rows.dtype),
        example.noise.locate(example.w) is None,
    )

    def undefined(chunk: Chunk) -> Array:
        w, law = filled(chunk, example)
        return jnp.isnan(law.log_prob(w, _PROBES.astype(w.dtype))).sum(1)

    if searched:
        # A formula that turns NaN at 0, or at 1, shows a bound that was not declared.
        outside, inside = rows.fold(undefined).reshape(2, 2)
        ends = jnp.where((outside > 0) & (inside == 0), np.arange(2, dtype=rows.dtype), ends)

    def visit(chunk: Chunk) -> tuple[Location, Array]:
        w, law = filled(chunk, example)
        found = locate(law, w, ends)
        usable = chunk.present & (found.width < jnp.inf)
        kept = (jnp.where(usable, x, 0).astype(w.dtype) for x in found)
        return Location(*kept), jnp.where(usable, chunk.weights, 0)

    location, weights = rows.map(visit, _SEARCH_CHUNK if searched else CHUNK)
    return rows.replace(noise=Located(rows.noise, *location, example, ends), weights=weights)


def first_present(rows: Rows) -> Chunk:
    """One row that carries information, if any does."""
    whole = jax.lax.stop_gradient(rows.rows())
    return whole.map_columns(lambda column: column[jnp.argmax(whole.present)])


def filled(chunk: Chunk, example: Chunk) -> tuple[Array, Any]:
    """w and the law, with the `example` in place of each absent row."""
    law = chunk.noise.law if isinstance(chunk.noise, Located) else chunk.noise
    columns = {
        name: jnp.where(chunk.present, values, attrgetter(name)(example.noise))
        for name, values in law.columns().items()
    }
    return jnp.where(chunk.present, chunk.w, example.w), law.with_columns(columns)


def locate(law: Observation, w: Array, support: Array) -> Location:
    """The law's own `Location`, or else the stretch where `log_prob` is within ½ of its peak."""
    if (found := law.locate(w)) is not None:
        return found
    fixed, at = jax.lax.stop_gradient((law, w))

    def height(x: Array) -> Array:
        log, (low, high) = fixed.log_prob(at, x), jax.lax.stop_gradient(support)
        return jnp.where((log < jnp.inf) & (x >= low) & (x <= high), log, -jnp.inf)

    def narrowed(x: Array) -> Array:
        """The best of these rising points for each row, between its two neighbours."""
        best = jnp.argmax(height(x), 0) + np.arange(-1, 2)[:, None]
        return jnp.take_along_axis(x, jnp.clip(best, 0, len(x) - 1), 0)

    def zoom(_: int, three: Array) -> Array:
        thirds = np.array([[0], [1 / 3], [2 / 3]], w.dtype)
        left, right = (three[k] + thirds * (three[k + 1] - three[k]) for k in (0, 1))
        return narrowed(jnp.concatenate([left, right, three[2:]]))

    grid = _CANDIDATES.astype(w.dtype)[:, None]
    # w takes the place of the candidate just above it.
    grid = jnp.where(np.arange(len(grid))[:, None] == jnp.sum(grid < at, 0), at, grid)
    peak = jax.lax.fori_loop(0, _ROUNDS, zoom, narrowed(grid))[1]
    level, signs = height(peak) - 0.5, np.array([[-1], [1]], w.dtype)

    # asinh x spans every scale, and a second search in x keeps the digits of a narrow peak.
    def scaled(t: Array) -> Array:
        return 1e-14 * jnp.sinh(t)

    far = signs * jnp.full_like(peak, 64)
    ends = scaled(bisect(lambda t: height(scaled(t)) > level, jnp.arcsinh(1e14 * peak), far, 14))
    beyond = ends + signs * (0.01 * jnp.abs(ends) + 1e-14)
    ends = bisect(lambda x: height(x) > level, jnp.broadcast_to(peak, ends.shape), beyond, 24)
    endless = jnp.abs(ends) > 1e13
    ends = jnp.where(endless, jnp.where(endless.all(0), 0, ends[::-1]), ends)

    # An end that is not at a bound moves with the data, as a root does.
    inside = jnp.abs(height(ends) - level) < 0.01
    # On a bound itself, a formula may have no derivative.
    peak += 1e-4 * (ends.mean(0) - peak)
    crossing = jnp.where(inside, ends, peak)
    slope = with_slope(lambda x: fixed.log_prob(at, x), crossing)[1]
    drop = law.log_prob(w, crossing) - law.log_prob(w, peak)
    inside &= jnp.abs(slope) > 0
    change = jnp.where(inside, drop - jax.lax.stop_gradient(drop), 0)
    low, high = ends - change / jnp.where(inside, slope, 1)
    width = jnp.where(endless.all(0), jnp.inf, (high - low) / 2)
    centre = jnp.where(level > -jnp.inf, (low + high) / 2, jnp.nan)
    return Location(centre, jnp.where(level > -jnp.inf, width, 0), jnp.sum(signs * endless, 0))
