"""The ridge γ, by five-fold held-out likelihood.

    criterion(γ) = −(1/n) Σ log (f̂₋ᵢ ∗ η)(Wᵢ) + guard(γ),

where f̂₋ᵢ is solved afresh without the fold of row i. The likelihood hardly changes with γ once γ
is small, while f̂ gets ever rougher, so its plain maximiser is now and then far too small. The
guard, 0.0035 n^(3/4) K(0) / γ, charges for that roughness. It has no units, and its constant and
power were set by simulation, from n = 100 to a million.
"""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.status import Status
from jdeconv._fits.spline import Spline
from jdeconv._fourier.weighted.problem import WeightsProblem
from jdeconv._optim.criterion import Criterion
from jdeconv._optim.simplex import solve

FOLDS = 5
_GUARD = 0.0035
# The search starts where the guard is this many units of total log-likelihood.
_STRONGEST_GUARD = 30.0
# It ends where γ / n² is this many times K(0), and the weights have all but stopped moving.
_CEILING = 3.0
_KNOTS = 20
# A held-out outlier counts as if f̂ ∗ η were this share of a kernel's peak, and not 0.
_LEAST_DENSITY = 1e-5


class RidgeCrossValidation(Criterion):
    """Minus the mean held-out log-likelihood, plus the guard.

    The likelihood has a kink wherever a weight reaches 0. It is therefore computed at twenty
    ridges and joined by a cubic spline in log γ, which is smooth enough to descend and to
    differentiate through. Beyond `bounds` the spline is held constant.
    """

    #: Minus the mean held-out log-likelihood of the ordinary KDE, and the change that γ makes.
    baseline: Array
    change: Spline
    size: Array

    points: ClassVar[int] = 48
    constrained: ClassVar[bool] = True

    def value(self, h: Array) -> Array:
        low, high = self.bounds
        # The last term turns the criterion upwards at the ceiling, so that a minimum exists.
        guard = _STRONGEST_GUARD / self.size * (low / h) + jnp.minimum(h / high, 100) ** 6
        return self.baseline + (self.change(jnp.log(h / low)) + guard)


def assign_folds(key: Array | None, present: Array) -> Array:
    """A random fold for each row. Absent rows do not change the others' folds."""
    key = jax.random.key(0) if key is None else key
    draws = (jax.random.bits(key, present.shape, jnp.uint32) % FOLDS).astype(jnp.int32)
    place = jnp.cumsum(present, dtype=jnp.int32) - 1
    # The first rows go to different folds, so that no fold ever holds them all.
    return jnp.where(place < FOLDS, place, draws[jnp.maximum(place, 0)])


@jax.jit
def cross_validation(problem: WeightsProblem) -> RidgeCrossValidation:
    """Solve every fold along the ridges, from the largest down, each start warmed by the last."""
    n, dtype = problem.size, problem.mass.dtype
    peak = (2 * math.pi) ** (-problem.dimensions / 2) / problem.unit
    low, high = _GUARD / _STRONGEST_GUARD * peak * n**1.75, _CEILING * peak * n**2
    width = jnp.log(high / low) / (_KNOTS - 1)
    ridges = low * jnp.exp(width * np.arange(_KNOTS, dtype=dtype))

    def one_fold(fold: Array) -> tuple[Array, Array, Array]:
        kept = (jnp.arange(FOLDS) != fold).astype(dtype)
        share = jnp.sum(kept * problem.mass.sum(1))
        program = problem.program(kept / share)
        metric = program.metric(problem.rank)

        def squared_density(p: Array) -> tuple[Array, Array]:
            held, density, top = problem.held_out(p, fold)
            return held, density**2 + (_LEAST_DENSITY * top) ** 2

        held, ordinary = squared_density(program.mass)

        def at_ridge(start: Array, ridge: Array) -> tuple[Array, tuple[Array, Array]]:
            penalty = problem.check.mask(ridge * problem.unit / (share * n) ** 2)
            solution = solve(program, penalty, metric, start)
            # Ratios keep the digits that a difference of two large sums would lose.
            gain = jnp.sum(held * jnp.log(squared_density(solution.probabilities)[1] / ordinary))
            return solution.ratio, (-gain / 2, solution.converged)

        start = jnp.ones_like(program.mass)
        _, path = jax.lax.scan(at_ridge, start, ridges, reverse=True)
        return -jnp.sum(held * jnp.log(ordinary)) / 2, *path

    baselines, changes, converged = jax.vmap(one_fold)(jnp.arange(FOLDS))
    check = problem.check.require(converged.all(), Status.NOT_CONVERGED)
    baseline = baselines.sum() + jnp.log(problem.unit)
    return RidgeCrossValidation(check, (low, high), baseline, _through(changes.sum(0), width), n)


def _through(values: Array, width: Array) -> Spline:
    """A cubic spline that follows equally spaced values to fourth order.

    Each coefficient uses three values only. Exact interpolation would carry ripples from the steep
    end of the likelihood into the flat end, where the minimum is.
    """
    extended = jnp.pad(values, 2, mode="reflect", reflect_type="odd")
    coefficients = extended[1:-1] - jnp.diff(extended, 2) / 6
    return Spline(coefficients, jnp.zeros_like(width), width, 4)
