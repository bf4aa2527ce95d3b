"""Factorisations of small matrices that are safe under `vmap`, and precise on a GPU.

On a CPU, JAX 0.10 lets a batched LAPACK call hold one thread while it waits for the others, so as
many such calls as there are cores hang for ever. And JAX's own derivative rules multiply in reduced
precision on a GPU. So LAPACK sees one fixed matrix at a time, and a series about that matrix gives
the derivatives.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from jdeconv._base.ambient import shielded
from jdeconv._base.numerics import matmul


def _in_turn(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, as a loop where `vmap` batches it on a CPU."""
    looped = jax.custom_batching.sequential_vmap(function)
    return lambda *arrays: jax.lax.platform_dependent(*arrays, cpu=looped, default=function)


def _nearby(function: Callable[[Array], Any], series: Callable[[Any, Array], Any]) -> Any:
    """The function as `series(its value at a fixed matrix, the change from that matrix)`."""

    def expansion(matrix: Array) -> Any:
        fixed = jax.lax.stop_gradient(matrix)
        return series(_in_turn(function)(fixed), matrix - fixed)

    return expansion


def _expanded(function: Callable[[Array], Any], series: Callable[[Any, Array], Any]) -> Any:
    """The same, but summing the series only for a derivative.

    A rule that called the function again would lose its derivatives inside `scan`.
    """
    differentiable = jax.custom_jvp(_in_turn(function))
    differentiable.defjvp(functools.partial(jax.jvp, shielded(_nearby(function, series))))
    return differentiable


def _lower_inverse(lower: Array) -> Array:
    # OpenBLAS wakes its threads from 1,024 entries on. For a small matrix they only hinder XLA's.
    size = len(lower)
    blocks = -(-size // (1023 // size)) if size < 100 else 1
    width = -(-size // blocks)
    units = np.eye(blocks * width, size, dtype=lower.dtype).reshape(blocks, width, size)
    columns = [solve_triangular(lower, unit.T, lower=True) for unit in units]
    return jnp.concatenate(columns, 1)[:, :size]


def _whitening_step(change: Array) -> Array:
    """whitening(I + change) − I to third order, which a second derivative of a minimiser needs."""
    size = len(change)
    lower = (np.tri(size) - np.eye(size) / 2).astype(change.dtype)
    half = lower * change
    cross = matmul(half, change)
    rest = lower * (matmul(half + cross, half.T) - cross - cross.T)
    return matmul(rest, half) - rest - half


def _whitening(matrix: Array) -> Array:
    return _lower_inverse(jnp.linalg.cholesky(matrix))


def _whitening_series(root: Array, change: Array) -> Array:
    change = matmul(matmul(root, (change + change.T) / 2), root.T)
    return root + matmul(_whitening_step(change), root)


def _orthonormal(matrix: Array) -> tuple[Array, Array]:
    q, r = jnp.linalg.qr(matrix)
    return q, _lower_inverse(r.T).T


def _orthonormal_series(factors: tuple[Array, Array], change: Array) -> tuple[Array, Array]:
    q, frame = factors
    change = matmul(change, frame)
    cross = matmul(q.T, change)
    step = _whitening_step(cross + cross.T + matmul(change.T, change)).T
    return q + change + matmul(q + change, step), frame + matmul(frame, step)


def _inverse_series(inverse: Array, change: Array) -> Array:
    step = matmul(inverse, change)
    return inverse - matmul(step, inverse - matmul(step, inverse))


#: L⁻¹ for a positive definite matrix LL'.
whitening = _expanded(_whitening, _whitening_series)
#: Q and R⁻¹ for a tall matrix QR of full rank.
orthonormal = _expanded(_orthonormal, _orthonormal_series)
#: To second order, for use inside derivative rules.
inverse = _nearby(jnp.linalg.inv, _inverse_series)
#: Eigenvalues and eigenvectors, with no derivative.
eigh = _in_turn(lambda matrix: tuple(jnp.linalg.eigh(matrix)))


@_in_turn
def newton_step(hessian: Array, gradient: Array) -> Array:
    """−hessian⁻¹ gradient, or NaN unless the Hessian is positive definite."""
    return -cho_solve((jax.lax.linalg.cholesky(hessian, symmetrize_input=False), True), gradient)
