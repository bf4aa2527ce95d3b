"""The ends of an interval, from the values of the refits.

The spread comes from the percentiles of the refits. Resampling cannot see the bias of smoothing,
but a smaller sample is smoothed more. If the bias falls like n^(−rate), it is

    b = (the mean statistic of quarter samples − the statistic) / (4^rate − 1).

Near a sharp edge of the density, b can have the right size and the wrong sign. So both ends move
out by |b|.

The bias of a classical estimator falls too slowly for that. Its interval is widened to hold the one
that the same statistic has with a likelihood fit in its place.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar, cast

import jax
import numpy as np

from jdeconv._base.numerics import matmul
from jdeconv._base.tracing import untransformed
from jdeconv._workflow.chance import namespace

F = TypeVar("F", bound=Callable[..., Any])

# Where shares, percentages, correlations and positive quantities end.
_NATURAL_BOUNDS = np.array([-np.inf, -1, 0, 1, 100, np.inf], np.float32)
_NORMAL_DRAWS = 1999


class Student(NamedTuple):
    """Student's critical value at a level, for a standard error with this `freedom`."""

    level: Any
    freedom: Any
    t: Any
    #: By how much an ordinary bootstrap of few clusters falls short of the standard error.
    expansion: Any
    #: The tail probability that makes up for that (Hesterberg 2014).
    tail: Any

    @classmethod
    def of(cls, level: float, freedom: int, refits: int) -> Self:
        """For a design with this `freedom`. Few refits leave less."""
        # Importing this would add a tenth to the time that `import jdeconv` takes.
        from scipy.special import ndtr, stdtrit

        least, expansion = min(freedom, refits - 1), (1 + 1 / freedom) ** 0.5
        t, exact = stdtrit([least, freedom], (1 + level) / 2)
        return cls(*map(float, (level, least, t, expansion, ndtr(-expansion * exact))))


class Spread(NamedTuple):
    """The distances to the ends, and the standard error."""

    down: Any
    up: Any
    error: Any
    #: One row a refit. Their cross-products are proportional to the covariance.
    deviations: Any
    student: Student


class Ends(NamedTuple):
    sound: Any
    estimate: Any
    low: Any
    high: Any
    error: Any
    bias: Any
    #: The least and the greatest value of any refit.
    extremes: Any


def _anywhere(function: F) -> F:
    """NumPy in a plain call, which then compiles nothing, and else one program."""
    jitted = jax.jit(function)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if not untransformed():
            return jitted(*arguments)
        with np.errstate(all="ignore"):
            return function(*arguments)

    return cast(F, call)


@_anywhere
def percentiles(values: Any, student: Student) -> Spread:
    """From an ordinary bootstrap. The first row of `values` is the estimate."""
    xp, errors = namespace(), values[1:] - values[0]
    count = _successes(errors)
    centre = xp.nansum(errors, 0) / count
    deviations = xp.nan_to_num(errors - centre)
    error = _root((deviations**2).sum(0) / (count - 1))
    low, high = _quantile(errors, student.tail), _quantile(errors, 1 - student.tail)
    # A tail beyond the last refit is taken to be normal.
    beyond, reach = (count + 1) * student.tail < 1, student.expansion * student.t * error
    low = xp.where(beyond, xp.minimum(low, centre - reach), low)
    high = xp.where(beyond, xp.maximum(high, centre + reach), high)
    down, up = xp.where(low < 0, -low, 0), xp.where(high > 0, high, 0)
    return Spread(down, up, error, deviations, student)


@_anywhere
def normal(values: Any, scales: Any, centred: Any, student: Student) -> Spread:
    """From a survey's replicates, which give only a covariance."""
    xp, errors = namespace(), values[1:] - values[0]
    count = xp.maximum(_successes(errors), 1)
    errors = errors - xp.where(centred, xp.nansum(errors, 0) / count, 0)
    scales = xp.asarray(scales * len(errors) / count, errors.dtype).reshape(-1, 1)
    errors = xp.nan_to_num(errors) * xp.sqrt(scales)
    error = _root((errors**2).sum(0))
    return Spread(student.t * error, student.t * error, error, errors, student)


@_anywhere
def banded(spread: Spread) -> Spread:
    """Ends that hold all entries at once: wider by the ratio of the two critical values."""
    xp, (down, up, error, deviations, student) = namespace(), spread
    scores = xp.abs(_normal_draws(deviations))
    each = _quantile(scores, student.level)
    scores = scores / xp.where(each > 0, each, 1)
    ratio = xp.maximum(_quantile(scores.max(1, keepdims=True), student.level), 1)
    # That ratio is of normal values, z, and Student's follows log(1 + t² / freedom) ∝ z².
    t = xp.sqrt(student.freedom * xp.expm1(ratio**2 * xp.log1p(student.t**2 / student.freedom)))
    # A skewed entry keeps its long side. Among many short sides, some are so by chance.
    down, up = (t * xp.maximum(side / student.t, error) for side in (down, up))
    return spread._replace(down=down, up=up)


def _normal_draws(deviations: Any) -> Any:
    """Draws with their covariance. Very many rows are first added up, with random signs."""
    xp, rng, (count, size) = namespace(), np.random.default_rng(0), deviations.shape
    signed = deviations * rng.choice([-1, 1], (count, 1)).astype(deviations.dtype)
    rows = min(count, _NORMAL_DRAWS)
    folded = xp.pad(signed, ((0, -count % rows), (0, 0))).reshape(-1, rows, size).sum(0)
    normals = rng.normal(size=(_NORMAL_DRAWS, rows)).astype(deviations.dtype)
    return normals @ folded if xp is np else matmul(normals, folded)


@_anywhere
def excess(smaller: Any, estimate: Any) -> Any:
    xp = namespace()
    return xp.nansum(smaller - estimate, 0) / xp.maximum(_successes(smaller), 1)


@_anywhere
def around(values: Any, spread: Spread, bias: Any) -> Ends:
    xp, estimate = namespace(), values[0]
    sound = xp.isfinite(estimate + spread.up).all()
    sound &= 2 * _successes(values[1:]) >= len(values) - 1
    low, high = estimate - spread.down - xp.abs(bias), estimate + spread.up + xp.abs(bias)
    return Ends(sound, estimate, low, high, spread.error, bias, _extremes(values))


@_anywhere
def widened(own: Ends, other: Ends) -> Ends:
    xp = namespace()
    return own._replace(
        sound=own.sound & other.sound,
        low=xp.minimum(own.low, other.low),
        high=xp.maximum(own.high, other.high),
        bias=own.estimate - other.estimate + other.bias,
        extremes=_extremes(xp.concatenate([own.extremes, other.extremes])),
    )


@_anywhere
def bounded(found: Ends, probes: Any) -> Ends:
    xp = namespace()
    floor, ceiling = _bounds(_extremes(xp.concatenate([found.extremes, probes])))
    enough = 4 * xp.isfinite(probes).any(1).sum() >= len(probes)
    low = xp.where(enough & (found.low < floor), xp.minimum(floor, found.estimate), found.low)
    high = xp.where(
        enough & (found.high > ceiling), xp.maximum(ceiling, found.estimate), found.high
    )
    return found._replace(low=low, high=high)


def passes_a_bound(found: Ends) -> bool:
    floor, ceiling = _bounds(found.extremes)
    return bool(np.any((found.low < floor) | (found.high > ceiling)))


def _bounds(extremes: Any) -> tuple[Any, Any]:
    """The nearest natural bounds that hold these values, but for their rounding error."""
    xp, (least, most), bounds = namespace(), extremes, _NATURAL_BOUNDS[:, None]
    slack = 1e-6 * xp.abs(extremes).max(0)
    floor = xp.where(bounds <= least + slack, bounds, -np.inf).max(0)
    return floor, xp.where(bounds >= most - slack, bounds, np.inf).min(0)


def _quantile(values: Any, p: Any) -> Any:
    """That of each column's successes. The k-th of B has k / (B + 1) below it on average."""
    xp, count = namespace(), _successes(values)
    rank = xp.clip((count + 1) * p - 1, 0, xp.maximum(count - 1, 0))
    ordered, share = xp.sort(values, 0), rank - xp.floor(rank)
    lower, upper = ordered[xp.floor(rank).astype(int)], ordered[xp.ceil(rank).astype(int)]
    return lower + share * (upper - lower)


def _extremes(values: Any) -> Any:
    xp = namespace()
    sound = ~xp.isnan(values)
    return xp.stack(
        [values.min(0, initial=np.inf, where=sound), values.max(0, initial=-np.inf, where=sound)]
    )


def _successes(values: Any) -> Any:
    return (values[:, 0] == values[:, 0]).sum(dtype=values.dtype)


def _root(square: Any) -> Any:
    xp = namespace()
    return xp.where(square > 0, xp.sqrt(xp.where(square > 0, square, 1)), 0)
