"""Ridge-penalised programs on the simplex, by preconditioned projected gradient.

    minimise  D(p) + (penalty / 2) Σ p² / mass   over  p ≥ 0,  Σ p = 1

The unknown is the ratio r = p / mass, which is near 1 whatever the number of atoms. Each step
takes the gradient at a point, projects onto the simplex in a low-rank metric, and hands the
displacement to an optax optimiser. That displacement is 0 only at the optimum, and bounds the
distance to it, so it is also the certificate on which the loop stops.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

from jdeconv._base.implicit import intact
from jdeconv._base.linalg import whitening
from jdeconv._base.numerics import is_double, matmul
from jdeconv._base.pytree import Pytree
from jdeconv._optim.descent import adapted
from jdeconv._optim.metric import Metric, low_rank, norm, project

MAX_STEPS = 10_000


class Program(Pytree):
    """A convex discrepancy D, whose Hessian is at most a stationary kernel matrix Q."""

    #: The atoms' share of the data, which adds up to 1.
    mass: Array
    #: The diagonal entry of Q.
    diagonal: Array

    @property
    def flatness(self) -> float:
        """How many times smaller than Q the Hessian may be: 1 for a quadratic."""
        return 1.0

    def gradient(self, p: Array) -> Array:
        """The gradient of D."""
        raise NotImplementedError

    def product(self, p: Array) -> Array:
        """Q p."""
        raise NotImplementedError

    def column(self, j: Array) -> Array:
        """Column j of Q."""
        return self.product((jnp.arange(len(self.mass)) == j).astype(self.mass.dtype))

    def metric(self, rank: int) -> Metric:
        """The preconditioner, which serves for every penalty."""
        fixed = lax.stop_gradient(self)
        return low_rank(fixed.column, fixed.product, fixed.diagonal, fixed.mass, rank)


class Solution(NamedTuple):
    """The optimum p, which can be differentiated, and the ratio r, for a warm start."""

    probabilities: Array
    ratio: Array
    converged: Array


def solve(
    program: Program,
    penalty: Array,
    metric: Metric,
    start: Array | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Solution:
    """Minimise the program. A NaN penalty fails at once."""
    start = jnp.ones_like(program.mass) if start is None else start
    fixed_program, fixed_penalty, start = lax.stop_gradient((program, penalty, start))
    ratio, converged = _descend(fixed_program, fixed_penalty, metric, start, optimizer)
    return Solution(_with_derivatives(program, penalty, metric, ratio), ratio, converged)


def _restarted_nesterov(condition: Array, mass: Array) -> optax.GradientTransformation:
    """Nesterov's method for a given condition number, dropping momentum that points uphill."""
    root = jnp.sqrt(condition)
    momentum = optax.trace((root - 1) / (root + 1), nesterov=True)

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        downhill = jnp.sum(mass * gradient * (gradient + state.trace)) > 0
        return momentum.update(gradient, optax.tree.scale(downhill, state), params)

    return optax.chain(optax.GradientTransformation(momentum.init, update), optax.scale(-1.0))


class _State(NamedTuple):
    #: Where the optimiser stands, which may be outside the simplex, and its projected step.
    point: Array
    ratio: Array
    memory: Any
    #: Extra curvature that keeps the first projections easy, and returns if one fails.
    damping: Array
    #: The bound on the relative error of `ratio`, its record, and the steps since the record.
    error: Array
    best: Array
    idle: Array
    steps: Array


def _descend(
    program: Program,
    penalty: Array,
    metric: Metric,
    start: Array,
    optimizer: optax.GradientTransformation | None,
) -> tuple[Array, Array]:
    mass, least_curvature = program.mass, penalty + metric.slack
    # Rounding can stop the bound short of the goal. What is left then is noise from row to row,
    # which the kernel averages away, so a bound that has stopped falling gets a wider limit.
    goal, limit = (1e-8, 1e-5) if is_double(mass.dtype) else (1e-4, 3e-3)
    condition = program.flatness * least_curvature / penalty
    patience = jnp.minimum(2 + 2 * jnp.sqrt(condition), 200)
    chosen = adapted(optimizer or _restarted_nesterov(condition, mass))

    def step(state: _State) -> _State:
        point, curvature = state.point, jnp.maximum(least_curvature, state.damping)
        gradient = program.gradient(mass * point) + penalty * point
        # The projection ignores a constant, which would only cost digits.
        gradient -= jnp.sum(mass * state.ratio * gradient)
        gain = program.flatness * curvature / (penalty * norm(state.ratio, mass))
        factor = metric.factor * lax.rsqrt(curvature)
        ratio, computed_once = project(
            point, gradient / curvature, state.ratio > 0, mass, factor, goal / gain
        )
        pull = jnp.where(computed_once & (mass > 0), point - ratio, 0)

        def model(r: Array) -> Array:
            """The quadratic whose gradient is `pull`, for optimisers that search along a line."""
            return jnp.sum((r - point + pull) ** 2) / 2

        move, memory = chosen.update(pull, state.memory, point, value=model(point), value_fn=model)
        error = jnp.where(computed_once, gain * norm(pull, mass), jnp.inf)
        record = error < 0.9 * state.best
        return _State(
            optax.apply_updates(point, move),
            jnp.where(computed_once, ratio, state.ratio),
            memory,
            jnp.where(computed_once, state.damping / 30, curvature * 100),
            error,
            jnp.where(record, error, state.best),
            jnp.where(record, 0, state.idle + 1),
            state.steps + 1,
        )

    def certified(state: _State) -> Array:
        return state.error <= jnp.where(state.idle > patience, limit, goal)

    def running(state: _State) -> Array:
        hopeful = (state.steps < MAX_STEPS) & (state.idle < 1000) & jnp.isfinite(state.damping)
        return hopeful & ~certified(state)

    far, zero = jnp.full_like(penalty, jnp.inf), jnp.asarray(0)
    damping = 3e-6 * norm(metric.factor[0], mass) ** 2
    first = _State(start, start, chosen.init(start), damping, far, far, zero, zero)
    last = lax.while_loop(running, step, first)
    return last.ratio, certified(last)


def _with_derivatives(program: Program, penalty: Array, metric: Metric, ratio: Array) -> Array:
    """p, differentiated implicitly on the face of the simplex that holds it.

    On that face p = p₀ + √mass x, with x orthogonal to √mass, and the optimum is the x at which
    the gradient along the face is 0. Its Jacobian is symmetric, so conjugate gradients invert it.
    """
    mass, scale = lax.stop_gradient((program.mass, penalty))
    free = (ratio > 0) & (mass > 1e-12)
    root = jnp.sqrt(jnp.where(free, mass, 0))
    normal = root * lax.rsqrt(jnp.sum(root**2))
    optimum = mass * ratio / jnp.sum(mass * ratio)

    def along_face(x: Array) -> Array:
        return jnp.where(free, x, 0) - jnp.sum(normal * x) * normal

    def stationarity(x: Array) -> Array:
        p = optimum + root * along_face(x)
        gradient = program.gradient(p) + penalty * p / jnp.where(free, program.mass, 1)
        return along_face(root * gradient) + scale * (x - along_face(x))

    def invert(hessian: Callable[[Array], Array], b: Array) -> Array:
        factor = jax.vmap(along_face)(root * metric.factor)
        lift = (scale + metric.slack) * jnp.eye(len(factor), dtype=b.dtype)
        factor = matmul(whitening(matmul(factor, factor.T) + lift), factor)

        def precondition(x: Array) -> Array:
            return x - matmul(matmul(factor, x), factor)

        def iterate(matrix: Callable[[Array], Array], b: Array) -> Array:
            # At unit size, the squares of a tiny residual cannot underflow.
            size = jnp.maximum(jnp.abs(b).max(), jnp.finfo(b.dtype).tiny)
            tolerance = 10 * float(jnp.finfo(b.dtype).eps)
            return size * cg(matrix, b / size, M=precondition, tol=tolerance, maxiter=MAX_STEPS)[0]

        return lax.custom_linear_solve(hessian, b, iterate, symmetric=True)

    # Under vmap, JAX needs this 0 to be batched wherever its derivative is.
    x = intact(lambda zero: lax.custom_root(stationarity, zero, lambda _, x: x, invert), 0 * ratio)
    return optimum + root * along_face(x)
