"""The summary in the frequency domain, where deconvolution is division."""

import functools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import gauss_legendre, is_double, oscillatory_rule, squared
from jdeconv._base.pytree import Pytree
from jdeconv._base.splines import bspline_transform
from jdeconv._base.status import Check, Status
from jdeconv._fourier import nufft
from jdeconv._laws.kernels import Kernel
from jdeconv._laws.noise import Noise
from jdeconv._summary.grid import Grid
from jdeconv._summary.summary import Summary


class Spectrum(Pytree):
    """ψ, the unbiased estimate of the characteristic function of X, and its standard deviation.

    With weights v and one error law a row (Delaigle and Meister 2008),

        ψ(t) = Σ v exp(itW) conj φ(t) / Σ v |φ(t)|²,

    which is φ̂ / φ_U when the rows share one law. Frequencies and bandwidths are in cells.
    """

    grid: Grid
    noise: Noise
    table: Array
    #: Σ v and Σ v² for each level, with the weights scaled to add up to 1.
    shares: Array
    squares: Array

    @classmethod
    def of(cls, summary: Summary, comb: Array | None = None) -> Self:
        """The spectrum of the rows, or of another comb such as `summary.response`."""
        shares = summary.comb.sum(0)
        total = shares.sum()
        table = nufft.prepare((summary.comb if comb is None else comb) / total)
        return cls(summary.grid, summary.noise, table, shares / total, summary.squares / total**2)

    @property
    def dtype(self) -> np.dtype:
        return self.table.dtype

    @property
    def step(self) -> Array:
        """The width of a cell in the data's units."""
        return self.grid.axis.step

    @property
    def effective_size(self) -> Array:
        """(Σ v)² / Σ v²."""
        return 1 / self.squares.sum()

    def observed(self, t: Array) -> Array:
        """Σ v exp(itW) for each level, along a new last axis."""
        resolution = self.grid.resolution
        t = jnp.minimum(t, nufft.TOP)
        return nufft.at(self.table, resolution.size, t, bspline_transform(t, resolution.order))

    def noise_cf(self, t: Array) -> Array:
        """The characteristic function of the centred error for each level."""
        t = t[..., None] / self.step
        cf = self.noise.cf(t)
        cf = cf if self.noise.symmetric else cf * jnp.exp(-1j * t * self.noise.mean)
        return cf.astype(jnp.result_type(t, 1j) if jnp.iscomplexobj(cf) else t.dtype)

    def pooling(self, t: Array) -> Array:
        """The factor for each level in ψ: conj φ / Σ v |φ|²."""
        cf = self.noise_cf(t)
        if cf.shape[-1] == 1:
            return 1 / cf
        # Squares of the unscaled values would underflow.
        largest = jax.lax.stop_gradient(jnp.abs(cf).max(-1, keepdims=True))
        cf = cf / largest
        return cf.conj() / (self.shares * squared(cf)).sum(-1, keepdims=True) / largest

    def deconvolved(self, t: Array) -> Array:
        """ψ(t)."""
        return (self.observed(t) * self.pooling(t)).sum(-1)

    def variance(self, t: Array) -> Array:
        """The leading term of the variance of ψ(t): 1 / (n |φ_U|²) for equal weights and laws."""
        return (self.squares * squared(self.pooling(t))).sum(-1)

    def gain(self, t: Array) -> Array:
        """1 / |φ_U|, pooled."""
        return jnp.sqrt(self.variance(t) * self.effective_size)

    def band(self, kernel: Kernel, h: Array, power: int = 1) -> Array:
        """The frequency at which φ_K(ht) / |φ_U(t)|^power ends."""
        fixed = jax.lax.stop_gradient(self)
        return kernel.band(h, lambda t: fixed.gain(t) ** power)

    def rule(
        self, band: Array, distance: float | None = None, start: Any = 0
    ) -> tuple[Array, Array]:
        """Frequencies and weights for (1/2π) ∫ over ±band of an even function.

        The function may oscillate like |ψ|², or like exp(itz) where band · z ≤ `distance`.
        Frequencies below `start` are left out, and do not count towards that band.
        """
        resolution = self.grid.resolution
        u, weights = oscillatory_rule(distance or resolution.top * resolution.size, self.dtype)
        # The nodes stay put under differentiation, and a panel of zero width follows the band's
        # end. Moving nodes would differentiate the interpolation error, which float32 would show.
        fixed = jax.lax.stop_gradient(band)
        edge, edge_weights = gauss_legendre(2, self.dtype)
        t = jnp.concatenate([start + (fixed - start) * u, fixed + (band - fixed) * edge])
        return t, jnp.concatenate(
            [(fixed - start) * weights, (band - fixed) * edge_weights]
        ) / math.pi

    @functools.partial(jax.jit, static_argnames="power")
    def smallest_bandwidth(self, kernel: Kernel, power: int = 1) -> Array:
        """Below this, φ_U has a zero in the band, or is too small to divide by."""
        best = self.noise.replace(sd=self.noise.sd[jnp.argmax(self.shares != 0)])
        t = np.geomspace(1, 1e4, 512, dtype=self.dtype)
        divisible = jnp.abs(best.standard_cf(jnp.asarray(t))) * kernel.largest_gain(self.dtype) > 1
        vanishes = jnp.min(jnp.where(divisible[1:], jnp.inf, t[:-1]))
        limit = jax.lax.stop_gradient(jnp.minimum(vanishes, 0.999 * best.standard_zero()))

        def gain(t: Array) -> Array:
            return jax.lax.stop_gradient(jnp.abs(best.standard_cf(t)) ** -power)

        return (kernel.smallest_bandwidth(limit, gain) * best.sd / self.step).astype(self.dtype)

    def divisible(self, check: Check, kernel: Kernel, h: Array, power: int = 1) -> Check:
        """Fail unless this bandwidth can be used with this error law."""
        given, smallest = h * self.step, self.smallest_bandwidth(kernel, power)
        check = check.require((h > 0) & (h < jnp.inf), Status.BAD_SMOOTHING, given)
        # The margin lets a user pass back the rounded figure from the message.
        named = 1.001 * smallest * self.step
        return check.require(h >= 0.9999 * smallest, Status.BANDWIDTH_TOO_SMALL, given, named)

    def checked(self, check: Check, kernel: Kernel, h: Array, power: int = 1) -> Check:
        """Fail unless this bandwidth can be used, with this error law and on this grid."""
        check = self.divisible(check, kernel, h, power)
        return resolves(check, self.grid, kernel, self.band(kernel, h, power))


def resolves(check: Check, grid: Grid, kernel: Kernel, band: Any) -> Check:
    """Fail unless the grid resolves this band. The figures are the cells and gap that would."""
    axis, resolution = grid.axis, grid.resolution
    gap = kernel.reach * (8 if kernel.rings or is_double(axis.step.dtype) else 1.25) / band
    fine = (band <= resolution.top) & (axis.gap >= gap)
    cells = resolution.cells * band / resolution.top
    check = check.require(fine, Status.GRID_TOO_COARSE, cells, gap * axis.step)

    offset = axis.offset + axis.home
    detail = kernel.support * axis.step / band
    precise = jnp.abs(offset) * jnp.finfo(axis.step.dtype).eps < detail / 8
    return check.require(precise, Status.OFFSET_TOO_LARGE, offset, detail)
