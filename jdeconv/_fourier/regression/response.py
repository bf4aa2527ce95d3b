"""What every regression estimator does with y, and with a curve that may be flat."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.compilation import compiled
from jdeconv._base.status import Status
from jdeconv._laws.noise import Noise
from jdeconv._optim.criterion import Criterion
from jdeconv._optim.tune import Tuned, minimise
from jdeconv._rows.rows import Chunk, Rows, column_y, given_y, make_rows
from jdeconv._summary.summary import Summary


def paired_sample(w: Any, y: Any, noise: Noise, weights: Any) -> Rows:
    """The rows, with y near 0, so that float32 sums of it lose nothing to its offset."""
    sample = make_rows(w, noise, weights, given_y(y))
    y, y_offset = _recentred(sample)
    return sample.replace(y=y, y_offset=y_offset)


@compiled(lightly=True)
def _recentred(sample: Rows) -> tuple[Array, Array]:
    def totals(rows: Chunk) -> Array:
        usable = rows.present & jnp.isfinite(column_y(rows))
        return jnp.stack([jnp.where(usable, x, 0).sum() for x in (column_y(rows), 1)])

    total, count = jax.lax.stop_gradient(sample).fold(totals).astype(sample.dtype)
    # A short mantissa makes the shift exact for whole numbers, so that a risk stays within [0, 1].
    centre = jax.lax.reduce_precision(total / jnp.maximum(count, 1), 8, 10)
    return column_y(sample) - centre, sample.y_offset + centre


def centred_response(summary: Summary) -> tuple[Array, Array]:
    """The mean of y, and the comb of y less that mean."""
    assert summary.response is not None
    mean = summary.response.sum() / summary.comb.sum()
    return mean, summary.response - mean * summary.comb


def response_variance(sample: Rows) -> Array:
    """The weighted variance of y."""
    rows = weighted_rows(sample)
    y = column_y(rows)
    return jnp.sum(rows.weights * (y - jnp.sum(rows.weights * y)) ** 2)


def weighted_rows(sample: Rows) -> Chunk:
    """Every row at once, with absent ones cleared and weights that add up to 1."""
    rows = sample.rows()
    rows = rows.keep(rows.present)
    weights = rows.weights / jax.lax.stop_gradient(rows.weights.max())
    return rows.replace(weights=weights / weights.sum())


def response_range(sample: Rows) -> Array:
    """The least and the greatest y, between which any conditional mean lies."""
    rows = sample.rows()
    return extremes(column_y(rows), rows.present)


def extremes(values: Array, present: Array) -> Array:
    """The least and the greatest of the values that are present."""
    low, high = (jnp.where(present, values, end) for end in (jnp.inf, -jnp.inf))
    return jnp.stack([low.min(), high.max()])


def minimum_or_widest(criterion: Criterion) -> Tuned:
    """The minimum, or the upper bound if the criterion is still falling there.

    A flat or straight curve is best fitted with the widest bandwidth, and is no failure.
    """
    tuned = minimise(criterion)
    first, last = tuned.scan_values[0], tuned.scan_values[-1]
    widest = (tuned.status == Status.AT_EDGE) & ~(first < last)
    return tuned.replace(
        check=criterion.check.then(tuned.check.only_if(~widest)),
        bandwidth=jnp.where(widest, criterion.bounds[1], tuned.bandwidth),
    )
