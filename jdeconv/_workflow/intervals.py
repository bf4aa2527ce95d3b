"""Bootstrap intervals for any statistic of a fit.

The spread comes from the percentiles of the refits. Resampling cannot see the bias of smoothing,
but a smaller sample is smoothed more. If the bias falls like n^(−rate), it is

    b = (the mean statistic of quarter samples − the statistic) / (4^rate − 1).

Near a sharp edge of the density, b can have the right size and the wrong sign. So both ends move
out by |b|.

The bias of a classical estimator falls too slowly for that. Its interval is widened to hold the one
that the same statistic has with a likelihood fit in its place.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import static
from jdeconv._base.status import Check, Result, Status, is_traced
from jdeconv._workflow.refits import Study
from jdeconv._workflow.resampling import Clusters, Replicates, quarters
from jdeconv._workflow.stand_in import RefusedError, Role, role

_QUARTERS, _FEWEST_TO_QUARTER = 16, 20


class Interval(Result):
    """What `interval` returns. It unpacks as `low, high`, which have the statistic's shape."""

    estimate: Any
    low: Any
    high: Any
    standard_error: Any
    #: The smoothing bias that the interval allows for. It is not taken off `estimate`.
    bias: Any
    #: How many refits failed and were left out, of how many in all.
    failed: Array
    refits: int = static()
    level: float = static()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.low, self.high))

    def _summary(self) -> list[str]:
        with np.printoptions(precision=4, threshold=6, edgeitems=2):
            estimate, low, high = (
                jax.tree.map(lambda values: str(np.asarray(values)[None])[1:-1], part)
                for part in (self.estimate, self.low, self.high)
            )
        ends = f"{100 * self.level:g}% from {low} to {high}"
        return [str(estimate), ends, f"{self.failed} of {self.refits} refits failed"]


class _Ends(NamedTuple):
    check: Check
    estimate: Array
    low: Array
    high: Array
    error: Array
    bias: Array


def interval(
    statistic: Callable[..., Any],
    *columns: Any,
    key: Array | None = None,
    level: float = 0.95,
    simultaneous: bool = False,
    refits: int | None = None,
    clusters: Any = None,
    weights: Any = None,
    replicate_weights: Any = None,
    replicate_scale: float | None = None,
    bias_rate: float | None = 0.5,
    batch_size: int | None = None,
) -> Interval:
    """A confidence interval for `statistic(*columns)`, from refitting it to resampled rows.

    Args:
        statistic: A function that `jax.vmap` can trace, from the columns to a number, an array or
            a pytree of them. All that it does is repeated, so let it estimate the error law too.
        columns: Arrays or tables with one row a subject, or an error law with one sd a row.
        key: The random key for the resamples.
        level: The probability that the interval should cover.
        simultaneous: Whether all entries are to be covered at once, as by a band around a curve.
        refits: The number of resamples. The default is 200, and more for a level above 0.95.
        clusters: A label for each row. Rows with the same label are drawn together.
        weights: Sampling weights, which reach the statistic as its keyword `weights`.
        replicate_weights: A survey's own replicates of `weights`, one a column, to use in place
            of resampling.
        replicate_scale: The factor of their summed squared deviations. By default it is read from
            the weights, which suits the bootstrap, the jackknife, BRR and Fay's method.
        bias_rate: The power of 1 / n at which the smoothing bias falls, or None to allow for none.
            Unless it is None, a classical estimator's interval also holds a likelihood fit's.
        batch_size: The number of refits that are vmapped at once.

    >>> import numpy as np, jdeconv as jd
    >>> w = np.random.default_rng(0).normal(size=1000)
    >>> low, high = jd.interval(lambda w: jd.density(w, jd.noise.Normal(sd=0.5)).cdf(0.0), w)
    >>> print(0.45 < low < 0.5 < high < 0.6)
    True
    """
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, but got {level}.")
    if bias_rate is not None and not bias_rate > 0:
        raise ValueError(f"bias_rate must be positive or None, but got {bias_rate}.")
    if replicate_weights is not None and (clusters is not None or refits or weights is None):
        raise TypeError("replicate_weights needs weights, and replaces clusters and refits.")
    study, count = Study(statistic, columns, weights, batch_size), _count(refits, level)
    draws, splits = jax.random.split(jax.random.key(0) if key is None else key)

    def ends(count: int, rate: float | None) -> _Ends:
        if replicate_weights is None:
            design = Clusters.of(clusters, study.rows)
            values = study.refit(design.samples(draws, count))
            spread = _percentiles(values, _tail(level, design.count))
        else:
            survey = Replicates.of(replicate_weights, weights, replicate_scale)
            values = study.refit(survey.samples())
            spread = _normal(values, survey.scale, _student(level, len(values) - 2), draws)
        bias = jnp.zeros_like(values[0])
        if rate is not None and study.rows >= _FEWEST_TO_QUARTER:
            smaller = study.refit(quarters(splits, study.rows, _QUARTERS))
            bias = _excess(smaller, values[0]) / (4**rate - 1)
        return _ends(values, *spread, bias, level, simultaneous)

    try:
        with role(Role.FIT if bias_rate is None else Role.REFUSE):
            found = ends(count, bias_rate)
    except RefusedError:
        with role(Role.FIT):
            found = ends(count, None)
        with role(Role.GIVE_WAY):
            found = _widened(found, ends(min(count, max(63, count // 4)), bias_rate))

    check, *fields = found
    if not is_traced(check):
        study.report(check)
    estimate, low, high, error, bias = (study.unravel(check.mask(field)) for field in fields)
    return Interval(check, estimate, low, high, error, bias, study.failed, study.made - 1, level)


def _count(refits: int | None, level: float) -> int:
    count = max(200, round(10 / (1 - level))) if refits is None else operator.index(refits)
    if count < 2:
        raise ValueError(f"refits must be 2 or more, but got {count}.")
    return count


def _tail(level: float, clusters: int) -> tuple[float, float]:
    """The tail probability that makes up for few clusters (Hesterberg 2014), and its z."""
    z = math.sqrt(clusters / (clusters - 1)) * _student(level, clusters - 1)
    return math.erfc(z / math.sqrt(2)) / 2, z


def _student(level: float, freedom: int) -> float:
    # Importing this would add a tenth to the time that `import jdeconv` takes.
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + level) / 2))


@jax.jit
def _percentiles(values: Array, tail: tuple[float, float]) -> tuple[Array, ...]:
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
def _normal(values: Array, scale: Array, t: float, key: Array) -> tuple[Array, ...]:
    """The same from survey replicates, which give only a covariance."""
    errors = values[1:] - values[0]
    errors = jnp.nan_to_num(errors) * jnp.sqrt(scale * len(errors) / _successes(errors))
    error = _root(_squares(errors))
    draws = matmul(jax.random.normal(key, (1000, len(errors)), errors.dtype), errors)
    return t * error, t * error, error, draws


@jax.jit
def _excess(smaller: Array, estimate: Array) -> Array:
    return jnp.nansum(smaller - estimate, 0) / jnp.maximum(_successes(smaller), 1)


@jax.jit(static_argnames="simultaneous")
def _ends(
    values: Array,
    down: Array,
    up: Array,
    error: Array,
    draws: Array,
    bias: Array,
    level: float,
    simultaneous: bool,
) -> _Ends:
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
    sound = jnp.isfinite(estimate).all() & (2 * failed <= count)
    check = Check.passed().require(sound, Status.REFITS_FAILED, failed, count)
    low, high = estimate - down - jnp.abs(bias), estimate + up + jnp.abs(bias)
    return _Ends(check, estimate, low, high, error, bias)


@jax.jit
def _widened(own: _Ends, other: _Ends) -> _Ends:
    return own._replace(
        check=own.check.then(other.check),
        low=jnp.minimum(own.low, other.low),
        high=jnp.maximum(own.high, other.high),
        bias=own.estimate - other.estimate + other.bias,
    )


def _successes(values: Array) -> Array:
    return jnp.sum(~jnp.isnan(values[:, 0]), dtype=values.dtype)


def _squares(errors: Array) -> Array:
    return jnp.sum(jnp.nan_to_num(errors) ** 2, 0)


def _root(square: Array) -> Array:
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)
