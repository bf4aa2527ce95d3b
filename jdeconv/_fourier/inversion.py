"""From a band-limited spectrum to a function that can be evaluated anywhere."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import gauss_legendre, horner, is_double
from jdeconv._base.pytree import Pytree
from jdeconv._base.splines import bspline_transform
from jdeconv._base.tracing import in_any_of_batch
from jdeconv._fits.spline import Spline
from jdeconv._fourier import nufft
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._laws.kernels import Kernel

T = TypeVar("T")

_FEW_CELLS = 1024


class Inverse(Pytree):
    """f(z) = (1/2π) ∫ exp(−itz) g(t) dt over ±band.

    Near the data it is a spline. Farther out, all that is left is the ringing from the end of the
    band, which integration by parts gives as exp(−i band z) times a series in 1/z.
    """

    spline: Spline
    band: Array
    #: g at Gauss-Legendre nodes over the last `edge_width` of the band.
    edge: Array
    edge_width: Array

    def __call__(self, z: Array) -> Array:
        return jnp.where(self.is_tabulated(z), self.spline(z), self._ringing(z, self.edge))

    def is_tabulated(self, z: Array) -> Array:
        """Whether the spline gives f at z. It is centred on 0, but for any padding on its right."""
        return ~((z < self.spline.start) | (z > -self.spline.start - self.spline.width))

    def tail_integral(self, z: Array) -> Array:
        """∫ f from −∞ to z on the left of the spline, and −∫ f from z to ∞ on its right."""
        t = _edge_nodes(self.band, self.edge_width)
        return self._ringing(z, self.edge / (-1j * t))

    def _ringing(self, z: Array, edge: Array) -> Array:
        near = jnp.abs(z) < -0.9 * self.spline.start
        endless = jnp.abs(z) > 1e15
        z = jnp.where(near | endless, self.spline.start, z)
        derivatives = (_edge_derivatives(len(edge), z.dtype) * edge).sum(1)
        series = horner(list(derivatives), -2j / (self.edge_width * z))
        return jnp.where(endless, 0, -(jnp.exp(-1j * self.band * z) * series).imag / (math.pi * z))


def invert(
    spectrum: Spectrum, kernel: Kernel, band: Array, transform: Callable[[Array], Array]
) -> Inverse:
    """Invert `transform`, which is the spectrum's data times this kernel and a smooth factor."""
    dtype, resolution = spectrum.dtype, spectrum.grid.resolution
    double = is_double(dtype)
    order, coarsest, edge_phase = (8, 0.45, 24) if double else (6, 1.15, 10)

    # The spline covers `stretch` times the data's range, and the kernel's body beyond that.
    stretch = 3 if kernel.rings else 2 if double else 1
    reach = kernel.reach * (3 if double else 1)
    most = resolution.top * resolution.size / 2
    cells = _fft_size(2 * (stretch * most + reach) / coarsest + order)
    # Cells to spare go to a wider spline, beyond which the series converges faster.
    radius, spare = resolution.size / 2, (0.4 * coarsest * cells - reach) / band
    half = jax.lax.stop_gradient(jnp.clip(spare, stretch * radius, 3 * radius) + reach / band)
    width = 2 * half / (cells - order)

    t, weights = spectrum.rule(band, max(stretch * most + reach, 0.4 * coarsest * cells) + most)
    edge_width = jax.lax.stop_gradient(jnp.minimum(band / 3, edge_phase / half))
    values = transform(jnp.concatenate([t, _edge_nodes(band, edge_width)]))
    angles = jnp.minimum(t * width, nufft.TOP)
    amplitudes = values[: len(t)] * (weights / bspline_transform(angles, order))
    coefficients = nufft.onto_grid(angles, amplitudes, cells)
    spline = Spline(coefficients, (order // 2 - 1 - cells // 2) * width, width, order)
    return Inverse(spline, band, values[len(t) :], edge_width)


def in_the_detail_needed(estimate: Callable[[Spectrum], T], spectrum: Spectrum, band: Array) -> T:
    """`estimate(spectrum)`, quickly if its band takes only a small part of a very fine grid.

    A grid that cannot be refined is made for the worst case. Most bands need a far shorter spline,
    which is then padded with zeros, because shapes cannot depend on values.
    """
    fine = spectrum.grid.resolution
    if fine.refinable or fine.cells < 8 * _FEW_CELLS:
        return estimate(spectrum)
    coarse = dataclasses.replace(fine, cells=_FEW_CELLS, refine=fine.size // _FEW_CELLS)
    whole = jax.jit(lambda: estimate(spectrum))

    def padded(short: Array, like: Any) -> Array:
        return jnp.pad(short, (0, like.size - short.size)) if short.ndim == 1 else short

    def quickly() -> T:
        found = estimate(spectrum.replace(grid=spectrum.grid.replace(resolution=coarse)))
        return jax.tree.map(padded, found, whole.eval_shape())

    return jax.lax.cond(in_any_of_batch(jax.lax.stop_gradient(band) > coarse.top), whole, quickly)


def _fft_size(least: float) -> int:
    return min(f * 2 ** max(2, math.ceil(math.log2(least / f))) for f in (1, 3, 5, 7, 9))


def _edge_nodes(band: Array, width: Array) -> Array:
    u, _ = gauss_legendre(16 if is_double(band.dtype) else 8, band.dtype)
    return band - width * (1 - u)


@functools.cache
def _edge_derivatives(nodes: int, dtype: Any) -> np.ndarray:
    """The matrix from values at the nodes on [−1, 1] to all derivatives at 1."""
    legendre = np.polynomial.legendre
    series = np.linalg.inv(legendre.legvander(legendre.leggauss(nodes)[0], nodes - 1))
    return np.array([legendre.legder(series, j).sum(0) for j in range(nodes)], dtype)
