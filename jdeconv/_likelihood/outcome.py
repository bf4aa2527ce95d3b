"""The law of Y given X in `regression`, and the table of responses as evidence about it.

    Y* = g(x) + s(x) ε

ε is three normals side by side, with mean 0, a skew and tails. Y is Y*, held at an end of its range
where that end is piled. A share of the rows, smooth in x, may also be at the lowest value whatever
Y* is. That covers zeros, counts and shares, and for two values it is a probit model.
"""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm

from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._likelihood.responses import LEVELS, Responses

_SHARES = (0.25, 0.5, 0.25)


class Outcomes(Pytree):
    """Its values are g, log s, the log odds of that share, the skew and the tails, at each node."""

    responses: Responses
    #: The distribution of X in each representative row, before Y is seen.
    posteriors: Array
    #: The responses' `blur`, and their table after it.
    blur: Array
    table: Array

    @classmethod
    def of(cls, responses: Responses, joint: Array) -> Self:
        """`joint` is each representative row's likelihood times the masses of X."""
        blur = responses.blur()
        return cls(
            responses, joint / joint.sum(1, keepdims=True), blur, matmul(responses.table, blur)
        )

    @property
    def size(self) -> Array:
        return self.table.sum()

    @property
    def counts(self) -> Array:
        """The rows that each representative row stands for, kept above 0."""
        return jnp.abs(self.responses.moments[0]) + 1e-9

    @property
    def means(self) -> Array:
        return self.responses.moments[1] / self.counts

    def by_bin(self, values: Array) -> Array:
        """Sums over the representative rows that differ only in their error's size."""
        return jax.ops.segment_sum(values, self.responses.bin_of, self.posteriors.shape[1])

    def chances(self, values: Any) -> Array:
        """The probability of each column of the table, at each node."""
        low, high = self.responses.edges
        step, (means, roots, extra) = (high - low) / LEVELS, self._parts(values)
        levels = self.responses.columns[1:-1]
        heights = roots * np.array(_SHARES, step.dtype)[:, None] * (step / math.sqrt(2 * math.pi))
        z = roots[..., None] * (levels - means[..., None])
        within = jnp.sum(heights[..., None] * jnp.exp(-(z**2) / 2), 0)
        below, above = _mixed(norm.cdf(jnp.stack([low - means, means - high]) * roots))
        columns = [(below + extra / (1 - extra))[:, None], within, above[:, None]]
        return matmul((1 - extra[:, None]) * jnp.concatenate(columns, 1), self.blur)

    def mean(self, values: Array) -> Array:
        """E Y at each node."""
        (means, roots, extra), responses = self._parts(values), self.responses
        sides = np.array([1, -1], means.dtype)[:, None, None]
        z = sides * (responses.edges[:, None, None] - means) * roots
        moved = (responses.ends[:, None, None] - means) * norm.cdf(z) + sides * norm.pdf(z) / roots
        held = values[0] + jnp.where(responses.piled[:, None], _mixed(moved), 0).sum(0)
        return held + extra * (responses.ends[0] - held)

    def expected(self, values: Array) -> Array:
        """The probability of each column, for each representative row."""
        # One gross outlier in Y should not decide the shape of the noise.
        return matmul(self.posteriors, self.chances(values)) + 1e-6

    def misfit(self, values: Array) -> Array:
        table = self.table
        rough = jax.lax.stop_gradient((table + 1 / LEVELS) / (table.sum(1, keepdims=True) + 1))
        return -jnp.sum(table * jnp.log(self.expected(values) / rough))

    def information(self, values: Array, slopes: Array) -> Array:
        """Fisher's information, given the derivatives of the values along a last axis."""

        def along(direction: Array) -> Array:
            tangent = jnp.broadcast_to(direction[:, None], values.shape)
            return jax.jvp(self.chances, (values,), (tangent,))[1]

        # Neighbouring levels are merged, which halves the work and loses little.
        merge = np.eye(LEVELS // 2 + 2, dtype=values.dtype)[np.arange(1, LEVELS + 3) // 2]
        changes = matmul(jax.vmap(along)(jnp.eye(len(values), dtype=values.dtype)), merge)
        changes = jnp.einsum("pjl,pjk->jlk", changes, slopes, precision="highest")
        scores = jnp.tensordot(self.posteriors, changes, 1, precision="highest")
        weights = self.table.sum(1, keepdims=True) / matmul(self.expected(values), merge)
        scores = scores.reshape(weights.size, -1)
        return matmul(scores.T * weights.ravel(), scores)

    def _parts(self, values: Any) -> tuple[Array, Array, Array]:
        """The means and reciprocal sds of the three normals, and that share at the lowest Y."""
        g, log_scale, odds, skew, tails = values
        k = np.array([[-1], [0], [1]], g.dtype)
        scales = jnp.exp(log_scale + 0.7 * k * skew + (k**2 - 0.5) * tails)
        means = g - 0.15 * (scales[2] - scales[0]) + 0.6 * k * scales
        # Sharing Y between levels has added to its variance.
        step = jnp.diff(self.responses.edges)[0] / LEVELS
        extra = jnp.where(self.responses.piled[0] & ~self.responses.binary, jax.nn.sigmoid(odds), 0)
        return means, jax.lax.rsqrt((0.9 * scales) ** 2 + 0.4 * step**2), 0.9999 * extra


def _mixed(values: Array) -> Array:
    return jnp.sum(values * np.array(_SHARES, values.dtype)[:, None], -2)
