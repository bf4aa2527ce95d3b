"""The trend that best explains the rows, if E is a mixture of three normals on the link's scale.

Each covariate's line, and its curve about that line, has a learnt variance in each part of the
move. So a covariate acts only as far as the marginal likelihood supports it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import fold_chunks
from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree, static
from jdeconv._base.roots import with_slope
from jdeconv._likelihood.cubics import Cubics, between
from jdeconv._likelihood.dependence.trend import KNOTS, Link, Trend, move_of
from jdeconv._likelihood.evidence import STRAYS
from jdeconv._likelihood.laplace import Penalty, Prior, laplace
from jdeconv._likelihood.mesh import Mesh

#: The groups that are visited at a time.
CHUNK = 256
# The priors of the shape: its centre, log scale and null log odds, and then each normal's offset,
# log sd and log share.
_MEANS = np.array([0, -0.3, 0, -0.7, 0.7, 0, -0.5, -0.5, 0.2, 0, 0, 0])
_SDS = np.array([1, 1.5, 4, 1, 1, 1, 0.7, 0.7, 0.7, 1, 1, 1])
# A coefficient's sd is about the first, and its log variance is learnt with the second as its sd.
_SMALL, _DOUBT, _STAGES = 0.1, 2.5, 4


class Mixture(Pytree):
    """The three normals as masses at the nodes of a mesh, and then the point mass if any."""

    link: Link
    #: The log of each node's width, against its place, both on the link's scale.
    log_widths: Cubics
    widths: Array
    point: bool = static()

    @classmethod
    def on(cls, mesh: Mesh, link: Link, point: bool) -> Self:
        t, slopes = with_slope(link, mesh.inner_nodes)
        widths = slopes * mesh.widths
        return cls(link, Cubics.through(t, jnp.log(widths)), widths, point)

    def masses(self, shape: Array, sums: Array) -> Array:
        (centre, log_scale, odds), (offsets, log_sds, logits) = shape[:3], shape[3:].reshape(3, 3)
        move, t = move_of(sums), self.log_widths.edges
        means = self.link.stretched(move, centre + jnp.exp(log_scale) * offsets)
        # A narrower normal would fall between the nodes.
        least = 0.4 * jnp.exp(2 * self.log_widths(between(means, t[0], t[-1])))
        roots = jax.lax.rsqrt(jnp.exp(2 * (log_scale + log_sds + move.log_scale)) + least)
        peaks = jax.nn.softmax(logits) * roots
        heights = sum(peaks[k] * jnp.exp(-((roots[k] * (t - means[k])) ** 2) / 2) for k in range(3))
        masses = self.widths * heights + 1e-12
        if not self.point:
            return masses / masses.sum()
        odds += move.log_odds
        return jnp.append(masses * (jax.nn.sigmoid(-odds) / masses.sum()), jax.nn.sigmoid(odds))


class Group(NamedTuple):
    """Rows that share their covariates. A group may be one row."""

    design: Array
    weights: Array
    #: Each row's likelihood, unless all groups have the same rows under other weights.
    likelihood: Array | None
    #: The chance at each node that a row is recorded, unless it always is.
    chances: Array | None


class Groups(Pytree):
    """Evidence whose values are the mixture's shape, and then the trend's coefficients."""

    mixture: Mixture
    groups: Group
    shared: Any
    cost: Array

    @property
    def size(self) -> Array:
        return self.groups.weights.sum()

    def misfit(self, values: Array) -> Array:
        def visit(group: Group, logs: Any, shape: Array, sums: Array) -> Array:
            return -jnp.sum(group.weights * jax.vmap(logs, (0, None, 0))(group, shape, sums))

        return self._total(visit, values)

    def information(self, values: Array, slopes: Array) -> Array:
        """The sum of the rows' squared scores."""
        derivative = jax.jacrev if self.shared is None else jax.jacfwd

        def visit(group: Group, logs: Any, shape: Array, sums: Array) -> Array:
            by_shape, by_sums = jax.vmap(derivative(logs, (1, 2)), (0, None, 0))(group, shape, sums)
            by_trend = group.design[:, None, :, None] * by_sums[:, :, None]
            scores = jnp.concatenate([by_shape, by_trend.reshape(*group.weights.shape, -1)], 2)
            scores = scores.reshape(-1, len(values))
            return matmul(scores.T * group.weights.ravel(), scores)

        return matmul(slopes.T, matmul(self._total(visit, values), slopes))

    def least_squares(self) -> tuple[Array, Array, Array]:
        """The rows' own estimates on the design: their mean, log residual sd and slopes."""
        t, (design, weights, likelihood, _) = self.mixture.log_widths.edges, self.groups
        likelihood = self.shared if likelihood is None else likelihood
        powers = matmul(likelihood[..., : len(t)], jnp.stack([t**0, t, t**2], 1))
        mean, square = (powers[..., k] / (powers[..., 0] + 1e-30) for k in (1, 2))
        weights /= 1 + jnp.abs(square - mean**2) + (mean / 10) ** 2
        design = jnp.column_stack([jnp.ones_like(design[:, 0]), design])
        information = matmul(design.T * weights.sum(1), design)
        root = whitening(information + jnp.diag(1 + 1e-4 * jnp.diag(information)))
        line = matmul(matmul(root, matmul(jnp.sum(weights * mean, 1), design)), root)
        squares = jnp.sum(weights * (mean - matmul(design, line)[:, None]) ** 2)
        return line[0], jnp.log((squares + 1) / weights.sum()) / 2, line[1:]

    def _total(self, visit: Callable[..., Array], values: Array) -> Array:
        shape, coefficients = _parts(values)
        strays, cost = STRAYS / self.size, self.cost / self.size

        def logs(group: Group, shape: Array, sums: Array) -> Array:
            masses = self.mixture.masses(shape, sums) + strays
            if group.likelihood is None:
                marginal = matmul(self.shared, masses)
            else:
                marginal = jnp.sum(group.likelihood * masses, 1)
            recorded = 1 if group.chances is None else jnp.sum(group.chances * masses) + 1e-12
            return jnp.log((marginal + 1e-20) / recorded) - jnp.sum(cost * masses)

        def chunk(group: Group, _: Any) -> Array:
            return visit(group, logs, shape, matmul(group.design, coefficients))

        return fold_chunks(chunk, self.groups, CHUNK)


class _Itself(Prior):
    def values(self, theta: Array) -> Array:
        return theta


def fitted_trend(trend: Trend, groups: Groups) -> tuple[Array, Array, Array]:
    """The mixture's shape, the coefficients, and whether the search converged."""
    dtype, owners = trend.means.dtype, trend.owners
    blocks = np.append(owners, np.repeat(owners[trend.curved] + owners[-1] + 1, len(KNOTS)))
    _, blocks = np.unique(3 * blocks[:, None] + np.arange(3), return_inverse=True)
    bumps = np.pad(_DOUBT * np.eye(blocks.max() + 1)[blocks.ravel()], ((len(_SDS), 0), (0, 0)))
    means = jnp.asarray(np.pad(_MEANS, (0, blocks.size)), dtype)
    sds, bumps = np.append(_SDS, [_SMALL] * blocks.size).astype(dtype), bumps.astype(dtype)
    centre, log_scale, slopes = groups.least_squares()
    start = means.at[:2].set(jnp.stack([centre, log_scale])).at[len(_SDS) :: 3].set(slopes)
    # The search starts loose, because a penalty is slow to relax over what it has flattened.
    u = jnp.log(12 + matmul((start / sds) ** 2, bumps) / bumps.sum(0)) / _DOUBT
    penalty = Penalty(jnp.diag(1 / sds), means / sds, 0.0, bumps, u, _STAGES)
    mode = laplace(_Itself(penalty, start), groups)
    return *_parts(mode.theta), mode.converged > 0


def _parts(values: Array) -> tuple[Array, Array]:
    return values[: len(_SDS)], values[len(_SDS) :].reshape(-1, 3)
