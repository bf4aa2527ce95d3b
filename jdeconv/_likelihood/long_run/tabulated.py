"""From a law of (X, η) to that of the long-run mean, as a table of its logarithm's density.

Over one narrow normal in X and one step in η, that logarithm is nearly linear, and so normal. The
same mixture of normals serves the population and each subject's posterior.
"""

import functools
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import fold_chunks
from jdeconv._base.containers import CHUNK
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._fits.density import Points
from jdeconv._likelihood.cubics import Cubics, between
from jdeconv._likelihood.log_density import Pieces
from jdeconv._likelihood.long_run.model import OVERLAP, Belief, Model
from jdeconv._likelihood.long_run.scale import Logarithm
from jdeconv._likelihood.long_run.table import Subject

# The nodes of a table, and how many sd they reach to each side.
_POPULATION, _SUBJECT = 384, 64
_REACH = {_POPULATION: 14.0, _SUBJECT: 9.0}
# Subjects are pooled by what their covariates add to X, and to η, on a grid of this size.
_POOLS = 12, 6


class Normals(NamedTuple):
    """A mixture, with weights up to a factor."""

    means: Array
    variances: Array
    log_weights: Array


class Tabulated(Pytree):
    """The log density of (s − mean) / sd at fixed nodes, where s is a `Logarithm` of the value."""

    mean: Array
    sd: Array
    logs: Array

    @classmethod
    def of(cls, mixture: Normals, size: int) -> Self:
        means, variances, log_weights = (part.ravel() for part in mixture)
        weights = jax.nn.softmax(log_weights)
        mean = jnp.sum(weights * means)
        variance = jnp.sum(weights * (variances + (means - mean) ** 2))
        nodes, steps = _nodes(size, means.dtype)
        means = (means - mean) * jax.lax.rsqrt(variance)
        # One that is narrower than this would fall between the nodes.
        least = (steps.min() / 2) ** 2 * (1 + means**2 / 4)
        variances = jnp.hypot(variances / variance, least)
        # Against a wide normal, the sum stays in range, and its floor adds nothing to a moment.
        exponents = nodes**2 / 4 - (nodes - means[:, None]) ** 2 * (0.5 / variances)[:, None]
        sums = matmul(weights * jax.lax.rsqrt(variances), jnp.exp(exponents))
        logs = jnp.log(sums + 1e-8) - nodes**2 / 4
        return cls(mean, jnp.sqrt(variance), logs).normalised()

    def normalised(self) -> Self:
        steps = _nodes(len(self.logs), self.logs.dtype)[1]
        return self.replace(logs=self.logs - jax.nn.logsumexp(self.logs + np.log(steps)))

    def quadrature(self) -> tuple[Array, Array]:
        """Points in s along the last axis, and weights that add up to 1."""
        nodes, steps = _nodes(self.logs.shape[-1], self.logs.dtype)
        # The outermost points have no weight to speak of, but their squares must not overflow.
        s = jnp.minimum(self.mean[..., None] + self.sd[..., None] * nodes, 25)
        return s, jnp.exp(self.logs) * steps

    def moments(self, logarithm: Logarithm) -> tuple[Array, Array]:
        s, weights = self.quadrature()
        changes = jnp.expm1(s - self.mean[..., None])
        change = jnp.sum(weights * changes, -1)
        variance = jnp.sum(weights * (changes - change[..., None]) ** 2, -1)
        mean = logarithm.inverse(self.mean + jnp.log1p(change))
        return mean, variance * (logarithm.reach * jnp.exp(self.mean)) ** 2

    def logpdf(self, logarithm: Logarithm, y: Points) -> Array:
        pieces, (s, z) = self._pieces(), self._located(logarithm, y)
        log = pieces.log(pieces.inside(z)) - s - jnp.log(self.sd * logarithm.reach)
        return jnp.where(jnp.abs(z) > pieces.high, -jnp.inf, log)

    def cdf(self, logarithm: Logarithm, y: Points) -> Array:
        return self._pieces().below(self._located(logarithm, y)[1])

    def sf(self, logarithm: Logarithm, y: Points) -> Array:
        return self._pieces().mirrored().below(-self._located(logarithm, y)[1])

    def quantile(self, logarithm: Logarithm, p: Array) -> Array:
        z = jnp.vectorize(self._pieces().quantile)(p)
        return jnp.where((p >= 0) & (p <= 1), logarithm.inverse(self.mean + self.sd * z), jnp.nan)

    def _located(self, logarithm: Logarithm, y: Points) -> tuple[Array, Array]:
        """s, and the same in the table's units, where a value that has none is beyond an end."""
        s, exists = logarithm(y)
        beyond = between(jax.lax.stop_gradient(y[0] - logarithm.centre) * jnp.inf, -99, 99)
        return s, jnp.where(exists, (s - self.mean) / self.sd, beyond.astype(s.dtype))

    def _pieces(self) -> Pieces:
        nodes = jnp.asarray(_nodes(len(self.logs), self.logs.dtype)[0])
        return Pieces(Cubics.through(nodes, self.logs), nodes[0], nodes[-1])


def of_subject(model: Model, shares: Array, subject: Subject, two_part: bool) -> Tabulated:
    """One subject's posterior. Without a second part, η does not matter, and one point serves."""
    belief = model.posterior(subject)
    if not two_part:
        merged = jax.nn.logsumexp(belief.log_weights, 1, keepdims=True)
        belief = belief._replace(eta=belief.eta[:1], log_weights=merged)
    return Tabulated.of(_normals(model, shares, belief, np.zeros((2, 2), shares.dtype)), _SUBJECT)


def of_population(
    model: Model, shares: Array, covariates: Array | None, weights: Array
) -> Tabulated:
    """The distribution over subjects with these covariates and weights."""
    if covariates is None:
        pools = (np.full((1, *shape), shape == (), shares.dtype) for shape in ((), (2,), (2, 2)))
        return of_pools(model, shares, *pools)
    return of_pools(model, shares, *_pooled(matmul(covariates, model.slopes), weights))


def of_pools(model: Model, shares: Array, *pools: Any) -> Tabulated:
    """The same from each pool's weight, and the mean and covariance of what it adds to X and η."""
    belief = model.population()

    def pool(weight: Array, mean: Array, covariance: Array) -> Normals:
        moved = Belief(belief.x + mean[0], belief.x_sd, belief.eta + mean[1], belief.log_weights)
        mixture = _normals(model, shares, moved, covariance)
        return mixture._replace(log_weights=mixture.log_weights + jnp.log(weight))

    return Tabulated.of(jax.vmap(pool)(*pools), _POPULATION)


def _normals(model: Model, shares: Array, belief: Belief, covariance: Any) -> Normals:
    """The law of the logarithm, if a normal pair of this covariance is added to X and η."""
    x, x_sd, eta, log_weights = belief
    # The points in η are widened until they overlap, and drawn together to keep their variance.
    weights, blur = (
        jax.nn.softmax(jax.nn.logsumexp(log_weights, 0)),
        (OVERLAP * model.eta_step) ** 2,
    )
    mean = jnp.sum(weights * eta)
    variance = jnp.sum(weights * (eta - mean) ** 2) + blur / 100
    kept = variance / (variance + blur)
    eta = mean + jnp.sqrt(kept) * (eta - mean)
    x_sd, eta_sd = jnp.sqrt(x_sd**2 + covariance[0, 0]), jnp.sqrt(kept * blur + covariance[1, 1])

    # Four corners, one sd each way, have the first two moments of each cell.
    sides = np.array([[-1], [1]], x.dtype)
    corners = (x + sides * x_sd).ravel(), (eta + sides * eta_sd).ravel()
    s = model.log_long_run_mean(*corners, shares).reshape(2, len(x), 2, len(eta))
    lean = (covariance[0, 1] / (x_sd * eta_sd))[:, None]
    cell = [(s[i, :, j], (1 + (-1) ** (i + j) * lean) / 4) for i in (0, 1) for j in (0, 1)]
    means = sum(share * value for value, share in cell)
    variances = sum(share * (value - means) ** 2 for value, share in cell)
    return Normals(jnp.asarray(means), jnp.asarray(variances), log_weights)


def _pooled(effects: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The weight, mean and covariance of each of a grid of overlapping pools of pairs."""
    low, high = (
        side * jnp.where(weights[:, None] > 0, side * effects, 0).max(0) for side in (-1, 1)
    )

    def visit(rows: tuple[Array, Array], _: int) -> Array:
        pairs, weights = rows
        places = (pairs - low) / (high - low + 1e-6) * (np.array(_POOLS, pairs.dtype) - 1)
        first, second = (
            jax.nn.softmax(-((place[:, None] - np.arange(size, dtype=place.dtype)) ** 2))
            for place, size in zip(places.T, _POOLS, strict=True)
        )
        shares = (first[:, :, None] * second[:, None]).reshape(len(pairs), math.prod(_POOLS))
        terms = jnp.pad(pairs, ((0, 0), (1, 0)), constant_values=1)
        return matmul(shares.T * weights, (terms[:, :, None] * terms[:, None]).reshape(-1, 9))

    sums = fold_chunks(visit, (effects, weights / weights.sum()), CHUNK).reshape(-1, 3, 3)
    weight = sums[:, 0, 0] + 1e-12
    mean, squares = sums[:, 0, 1:] / weight[:, None], sums[:, 1:, 1:] / weight[:, None, None]
    # Rounding must not make a variance negative.
    lift = 1 + 8 * jnp.finfo(mean.dtype).eps * np.eye(2, dtype=mean.dtype)
    return weight, mean, lift * squares - mean[:, :, None] * mean[:, None]


@functools.cache
def _nodes(size: int, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """Nodes that thin out in the tails, and the length that each stands for."""
    end = math.asinh(_REACH[size] / 2)
    even, step = np.linspace(-end, end, size, retstep=True)
    return (2 * np.sinh(even)).astype(dtype), (2 * np.cosh(even) * step).astype(dtype)
