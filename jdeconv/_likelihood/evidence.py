"""What the rows say about X, in a size that does not depend on their number.

    log-likelihood = Σ_r weights_r log Σ_j likelihood_rj m_j − Σ log P(a row is recorded | m)

for masses m at the nodes of a mesh. Each representative row r stands for rows that differ little.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree, static

#: The rows that each node is given whatever the model says, so that one outlier cannot bend it.
STRAYS = 1e-4


class Sizes(Pytree):
    """The `log_size` of each representative row's error, or of its exposure or trials."""

    name: str = static()
    floor: Array
    values: Array
    #: The lowest log size of any row, and the highest.
    ends: Array
    #: A few log sizes in rising order, and the share that each has of each representative row.
    knots: Array
    membership: Any
    #: For an additive error, the rows at each level of sd and in each bin.
    table: Any = None


def log_size(size: Array, floor: Any) -> Array:
    """The logarithm, but finite for an exact row."""
    return jnp.log(jnp.hypot(jnp.minimum(size, 1e30), floor))


class Evidence(Pytree):
    """Representative rows, whose weights add up to the effective sample size."""

    weights: Array
    #: Of shape (rows, nodes), each row up to a factor.
    likelihood: Array
    #: Unless every row is recorded: shares of the rows, and the chance at each node that they are.
    selection: tuple[Array, Array] | None
    #: The cost of a unit of mass at each node. It keeps mass that no row can place near the rows.
    cost: Array
    sizes: Sizes | None = None

    @classmethod
    def of(cls, weights: Array, likelihood: Array, selection: Any = None, cost: Any = 0.0) -> Self:
        """A row that no node can explain then says nothing."""
        likelihood = jnp.maximum(likelihood, 0) + 1e-12
        evidence = cls(
            jnp.maximum(weights, 0), likelihood, selection, jnp.asarray(cost, weights.dtype)
        )
        # Near the fit each row's term is then near 0, and float32 can add up millions of them.
        fixed = jax.lax.stop_gradient(evidence)
        marginal = fixed.marginal(fixed.rough(4))
        return evidence.replace(likelihood=evidence.likelihood / marginal[:, None])

    def rough(self, steps: int) -> Array:
        """The masses after so many steps of EM from equal ones."""
        even = jnp.ones_like(self.likelihood[0])
        return jax.lax.fori_loop(0, steps, lambda _, m: self.imputed(m) / self.size, even)

    @property
    def size(self) -> Array:
        return self.weights.sum()

    def marginal(self, masses: Array) -> Array:
        """The likelihood of each row."""
        return matmul(self.likelihood, masses + STRAYS / self.size)

    @jax.jit
    def misfit(self, masses: Array) -> Array:
        """Minus the log-likelihood, plus a term that is least where the masses add up to 1."""
        total, logs = masses.sum(), jnp.log(self.marginal(masses))
        if self.selection is not None:
            shares, chances = self.selection
            logs -= matmul(shares, jnp.log(matmul(chances, masses + STRAYS / self.size) / total))
        return matmul(self.weights, total - 1 - logs) + jnp.sum(self.cost * masses)

    def imputed(self, masses: Array) -> Array:
        """How many of the rows have their X at each node, by Bayes's rule."""
        return self.pull(masses) * (masses + STRAYS / self.size)

    def squares(self, masses: Array) -> Array:
        """The variance of `imputed`, if the rows were Poisson."""
        return matmul(self.weights / self.marginal(masses) ** 2, self.likelihood**2) * masses**2

    def pull(self, masses: Array) -> Array:
        """The rows that each node would get for a unit of mass."""
        return matmul(self.weights / self.marginal(masses), self.likelihood)

    def expected(self, masses: Array) -> Array:
        """How many of the recorded rows should have their X at each node."""
        if self.selection is None:
            return self.size * masses
        shares, chances = self.selection
        return self.size * masses * matmul(shares / (matmul(chances, masses) + 1e-12), chances)

    @jax.jit
    def information(self, masses: Array, slopes: Array) -> Array:
        """The sum of the squared scores, given the masses' derivatives along a last axis."""
        scores = matmul(self.likelihood, slopes) / self.marginal(masses)[:, None]
        floored = masses + STRAYS / self.size
        expected = self.expected(floored) + 1e-12
        if self.selection is not None:
            scores += matmul(1 / masses.sum() - expected / (self.size * floored), slopes)
        # No score shows mass where there are no rows, so that curvature is added.
        unmet = (
            jax.nn.relu(1 - self.imputed(masses) / expected) ** 3 * expected + self.cost * masses
        )
        scores = jnp.concatenate([scores, slopes / floored[:, None]])
        return matmul(scores.T * jnp.concatenate([self.weights, unmet]), scores)
