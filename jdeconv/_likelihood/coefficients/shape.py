"""The distribution of X given the covariates z.

    t = γ'z + exp(κ'z) e,    log f(e) = log t₄(e) + Σ φ_j T_j(e / √(4 + e²)) − constant

t is X, or its logarithm or logit if X is bounded. The Chebyshev polynomials T_j are bounded, so f
has a finite mass for every φ, and an outlier has a bounded pull. The penalty draws f to a normal
law. It grows like the logarithm of the distance, so it lets go where the data show another shape.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev

from jdeconv._base.numerics import computed_once, matmul

TERMS = 14
#: The sd of a normal law, over the scale of the t₄ that fits it.
NORMAL_SD = 1.25
_REACH, _POINTS = 2.0, 192
# The penalty is that of φ_j ~ N(normal_j, τ² / j²) with an inverse gamma τ², integrated out.
_FREEDOM, _NEAR = 5.0, 4.0
# The prior sd of the shift and the stretch of f, in units of τ.
_VAGUE = 2.0
# Pulls that grow with the rows. Without the first, an edge or a tie would draw f on without end.
# The second makes a spike that falls between the points cost more than it could gain.
_STIFFNESS, _FINE = 5e-5, 0.3


class Curvature(NamedTuple):
    """log f at some points, and its first two derivatives in e."""

    log: Array
    slope: Array
    bend: Array
    #: T_0 to T_J along a first axis, and the derivative of their argument.
    terms: Array
    rate: Array


def polynomials(e: Array, degree: int) -> Array:
    """T_0 to T_degree of v = e / √(4 + e²), along a new first axis.

    As products over their roots they are one kernel. The recurrence would be one for each.
    """
    v = computed_once(e * jax.lax.rsqrt(_REACH**2 + e**2))
    scales, shifts = _factors(degree, e.dtype).reshape(2, -1, degree + 1, *[1] * e.ndim)
    factors = (a * v**2 + b for a, b in zip(scales[1:], shifts[1:], strict=True))
    return math.prod(factors, start=scales[0] * v + shifts[0])


def log_base(e: Any) -> Array:
    """log t₄, up to a constant."""
    return -2.5 * jnp.log1p((e / _REACH) ** 2)


def log_shape(phi: Array, e: Array) -> Curvature:
    """log f, without its constant."""
    terms, derivative = polynomials(e, len(phi)), derivative_matrix(len(phi), e.dtype)
    series = jnp.pad(phi, (1, 0))
    first = matmul(series, derivative)
    series = jnp.stack([series, first, matmul(first, derivative)])
    tilt, first, second = jnp.tensordot(series, terms, 1, precision="highest")
    inverse = 1 / (_REACH**2 + e**2)
    rate = _REACH**2 * inverse * jnp.sqrt(inverse)
    slope = first * rate - 5 * e * inverse
    bend = (second * rate - 3 * first * e * inverse) * rate - 5 * inverse * (1 - 2 * e**2 * inverse)
    return Curvature(tilt + log_base(e), slope, bend, terms, rate)


def masses(phi: Array) -> tuple[np.ndarray, Array, Array]:
    """Points e that span the line, their probabilities, and the constant of log f."""
    e, terms, logs = _grid(phi.dtype)
    logs = logs + matmul(terms[:, : len(phi)], phi)
    constant = jax.nn.logsumexp(logs)
    return e, jnp.exp(logs - constant), constant


def penalty(phi: Array, size: Array, blur: Array) -> tuple[Array, Array]:
    """Minus the log prior of φ, and a root of the precision of a normal prior that pulls as hard.

    `blur` is the variance of e given w. Detail far finer than that falls between a row's points.
    """
    centre, root = prior(phi.dtype)
    distance, stiffness = jnp.sum(matmul(root, phi - centre) ** 2), _STIFFNESS * size
    fine = jnp.sqrt(_FINE * size) * blur * (np.arange(1, TERMS + 1, dtype=phi.dtype) / TERMS) ** 4
    value = _FREEDOM * jnp.log1p(distance / _NEAR) + stiffness * distance
    root = root * jnp.sqrt(_FREEDOM / (_NEAR + distance) + stiffness)
    return (value + jnp.sum((fine * phi) ** 2)) / 2, jnp.vstack([root, jnp.diag(fine)])


@functools.cache
def prior(dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """The φ of the standard normal law, and the penalty's root, which lets it shift and stretch."""
    e, terms, _ = _grid(np.dtype(float))
    weights, orders = np.exp(-(e[:, None] ** 2) / 8), np.arange(TERMS + 1)
    # Smooth series that follow these functions out to about 4.
    design = np.vstack([np.c_[e**0, terms] * weights, np.diag(orders**2 / 300)])
    wanted = np.c_[2.5 * np.log1p((e / _REACH) ** 2) - e**2 / 2, e, e**2 / 2] * weights
    series = np.linalg.lstsq(design, np.pad(wanted, ((0, TERMS + 1), (0, 0))))[0][1:]
    covariance = np.diag(orders[1:] ** -2.0) + _VAGUE**2 * series[:, 1:] @ series[:, 1:].T
    return series[:, 0].astype(dtype), np.linalg.inv(np.linalg.cholesky(covariance)).astype(dtype)


@functools.cache
def derivative_matrix(degree: int, dtype: Any) -> np.ndarray:
    """D, for which T′ = D T."""
    return chebyshev.chebder(np.eye(degree + 2)).T[:-1].astype(dtype)


@functools.cache
def _factors(degree: int, dtype: Any) -> np.ndarray:
    """The a and b for which T_j(v) = (a_0j v + b_0j) Π_k (a_kj v² + b_kj)."""
    j, k = np.arange(degree + 1), np.arange(1, degree // 2 + 1)[:, None]
    used, roots = 2 * k <= j, np.cos((k - 0.5) * np.pi / np.maximum(j, 1))
    scales = np.vstack([j % 2, 4 * used])
    shifts = np.vstack([(1 - j % 2) / (1 + (j > 0)), np.where(used, -4 * roots**2, 1)])
    return np.stack([scales, shifts]).astype(dtype)


@functools.cache
def _grid(dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The midpoint rule in arctan e: its points, the T_j there, and its log weights times t₄."""
    angles = np.pi * ((np.arange(_POINTS) + 0.5) / _POINTS - 0.5)
    logs = np.log(np.cos(angles) ** 3 * _REACH * np.pi / _POINTS)
    terms = chebyshev.chebvander(np.sin(angles), TERMS)[:, 1:]
    return (_REACH * np.tan(angles)).astype(dtype), terms.astype(dtype), logs.astype(dtype)
