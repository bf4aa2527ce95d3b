"""Regression on the means of Y alone, which holds whatever the shape of its noise.

    E(Y | W) = E(g(X) | W)

It gives the likelihood fit its start. It also guards that fit, which is more precise, but which a
wrong shape for the noise would bias.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.linalg import orthonormal, whitening
from jdeconv._base.numerics import matmul
from jdeconv._likelihood.mesh import COARSE
from jdeconv._likelihood.outcome import Outcomes

_LOG_VARIANCES = np.arange(-8.0, 21.0, 2.0)


class MeanFit(NamedTuple):
    """The means are normal about design @ θ, and penalty @ θ ~ N(0, v I), for a v on a grid."""

    theta: Array
    log_variance: Array
    #: g at the nodes, and its posterior variance there.
    curve: Array
    variance: Array
    #: 1 / the standard error of each mean.
    roots: Array

    @classmethod
    def of(
        cls, outcomes: Outcomes, design: Array, penalty: Array, fixed: Array, tuned: Any
    ) -> Self:
        """The rows of the prior that are `fixed` have variance 1, whatever v is."""
        roots, dtype = _roots(outcomes), design.dtype
        # A finer spline can be rougher: the third derivative's variance goes as the sixth power.
        grid = (_LOG_VARIANCES + 6 * np.log((len(design) - 1) / COARSE)).astype(dtype)
        middle = float(grid.mean())
        seen = jnp.concatenate([roots[:, None] * matmul(outcomes.posteriors, design), fixed])
        y = jnp.pad(roots * outcomes.means, (0, len(fixed)))
        # In this frame, float32 can factor the system for every v.
        columns, frame = orthonormal(jnp.concatenate([seen, penalty * float(np.exp(-middle / 2))]))
        seen, held, design = columns[: len(y)], columns[len(y) :], matmul(design, frame)
        lift = 1 + 16 * jnp.finfo(dtype).eps * jnp.eye(len(frame), dtype=dtype)
        information, stiffness, pull = matmul(seen.T, seen), matmul(held.T, held), matmul(y, seen)

        def under(log_v: Array) -> tuple[Array, Array, Array]:
            strength = jnp.exp(middle - log_v)
            root = whitening(lift * (information + strength * stiffness))
            a = matmul(matmul(root, pull), root)
            misfit = jnp.sum((y - matmul(seen, a)) ** 2) + strength * jnp.sum(matmul(held, a) ** 2)
            volume = jnp.log(jnp.diag(root)).sum() - (len(a) - len(fixed)) * log_v / 2
            return a, jnp.sum(matmul(design, root.T) ** 2, 1), volume - misfit / 2

        fits, variances, log_marginals = jax.lax.map(under, grid)
        weights = jax.nn.softmax(
            log_marginals + grid / 10 * jnp.polyval(tuned["variance"], grid / 10)
        )
        a, variance = matmul(weights, fits), matmul(weights, variances)
        return cls(matmul(frame, a), matmul(weights, grid), matmul(design, a), variance, roots)

    def misfit(self, outcomes: Outcomes, curve: Array) -> Array:
        """The χ² of the bins' means. It is 0.5 a bin under the true curve, and 1 in a resample."""
        errors = outcomes.means - matmul(outcomes.posteriors, curve)
        sums, precisions, counts = map(
            outcomes.by_bin, (self.roots**2 * errors, self.roots**2, outcomes.counts)
        )
        return jnp.sum(sums**2 / (precisions + 1e-12) * counts / (counts + 2))

    def doubt(self, outcomes: Outcomes, values: Array, masses: Array, tuned: Any) -> Array:
        """From 0 to 1, how far the data speak against the likelihood fit, and for this one.

        They do so if it is farther from this curve than chance allows (as in Hausman's test), if
        its model misses the table, and if it misses the means. Bias matters more as rows grow.
        """
        curve, table = outcomes.mean(values), outcomes.by_bin(outcomes.table)
        expected = outcomes.by_bin(outcomes.expected(values) * outcomes.counts[:, None])
        distance = matmul(masses, (curve - self.curve) ** 2) / matmul(masses, self.variance)
        # Pearson's statistic, damped in sparse cells. Sharing rows makes it 0.2 under a true model.
        cells = jnp.sum(expected / (expected + 2))
        pearson = jnp.sum((table - expected) ** 2 / (expected + 2)) / cells
        rejected = jax.nn.softplus((pearson - 0.22) * jnp.sqrt(cells))
        missed = jax.nn.softplus(
            self.misfit(outcomes, curve) - self.misfit(outcomes, self.curve) - 4
        )
        doubts = *jnp.log1p(jnp.stack([distance, rejected, missed])), jnp.log(outcomes.size / 500)
        odds = matmul(tuned["guard"], jnp.stack([jnp.ones_like(cells), *doubts]))
        return jnp.where(outcomes.responses.binary, 0, jax.nn.sigmoid(odds))


def _roots(outcomes: Outcomes) -> Array:
    """A mean's own variance would be tied to its error, so it takes that of the rows near it."""
    (_, sums, squares), counts = outcomes.responses.moments, outcomes.counts
    # A bin's mean takes up about half a row, and all of a row that is alone.
    rows = outcomes.by_bin(counts)[outcomes.responses.bin_of]
    rows = jnp.minimum(rows, 1e4)
    parts = jnp.stack(
        [squares - sums / counts * sums, counts * rows**4 / (rows**4 + rows**3 / 2 + 3)], 1
    )
    within, freedom = parts.sum(0)
    overall = (jnp.abs(within) + 1) / (freedom + 1)
    within, freedom = matmul(outcomes.posteriors, matmul(outcomes.posteriors.T, parts)).T
    return jnp.sqrt(counts * (freedom + 20) / (jnp.abs(within) + 20 * overall))
