"""The ends of an interval, from the values of the refits.

The spread comes from the percentiles of the refits. Resampling cannot see the bias of smoothing,
but a smaller sample is smoothed more. If the bias falls like n^(−rate), it is

    b = (the mean statistic of quarter samples − the statistic) / (4^rate − 1).

Near a sharp edge of the density, b can have the right size and the wrong sign. So both ends move
out by |b|.

The bias of a classical estimator falls too slowly for that. Its interval is widened to hold the one
that the same statistic has with a likelihood fit in its place.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.status import Check, Status
from jdeconv._workflow.resampling import student

# Where shares, percentages, correlations and positive quantities end.
_NATURAL_BOUNDS = np.array([-np.inf, -1, 0, 1, 100, np.inf], np.float32)


class Ends(NamedTuple):
    check: Check
    estimate: Array
    low: Array
    high: Array
    error: Array
    bias: Array
    #: The least and the greatest value of any refit.
    extremes: Array


def tail(level: float, clusters: int) -> tuple[float, float]:
    """The tail probability that makes up for few clusters (Hesterberg 2014), and its z."""
    z = math.sqrt(clusters / (clusters - 1)) * student(level, clusters - 1)
    return math.erfc(z / math.sqrt(2)) / 2, z


@jax.jit
def percentiles(values: Array, tail: tuple[float, float]) -> tuple[Array, ...]:
    """The distances down and up to the ends, the standard error, and draws of the error."""
    (p, z), errors = tail, values[1:] - values[0]
    count, centre = _successes(errors), jnp.nanmean(errors, 0)
    error = _root(_squares(errors - centre) / (count - 1))
    # The k-th of B values has k / (B + 1) below it on average.
    rank = ((count + 1) * p - 1) / (count - 1)
    low, high = jnp.nanquantile(errors, jnp.clip(jnp.stack([rank, 1 - rank]), 0, 1), 0)
    # A tail beyond the last refit is taken to be normal.
    low = jnp.where(rank < 0, jnp.minimum(low, centre - z * error), low)
    high = jnp.where(rank < 0, jnp.maximum(high, centre + z * error), high)
    return jax.nn.relu(-low), jax.nn.relu(high), error, errors


@jax.jit
def normal(values: Array, scales: Array, centred: Any, t: Any, key: Array) -> tuple[Array, ...]:
    """The same from survey replicates, which give only a covariance."""
    errors, t = values[1:] - values[0], jnp.asarray(t, values.dtype)
    errors -= jnp.where(centred, jnp.nansum(errors, 0) / jnp.maximum(_successes(errors), 1), 0)
    scales = (scales * len(errors) / _successes(errors)).astype(errors.dtype)
    errors = jnp.nan_to_num(errors) * jnp.sqrt(scales)[:, None]
    error = _root(_squares(errors))
    draws = matmul(jax.random.normal(key, (1000, len(errors)), errors.dtype), errors)
    return t * error, t * error, error, draws


@jax.jit
def excess(smaller: Array, estimate: Array) -> Array:
    return jnp.nansum(smaller - estimate, 0) / jnp.maximum(_successes(smaller), 1)


@jax.jit(static_argnames="simultaneous")
def around(
    values: Array,
    down: Array,
    up: Array,
    error: Array,
    draws: Array,
    bias: Array,
    level: float,
    simultaneous: bool,
) -> Ends:
    if simultaneous:
        # The band is wider than an interval by the ratio of their critical values.
        scores = jnp.abs(draws) / jnp.where(error > 0, error, 1)
        each = jnp.nanquantile(scores, level, 0)
        scores /= jnp.where(each > 0, each, 1)
        ratio = jnp.maximum(jnp.nanquantile(scores.max(1), level), 1)
        reach = ratio * each * error
        down, up = (jnp.maximum(reach, side) for side in (down, up))

    estimate, count = values[0], len(values) - 1
    failed = count - _successes(values[1:])
    sound = jnp.isfinite(estimate + up).all() & (2 * failed <= count)
    check = Check.passed().require(sound, Status.REFITS_FAILED, failed, count)
    low, high = estimate - down - jnp.abs(bias), estimate + up + jnp.abs(bias)
    return Ends(check, estimate, low, high, error, bias, _extremes(values))


@jax.jit
def widened(own: Ends, other: Ends) -> Ends:
    return own._replace(
        check=own.check.then(other.check),
        low=jnp.minimum(own.low, other.low),
        high=jnp.maximum(own.high, other.high),
        bias=own.estimate - other.estimate + other.bias,
        extremes=_extremes(jnp.concatenate([own.extremes, other.extremes])),
    )


@jax.jit
def bounded(found: Ends, probes: Array) -> Ends:
    floor, ceiling = _bounds(_extremes(jnp.concatenate([found.extremes, probes])))
    enough = 4 * _successes(probes) >= len(probes)
    low = jnp.where(enough & (found.low < floor), jnp.minimum(floor, found.estimate), found.low)
    high = jnp.where(
        enough & (found.high > ceiling), jnp.maximum(ceiling, found.estimate), found.high
    )
    return found._replace(low=low, high=high)


@jax.jit
def passes_a_bound(found: Ends) -> Array:
    floor, ceiling = _bounds(found.extremes)
    return jnp.any((found.low < floor) | (found.high > ceiling))


def _bounds(extremes: Array) -> tuple[Array, Array]:
    """The nearest natural bounds that hold these values, but for their rounding error."""
    (least, most), bounds = extremes, _NATURAL_BOUNDS[:, None]
    slack = 1e-6 * jnp.abs(extremes).max(0)
    floor = jnp.where(bounds <= least + slack, bounds, -jnp.inf).max(0)
    return floor, jnp.where(bounds >= most - slack, bounds, jnp.inf).min(0)


def _extremes(values: Array) -> Array:
    return jax.lax.stop_gradient(jnp.stack([jnp.nanmin(values, 0), jnp.nanmax(values, 0)]))


def _successes(values: Array) -> Array:
    return jnp.sum(~jnp.isnan(values[:, 0]), dtype=values.dtype)


def _squares(errors: Array) -> Array:
    return jnp.sum(jnp.nan_to_num(errors) ** 2, 0)


def _root(square: Array) -> Array:
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)
