"""The trend that best explains the rows, if E is a mixture of three normals on the link's scale.

Each covariate's line, and its curve about that line, has a learnt variance in each part of the
move. So a covariate acts only as far as the marginal likelihood supports it.
"""

import functools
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
        bells, peaks, null = self._bells(shape, sums)
        masses = jnp.sum(peaks[:, None] * bells, 0) * self.widths
        return jnp.append(masses, null) if self.point else masses

    def mean(self, shape: Array, sums: Array, table: Array) -> Array:
        """`table @ masses`, through products with a matrix, which XLA runs three times as fast."""
        bells, peaks, null = self._bells(shape, sums)
        rest = matmul(bells * table[: len(self.widths)], self.widths)
        return jnp.sum(peaks * rest) + null * table[-1]

    def _bells(self, shape: Array, sums: Array) -> tuple[Array, Array, Any]:
        """The three curves at the nodes, the heights that they are given, and the null share."""
        means, variances, shares, odds = self._normals(shape, sums)
        # A narrower normal would fall between the nodes.
        roots = jax.lax.rsqrt(2 * (variances + self.grain(means)))
        bells = jnp.exp(-((roots[:, None] * (self.log_widths.edges - means[:, None])) ** 2)) + 1e-12
        null, peaks = jax.nn.sigmoid(odds) if self.point else 0, shares * roots
        return bells, peaks * (1 - null) / jnp.sum(peaks * matmul(bells, self.widths)), null

    def marginal(self, shape: Array, sums: Array, row: "NormalRow") -> Array:
        """The density of a row's w on the link's scale, which needs no nodes."""
        means, variances, shares, odds = self._normals(shape, sums)
        roots = jax.lax.rsqrt(variances + row.variance + 1e-12)
        rest = jnp.sum(shares * roots * jnp.exp(-((roots * (row.centre - means)) ** 2) / 2))
        if not self.point:
            return rest
        return jax.nn.sigmoid(-odds) * rest + jax.nn.sigmoid(odds) * row.at_point

    def grain(self, t: Array) -> Array:
        """The least variance that the nodes near t can show."""
        ends = self.log_widths.edges[np.array([0, -1])]
        return 0.4 * jnp.exp(2 * self.log_widths(between(t, *ends)))

    def _normals(self, shape: Array, sums: Array) -> tuple[Array, ...]:
        """Their means, variances and shares after a move, and the null log odds."""
        (centre, log_scale, odds), (offsets, log_sds, logits) = shape[:3], shape[3:].reshape(3, 3)
        move = move_of(sums)
        means = self.link.stretched(move, centre + jnp.exp(log_scale) * offsets)
        variances = jnp.exp(2 * (log_scale + log_sds + move.log_scale))
        return means, variances, jax.nn.softmax(logits), odds + move.log_odds


class NormalRow(NamedTuple):
    """A row whose likelihood is normal on the link's scale. Densities lack the factor 1 / √2π."""

    centre: Array
    variance: Array
    at_point: Array

    @classmethod
    def of(cls, mixture: Mixture, centre: Array, sd: Array, point: Any) -> Self:
        """All three are in the mesh's units."""
        link = mixture.link
        variance = (sd / link.spread) ** 2 + mixture.grain(link(centre)) / 4
        distance = 0 * centre if point is None else link(centre) - link(point)
        return cls(link(centre), variance, jnp.exp(-(distance**2) / variance / 2) / variance**0.5)


class Group(NamedTuple):
    """Rows that share their covariates. A group may be one row."""

    design: Array
    weights: Array
    #: Each row's likelihood, at the nodes or as a `NormalRow`. It is None if all groups have the
    #: same rows under other weights.
    likelihood: Any
    #: The chance at each node that a row is recorded, unless it always is.
    chances: Array | None


class Groups(Pytree):
    """Evidence whose values are the mixture's shape, and then the trend's coefficients."""

    mixture: Mixture
    groups: Group
    shared: Any
    cost: Array
    #: Whether a limit hides part of the mesh. If not, mass has no cost.
    hidden: bool = static(default=False)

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
        if isinstance(likelihood, NormalRow):
            mean, variance = likelihood.centre[:, None], likelihood.variance[:, None]
        else:
            likelihood = self.shared if likelihood is None else likelihood
            powers = matmul(likelihood[..., : len(t)], jnp.stack([t**0, t, t**2], 1))
            mean, square = (powers[..., k] / (powers[..., 0] + 1e-30) for k in (1, 2))
            variance = jnp.abs(square - mean**2)
        weights /= 1 + variance + (mean / 10) ** 2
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
            if isinstance(row := group.likelihood, NormalRow):
                return jnp.log(self.mixture.marginal(shape, sums, row) + 10 * strays)[None]
            mean = functools.partial(self.mixture.mean, shape, sums)
            if row is None:
                marginal = matmul(self.shared, self.mixture.masses(shape, sums) + strays)
            else:
                marginal = mean(row[0]) + strays * matmul(row, jnp.ones_like(row[0]))
            recorded = 1 if group.chances is None else mean(group.chances) + 1e-12
            return jnp.log((marginal + 1e-20) / recorded) - (mean(cost) if self.hidden else 0)

        def chunk(group: Group, _: Any) -> Array:
            return visit(group, logs, shape, matmul(group.design, coefficients))

        light = isinstance(self.groups.likelihood, NormalRow)
        return fold_chunks(chunk, self.groups, 16 * CHUNK if light else CHUNK)


def fitted_trend(trend: Trend, groups: Groups) -> tuple[Array, ...]:
    """The mixture's shape, the coefficients, a root of their covariance, and convergence."""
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
    mode = laplace(Prior(penalty, start), groups)
    # The frame is upper triangular, so its corner holds all of their covariance.
    return *_parts(mode.theta), mode.frame[len(_SDS) :, len(_SDS) :], mode.converged > 0


def _parts(values: Array) -> tuple[Array, Array]:
    return values[: len(_SDS)], values[len(_SDS) :].reshape(-1, 3)
