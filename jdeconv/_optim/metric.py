"""A low-rank metric for a kernel program, and the projection onto the simplex in it.

A smoothing kernel has a few large eigenvalues and many tiny ones, so plain projected gradient
needs thousands of steps. Measured in ``factor' factor + slack``, the program is nearly round.
Inner products are weighted by ``mass`` throughout, so that an atom of mass 0 is absent.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jdeconv._base.linalg import newton_step
from jdeconv._base.numerics import matmul

_POWER_STEPS = 6
_NEWTON_STEPS = 30
_STEP_LENGTHS = (0.0, *(4.0**k for k in range(-7, 1)))


class Metric(NamedTuple):
    """A kernel matrix Q is within ``slack`` of ``factor' factor``, in the operator norm."""

    factor: Array
    slack: Array


def norm(x: Array, mass: Array) -> Array:
    """The root mean square of ``x`` under ``mass``."""
    return jnp.sqrt(jnp.sum(mass * x**2))


def low_rank(
    column: Callable[[Array], Array],
    product: Callable[[Array], Array],
    diagonal: Array,
    mass: Array,
    rank: int,
) -> Metric:
    """Pivoted Cholesky factor of a stationary kernel matrix, given its columns and products."""
    rounding = 8 * jnp.finfo(mass.dtype).eps * diagonal

    def add_pivot(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        factor, left = state
        j = jnp.argmax(jnp.where(left > 4 * rounding, mass * left, 0))
        rest = column(j) - matmul(factor[:, j], factor)
        row = jnp.where(rest[j] > 4 * rounding, rest * lax.rsqrt(rest[j]), 0)
        return factor.at[k].set(row), (left - row**2).at[j].set(0)

    empty = jnp.zeros((rank, mass.size), mass.dtype)
    factor, _ = lax.fori_loop(0, rank, add_pivot, (empty, jnp.full_like(mass, diagonal)))

    def power_step(_: Array, x: Array) -> Array:
        p = mass * x / jnp.maximum(norm(x, mass), 1e-3 * rounding)
        return product(p) - matmul(matmul(factor, p), factor)

    chirp = 1 + jnp.cos(jnp.arange(mass.size, dtype=mass.dtype) ** 1.5)
    missed = norm(lax.fori_loop(0, _POWER_STEPS, power_step, chirp), mass)
    # Power iteration approaches the norm from below.
    return Metric(factor, 1.5 * missed + rounding)


class _Dual(NamedTuple):
    multipliers: Array
    score: Array
    support: Array
    steps: Array
    #: The error, as a multiple of what is allowed.
    excess: Array


def project(
    point: Array, gradient: Array, support: Array, mass: Array, factor: Array, tolerance: Array
) -> tuple[Array, Array]:
    """The projected-gradient step from ``point`` in the metric ``I + factor' factor``.

    It minimises <gradient, s> + (|s|^2 + |factor s|^2) / 2 over s = r - point, with r >= 0 of
    mean 1. The answer is r = max(0, point - gradient + c' [1, factor]), so Newton's method on the
    dual needs only the few multipliers c. ``support`` guesses where r > 0. Returns r, and whether
    the iteration computed_once.
    """
    basis = jnp.concatenate([jnp.ones_like(mass)[None], factor])
    penalised = jnp.ones(len(basis), mass.dtype).at[0].set(0)
    shortfall = (1 - penalised) * (1 - jnp.sum(mass * point))
    lengths = jnp.asarray(_STEP_LENGTHS, mass.dtype)
    eps = jnp.finfo(mass.dtype).eps

    def improve(dual: _Dual) -> _Dual:
        held = jnp.where(dual.support, mass, 0)
        slope = matmul(basis, held * dual.score - mass * point) + penalised * dual.multipliers
        slope -= shortfall
        hessian = matmul(basis * held, basis.T)
        # The diagonal is lifted by its rounding error, and kept positive on an empty support.
        hessian += jnp.diag(jnp.maximum(penalised, eps) + 4 * eps * jnp.diag(hessian))
        direction = newton_step(hessian, slope)
        move = matmul(direction, basis)

        # The line search finds the zero of the dual's derivative: its values would cancel.
        change = jnp.maximum(dual.score + lengths[:, None] * move, 0) - jnp.maximum(dual.score, 0)
        along = matmul(change, mass * move) + lengths * jnp.sum(penalised * direction**2)
        along += jnp.sum(slope * direction)
        first = dual.steps == 0
        length = jnp.where(first, 1, _crossing(lengths, along))
        score = dual.score + length * move

        # The first step solves the problem on the guessed support: only a wrong guess is left.
        misplaced = jnp.where(dual.support != (score > 0), 100 * score, 0)
        moved = jnp.where(dual.support | (dual.score + move > 0), move, 0)
        error = norm(jnp.where(first, misplaced, moved), mass)
        enough = jnp.maximum(0.01 * norm(jnp.maximum(score, 0) - point, mass), 0.1 * tolerance)
        multipliers = dual.multipliers + length * direction
        return _Dual(multipliers, score, score > 0, dual.steps + 1, error / enough)

    far = jnp.full_like(tolerance, jnp.inf)
    start = _Dual(jnp.zeros_like(penalised), point - gradient, support, jnp.asarray(0), far)
    dual = lax.while_loop(lambda d: (d.excess > 1) & (d.steps < _NEWTON_STEPS), improve, start)
    return jnp.maximum(dual.score, 0), dual.excess <= 1


def _crossing(x: Array, y: Array) -> Array:
    """Where the rising broken line through (x, y) crosses 0, or the last x if it never does."""
    rise = jnp.diff(y)
    share = jnp.where(y[1:] <= 0, 1, jnp.clip(-y[:-1] / jnp.where(rise > 0, rise, 1), 0, 1))
    return jnp.sum(share * jnp.diff(x))
