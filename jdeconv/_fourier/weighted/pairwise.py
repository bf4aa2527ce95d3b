"""The squared discrepancy for normal errors in any dimension, summed over pairs of rows.

    Qᵢⱼ = N(Wᵢ − Wⱼ; 2H + 2Σ),    bᵢ = Σⱼ vⱼ N(Wᵢ − Wⱼ; 2H + Σ),    D(p) = ½ p'Qp − b'p

The sums are made a block at a time, so that Q is never held.
"""

import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import matmul
from jdeconv._fits.normal_mixture import NormalKernels
from jdeconv._fourier.weighted.problem import WeightsProblem
from jdeconv._optim.simplex import Program


class Quadratic(Program):
    """½ p'Qp − b'p."""

    kernels: NormalKernels
    b: Array

    def gradient(self, p: Array) -> Array:
        return self.product(p) - self.b

    def product(self, p: Array) -> Array:
        return self.kernels.density(p)

    def column(self, j: Array) -> Array:
        return self.diagonal * jnp.exp(self.kernels.exponents(self.kernels.centres[:, j]))


class PairwiseProblem(WeightsProblem):
    """The rows and the error's covariance, in coordinates where H is the identity."""

    points: Array
    cov: Array

    def program(self, included: Array) -> Program:
        mass, kernels = matmul(included, self.mass), self._kernels(2, 2)
        return Quadratic(
            mass, jnp.exp(kernels.log_peak), kernels, self._kernels(2, 1).density(mass)
        )

    def held_out(self, p: Array, fold: Array) -> tuple[Array, Array, Array]:
        kernels = self._kernels(1, 1)
        return self.mass[fold], kernels.density(p), jnp.exp(kernels.log_peak)

    def _kernels(self, smoothings: int, errors: int) -> NormalKernels:
        identity = jnp.eye(self.dimensions, dtype=self.cov.dtype)
        return NormalKernels.at(self.points, smoothings * identity + errors * self.cov)
