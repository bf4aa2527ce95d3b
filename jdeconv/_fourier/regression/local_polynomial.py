"""Local polynomial fits by deconvolution (Fan and Truong 1993; Delaigle, Fan and Carroll 2009).

The curve at x is β₀ in the ordinary normal equations Σ_s S_(r+s) β_s = T_r, r = 0 … p, where

    S_r(x) = (1/2π) ∫ exp(−itx) i^r φ_K^(r)(ht) ψ(t) dt

is unbiased for the mean of u^r K(u) / h at u = (X − x) / h, and T_r is the same with each row
multiplied by its y. Lengths are in cells, and y is centred.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import gauss_legendre, squared
from jdeconv._base.pytree import Pytree, static
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._laws.kernels import BandLimited, Kernel, checked_kernel

#: The ridge of each pivot, in standard errors. These suit the designs of `benchmarks/curves.py`.
_CAUTION = (3.0, 6.0, 6.0, 6.0)


class Smoother(Pytree):
    """A kernel, and the degree of the polynomials that are fitted under it."""

    kernel: Kernel
    degree: int = static()

    @classmethod
    def of(cls, kernel: Kernel | None, degree: int | None) -> Self:
        """Check the two against each other, and fill in whichever is missing."""
        if degree is not None and (isinstance(degree, float) or degree not in range(4)):
            raise ValueError(f"degree must be 0, 1, 2 or 3, but got {degree!r}.")
        if kernel is None:
            kernel = BandLimited() if degree in (0, 1) else BandLimited(2, 8)
        highest = _highest_degree(checked_kernel(kernel))
        degree = min(2, highest) if degree is None else operator.index(degree)
        if degree > highest:
            raise ValueError(
                f"A fit of degree {degree} needs the first {2 * degree} moments of its kernel, "
                f"which {kernel} lacks. Use a lower degree, Gaussian() or BandLimited(2, 8)."
            )
        return cls(kernel, degree)

    @jax.jit
    def transforms(self, s: Array) -> Array:
        """i^r φ_K^(r)(s), the transform of u^r K(u), for r = 0 … 2p along a new first axis."""

        def up_to(order: int, s: Array) -> list[Array]:
            if order == 0:
                return [self.kernel.profile(s)]
            lower, slopes = jax.jvp(functools.partial(up_to, order - 1), (s,), (jnp.ones_like(s),))
            return [*lower, slopes[-1]]

        return jnp.stack([1j**r * value for r, value in enumerate(up_to(2 * self.degree, s))])

    def products(self, transforms: Array, rows: Array, response: Array) -> Array:
        """The spectra of S_0 … S_2p and then T_0 … T_p, from ψ of the rows and of the response."""
        return jnp.concatenate([transforms * rows, transforms[: self.degree + 1] * response])

    def ridges(self, weights: Array, transforms: Array, power: Array, variance: Array) -> Array:
        """A floor for each pivot of the normal equations, from |ψ|² and V at nodes from t = 0.

        It is a few times the standard error that deconvolution adds to S_2k, where W has its
        typical density. Sampling error is left out, for it is the same in S and T and cancels. With
        no measurement error, what is left is about the weight of one row.
        """
        energy = weights * squared(transforms[::2])
        typical = jnp.sum(energy[0] * power * (variance[0] / variance))
        sampling = energy.sum(1) * variance[0]
        added = jax.nn.relu((energy * (variance - variance[0])).sum(1))
        caution = np.array(_CAUTION[: self.degree + 1], weights.dtype)
        return caution * jnp.sqrt(typical * added + 0.1 * sampling * sampling[0])

    def variances(self, spectrum: Spectrum, h: Array) -> tuple[Array, Array]:
        """∫ φ² V for the fit's equivalent kernel, and what that would be with no error."""
        u, weights = gauss_legendre(48, spectrum.dtype)
        end = jax.lax.stop_gradient(h * spectrum.band(self.kernel, h))
        transforms = self.transforms(jnp.append(0, end * u)).real
        equivalent = intercept(transforms[:, 0], transforms[: self.degree + 1, 1:])
        energy = weights * equivalent**2 * end / (np.pi * h)
        return (
            jnp.sum(energy * spectrum.variance(end * u / h)),
            energy.sum() / spectrum.effective_size,
        )


def intercept(
    s: Array | Sequence[Array], t: Array | Sequence[Array], ridges: Array | None = None
) -> Array:
    """β₀, by Gaussian elimination in which each pivot is kept above its ridge.

    Step k adds what degree k contributes to the fit of degree k − 1. Raising its pivot therefore
    shrinks towards that fit, and at k = 0 towards the mean of y.
    """
    size = len(t)
    matrix = [[s[i + j] for j in range(size)] for i in range(size)]
    right: list[Any] = list(t)
    at_x: list[Any] = [1] + [0] * (size - 1)
    total: Any = 0
    for k in range(size):
        inverse = 1 / (matrix[k][k] if ridges is None else _raised(matrix[k][k], ridges[k]))
        total += at_x[k] * right[k] * inverse
        for i in range(k + 1, size):
            share = matrix[k][i] * inverse
            right[i] -= share * right[k]
            at_x[i] -= share * at_x[k]
            for j in range(i, size):
                matrix[i][j] -= share * matrix[k][j]
    return total


def _raised(pivot: Array, ridge: Array) -> Array:
    """The pivot itself above the ridge. Below, a smooth curve that never falls to half of it."""
    shortfall = jnp.clip(1 - pivot / jnp.where(ridge > 0, ridge, 1), 0, 1e3)
    return pivot + ridge * shortfall**4


def _highest_degree(kernel: Kernel) -> int:
    if not kernel.second_moment:
        return 0
    return int(kernel.s) // 2 if isinstance(kernel, BandLimited) else 3
