"""The leave-one-out error of a kernel regression, with each row moved by a simulated error.

    CV(h) = the weighted mean of (y_i − ĝ_(−i)(target_i))², over rows and draws,

where ĝ is fitted to the sources, target + U. Dropping row i subtracts its own term from each local
moment, so one inverse FFT for each draw serves all the rows.
"""

import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jdeconv._base.chunks import fold_chunks
from jdeconv._base.numerics import cell_of, is_double, lookup, smoothstep, squared
from jdeconv._base.pytree import Pytree
from jdeconv._base.splines import bspline_pieces, bspline_transform, stencil
from jdeconv._base.status import Check
from jdeconv._fourier.condensed import condensed
from jdeconv._fourier.regression.local_polynomial import Smoother, intercept
from jdeconv._fourier.spectrum import Spectrum
from jdeconv._optim.criterion import Criterion
from jdeconv._summary.grid import Grid

# Each row holds every moment, so chunks are small.
_CHUNK = 4096
# Among many rows, so many are held out.
_HELD = 2048


class HeldOut(Pytree):
    """The rows to predict. Every field has shape (draws, rows), and positions are in cells."""

    target: Array
    #: The target less the row's own source.
    apart: Array
    #: y less its mean, the row's share of the fit, and its share of the criterion.
    y: Array
    share: Array
    weight: Array
    #: With one error size a row: the first level that it touches, and its weights on a last axis.
    level: Array | None
    across: Array | None

    def thinned(self, size: int) -> Self:
        """Far fewer rows with nearly the same error, where there are many, on a grid of `size`.

        The error with no row held out is a least squares sum, and is condensed. Holding a row out
        changes its term by only about 1 / n, and evenly spaced rows estimate the sum of that.
        """
        if self.y.shape[1] <= 2 * (size + _HELD):
            return self
        counts = jnp.cumsum(self.share[0] > 0, dtype=jnp.int32)
        ranks = 1 + (np.arange(_HELD, dtype=np.float32) / _HELD * counts[-1]).astype(jnp.int32)
        some = jax.tree.map(lambda values: values[:, jnp.searchsorted(counts, ranks)], self)
        some = some.replace(weight=some.weight * (self.weight.sum() / some.weight.sum()))
        kept_in = some.replace(share=jnp.zeros_like(some.share), weight=-some.weight)

        target, y, weight = jax.lax.map(
            lambda draw: condensed(draw[0], draw[1], draw[2], size / 2 - 3, size),
            (self.target, self.y, self.weight),
        )
        every = jax.tree.map(lambda x: jnp.zeros((*y.shape, *x.shape[2:]), x.dtype), some)
        every = every.replace(target=target, y=y, weight=weight)
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), some, kept_in, every)


class LeaveOneOut(Criterion):
    """One level of SIMEX. The grid is periodic, with room for the widest bandwidth in `bounds`."""

    smoother: Smoother
    #: That of one draw, for all that depends only on the error law and the weights.
    spectrum: Spectrum
    #: ψ of the rows and of the response, for each draw at `frequencies`.
    psi: Array
    psi_y: Array
    pooling: Array
    rows: HeldOut

    points: ClassVar[int] = 8
    costly: ClassVar[bool] = True
    constrained: ClassVar[bool] = True

    @jax.jit
    def value(self, h: Array) -> Array:
        smoother, spectrum, size = self.smoother, self.spectrum, self.smoother.degree + 1
        h, t = h / spectrum.step, frequencies(spectrum.grid)
        band, spacing = spectrum.band(smoother.kernel, h), t[1]
        # A soft end keeps the sum smooth in h as the band passes a frequency.
        inside = smoothstep((band - t) / (2 * spacing) + 0.5)
        transforms = inside * smoother.transforms(h * jnp.minimum(t, band + spacing))

        weights = jnp.where(t > 0, 1, 0.5).astype(t.dtype) * (spacing / math.pi)
        variance = (spectrum.squares * squared(self.pooling)).sum(-1)
        ridges = smoother.ridges(weights, transforms, squared(self.psi).mean(0), variance)
        products = jax.vmap(smoother.products, (None, 0, 0))(transforms, self.psi, self.psi_y)
        moments = tabulate(spectrum.grid, products)
        own_terms = tabulate(spectrum.grid, transforms * self.pooling.T[:, None])

        def error(moments: Array, rows: HeldOut) -> Array:
            sums, own = read(moments[None], rows.target), rows.share * _own(own_terms, rows)
            # Without its row the mean of y moves, and the other rows are centred afresh.
            moved = -rows.share * rows.y / (1 - rows.share)
            s = sums[:-size] - own
            t = sums[-size:] - own[:size] * rows.y - moved * s[:size]
            return jnp.sum(rows.weight * (rows.y - moved - intercept(s, t, ridges)) ** 2)

        def chunk(rows: HeldOut, _: int) -> Array:
            return jax.vmap(error, (0, 1))(moments, rows).sum()

        return fold_chunks(chunk, jax.tree.map(lambda x: x.swapaxes(0, 1), self.rows), _CHUNK)

    def checked(self, h: Array) -> Check:
        return self.spectrum.checked(Check.passed(), self.smoother.kernel, h / self.spectrum.step)


def frequencies(grid: Grid) -> Array:
    """The multiples of 2π / size that the grid resolves."""
    size, dtype = grid.resolution.size, grid.axis.step.dtype
    return jnp.asarray(np.arange(0, grid.resolution.top, 2 * math.pi / size), dtype)


def tabulate(grid: Grid, spectra: Array) -> Array:
    """Spline coefficients of the periodic functions with these values at `frequencies`."""
    t = frequencies(grid)
    # Alternating signs put z = 0 in the middle.
    signs = ((-1.0) ** np.arange(len(t))).astype(t.dtype)
    factor = signs / bspline_transform(t, _order(t.dtype))
    return jnp.fft.irfft(spectra.conj() * factor, grid.resolution.size)


def read(tables: Array, z: Array, which: Any = 0) -> Array:
    """`tables[which]` at z, for tables of shape (choices, functions, size)."""
    order, size = _order(z.dtype), tables.shape[-1]
    position = jnp.clip(z + (size // 2 - order // 2 + 1), 0, size - order + 1)
    index, u = cell_of(position, size - order + 1)
    flat, index = tables.swapaxes(1, 2).reshape(-1, tables.shape[1]), index + which * size
    weights = stencil(bspline_pieces(order, z.dtype), u)
    return jnp.asarray(sum(weights[:, [k]] * lookup(flat, index + k) for k in range(order))).T


def _own(own_terms: Array, rows: HeldOut) -> Array:
    """Each row's term in S_r at its own target, for a share of 1."""
    if rows.level is None or rows.across is None:
        return read(own_terms, rows.apart)
    levels = rows.level + jnp.arange(rows.across.shape[1])[:, None]
    terms = jax.vmap(lambda level: read(own_terms, rows.apart, level))(levels)
    return (terms * rows.across.T[:, None]).sum(0)


def _order(dtype: Any) -> int:
    return 8 if is_double(dtype) else 4
