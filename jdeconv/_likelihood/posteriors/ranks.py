"""Intervals for the rows' ranks, from their posteriors alone.

Given X_i = x, the rank is 1 + Σ_j [X_j < x], which has mean 1 + Σ F_j(x) and variance
Σ F_j (1 − F_j). Both sums are steps along one sorted list of all rows' quantiles.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri


def levels_for(rows: int) -> np.ndarray:
    """The probabilities of the quantiles that stand for each row, in a column."""
    count = 2 ** int(np.clip(20 - np.log2(rows), 3, 8))
    return (np.arange(count)[:, None] + 0.5) / count


@jax.jit
def rank_interval(quantiles: Array, ends: tuple[Array, Array], level: Array) -> tuple[Array, Array]:
    """From the `quantiles` at those levels, and the `ends` of each row's interval for X.

    Rows that tie, as at a point mass, span all the ranks that they share.
    """
    count, rows = quantiles.shape
    changes = jnp.broadcast_to((1 - 2 * levels_for(rows)) / count, quantiles.shape)
    pooled, changes = jax.lax.sort_key_val(quantiles.ravel(), changes.ravel().astype(level.dtype))
    variances = jnp.cumsum(jnp.pad(changes, (1, 0)))

    def rank(x: Array, side: str) -> tuple[Array, Array]:
        """The mean and variance, without the row's own share."""
        passed = jnp.searchsorted(pooled, x, side)
        own = jnp.mean(quantiles < x if side == "left" else quantiles <= x, 0, level.dtype)
        return 1 + passed / count - own, jax.nn.relu(variances[passed] - own * (1 - own))

    (low, below), (high, above) = rank(ends[0], "left"), rank(ends[1], "right")
    median = quantiles[count // 2]
    middle = jnp.clip((rank(median, "left")[0] + rank(median, "right")[0]) / 2, low, high)
    z = ndtri((1 + level) / 2)
    low = middle - jnp.sqrt((middle - low) ** 2 + jnp.where(below > 1e-4, z**2 * below, 0))
    high = middle + jnp.sqrt((high - middle) ** 2 + jnp.where(above > 1e-4, z**2 * above, 0))
    failed = jnp.isnan(pooled[-1])
    low, high = (jnp.where(failed, jnp.nan, jnp.round(x).clip(1, rows)) for x in (low, high))
    return low, high
