"""The means of Y in bins of W: a curve that rests on them alone, and tests of any other."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.linalg import orthonormal
from jdeconv._base.numerics import matmul, smoothstep
from jdeconv._likelihood.bins import spread
from jdeconv._likelihood.mesh import Mesh, straightened
from jdeconv._likelihood.responses import Responses
from jdeconv._summary.summary import Summary


def standardised(responses: Responses, expected: Array) -> Array:
    """Each bin's posterior mean of the basis and then its mean of Y, over the standard error."""
    counts = responses.counts + 1e-6
    means = responses.sums / counts
    squares = _within(responses.counts, responses.sums, responses.squares)
    # A bin's variance is drawn towards the average of them all.
    variances = (squares + 10 * squares.sum() / counts.sum()) / (counts + 10) + 1e-5
    return jnp.sqrt(counts / variances)[:, None] * jnp.column_stack([expected, means])


def moment_fit(data: Array, rows: Array) -> Array:
    """The regression of the last column on the others, which holds under any noise in Y.

    It is averaged over strengths of the penalty `rows`, by their evidence.
    """

    def under(strength: Array) -> tuple[Array, Array]:
        # The last row keeps the factor regular where Y is fitted exactly.
        prior = jnp.pad(strength * rows, ((0, 1), (0, 1))).at[-1, -1].set(1)
        frame = orthonormal(jnp.concatenate([data, prior]))[1]
        log_volume = jnp.log(jnp.abs(jnp.diag(frame)[:-1] * strength)).sum()
        return -frame[:-1, -1] / frame[-1, -1], log_volume - 0.5 / frame[-1, -1] ** 2

    fits, log_evidences = jax.lax.map(under, np.geomspace(3, 0.01, 8, dtype=rows.dtype))
    return matmul(jax.nn.softmax(log_evidences), fits)


def fits_means(data: Array, coefficients: Array, moments: Array) -> Array:
    """1 where a curve follows the means as well as the `moment_fit`, and 0 where far worse."""
    ours, least = (
        jnp.sum((matmul(data[:, :-1], curve) - data[:, -1]) ** 2)
        for curve in (coefficients, moments)
    )
    return _fading(ours - least, 4, 20)


def fits_table(observed: Array, expected: Array, bins: int) -> Array:
    """1 where the model of the noise fits the table, and 0 where it clearly does not."""
    observed, expected = (a.reshape(-1, bins, a.shape[1]).sum(0) for a in (observed, expected))
    # Pearson's statistic, damped in sparse cells. Rows are shared between cells, so it is about 0.2
    # under a true model.
    pearson = jnp.sum((observed - expected) ** 2 / (expected + 2))
    return _fading(pearson / jnp.sum(expected / (expected + 2)), 0.25, 0.65)


def is_smooth(responses: Responses) -> Array:
    """1 unless Y is piled up at an end, as at 0, which no model of smooth noise can follow."""
    return _fading(responses.piled, 0.1, 0.3)


def fine_sums(summary: Summary, fine: Mesh) -> Array:
    """Σ v and Σ vY in the density's bins, which are twice as many as the curve's."""
    assert summary.response is not None
    combs = jnp.stack([summary.comb.sum(1), summary.response.sum(1)], 1)
    combs *= summary.effective_size / summary.comb.sum()
    return spread(fine.position(straightened(summary)[1]), combs, fine.bins)


def fine_residuals(responses: Responses, sums: Array, means: Array) -> Array:
    """The excess of `fine_sums` over a curve's `means`, in standard deviations of Y."""
    rows, first, second = (
        part.reshape(-1, len(means) // 2 + 1).sum(0)
        for part in (responses.counts, responses.sums, responses.squares)
    )
    squares = _within(rows, first, second)
    # A bin's own variance would hide a spike, and the common one would take uneven noise for it.
    variances = (squares / (rows + 1e-6) + squares.sum() / rows.sum()) / 2 + 1e-4
    sd = responses.sd * jnp.sqrt(jnp.repeat(variances, 2)[:-1])
    return jnp.where(sd > 0, (sums[1] - sums[0] * means) / sd, 0)


def _within(counts: Array, sums: Array, squares: Array) -> Array:
    """Each bin's sum of squares about its own mean."""
    return jnp.maximum(squares - sums / (counts + 1e-6) * sums, 0)


def _fading(statistic: Array, low: float, high: float) -> Array:
    """1 below `low`, and 0 above `high` or for NaN."""
    return jnp.where(statistic < high, smoothstep((high - statistic) / (high - low)), 0)
