"""What the data leave unknown about a density, from which its `draws` are made.

    k ~ model_weights,    θ ~ N(θ̂_k, frame_k frame_k'),    δ = (θ − θ̂_k)' ∇ log m̂_k
    masses ∝ m̂_k exp(2 asinh(δ / 2))

This is Laplace's approximation to the posterior, within each model that the fit averages. Taken to
first order, a draw stays on any curved ridge of the likelihood. And where there are no rows the
density may be far lower than the fit but not far higher, so masses grow only as δ².
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import map_points
from jdeconv._base.containers import whole
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._likelihood.dependence.trend import Move, Trend
from jdeconv._likelihood.laplace import Prior
from jdeconv._likelihood.log_density import Pieces

_MOST_DRAWS, _AT_ONCE, _PAIRS_AVERAGED, _ROWS = 100_000, 250, 64, 64


class Models(Pytree):
    """Fitted models of one family, along the first axis of the arrays."""

    #: It has no penalty or start.
    family: Prior
    theta: Array
    frame: Array
    #: The masses of the rows that each model does not explain.
    strays: Array

    def masses(self, k: Array, z: Array) -> Array:
        """Those of the k-th, for θ − θ̂ = frame @ z."""
        k, size = jnp.clip(k, 0, len(self.theta) - 1), self.theta.shape[1]
        # A lone model's frame is not copied for each draw.
        theta, frame = (x[k if len(x) > 1 else 0] for x in (self.theta, self.frame))
        values, change = jax.jvp(self.family.values, (theta,), (matmul(frame, z[:size]),))
        masses = (values + 1e-20) * damped(change / (values + 1e-20))
        return masses / masses.sum() + self.strays[k]


class Population(Pytree):
    """A trend's uncertainty, and rows of covariates that stand for so many in the sample."""

    #: A root of the covariance of the trend's coefficients.
    frame: Array
    rows: Array
    size: Array
    #: The null log odds at the mean covariates, less those of E.
    odds: Array

    @classmethod
    def of(cls, trend: Trend, frame: Array, columns: Array, weights: Array, *rest: Array) -> Self:
        """The rows are at even steps of the trend's shift."""
        order = jnp.argsort(trend.at(columns).shift)
        levels = (np.arange(_ROWS, dtype=weights.dtype) + 0.5) / _ROWS * weights.sum()
        chosen = jnp.searchsorted(jnp.cumsum(weights[order]), levels, method="compare_all")
        return cls(frame, columns[order[jnp.minimum(chosen, len(order) - 1)]], *rest)

    def drawn(self, trend: Trend, z: Array) -> Trend:
        change = matmul(self.frame, z[: self.frame.shape[1]]).reshape(trend.coefficients.shape)
        return trend.replace(coefficients=trend.coefficients + change)


class Uncertainty(Pytree):
    """The models of X, or of E if there is a trend, as masses at these nodes."""

    nodes: Array
    widths: Array
    models: tuple[Models, ...]
    population: Population | None = None

    @property
    def size(self) -> int:
        """The most parameters in a model."""
        return self.models[0].theta.shape[1]

    def masses(self, k: Array, z: Array) -> Array:
        """Those of the k-th of all the models, for standard normal z."""
        first, masses = 0, jnp.zeros_like(self.models[0].strays[0])
        for family in self.models:
            masses = jnp.where(k >= first, family.masses(k - first, z), masses)
            first += len(family.theta)
        return masses


def damped(change: Array) -> Array:
    """exp(change) where that is small, and its square or inverse square where it is large."""
    return jnp.exp(2 * jnp.arcsinh(change / 2))


def checked_count(count: Any) -> int:
    return whole(count, "count", 1, _MOST_DRAWS)


def drawn(fit: Any, key: Array, count: int) -> Any:
    """A stack of fits, each from one model and one θ."""
    known, population = fit.uncertainty, fit.uncertainty.population
    more = 0 if population is None else population.frame.shape[1] + _ROWS
    z = jax.random.normal(key, (count, 1 + known.size), known.nodes.dtype)
    # With a key of their own, these leave the rest as it is in a fit that has no trend.
    others = jax.random.normal(jax.random.fold_in(key, 1), (count, more), z.dtype)
    below = jnp.cumsum(fit.model_weights)[:-1] / fit.model_weights.sum()
    chosen = jnp.sum(jax.scipy.special.ndtr(z[:, :1]) >= below, 1)

    def one(draw: tuple[Array, Array, Array]) -> Any:
        k, z, others = draw
        found = with_masses(fit, known.masses(k, z))
        if population is None:
            return found
        trend = population.drawn(fit.conditional.trend, others)
        # The sample's own covariates are a random few.
        weights = jnp.exp(others[-_ROWS:] * jax.lax.rsqrt(population.size / _ROWS + 2))
        return _over_rows(fit, found.conditional.replace(trend=trend), weights)

    return map_points(one, (chosen, z[:, 1:], others), _AT_ONCE if more else 4 * _AT_ONCE)


def predictive(fit: Any, reach: float) -> Any:
    """The mean of the draws, with their spread times `reach`. It is the prior of a further X."""
    known, population = fit.uncertainty, fit.uncertainty.population
    size = max(known.size, population.frame.shape[1] if population else 0)
    z = np.random.default_rng(0).normal(size=(_PAIRS_AVERAGED, size))
    z = (np.vstack([z, -z]) / np.sqrt(np.mean(z**2, 0))).astype(known.nodes.dtype)
    each = jax.vmap(jax.vmap(known.masses, (None, 0)), (0, None))
    masses = each(jnp.arange(len(fit.model_weights)), reach * z).mean(1)
    found = with_masses(fit, matmul(fit.model_weights, masses))
    if population is None:
        return found

    def error(z: Array, row: Array) -> Move:
        """How far the trend may be out at this row, in the units of E."""
        fitted = fit.conditional.trend.at(row)
        move = population.drawn(fit.conditional.trend, z).at(row)
        shift = (move.shift - fitted.shift) * jnp.exp(-fitted.log_scale)
        return Move(shift, move.log_scale - fitted.log_scale, 0 * shift)

    moves = jax.vmap(error)(z, jnp.tile(population.rows, (len(z) // _ROWS, 1)))
    pieces, _ = found.conditional.mixed(moves, jnp.ones_like(moves.shift), known.nodes)
    return _over_rows(fit, found.conditional.replace(pieces=pieces), jnp.ones_like(z[:_ROWS, 0]))


def with_masses(fit: Any, masses: Array) -> Any:
    """The fit with these masses at the nodes, and last at its point. It has no uncertainty."""
    known, conditional = fit.uncertainty, fit.conditional
    rest, ends = masses[: len(known.nodes)], (fit.pieces.low, fit.pieces.high)
    pieces = Pieces.through(known.nodes, jnp.log(rest / known.widths), *ends)
    point = fit.point and fit.point._replace(log_odds=jnp.log(masses[-1] / rest.sum()))
    if conditional:
        odds = known.population.odds if known.population else 0
        log_odds = point.log_odds + odds if point else conditional.log_odds
        conditional = conditional.replace(pieces=pieces, log_odds=log_odds)
    return fit.replace(pieces=pieces, point=point, conditional=conditional, uncertainty=None)


def _over_rows(fit: Any, conditional: Any, weights: Array) -> Any:
    """The fit of the whole population, changed as this `conditional` changes that of a few rows."""
    rows, nodes = fit.uncertainty.population.rows, fit.pieces.nodes
    new, new_odds = conditional.mixed_logs(conditional.at(rows), weights, nodes)
    even = jnp.ones_like(weights)
    old, old_odds = fit.conditional.mixed_logs(fit.conditional.at(rows), even, nodes)
    # The few rows leave stretches that only the whole sample fills.
    logs = fit.pieces.log(nodes)
    after, before = (jnp.logaddexp(part, logs - 4) for part in (new, old))
    pieces = Pieces.through(nodes, logs + after - before, fit.pieces.low, fit.pieces.high)
    point = fit.point and fit.point._replace(log_odds=fit.point.log_odds + new_odds - old_odds)
    return fit.replace(pieces=pieces, point=point, conditional=conditional, uncertainty=None)
