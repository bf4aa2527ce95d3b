"""Fourier sums between a uniform grid and arbitrary frequencies.

A plain FFT would make every estimate periodic, and the kernels' tails fall too slowly for padding
to cure that. These transforms let integrals over frequency use Gauss-Legendre nodes instead. They
pad by a factor of two and interpolate with a Kaiser-Bessel window (Dutt and Rokhlin 1993).
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.numerics import cell_of, horner, is_double, lookup
from jdeconv._base.splines import add_stencils, stencil

#: The highest frequency served, in radians a cell.
TOP = 1.6


@jax.jit
def prepare(comb: Array) -> Array:
    """The table from which `at` reads Σ comb[m] exp(it(m − M/2)), for M cells along axis 0."""
    cells, taps = len(comb), _taps(comb.dtype)
    along = (-1,) + (1,) * (comb.ndim - 1)
    spectrum = jnp.fft.rfft(comb * _unwindow(cells, comb.dtype).reshape(along), 2 * cells, axis=0)
    k = np.arange(1 - taps // 2, _frequencies(cells) + taps // 2)
    spectrum = jnp.concatenate([spectrum[taps // 2 - 1 : 0 : -1], spectrum[: k[-1] + 1].conj()])
    spectrum *= (1j ** (-k % 4)).astype(spectrum.dtype).reshape(along)
    return jnp.stack([spectrum.real, spectrum.imag])


def at(table: Array, cells: int, t: Array, blur: Array) -> Array:
    """The sum at frequencies 0 ≤ t ≤ TOP, over `blur`. Any further axes of the comb come last."""
    index, u = cell_of(t * (cells / math.pi), _frequencies(cells))
    u, blur = (x.reshape(x.shape + (1,) * (table.ndim - 2)) for x in (u - 0.5, blur))
    # The window is symmetric, so opposite taps share the even and odd parts of one polynomial.
    pieces, square = _window(t.dtype).T[: _taps(t.dtype) // 2], u * u
    parts = [(horner(piece[::2], square), u * horner(piece[1::2], square)) for piece in pieces]
    weights = [even + odd for even, odd in parts] + [even - odd for even, odd in parts[::-1]]
    taps = [(weight, index + tap) for tap, weight in enumerate(weights)]
    real, imaginary = (sum(v * lookup(part, k) for v, k in taps) / blur for part in table)
    return jax.lax.complex(real, imaginary)


def onto_grid(t: Array, amplitudes: Array, cells: int) -> Array:
    """Re Σ amplitudes exp(−it(m − M/2)) at each of M cells, for frequencies 0 ≤ t ≤ TOP."""
    taps, kept = _taps(t.dtype), _frequencies(cells)
    index, u = cell_of(t * (cells / math.pi), kept)
    window = stencil(_window(t.dtype), u - 0.5)
    real, imaginary = (
        add_stencils((kept + taps - 1,), index[:, None], window * part[:, None])
        for part in (amplitudes.real, amplitudes.imag)
    )
    grid, zero = real + 1j * imaginary, taps // 2 - 1
    folded = grid[zero:].conj() + jnp.pad(grid[zero::-1], (0, kept))
    folded *= (1j ** (-np.arange(len(folded)) % 4)).astype(folded.dtype)
    return jnp.fft.irfft(folded, 2 * cells)[:cells] * (cells * _unwindow(cells, t.dtype))


def _frequencies(cells: int) -> int:
    return math.ceil(TOP * cells / math.pi)


def _taps(dtype: Any) -> int:
    return 12 if is_double(dtype) else 6


def _sharpness(dtype: Any) -> float:
    return math.pi * math.sqrt((0.75 * _taps(dtype)) ** 2 - 0.8)


@functools.cache
def _window(dtype: Any) -> np.ndarray:
    """I₀(β√(1 − x²)) / I₀(β) as a polynomial for each tap, about the middle of its cell."""
    taps, beta = _taps(dtype), _sharpness(dtype)
    u = np.polynomial.chebyshev.chebpts1(64) / 2
    x = (2 * u[:, None] + taps - 1 - 2 * np.arange(taps)) / taps
    values = np.i0(beta * np.sqrt(1 - x**2)) / np.i0(beta)
    return np.polynomial.polynomial.polyfit(u, values, taps + 1).astype(dtype)


@functools.cache
def _unwindow(cells: int, dtype: Any) -> np.ndarray:
    """The reciprocal of the window's transform at each cell."""
    half, beta = _taps(dtype) // 2, _sharpness(dtype)
    root = np.sqrt(beta**2 - (half * np.pi * (np.arange(cells) / cells - 0.5)) ** 2)
    return (np.i0(beta) * root / (2 * half * np.sinh(root))).astype(dtype)
