"""Fitting a prior to evidence, with the marginal likelihood in Laplace's approximation.

    rows @ θ ~ N(centre, exp(bumps @ u)),    u ~ N(0, I)

θ is set at its posterior mode. Each row of the penalty has a log variance of its own, and u climbs
the marginal likelihood by Fisher scoring.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.linalg import orthonormal, whitening
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree, static
from jdeconv._likelihood.newton import Objective, minimum

# A penalty on so few parameters is not stiff, and needs no frame to start in.
_FEW = 16


class Penalty(Pytree):
    """The law of θ above. u is first `u`, and is revised between so many `stages`."""

    rows: Array
    centre: Any
    #: log |det rows|, which is needed only to compare priors.
    log_det: Any = 0.0
    bumps: Any = None
    u: Any = None
    stages: int = static(default=1)


class Prior(Pytree):
    """A model with parameters θ, which gives the values that some evidence judges."""

    penalty: Penalty
    #: The θ from which the search starts.
    start: Array

    def values(self, theta: Array) -> Array:
        """For a distribution of X, the masses at the nodes. Their total should be free.

        By default they are θ itself, for evidence that holds the whole model.
        """
        return theta

    def __call__(self, theta: Array, move: Array) -> Array:
        """`values` at θ + move. A linear model can keep the digits of a small move."""
        return self.values(theta + move)

    def bare(self) -> Self:
        """All that `values` needs."""
        return self.replace(penalty=None, start=None)


class Mode(NamedTuple):
    """A fitted prior."""

    theta: Array
    #: A root of the posterior covariance of θ, and its log determinant.
    frame: Array
    log_volume: Array
    #: The information that the data have about θ, in that frame.
    information: Array
    log_marginal: Array
    #: 1 or 0.
    converged: Array

    @property
    def freedom(self) -> Array:
        """The effective number of parameters."""
        return jnp.trace(self.information)

    def widened(self, extra: float) -> Array:
        """The frame, 1 + `extra` times as long where the penalty decides, and as it is where the
        data do. That allows for the doubt about a penalty that was itself learnt."""
        return self.frame + extra * (self.frame - matmul(self.frame, self.information))


def laplace(prior: Prior, evidence: Any) -> Mode:
    """The fit. `evidence` has a `size` in rows, and the `misfit` and `information` of values.

    A fixed number of stages keeps the result a smooth function of the data.
    """
    penalty, first = prior.penalty, _guess(*jax.lax.stop_gradient((prior, evidence)))
    if penalty.bumps is None:
        return _mode(prior, evidence, jnp.ones_like(penalty.rows[:, 0]), first)[0]

    def stage(state: tuple[Mode, Array], count: Array) -> tuple[tuple[Mode, Array], None]:
        last, u = state
        scales = jnp.exp(-matmul(penalty.bumps, u) / 2)
        found, residuals, spread = _mode(prior, evidence, scales, last)
        # The covariance of the scaled rows before the data, less that after.
        learnt = _projection(scales[:, None] * penalty.rows) - matmul(spread, spread.T)
        move, log_volume = _scoring_step(penalty.bumps, u, residuals**2, learnt)
        log_marginal = found.log_marginal + log_volume - jnp.sum(u**2) / 2
        # With tens of millions of rows, a still weaker penalty can be lost in the rounding of their
        # information. The stage before then stands: it is the mode under a slightly stiffer one.
        usable = jnp.isfinite(log_marginal) | (count == 0)
        revised = found._replace(log_marginal=log_marginal), u + move
        return jax.tree.map(lambda new, old: jnp.where(usable, new, old), revised, state), None

    return jax.lax.scan(stage, (first, penalty.u), jnp.arange(penalty.stages))[0][0]


def _guess(prior: Prior, evidence: Any) -> Mode:
    """A frame in which to start, taking the rows to inform all parameters alike."""
    theta = prior.start
    evenly = jnp.sqrt(evidence.size / len(theta)) * jnp.eye(len(theta), dtype=theta.dtype)
    if len(theta) <= _FEW:
        zero = jnp.zeros_like(theta[0])
        return Mode(theta, jnp.eye(len(theta), dtype=theta.dtype), zero, evenly**2, zero, zero + 1)
    columns, frame = orthonormal(jnp.concatenate([prior.penalty.rows, evenly]))
    root, log_volume = columns[-len(theta) :], jnp.log(jnp.abs(jnp.diag(frame))).sum()
    return Mode(theta, frame, log_volume, matmul(root.T, root), log_volume, 1 + 0 * log_volume)


def _mode(prior: Prior, evidence: Any, scales: Array, last: Mode) -> tuple[Mode, Array, Array]:
    """The fit with the penalty's rows scaled, their residuals, and their posterior spread."""
    theta, frame, log_volume, information, _, converged = jax.lax.stop_gradient(last)
    penalty = prior.penalty
    residuals = scales * (matmul(penalty.rows, theta) - penalty.centre)
    rows = scales[:, None] * matmul(penalty.rows, frame)
    objective = Objective(prior, evidence, theta, frame, residuals, rows)
    a, value, information, found = minimum(objective, information)

    root = objective.whitening(information)
    log_volume += jnp.log(jnp.diag(root)).sum()
    mode = Mode(
        theta + matmul(frame, a),
        matmul(frame, root.T),
        log_volume,
        matmul(matmul(root, information), root.T),
        log_volume + penalty.log_det + jnp.log(scales).sum() - value,
        converged * found,
    )
    return mode, residuals + matmul(rows, a), matmul(rows, root.T)


def _scoring_step(bumps: Array, u: Array, squares: Array, learnt: Array) -> tuple[Array, Array]:
    """The next move of u, and the log of its posterior volume."""
    share = jnp.diag(learnt)
    slope = matmul((squares - share) / 2, bumps) - u
    # The diagonal damps the step where the data have little to say.
    curvature = learnt**2 / 2 + jnp.diag(0.03 * (squares + share))
    root = whitening(jnp.eye(len(u), dtype=u.dtype) + matmul(bumps.T, matmul(curvature, bumps)))
    move = matmul(matmul(root, slope), root)
    # The scores hold only so far, so a long step is shortened, smoothly.
    move /= (1 + jnp.mean((matmul(bumps, move) / 2.5) ** 4)) ** 0.25
    return move, jnp.log(jnp.diag(root)).sum()


def _projection(rows: Array) -> Array:
    """The projection onto the columns of `rows`."""
    if rows.shape[0] == rows.shape[1]:
        return jnp.eye(len(rows), dtype=rows.dtype)
    columns = orthonormal(rows)[0]
    return matmul(columns, columns.T)
