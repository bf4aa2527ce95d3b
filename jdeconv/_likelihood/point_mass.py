"""A share of X at one exact value, such as the effects that are null.

The point is one more column of the evidence, and one more parameter of any prior.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from jdeconv._base.numerics import matmul, smoothstep
from jdeconv._fits.density import Points
from jdeconv._likelihood.evidence import Evidence
from jdeconv._likelihood.laplace import Prior

#: The data cannot tell nulls from very small effects. So many imagined rows, known to be null,
#: settle the doubt on the safe side, as in Stephens (2017). Set by `empirical_bayes --develop`.
KNOWN_NULLS = 2.0
_LOG_ODDS_SD = 4.0


class PointMass(NamedTuple):
    """Its place in the data's units, and the log odds that X is there."""

    at: Points
    log_odds: Array

    @property
    def value(self) -> Array:
        return self.at[0].astype(self.log_odds.dtype)

    def reached(self, x: Points) -> Array:
        """Whether x is at the point or above it."""
        return x[0] >= self.value

    def moments(self, log_odds: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Those of X, from the moments of the rest of it."""
        null, rest = jax.nn.sigmoid(log_odds), jax.nn.sigmoid(-log_odds)
        distance = mean - self.value
        mixed = jnp.where(null < 0.5, mean - null * distance, self.value + rest * distance)
        return mixed, rest * (variance + null * distance**2)

    def quantile(self, p: Array, null: Array, below: Array, of_the_rest: Any) -> Array:
        """That of X, from the quantile function of the rest, and its share `below` the point."""
        start, rest = (1 - null) * below, jnp.maximum(1 - null, 1e-15)
        lower, upper = p < start, p > start + null
        x = of_the_rest(jnp.where(lower | upper, (p - upper * null) / rest, 0.5).clip(0, 1))
        return jnp.where(lower | upper, x, self.value)


class WithPointMass(Prior):
    """Another prior, and last the log odds of the point."""

    rest: Prior

    @classmethod
    def of(cls, rest: Prior) -> Self:
        penalty = rest.penalty
        penalty = penalty.replace(
            rows=block_diag(penalty.rows, np.array(1 / _LOG_ODDS_SD, rest.start.dtype)),
            centre=jnp.pad(penalty.centre, (0, 1)),
            bumps=None if penalty.bumps is None else jnp.pad(penalty.bumps, ((0, 1), (0, 0))),
        )
        return cls(penalty, jnp.pad(rest.start, (0, 1)), rest.bare())

    def values(self, theta: Array) -> Array:
        masses, odds = self.rest.values(theta[:-1]), theta[-1]
        return jnp.append(masses * jax.nn.sigmoid(-odds), masses.sum() * jax.nn.sigmoid(odds))


def with_point(evidence: Evidence, nodes: Array, point: Array) -> Evidence:
    """The evidence with a last column for the point, by cubic interpolation between the nodes."""
    first = jnp.clip(jnp.sum(nodes < point) - 2, 0, len(nodes) - 4)
    near, other = jax.lax.dynamic_slice_in_dim(nodes, first, 4), ~np.eye(4, dtype=bool)
    # A point on a bound lies just outside the nodes. No row is near one that is farther out.
    step = (near[3] - near[0]) / 3
    held = jnp.clip(point, nodes[0] - step, nodes[-1] + step)
    factors = (held - near) / jnp.where(other, near[:, None] - near, 1)
    taps = jnp.where(other, factors, 1).prod(1) * smoothstep(1 - jnp.abs(point - held) / step)

    def extended(values: Array) -> Array:
        at_point = matmul(jax.lax.dynamic_slice_in_dim(values, first, 4, 1), taps)
        return jnp.column_stack([values, jnp.maximum(at_point, 0) + 1e-12])

    selection = evidence.selection and (evidence.selection[0], extended(evidence.selection[1]))
    cost = jnp.pad(jnp.broadcast_to(evidence.cost, nodes.shape), (0, 1))
    return evidence.replace(
        likelihood=extended(evidence.likelihood), selection=selection, cost=cost
    )


def with_known_nulls(evidence: Evidence) -> Evidence:
    """Evidence that has a column for the point, with a row for the imagined nulls."""
    row = jnp.zeros_like(evidence.likelihood[0]).at[-1].set(1)
    weights = jnp.append(evidence.weights, KNOWN_NULLS)
    return evidence.replace(weights=weights, likelihood=jnp.vstack([evidence.likelihood, row]))
