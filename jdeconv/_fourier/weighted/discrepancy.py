"""The discrepancy between f̂ ∗ η and the KDE of W, taken on a lattice by FFT.

With ρ = f̂ ∗ η − ĝ, the squared discrepancy is ½ ∫ ρ², and the absolute one s ∫ |ρ|, where s is the
typical standard error of ĝ. That factor gives both the same units, and so the same ridges.
"""

import math
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jdeconv._base.numerics import matmul, squared
from jdeconv._base.pytree import static
from jdeconv._fourier.lattice import Stencils, nodes
from jdeconv._fourier.weighted.problem import WeightsProblem
from jdeconv._optim.simplex import Program

# |ρ| is rounded off as √(ρ² + ε²), with ε = s / _SHARPNESS, so that it has derivatives.
_SHARPNESS = 10.0


class SquaredDifference(Program):
    """½ ∫ ρ². The residual is formed before it is smoothed again, which spares float32."""

    atoms: Stencils
    #: What turns the transform of the spread p into that of f̂ ∗ η, and the transform of ĝ.
    filter: Array
    target: Array
    #: The volume of a lattice cell.
    volume: Array

    def gradient(self, p: Array) -> Array:
        return self._smoothed(self._fitted(p) - self.target)

    def product(self, p: Array) -> Array:
        return self._smoothed(self._fitted(p))

    def _fitted(self, p: Array) -> Array:
        return self.filter * self.atoms.transform(self.atoms.scatter(p))

    def _smoothed(self, spectrum: Array) -> Array:
        return self.atoms.gather(self.atoms.invert(self.filter.conj() * spectrum)) / self.volume


class AbsoluteDifference(SquaredDifference):
    """s ∫ √(ρ² + ε²)."""

    #: s times the volume of a cell.
    scale: Array

    @property
    def flatness(self) -> float:
        return _SHARPNESS**2

    def gradient(self, p: Array) -> Array:
        residual = self.atoms.invert(self._fitted(p) - self.target) / self.scale
        sign = residual * jax.lax.rsqrt(residual**2 + _SHARPNESS**-2)
        return self._smoothed(self.atoms.transform(self.scale * sign))

    def product(self, p: Array) -> Array:
        return _SHARPNESS * super().product(p)


class LatticeProblem(WeightsProblem):
    """Rows of one or two variables, with any error law, spread on a lattice."""

    atoms: Stencils
    #: The rows, of shape (folds, error sizes, *lattice), and the transform of their spreading.
    rows: Array
    blur: Array
    #: The transform of each error density.
    noise: Array
    #: The distance between nodes along each axis.
    spacing: Array
    absolute: bool = static()

    @property
    def kernel(self) -> Array:
        """The transform of K."""
        return jnp.exp(-0.5 * jnp.sum((self.atoms.angles / self.spacing) ** 2, -1))

    def program(self, included: Array) -> Program:
        atoms, kernel, volume = self.atoms, self.kernel, self.spacing.prod()
        rows = jnp.tensordot(included, self.rows, 1, precision="highest")
        noise, observed = _pooled(self.noise, atoms.transform(rows) / self.blur)
        smoothing, target = kernel * noise, kernel * observed

        def energy(spectrum: Array) -> Array:
            return jnp.sum(atoms.invert(spectrum) ** 2) / volume

        mass, diagonal = matmul(included, self.mass), energy(smoothing)
        fields = atoms, smoothing / atoms.blur, target, volume
        if not self.absolute:
            return SquaredDifference(mass, diagonal, *fields)
        # ĝ has variance g ∫ K² / n, and the mean of g is about ∫ ĝ².
        error = jnp.sqrt(energy(target) * (4 * math.pi) ** (-self.dimensions / 2) / self.size)
        return AbsoluteDifference(mass, _SHARPNESS * diagonal, *fields, error * volume)

    def held_out(self, p: Array, fold: Array) -> tuple[Array, Array, Array]:
        # The held-out rows are blurred by their spreading, so the density that scores them is too.
        atoms = self.atoms
        smoothing = self.kernel * self.noise * self.blur / self.spacing.prod()
        density = atoms.invert(smoothing * atoms.transform(atoms.scatter(p)) / atoms.blur)
        origin = (slice(None),) + (slice(1),) * self.dimensions
        return self.rows[fold], density, atoms.invert(smoothing)[origin]


def _pooled(noise: Array, observed: Array) -> tuple[Array, Array]:
    """One filter and one target with the same least squares as all the error sizes together.

    Each row is compared with f̂ under its own error, as Delaigle and Meister (2008) do, so that
    Q has the spectrum Σ v |φ|², and b has Σ v exp(itW) conj φ.
    """
    if len(noise) == 1:
        return noise[0], observed[0]
    shares = observed.real[(slice(None),) + (slice(1),) * (observed.ndim - 1)]
    power = jnp.maximum(jnp.sum(shares * squared(noise), 0), 0)
    amplitude = jnp.sqrt(power + float(jnp.finfo(power.dtype).eps) ** 1.5)
    return amplitude, jnp.sum(noise.conj() * observed, 0) / amplitude


class BinnedAtoms(Stencils):
    """Evenly spaced atoms that stand in for the rows, where there are more rows than those."""

    positions: Array

    @classmethod
    def over(cls, points: Array, reach: Array | float, side: int) -> Self:
        """`side` atoms along each axis, for points within ±reach."""
        pitch = 2 * reach / (side - 6)
        near = Stencils.at(points / pitch, side, order=4)
        positions = jnp.asarray(nodes(side, points.shape[1], points.dtype)) * pitch
        # Rounding can take a tap below 0, and a negative mass has no square root.
        return cls(near.corners, jnp.maximum(near.taps, 0), near.shape, positions)
