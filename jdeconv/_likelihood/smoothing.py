"""Cubic splines on a mesh, with a penalty that varies along it and is learnt from the data.

Each difference of the coefficients is normal with a log variance of its own. These are
`bumps @ u` with u ~ N(0, I): a smooth random curve. u climbs the marginal likelihood, in
Laplace's approximation, by Fisher scoring.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.linalg import orthonormal, whitening
from jdeconv._base.numerics import matmul
from jdeconv._base.pytree import Pytree
from jdeconv._base.splines import bspline_pieces
from jdeconv._likelihood.counts import Counts, Problem, solve
from jdeconv._likelihood.mesh import Mesh


@functools.cache
def basis(nodes: int, stride: int, dtype: Any) -> np.ndarray:
    """The cubic B-splines with a knot at every `stride`-th node, evaluated at the nodes."""
    cells = (nodes - 1) // stride
    position = np.arange(nodes) / stride
    first = np.minimum(position.astype(int), cells - 1)
    values = np.zeros((nodes, cells + 3), dtype)
    taps = np.vander(position - first, 4, increasing=True) @ bspline_pieces(4, float)
    np.put_along_axis(values, first[:, None] + np.arange(4), taps, 1)
    return values


class Derivative(NamedTuple):
    """Divided differences of a spline's coefficients, and the length that each stands for."""

    rows: Array
    spans: Array

    def roughness(self) -> Array:
        """The rows whose sum of squares is the integral of the squared derivative."""
        return self.rows * jnp.sqrt(self.spans)[:, None]

    def mean(self, weights: Array) -> Array:
        """The derivative's average, given a weight for each coefficient."""
        size = len(self.rows)
        weights = weights[:size] + weights[-size:]
        return matmul(weights, self.rows) / weights.sum()


def derivatives(mesh: Mesh) -> list[Derivative]:
    """Those of orders 0 to 3, for a knot at every second node and in units of the data's scale.

    Long stretches between knots are shortened, so that the penalty does not ask one polynomial to
    carry on across a gap or a far tail.
    """
    steps = jnp.pad(jnp.diff(mesh.nodes[::2]), 1, mode="edge") / mesh.scale
    longest = 4 / jnp.mean(1 / steps)
    steps = longest * jnp.tanh(steps / longest)
    identity = jnp.eye(len(steps) + 1, dtype=steps.dtype)
    orders = [Derivative(identity, jnp.pad(steps, (1, 0), mode="edge"))]
    for order in (1, 2, 3):
        spans = jnp.mean(jnp.stack([steps[i:][: len(steps) + 1 - order] for i in range(order)]), 0)
        orders.append(Derivative(jnp.diff(orders[-1].rows, axis=0) / spans[:, None], spans))
    return orders


@functools.cache
def bumps(size: int, overall: float, local: float, length: float, dtype: Any) -> np.ndarray:
    """A root of the log variances' covariance: a common shift, then a Matérn 3/2 curve's modes."""
    places = np.linspace(0, np.sqrt(3) / length, size)
    distance = np.abs(places[:, None] - places)
    values, vectors = np.linalg.eigh((1 + distance) * np.exp(-distance))
    modes = vectors[:, -15:] * np.sqrt(values[-15:])
    return np.column_stack([np.full(size, overall), local * modes]).astype(dtype)


class Penalty(Pytree):
    """rows @ θ ~ N(centre, exp(bumps @ u)), each row on its own. u is first `start`."""

    rows: Array
    centre: Any
    bumps: Any
    start: Any


class Mode(NamedTuple):
    """A penalised fit. Its `evidence` lacks the term log |det rows|, which no u changes."""

    coefficients: Array
    evidence: Array
    converged: Array
    #: The effective number of parameters.
    freedom: Array
    #: A root of the coefficients' posterior covariance, and its log determinant.
    frame: Array
    log_volume: Array


def mode(
    counts: Counts, design: Any, rows: Array, centre: Array, start: Mode
) -> tuple[Mode, Problem]:
    """The fit under rows @ θ ~ N(centre, I), and its problem in units of posterior deviations.

    The search runs in the last fit's frame. There the Hessian is near the identity, and float32
    can factor it however stiff the penalty is.
    """
    theta, *_, frame, log_volume = jax.lax.stop_gradient(start)
    residuals = matmul(rows, theta) - centre
    problem = Problem(
        counts, matmul(design, theta), matmul(design, frame), residuals, matmul(rows, frame)
    )
    a, converged = solve(problem)
    problem = problem.moved(a)
    # A hopeless model's information can be singular to within its rounding error.
    lift = 1 + 16 * jnp.finfo(a.dtype).eps * jnp.eye(len(a), dtype=a.dtype)
    whiten = whitening(lift * problem.information()).T
    log_volume += jnp.log(jnp.diag(whiten)).sum()
    evidence = log_volume - problem.value()
    problem = problem.replace(rows=matmul(problem.rows, whiten))
    freedom = len(a) - jnp.sum(problem.rows**2)
    theta, frame = theta + matmul(frame, a), matmul(frame, whiten)
    return Mode(theta, evidence, converged, freedom, frame, log_volume), problem


def guess(coefficients: Array, frame: Array) -> Mode:
    """A start for `mode`, given a triangular root of roughly the posterior's covariance."""
    coefficients, frame = jax.lax.stop_gradient((coefficients, frame))
    log_volume = jnp.log(jnp.abs(jnp.diag(frame))).sum()
    zero = jnp.zeros_like(log_volume)
    return Mode(coefficients, zero, zero + 1, zero, frame, log_volume)


def smooth(counts: Counts, design: Any, penalty: Penalty, start: Array, stages: int) -> Mode:
    """Fit, and revise the penalty, `stages` times. The evidence has u integrated out.

    A fixed number of stages keeps the result a smooth function of the data.
    """
    identity = jnp.eye(len(penalty.start), dtype=start.dtype)

    def stage(state: tuple[Mode, Array], _: None) -> tuple[tuple[Mode, Array], None]:
        last, u = state
        log_variances = matmul(penalty.bumps, u)
        scales = jnp.exp(-log_variances / 2)
        rows = scales[:, None] * penalty.rows
        found, problem = mode(counts, design, rows, scales * penalty.centre, last)

        # The covariance of rows @ θ before the data, less that after: what the data have learnt.
        learnt = _projection(rows) - matmul(problem.rows, problem.rows.T)
        squares, share = problem.residuals**2, jnp.diag(learnt)
        slope = matmul((squares - share) / 2, penalty.bumps) - u
        # The diagonal damps the step where the data have little to say.
        curvature = learnt**2 / 2 + jnp.diag(0.03 * (squares + share))
        root = whitening(identity + matmul(penalty.bumps.T, matmul(curvature, penalty.bumps)))
        move = matmul(matmul(root, slope), root)
        # The scores hold only so far, so a long step is shortened, smoothly.
        move /= (1 + jnp.mean((matmul(penalty.bumps, move) / 2.5) ** 4)) ** 0.25

        occam = (log_variances.sum() + jnp.sum(u**2)) / 2 - jnp.log(jnp.diag(root)).sum()
        found = found._replace(
            evidence=found.evidence - occam, converged=found.converged * last.converged
        )
        return (found, u + move), None

    # Before any fit, the rows are taken to inform all coefficients alike.
    evenly = jnp.sqrt(counts.observed.sum()) / len(start) * jnp.eye(len(start), dtype=start.dtype)
    frame = orthonormal(jax.lax.stop_gradient(jnp.concatenate([penalty.rows, evenly])))[1]
    return jax.lax.scan(stage, (guess(start, frame), penalty.start), length=stages)[0][0]


def _projection(rows: Array) -> Array:
    """The projection onto the columns of `rows`."""
    if rows.shape[0] == rows.shape[1]:
        return jnp.eye(len(rows), dtype=rows.dtype)
    columns = orthonormal(rows)[0]
    return matmul(columns, columns.T)
